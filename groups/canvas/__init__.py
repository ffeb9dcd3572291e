"""Modes that live on a grid of their own, and are seen through the window that the data cover."""
