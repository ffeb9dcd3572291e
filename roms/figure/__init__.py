"""Pictures of a fit: a figure and an animation. See docs/reports.md."""

from equirom.roms.figure.animation import check_animation, save_animation
from equirom.roms.figure.still import check_format, draw, save_figure

__all__ = ["check_animation", "check_format", "draw", "save_animation", "save_figure"]
