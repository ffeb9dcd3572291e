"""Dynamics that are learned from the states of the training data. See docs/dynamics.md."""

from equirom.roms.learned.neural_ode import NeuralODE

__all__ = ["NeuralODE"]
