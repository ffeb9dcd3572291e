"""The picture of a fit: data and paths, residual, error against size, and each frame's modes."""

import os
from pathlib import Path

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure, SubFigure
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from equirom.bases.modal import ModalBasis
from equirom.groups.grid import Grid
from equirom.groups.storage import atomic_path
from equirom.roms.report import Report

MAX_FRAMES, MAX_LINES, MAX_IMAGES = 8, 6, 3  # How many frames, and modes of each, stay legible.
MAX_PIXELS = 1000  # Per image axis.


def draw(report: Report) -> Figure:
    """Return the figure of a fit. With two or three axes, images show the peak modulus over the others."""
    data, model = report.data, report.model
    figure = Figure(figsize=(14, 8), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(4, 3))[:, 0]
    left, middle, right = top.subplots(1, 3)
    _history(left, data.channel_fields, report, "Data and paths")
    residual = model.decode(model.state).sub_(data.fields).neg_()
    _history(middle, residual.view_as(data.channel_fields), report, f"Residual (error {report.error:.1e})")
    _errors(right, report)
    if isinstance(model.basis, ModalBasis):
        modes = [part.reshape(len(part), -1, *data.grid.shape).cpu() for part in model.basis.modes]
        for k, path in enumerate(model.state.frame_poses):
            centre = _centre(modes[k][0], data.grid)
            _path(left, model.basis.group.act(path.double().cpu(), centre), report, k)
        if model.state.frame_poses:
            left.legend(loc="upper right", fontsize="small")
        _modes(bottom, modes[:MAX_FRAMES], data.grid)
    return figure


def check_format(path: str | os.PathLike[str]) -> str:
    """Return the picture format that `path` names."""
    known, suffix = FigureCanvasAgg.get_supported_filetypes(), Path(path).suffix.lower()[1:]
    if suffix not in known or suffix == "pgf":  # That one needs a TeX installation.
        raise ValueError(f"cannot draw {path}: unknown picture format; end the name in .png, .pdf or .svg")
    return suffix


def save_figure(report: Report, path: str | os.PathLike[str]) -> None:
    """Draw a fit, and write it atomically in the format that the suffix names."""
    with atomic_path(path) as scratch:
        draw(report).savefig(scratch, format=check_format(path), dpi=100)


def _image(axes: Axes, values: Tensor, x: Tensor, y: Tensor, labels: tuple[str, str], title: str) -> None:
    """Draw `values[i, j]` at `(x[i], y[j])`."""
    i, j = (slice(None, None, 1 + size // MAX_PIXELS) for size in values.shape)
    limit, signed = float(values.abs().max()) or 1.0, bool((values < 0).any())
    colours, lowest = ("RdBu_r", -limit) if signed else ("Greys", 0.0)
    mesh = axes.pcolormesh(
        x[i].numpy(),
        y[j].numpy(),
        values[i, j].T.cpu().numpy(),
        cmap=colours,
        vmin=lowest,
        vmax=limit,
        rasterized=True,
    )
    axes.figure.colorbar(mesh, ax=axes)
    axes.set(xlim=axes.get_xlim(), ylim=axes.get_ylim())
    axes.set_title(title)
    # Axis names come from users' files, so they must not be read as formulas.
    axes.set_xlabel(labels[0], parse_math=False)
    axes.set_ylabel(labels[1], parse_math=False)


def _scalar(fields: Tensor) -> Tensor:
    """Reduce `(n, channel, *space)` to real `(n, *space)`, keeping signs where there is one real channel."""
    return fields.abs().amax(1) if fields.is_complex() or fields.shape[1] > 1 else fields[:, 0]


def _plane(axes: Axes, field: Tensor, grid: Grid, title: str) -> None:
    flat = field if grid.ndim == 2 else field.abs().flatten(2).amax(2)
    _image(axes, flat, grid.axes[0], grid.axes[1], (grid.names[0], grid.names[1]), title)


def _history(axes: Axes, fields: Tensor, report: Report, title: str) -> None:
    grid, values = report.data.grid, _scalar(fields)
    if grid.ndim == 1:
        _image(axes, values.T, grid.axes[0], report.data.times, (grid.names[0], "time"), title)
    else:
        _plane(axes, values.amax(0).maximum(-values.amin(0)), grid, f"{title}, peak over time")


def _centre(mode: Tensor, grid: Grid) -> Tensor:
    """Return the point at which a mode `(channel, *space)` stands out most from its background."""
    values = _scalar(mode[None])[0]
    index = np.unravel_index(int((values - values.median()).abs().argmax()), grid.shape)
    return torch.stack([axis[int(i)] for axis, i in zip(grid.axes, index, strict=True)])


def _path(axes: Axes, points: Tensor, report: Report, k: int) -> None:
    grid = report.data.grid
    columns, turns = [], torch.zeros(len(points))
    for axis, column, wraps in zip(grid.axes, points.T, grid.periodic, strict=True):
        period = (axis.max() - axis.min()) * len(axis) / (len(axis) - 1)
        laps = ((column - axis.min()) / period).floor() * wraps
        columns.append(column - laps * period)
        turns[1:] += laps.diff().abs()
    x, y = (
        np.insert(c.numpy(), turns.nonzero()[:, 0].numpy(), np.nan) for c in [*columns, report.data.times][:2]
    )
    axes.plot(x, y, color=f"C{(k + 1) % 10}", linewidth=1.5, label=f"frame {k}")


def _errors(axes: Axes, report: Report) -> None:
    floor = torch.finfo(torch.float64).eps
    sizes, errors = report.error_curve()
    pod = report.pod_errors[1:].clamp_min(floor).cpu().numpy()
    axes.semilogy(range(1, len(pod) + 1), pod, ".-", color="grey", label="POD")
    axes.semilogy(
        sizes, np.maximum(errors, floor), "o-", color="C3", label="this model, strongest modes first"
    )
    axes.set(title="Error against latent size", xlabel="amplitudes plus poses", ylabel="relative error")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(fontsize="small")


def _modes(figure: SubFigure, modes: list[Tensor], grid: Grid) -> None:
    if grid.ndim > 1:
        shown = [(k, j) for j in range(MAX_IMAGES) for k, own in enumerate(modes) if j < len(own)][
            :MAX_FRAMES
        ]
        for axes, (k, j) in zip(figure.subplots(1, len(shown), squeeze=False)[0], sorted(shown), strict=True):
            _plane(axes, _scalar(modes[k])[j], grid, f"Frame {k}, mode {j}")
            axes.set_box_aspect(1)
        return
    for k, axes in enumerate(figure.subplots(1, len(modes), squeeze=False)[0]):
        for j, mode in enumerate(_scalar(modes[k][:MAX_LINES])):
            axes.plot(grid.axes[0].numpy(), mode.numpy(), label=f"mode {j}")
        axes.set_title(f"Frame {k}, rank {len(modes[k])}")
        axes.set_xlabel(grid.names[0], parse_math=False)
        axes.legend(fontsize="small")
