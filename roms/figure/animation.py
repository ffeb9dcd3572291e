"""A film of a fit, as a GIF: the data, each frame alone and the residual."""

import math
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from equirom.groups.storage import atomic_path
from equirom.groups.tensors import as_count
from equirom.roms.figure.scene import Plane, Scene
from equirom.roms.report import Report

PICTURES = 120
SECONDS = 6.0  # The length of a film, within these limits on one picture's milliseconds.
SHORTEST, LONGEST = 20, 500


def check_animation(path: str | os.PathLike[str]) -> None:
    """Refuse a name that is not a GIF's."""
    if Path(path).suffix.lower() != ".gif":
        raise ValueError(f"cannot write an animation to {path}; end the name in .gif")


@torch.no_grad()
def save_animation(
    report: Report,
    path: str | os.PathLike[str],
    *,
    trajectory: int = 0,
    channel: int | None = None,
    pictures: int = PICTURES,
) -> None:
    """Write a GIF of a fit atomically. It shows every snapshot, or every n-th so as to have at most `pictures`.

    See `draw` for `trajectory` and `channel`.
    """
    check_animation(path)
    scene = Scene.of(report, trajectory, channel)
    layers, times = scene.layers(), scene.frames.data.times
    rows = list(range(0, len(times), math.ceil(len(times) / as_count(pictures, "pictures"))))
    figure = Figure(figsize=(3.3 * len(layers), 3.9), dpi=80, layout="constrained")
    canvas, clock, panels = FigureCanvasAgg(figure), figure.suptitle("t"), []
    for axes, layer in zip(figure.subplots(1, len(layers)), layers, strict=True):
        scale = scene.colours(layer, rows)
        scene.label(axes)
        axes.set_title(layer.title)
        if scene.dim == 1:
            panels.append(_line(axes, scene, scale))
        else:
            panels.append(Plane(axes, scene, scale, layer.paths).show)
            figure.colorbar(scale, ax=axes, location="bottom", shrink=0.8).ax.locator_params(nbins=4)

    def changed(row: int) -> list[Artist]:
        clock.set_text(f"t = {times[row]:.6g}")
        shown = (show(layer.at([row]), row) for show, layer in zip(panels, layers, strict=True))
        return [clock, *(artist for artists in shown for artist in artists)]

    # The axes and their labels are drawn once, and only what changes is drawn over them.
    for artist in changed(rows[0]):
        artist.set_animated(True)
    canvas.draw()  # type: ignore[no-untyped-call]
    background = canvas.copy_from_bbox(figure.bbox)  # type: ignore[no-untyped-call]

    def picture(row: int) -> Image.Image:
        canvas.restore_region(background)  # type: ignore[no-untyped-call]
        for artist in changed(row):
            figure.draw_artist(artist)
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]

    duration = min(max(round(1000 * SECONDS / len(rows)), SHORTEST), LONGEST)
    with atomic_path(path) as scratch:
        # The colour bars put every colour into each picture, so one palette serves them all.
        palette = picture(rows[len(rows) // 2]).quantize(method=Image.Quantize.MAXCOVERAGE)
        first, *rest = (picture(row).quantize(palette=palette, dither=Image.Dither.NONE) for row in rows)
        first.save(
            scratch, "GIF", save_all=True, append_images=rest, duration=duration, loop=0, optimize=False
        )


def _line(axes: Axes, scene: Scene, scale: ScalarMappable) -> Callable[[Tensor, int], list[Artist]]:
    """Return the function that shows one snapshot of a field on a line."""
    (line,) = axes.plot([], [])
    low, high = scale.get_clim()
    ends, margin = scene.frames.points(0).aminmax(), (high - low) / 20
    axes.set(xlim=(float(ends.min), float(ends.max)), ylim=(low - margin, high + margin), ylabel="")

    def show(fields: Tensor, row: int) -> list[Artist]:
        x, order = scene.frames.points(row)[:, 0].sort()
        line.set_data(x.numpy(), scene.scalar(fields)[0, order.numpy()])
        return [line]

    return show
