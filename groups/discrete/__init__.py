"""Discrete subgroups."""
