"""What the pictures of a fit show: the data, each frame alone and the residual, with the frames' paths."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import Collection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.lines import Line2D
from torch import Tensor

from equirom.groups.fields.components import Tensors
from equirom.groups.tensors import chunks
from equirom.roms.files.contents import Array, role
from equirom.roms.report import Frames, Report

MAX_FRAMES = 4  # More panels of frames would not stay legible.
MAX_PIXELS = 500  # Per image axis.
ARROWS = 24  # Per image axis.
SIGNED = 0.05  # Of the peak: a field that dips no lower is drawn as positive.
UNKNOWN = "#d9d2b6"
Rows = slice | list[int]


class Layer(NamedTuple):
    """A field to show: its title, its values `(row, channel, *space)` at some rows, and whose paths go on it."""

    title: str
    at: Callable[[Rows], Tensor]
    paths: list[int]


@dataclass(frozen=True)
class Scene:
    """One trajectory of a report. With `channel` None, a vector shows as its length with arrows."""

    report: Report
    trajectory: int
    channel: int | None

    @classmethod
    def of(cls, report: Report, trajectory: int, channel: int | None) -> "Scene":
        """Check the choice, and take the first channel by default unless the basis turns them as a vector."""
        if trajectory not in range(len(report.runs)):
            raise ValueError(f"trajectory must be from 0 to {len(report.runs) - 1}, got {trajectory!r}")
        channels = report.runs[trajectory].channel_fields.shape[1]
        if channel is not None and channel not in range(channels):
            raise ValueError(f"channel must be from 0 to {channels - 1}, got {channel!r}")
        basis = report.model.basis
        kinds = [getattr(frame, "components", None) for frame in getattr(basis, "frames", [])]
        vector = Tensors(1) in kinds or basis.config().get("components") == {"rank": 1, "weight": 0.0}
        return cls(report, trajectory, None if channel is None and vector and channels > 1 else channel or 0)

    @property
    def frames(self) -> Frames:
        """The frames of the trajectory."""
        return self.report.frames[self.trajectory]

    @property
    def dim(self) -> int:
        """The number of space axes."""
        return len(self.frames.names)

    @property
    def order(self) -> tuple[int, int]:
        """The axes that run across and up. Maps have the longitude across, and images have x."""
        return (1, 0) if tuple(map(role, self.frames.names[:2])) in (("y", "x"), ("lat", "lon")) else (0, 1)

    def layers(self) -> list[Layer]:
        """Return the data, each frame alone (or else the whole fit), and the residual."""
        frames, outliers = self.frames, self.report.outliers

        def data(rows: Rows, clean: bool = False) -> Tensor:
            part = frames.data[rows]
            weights = part.sample_weights()
            fields = part.fields if weights is None else part.fields.where(weights > 0, math.nan)
            if clean and outliers:
                fields = fields.masked_fill(outliers[self.trajectory][rows], math.nan)
            return frames.channelled(fields)

        def fit(rows: Rows) -> Tensor:
            return frames.channelled(frames.basis.decode(frames.state[rows]))

        def alone(k: int) -> Layer:
            return Layer(f"Frame {k} alone", lambda rows: frames.alone(k, rows), [k])

        moving = [k for k, path in enumerate(frames.state.frame_poses) if path.shape[1]]
        middle = [Layer("Fit", fit, [])]
        if len(frames) > 1 and frames.separable:
            middle = [
                alone(k)._replace(paths=[k] * (k in moving)) for k in range(min(len(frames), MAX_FRAMES))
            ]
        several = frames.data.channel_fields.shape[1] > 1 and self.channel is not None
        return [
            Layer("Data" + f", channel {self.channel}" * several, data, moving),
            *middle,
            Layer(f"Residual (error {self.report.error:.1e})", lambda rows: data(rows, True) - fit(rows), []),
        ]

    def scalar(self, fields: Tensor) -> Array:
        """Return real values `(row, *space)`. Of a third grid axis, the value of largest modulus is kept."""
        values = fields.norm(dim=1) if self.channel is None else fields[:, self.channel]
        values = values.abs() if values.is_complex() else values
        if values.ndim > 3:
            values = values.flatten(3)
            values = values.take_along_dim(values.abs().nan_to_num(-1).argmax(3, keepdim=True), 3)[..., 0]
        return values.numpy(force=True)

    def colour_scale(self, values: Array) -> ScalarMappable:
        """Return a scale that is symmetric about zero for signed values, and otherwise spans their range."""
        known = values[np.isfinite(values)]
        low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 0.0)
        peak = max(-low, high) or 1.0
        if low < high < -SIGNED * peak or high > low > SIGNED * peak:
            name, limits = "Greys", (low, high)
        else:
            name, limits = ("RdBu_r", (-peak, peak)) if low < -SIGNED * peak else ("Greys", (0.0, peak))
        # Arrows need a pale ground.
        shades = (
            ListedColormap(colormaps["Blues"](np.linspace(0, 0.65)))
            if self.channel is None
            else colormaps[name]
        )
        return ScalarMappable(Normalize(*limits), shades.with_extremes(bad=UNKNOWN))

    def colours(self, layer: Layer, rows: list[int]) -> ScalarMappable:
        """Return a colour scale for these rows of a layer."""
        parts = (
            self.scalar(layer.at(rows[part]))
            for part in chunks(len(rows), self.frames.data.fields[0].numel())
        )
        return self.colour_scale(
            np.concatenate([[np.fmin.reduce(x, None), np.fmax.reduce(x, None)] for x in parts])
        )

    def path(self, k: int) -> Array:
        """Return a frame's centroid within the window, `(time, axis)`."""
        positions, periods = self.report.tracks[self.trajectory][k].positions, self.frames.periods
        laps = ((positions - self.frames.points(0).amin(0)) / periods.where(periods > 0, math.inf)).floor()
        return (positions - laps * periods).numpy()

    def draw_path(self, axes: Axes, k: int, width: float = 1.2) -> None:
        """Draw a frame's path, against time on one axis. It is dotted where the frame is out of sight."""
        path, frames = self.path(k), self.frames
        periods = frames.periods.where(frames.periods > 0, math.inf).numpy()
        seams = 1 + np.flatnonzero((np.abs(np.diff(path, axis=0)) > periods / 2).any(1))
        line = np.column_stack([path, frames.state.times.numpy()]) if self.dim == 1 else path[:, self.order]
        seen = np.where(frames.visible[:, k, None].numpy(), line, np.nan)
        axes.plot(*np.insert(line, seams, np.nan, 0).T, ":", color=colour(k), linewidth=width)
        axes.plot(*np.insert(seen, seams, np.nan, 0).T, color=colour(k), linewidth=width, label=f"frame {k}")

    def needle(self, k: int, row: int) -> Array:
        """Return the ends `(2, 2)` of a line from a frame's centroid, which turns and grows with the frame."""
        track = self.report.tracks[self.trajectory][k]
        turning = not torch.allclose(track.jacobians, track.jacobians[:1], atol=1e-6)
        along = (track.jacobians[row] @ track.jacobians[self.frames.clearest(k)].inverse())[:, self.order[0]]
        start = self.path(k)[row]
        return np.stack([start, start + turning * track.radius * along.numpy()])[:, self.order]

    def label(self, axes: Axes) -> None:
        """Name the axes. Their names come from users' files, so they must not be read as formulas."""
        names = (
            [self.frames.names[0], "time"] if self.dim == 1 else [self.frames.names[i] for i in self.order]
        )
        axes.set_xlabel(names[0], parse_math=False)
        axes.set_ylabel(names[1], parse_math=False)

    def window(self, axes: Axes) -> None:
        """Show the data's window in a plane, undistorted unless it is very oblong."""
        low, high = (end[list(self.order)].tolist() for end in self.frames.points(0).aminmax(dim=0))
        axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]))
        axes.set_box_aspect(self.aspect)

    @property
    def aspect(self) -> float:
        """A plane's height over its width."""
        low, high = self.frames.points(0).aminmax(dim=0)
        width, height = (high - low)[list(self.order)].tolist()
        return float(height / width) if width / 3 < height < 3 * width else 1.0


class Plane:
    """A panel that shows one snapshot of a field in two or three dimensions, and can be updated."""

    def __init__(self, axes: Axes, scene: Scene, scale: ScalarMappable, paths: list[int]) -> None:
        self._scene, data = scene, scene.frames.data
        style: dict[str, Any] = {"cmap": scale.cmap, "norm": scale.norm, "rasterized": True}
        self._arrows = None
        self._image: Collection
        if data.points is None:
            self._strides = [slice(None, None, 1 + size // MAX_PIXELS) for size in data.space[:2]]
            x, y = (data.grid.axes[i].numpy()[self._strides[i]] for i in scene.order)
            self._image = axes.pcolormesh(x, y, np.zeros((len(y), len(x))), **style)
            if scene.channel is None and scene.dim == 2:
                self._sparse = [slice(size // (2 * ARROWS), None, 1 + size // ARROWS) for size in data.space]
                places = data.grid.points()[*self._sparse].flatten(0, 1)[:, scene.order].numpy().T
                longest = (scale.get_clim()[1] or 1) * ARROWS / 2.5
                self._arrows = axes.quiver(
                    *places, *0 * places, scale=longest, pivot="mid", width=0.006, minlength=0, color="black"
                )
        else:
            zeros = np.zeros(data.space[0])
            self._image = axes.scatter(zeros, zeros, s=min(40, 2e4 / len(zeros)), c=zeros, **style)
        self._needles: dict[int, Line2D] = {}
        for k in paths:
            scene.draw_path(axes, k, 0.8)
            (self._needles[k],) = axes.plot([], [], "o-", markevery=[0], markersize=4, color=colour(k))
        self._lines = [*axes.lines, *axes.spines.values()]
        scene.window(axes)

    def show(self, fields: Tensor, row: int) -> list[Artist]:
        """Show `(1, channel, *space)` as the snapshot at `row`, and return what must be drawn again."""
        scene = self._scene
        values = scene.scalar(fields)[0]
        if scene.frames.data.points is None:
            values = values[*self._strides].transpose(scene.order[::-1])
        else:
            self._image.set_offsets(scene.frames.points(row)[:, scene.order].numpy())
        self._image.set_array(np.ma.masked_invalid(values))
        for k, needle in self._needles.items():
            needle.set_data(*scene.needle(k, row).T)
        if self._arrows is None:
            return [self._image, *self._lines]
        self._arrows.set_UVC(
            *fields[0, :, self._sparse[0], self._sparse[1]]
            .real.flatten(1)
            .numpy(force=True)[list(scene.order)]
        )
        return [self._image, self._arrows, *self._lines]


def colour(k: int) -> str:
    """Return the colour of frame `k`."""
    return ("C2", "C4", "C9", "C8", "C6", "C5")[k % 6]
