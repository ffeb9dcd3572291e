"""The figure of a fit: data, frames and residual above, and paths, modes and error against size below."""

import os
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import LogFormatter, MaxNLocator
from torch import Tensor

from equirom.groups.storage import atomic_path
from equirom.roms.figure.scene import MAX_FRAMES, MAX_PIXELS, Layer, Plane, Scene, colour
from equirom.roms.report import Report

MAX_LINES = 6  # Modes of each frame that stay legible.
MAX_IMAGES = 3
NEEDLES = 12


@torch.no_grad()
def draw(report: Report, *, trajectory: int = 0, channel: int | None = None) -> Figure:
    """Return the figure of a fit.

    Parameters
    ----------
    report
        The model and its training data.
    trajectory
        Which one to show.
    channel
        Which one to show. By default a vector field has its length and arrows, and others their first channel.
    """
    scene = Scene.of(report, trajectory, channel)
    # In inches, with room for titles and labels.
    heights = (
        (4.6, 3.4) if scene.dim == 1 else (1.6 + 3 * min(2.6, 12.5 / len(scene.layers()) * scene.aspect), 3)
    )
    figure = Figure(figsize=(14, sum(heights)), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
    if not report.converged:
        figure.suptitle("The fit stopped before it converged", color="C3")
    (_histories if scene.dim == 1 else _snapshots)(top, scene)
    modes, moving = _modes(scene), scene.layers()[0].paths * (scene.dim > 1)
    if scene.dim > 1:
        shown = [(k, j) for j in range(MAX_IMAGES) for k, own in modes.items() if j < len(own)][:MAX_IMAGES]
    else:
        shown = [(k, 0) for k in modes]
    panels = list(bottom.subplots(1, len(shown) + 1 + bool(moving), squeeze=False)[0])
    _errors(panels.pop(), report)
    if moving:
        _paths(panels.pop(0), scene, moving)
    for axes, (k, j) in zip(panels, sorted(shown), strict=True):
        _mode(axes, scene, k, j, modes[k])
    return figure


def check_format(path: str | os.PathLike[str]) -> str:
    """Return the picture format that `path` names."""
    known, suffix = FigureCanvasAgg.get_supported_filetypes(), Path(path).suffix.lower()[1:]
    if suffix not in known or suffix == "pgf":  # That one needs a TeX installation.
        raise ValueError(f"cannot draw {path}: unknown picture format; end the name in .png, .pdf or .svg")
    return suffix


def save_figure(
    report: Report, path: str | os.PathLike[str], *, trajectory: int = 0, channel: int | None = None
) -> None:
    """Draw a fit, and write it atomically in the format that the suffix names."""
    picture_format = check_format(path)
    with atomic_path(path) as scratch:
        figure = draw(report, trajectory=trajectory, channel=channel)
        if engine := figure.get_layout_engine():  # Left to savefig, the layout would cost a second drawing.
            FigureCanvasAgg(figure)
            engine.execute(figure)
            figure.set_layout_engine(None)
        figure.savefig(scratch, format=picture_format, dpi=100)


def _histories(figure: SubFigure, scene: Scene) -> None:
    """Draw each layer against position and time."""
    layers, data = scene.layers(), scene.frames.data
    rows, columns = (slice(None, None, 1 + size // (2 * MAX_PIXELS)) for size in (len(data), data.space[0]))
    times = data.times[rows].numpy()
    for axes, layer in zip(figure.subplots(1, len(layers), sharey=True), layers, strict=True):
        values = scene.scalar(layer.at(rows))[:, columns]
        scale = scene.colour_scale(values)
        if data.points is None:
            x = data.grid.axes[0].numpy()[columns]
            axes.pcolormesh(x, times, values, cmap=scale.cmap, norm=scale.norm, rasterized=True)
        else:
            x = data.points[..., 0].expand(len(data), -1)[rows, columns].numpy(force=True)
            places = x, np.broadcast_to(times[:, None], x.shape)
            axes.scatter(*places, 6, values, cmap=scale.cmap, norm=scale.norm, rasterized=True)
        figure.colorbar(scale, ax=axes)
        axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim(), title=layer.title)
        scene.label(axes)
        axes.label_outer()
        if layer is layers[0] and layer.paths:
            for k in layer.paths:
                scene.draw_path(axes, k, 1.5)
            axes.legend(loc="upper right", fontsize="small")


def _snapshots(figure: SubFigure, scene: Scene) -> None:
    """Draw each layer at the first, the middle and the last time at which anything is known."""
    layers, times = scene.layers(), scene.frames.data.times
    known = (~scene.report.ambiguities[scene.trajectory].missing).nonzero()[:, 0]
    rows = known[[0, len(known) // 2, -1]].unique().tolist()
    panels = figure.subplots(len(rows), len(layers), sharex=True, sharey=True, squeeze=False)
    for column, layer in zip(panels.T, layers, strict=True):
        _column(list(column), scene, layer, rows)
    for axes, row in zip(panels[:, 0], rows, strict=True):
        axes.set_ylabel(f"t = {times[row]:.6g}\n{axes.get_ylabel()}", parse_math=False)


def _column(panels: list[Axes], scene: Scene, layer: Layer, rows: list[int]) -> None:
    fields = layer.at(rows)
    scale = scene.colour_scale(scene.scalar(fields))
    for i, (axes, row) in enumerate(zip(panels, rows, strict=True)):
        Plane(axes, scene, scale, layer.paths).show(fields[i : i + 1], row)
        scene.label(axes)
        axes.label_outer()
    panels[0].set_title(layer.title)
    panels[0].figure.colorbar(scale, ax=panels, location="bottom", shrink=0.8, pad=0.01, ticks=MaxNLocator(4))


def _paths(axes: Axes, scene: Scene, moving: list[int]) -> None:
    rows = torch.linspace(0, len(scene.frames.data) - 1, NEEDLES).long().unique().tolist()
    for k in moving:
        scene.draw_path(axes, k)
        for row in rows:
            marker, size = ("s", 6) if row == 0 else ("o", 3)
            axes.plot(*scene.needle(k, row).T, marker=marker, markevery=[0], markersize=size, color=colour(k))
    scene.window(axes)
    scene.label(axes)
    axes.set_title("Paths, from the squares")
    axes.legend(fontsize="small")


def _errors(axes: Axes, report: Report) -> None:
    floor = torch.finfo(torch.float64).eps
    curves = (
        (report.pod_curve(), ".-", "grey", "POD"),
        (report.error_curve(), "o-", "C3", "this model, strongest modes first"),
    )
    for (sizes, errors), style, shade, label in curves:
        if not np.isnan(errors).all():
            axes.semilogy(sizes, np.maximum(errors, floor), style, color=shade, label=label)
    axes.set(title="Error against latent size", xlabel="amplitudes plus poses", ylabel="relative error")
    axes.yaxis.set(
        major_formatter=LogFormatter(), minor_formatter=LogFormatter()
    )  # Formulas are slow to set.
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
    axes.legend(fontsize="small")


def _row(scene: Scene, k: int) -> int:
    return scene.frames.clearest(k) if len(scene.frames) else 0


def _modes(scene: Scene) -> dict[int, Tensor]:
    """Return each frame's modes where it is in clear view, as derivatives along its amplitudes."""
    frames, modes = scene.frames, {}
    for k in range(min(len(frames.ranks or []), MAX_FRAMES)):
        if columns := frames.amplitude_columns(k)[:MAX_LINES]:
            modes[k] = frames.channelled(frames.basis.tangents(frames.state[_row(scene, k)])[0, columns])
    return modes


def _mode(axes: Axes, scene: Scene, k: int, j: int, modes: Tensor) -> None:
    """Draw mode `j` of frame `k`, or on a line all of its modes."""
    frames, row = scene.frames, _row(scene, k)
    owner = f"of frame {k} at t = {frames.state.times[row]:.6g}" * bool(len(frames))
    scene.label(axes)
    if scene.dim > 1:
        Plane(axes, scene, scene.colour_scale(scene.scalar(modes[j : j + 1])), []).show(modes[j : j + 1], row)
        axes.set_title(f"Mode {j} {owner}", fontsize="medium")
        return
    x, order = frames.points(row)[:, 0].sort()
    for i, mode in enumerate(scene.scalar(modes)):
        axes.plot(x.numpy(), mode[order.numpy()], label=f"mode {i}")
    axes.set(title=f"Modes {owner}", ylabel="")
    axes.legend(fontsize="small")
