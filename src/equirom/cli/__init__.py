"""The `equirom` command. Commands import torch only when they run, so that help is immediate."""

from equirom.cli import models, plugins
from equirom.cli.application import app

__all__ = ["app", "models", "plugins"]
