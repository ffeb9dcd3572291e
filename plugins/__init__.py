"""Plugins, and looking up what they provide by name. The checks are in `equirom.plugins.conformance`."""

from equirom.plugins.hooks import hookimpl
from equirom.plugins.loading import load
from equirom.plugins.lookup import basis, group, kernel, model
from equirom.plugins.plugin import Plugin
from equirom.plugins.registry import disable, enable, installed, register, unregister

__all__ = [
    "Plugin",
    "basis",
    "disable",
    "enable",
    "group",
    "hookimpl",
    "installed",
    "kernel",
    "load",
    "model",
    "register",
    "unregister",
]
