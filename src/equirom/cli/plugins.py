"""Commands for plugins."""
