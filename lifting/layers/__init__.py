"""Trainable layers on scores, written once for every discrete point group."""
