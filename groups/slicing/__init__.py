"""Slicing: fundamental cells of discrete subgroups, and integration over them."""
