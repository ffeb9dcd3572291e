"""A model measured on its training data, beside POD."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from equirom.bases.modal import ModalBasis, relative_error
from equirom.bases.pod import POD, snapshot_matrix
from equirom.bases.snapshots import Snapshots, trajectories
from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.groups.grid import Grid
from equirom.groups.low_rank import leading_svd, tail_energies
from equirom.roms.base import ReducedModel
from equirom.roms.report.ambiguity import Ambiguity
from equirom.roms.report.frames import Frames
from equirom.roms.report.motion import Track, track
from equirom.roms.stepping import BlowUpError

POOR_FORECAST = 0.1
CURVE_ENTRIES = 1 << 26  # The most values to decode for the curve of error against size.
LARGE_LEVEL = 1.5  # The error is also given without a level that makes it look this many times smaller.
NOT_CONVERGED = (
    "The fit stopped before it converged; raise max_iterations (--max-iterations on the command line)."
)


@dataclass(frozen=True)
class Report:
    """A model measured on its training data. `str(report)` is the summary that `equirom fit` prints.

    Errors are over the known samples, in their weights, without the outliers that the fit found.

    Parameters
    ----------
    model
        Any fitted model, on any basis.
    data
        The trajectory that it was fitted to, or the list of them.
    """

    model: ReducedModel
    data: Snapshots | Sequence[Snapshots]
    _pods: dict[int, float] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def runs(self) -> list[Snapshots]:
        """The trajectories."""
        return trajectories(self.data)

    @cached_property
    def frames(self) -> list[Frames]:
        """The frames of each trajectory."""
        states = self.model.states[: len(self.runs)]
        if [len(state) for state in states] != [len(run) for run in self.runs]:
            raise ValueError(
                f"data has {[len(run) for run in self.runs]} snapshots, but the model was fitted to "
                f"{[len(state) for state in self.model.states]}; give the training data, or use assess"
            )
        return [Frames(self.model.basis, run, state) for run, state in zip(self.runs, states, strict=True)]

    @cached_property
    def tracks(self) -> list[list[Track]]:
        """The motion of each frame, for each trajectory."""
        return [[track(frames, k) for k in range(len(frames))] for frames in self.frames]

    @cached_property
    def ambiguities(self) -> list[Ambiguity]:
        """When the frames cannot be told apart, for each trajectory."""
        return [Ambiguity.of(*pair) for pair in zip(self.frames, self.tracks, strict=True)]

    @property
    def ranks(self) -> list[int]:
        """The number of modes in each frame, or of all amplitudes where the basis does not say."""
        return self.frames[0].ranks or [self.model.state.amplitudes.shape[1]]

    @property
    def converged(self) -> bool:
        """False if the basis says that it stopped early."""
        return bool(getattr(self.model.basis, "converged", True))

    @cached_property
    def outliers(self) -> list[Tensor]:
        """For each trajectory, the samples that the fit ignored, or an empty list."""
        parts = zip(getattr(self.model.basis, "outliers", []), self.runs, self.model.states, strict=False)
        found = [
            mask
            for mask, run, state in parts
            if mask.shape == run.fields.shape and run.times.equal(state.times)
        ]
        return found if len(found) == len(self.runs) and any(mask.any() for mask in found) else []

    def error_of(self, state: State | Sequence[State]) -> float:
        """Return the relative error of a state at the data's times, or of one state for each trajectory."""
        states = [state] if isinstance(state, State) else state
        return relative_error(self.model.decode, states, self.runs[: len(states)], self.outliers)

    @cached_property
    def error(self) -> float:
        """The relative error of the fit."""
        return self.error_of([frames.state for frames in self.frames])

    @cached_property
    def _forecast(self) -> tuple[float, str]:
        try:
            error = self.error_of([self.model.forecast(f.state.times, f.state[0]) for f in self.frames])
        except BlowUpError as failure:
            return math.inf, f"it blows up at t = {failure.time:.6g}"
        return (error, f"error {error:.2e}") if math.isfinite(error) else (math.inf, "it overflows")

    @property
    def forecast_error(self) -> float:
        """The relative error of a forecast from the first snapshot over the training times, or infinity."""
        return self._forecast[0]

    def fill(self, data: Snapshots | None = None, *, outliers: bool = False) -> Snapshots:
        """Return snapshots with the model's values in their gaps, and the known values as they were.

        Parameters
        ----------
        data
            By default the first trajectory. Snapshots that are not among this report's are encoded first.
        outliers
            Whether to replace the outliers that the fit found, too.
        """
        data = self.runs[0] if data is None else data
        own = next((i for i, run in enumerate(self.runs) if run is data), None)
        state = self.model.encode(data) if own is None else self.frames[own].state
        weights, fields = data.sample_weights(), self.model.decode(state).reshape(data.fields.shape)
        gaps = torch.zeros_like(fields, dtype=torch.bool) if weights is None else weights == 0
        gaps = gaps | self.outliers[own] if outliers and self.outliers and own is not None else gaps
        given = {"parameters": data.parameters, "inputs": data.inputs, "points": data.points}
        grid = data.grid if data.points is None else None
        return Snapshots(fields.to(data.fields).where(gaps, data.fields), grid, data.times, **given)  # type: ignore[arg-type]

    @cached_property
    def _samples(self) -> list[Snapshots] | None:
        """The data as POD takes them, without the outliers, or None if their points differ."""
        points, runs = self.runs[0].points, []
        for i, run in enumerate(self.runs):
            if points is not None and (points.ndim > 2 or run.points is None or not run.points.equal(points)):
                return None
            weights = run.sample_weights()
            if self.outliers:
                weights = ~self.outliers[i] * (1.0 if weights is None else weights)
            grid = run.grid if points is None else Grid(torch.arange(len(points)))
            runs.append(Snapshots(run.fields, grid, run.times, weights=weights))
        return runs

    @property
    def _offset(self) -> bool:
        return getattr(self.model.basis, "offset", False) is True

    @cached_property
    def _spectrum(self) -> Tensor | None:
        """POD's errors with 0, 1, ... modes, if one decomposition gives them all."""
        if self._samples is None or any(run.weights is not None for run in self._samples):
            return None
        matrix, _ = snapshot_matrix(self._samples)
        total = float(matrix.norm()) or 1.0
        matrix = matrix - matrix.mean(0) if self._offset else matrix
        return tail_energies(matrix, *leading_svd(matrix, self._most)).sqrt() / total

    @property
    def _most(self) -> int:
        return max(20, 2 * self.model.state.size)

    def pod_error(self, modes: int) -> float:
        """Return POD's error on the same samples, with an offset if the model has them. It is NaN if points move."""
        if (runs := self._samples) is None:
            return math.nan
        if self._spectrum is not None and modes <= self._most:
            return float(self._spectrum[: modes + 1][-1])
        modes = min(modes, min(sum(map(len, runs)), runs[0].fields[0].numel()) - self._offset)
        if modes and modes not in self._pods:
            pod = POD(ranks=modes, offset=self._offset)
            self._pods[modes] = relative_error(pod.decode, pod.fit_encode(runs), runs)
        return self._pods.get(modes, 1.0)

    @cached_property
    def pod_errors(self) -> Tensor:
        """POD's error with 0, 1, ... modes, to well past the model's latent size. With gaps, each takes a fit."""
        if self._spectrum is not None:
            return self._spectrum
        return torch.tensor([self.pod_error(modes) for modes in range(self._most + 1)], dtype=torch.float64)

    def pod_curve(self) -> tuple[list[int], list[float]]:
        """Return numbers of modes and POD's errors: all of them, or with gaps a few."""
        size = self.model.state.size
        sizes = (
            sorted({size >> i for i in range(size.bit_length())})
            if self._spectrum is None
            else range(1, len(self._spectrum))
        )
        return list(sizes), [self.pod_error(modes) for modes in sizes]

    def error_curve(self) -> tuple[list[int], list[float]]:
        """Return latent sizes and errors as the model's modes are switched on, strongest first."""
        states = [frames.state for frames in self.frames]
        if not isinstance(self.model.basis, ModalBasis):
            return [states[0].size], [self.error]
        order = torch.cat([state.amplitudes for state in states]).abs().amax(0).argsort(descending=True)
        owners = torch.arange(len(self.ranks)).repeat_interleave(torch.tensor(self.ranks))[order.cpu()]
        stride = math.ceil(len(order) * sum(run.fields.numel() for run in self.runs) / CURVE_ENTRIES)
        sizes, errors = [], []
        for count in range(len(order), 0, -stride):
            paths = enumerate(states[0].frame_poses)
            sizes.append(
                count + sum(path.shape[1] for k, path in paths if self._offset or k in owners[:count])
            )
            cut = [
                State(s.amplitudes.index_fill(1, order[count:], 0), s.frame_poses, s.times) for s in states
            ]
            errors.append(self.error_of(cut))
        return sizes, errors

    def _frame_lines(self) -> Iterator[str]:
        basis, frames = self.model.basis, self.frames[0]
        names = [_name(basis.frame_group(k)) for k in range(len(frames))]
        shared, offsets = (
            len(set(names)) == 1,
            f" and {'offsets' if len(frames) > 1 else 'an offset'}" * self._offset,
        )
        where = f" in {names[0]}" if shared else ""
        yield f"{len(frames)} frame{'s' * (len(frames) != 1)}{where}, ranks {self.ranks}{offsets}"
        for k, name in enumerate(names):
            parts = [name] * (not shared) + ([f"rank {frames.ranks[k]}"] if frames.ranks else [])
            single = len(self.runs) == 1
            yield f"  frame {k}: {', '.join(parts + [str(self.tracks[0][k])] * single)}"
            if not single:
                yield from (f"    trajectory {i}: {tracks[k]}" for i, tracks in enumerate(self.tracks))
        if names:
            starts = [
                (g[0].cpu(), basis.frame_group(k).identity()) for k, g in enumerate(frames.state.frame_poses)
            ]
            if all(torch.allclose(g.to(identity), identity, atol=1e-6) for g, identity in starts):
                yield "Gauge: poses start at the identity, so modes show the frames as in the first snapshot"
            else:
                yield "Gauge: modes show the frames at the identity, which is not their first pose"

    def _error_lines(self) -> Iterator[str]:
        size, modes = self.model.state.size, self.model.state.amplitudes.shape[1]
        yield f"Latent size {size} (amplitudes {modes}, poses {size - modes})"
        pod = self.pod_error(size)
        yield f"Error {self.error:.2e}" + f"; POD at the same latent size {pod:.2e}" * (not math.isnan(pod))
        if self.model.state.frame_poses and pod <= self.error:
            yield "  POD does as well, so moving frames gain nothing here."
        total = sum(run.fields.numel() for run in self.runs)
        weights = [w.expand(run.fields.shape) for run in self.runs if (w := run.sample_weights()) is not None]
        if gaps := sum(int((w == 0).sum()) for w in weights):
            yield f"  Errors leave out the {gaps} of {total} samples that are missing or hidden."
        if any(
            run.weights is not None and run.weights.max() > run.weights[run.weights > 0].min()
            for run in self.runs
        ):
            yield "  Errors are weighted."
        if self.outliers:
            yield f"  Errors leave out {sum(int(mask.sum()) for mask in self.outliers)} outliers that the fit ignored."
        level: Any = getattr(self.model.basis, "level", None)
        if isinstance(level, Tensor) and level.any():
            space, shape = self.runs[0].space, self.runs[0].fields.shape[1:]
            flat = level.view(-1, *[1] * len(space)).expand(-1, *space).reshape(shape)
            states = [frames.state for frames in self.frames]
            rest = relative_error(lambda state: flat[None], states, self.runs, self.outliers)
            if 0 < LARGE_LEVEL * rest < 1:
                yield (
                    f"  A level of {', '.join(f'{x:.5g}' for x in level.tolist())} belongs to no frame. "
                    f"Relative to the rest, the error is {self.error / rest:.2e}."
                )
        if not self.converged:
            yield f"  {NOT_CONVERGED}"

    def __str__(self) -> str:
        lines = [*self._frame_lines(), *self._error_lines()]
        for i, ambiguity in enumerate(self.ambiguities):
            lines += [
                f"Trajectory {i}: " * (len(self.runs) > 1) + line for line in str(ambiguity).splitlines()
            ]
        lines.append(f"Forecast from the first snapshot, over the training times: {self._forecast[1]}")
        if self.forecast_error > max(POOR_FORECAST, 2 * self.error):
            lines.append("  The learned dynamics do not follow this data, so do not rely on its forecasts.")
        return "\n".join(lines)


def _name(group: Group) -> str:
    """Return a group's `repr`, with its numbers cut to five digits."""
    return re.sub(r"\d+\.\d{5,}(e[-+]\d+)?", lambda number: f"{float(number[0]):.5g}", repr(group))
