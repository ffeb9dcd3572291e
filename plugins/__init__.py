"""Plugins, and looking up what they provide by name."""

from equirom.plugins.hooks import hookimpl
from equirom.plugins.lookup import basis, group, load, model

__all__ = ["basis", "group", "hookimpl", "load", "model"]
