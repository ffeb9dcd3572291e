"""The `equirom` command. Commands import torch only when they run, so that help is immediate."""

from equirom.cli import lifting, models, plugins
from equirom.cli.application import app

__all__ = ["app", "lifting", "models", "plugins"]
