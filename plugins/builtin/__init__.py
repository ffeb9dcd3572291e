"""What equirom itself provides. It arrives through an entry point, like any other plugin."""

from equirom.plugins.builtin.bases import equirom_bases
from equirom.plugins.builtin.groups import equirom_groups
from equirom.plugins.builtin.kernels import equirom_kernels
from equirom.plugins.builtin.models import equirom_models

__all__ = ["equirom_bases", "equirom_groups", "equirom_kernels", "equirom_models"]
