"""Bases made of networks: the steerable neural field, and those that it is compared with."""
