"""Dynamics that are learned from the states of the training data. See docs/dynamics.md."""
