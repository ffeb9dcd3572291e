"""Fitting the networks of frames, and the states of snapshots, to samples at any points."""
