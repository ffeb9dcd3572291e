"""Lie groups, one to a file."""
