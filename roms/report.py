"""What a fitted model found, and how it compares with POD."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from equirom.bases.modal import ModalBasis, magnitude
from equirom.bases.pod import pod_errors
from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.groups.tensors import chunks, energy
from equirom.roms.base import ReducedModel

STEADY = 0.02  # A speed that varies by less than this share of itself is reported as one number.
VISIBLE = 0.01
POOR_FORECAST = 0.1
CURVE_ENTRIES = 1 << 26  # The most values to decode for the curve of error against size.


@dataclass(frozen=True)
class Report:
    """A model measured on its training data. `str(report)` is the summary that `equirom fit` prints."""

    model: ReducedModel
    data: Snapshots

    @property
    def ranks(self) -> list[int]:
        """The number of modes in each frame, or of all amplitudes where the basis does not say."""
        basis = self.model.basis
        return basis.ranks if isinstance(basis, ModalBasis) else [self.model.state.amplitudes.shape[1]]

    def error_of(self, state: State) -> float:
        """Return the relative error of a state at the training times."""
        fields, scale, loss, total = self.data.fields, magnitude([self.data]), 0.0, 0.0
        for rows in chunks(len(fields), fields[0].numel() // 4):
            loss += float(energy((self.model.decode(state[rows]) - fields[rows]) / scale))
            total += float(energy(fields[rows] / scale))
        return math.sqrt(loss / total) if total else 0.0

    @cached_property
    def error(self) -> float:
        """The relative error of the fit."""
        return self.error_of(self.model.state)

    @cached_property
    def forecast_error(self) -> float:
        """The relative error of a forecast from the first snapshot over the training times."""
        return self.error_of(self.model.forecast(self.data.times, self.model.state[0]))

    @cached_property
    def pod_errors(self) -> Tensor:
        """POD's relative error with 0, 1, ... modes, to well past the model's latent size."""
        return pod_errors(self.data, max(20, 2 * self.model.state.size))

    def error_curve(self) -> tuple[list[int], list[float]]:
        """Return latent sizes and errors as the model's modes are switched on, strongest first."""
        state = self.model.state
        order = state.amplitudes.abs().amax(0).argsort(descending=True)
        owners = torch.arange(len(self.ranks)).repeat_interleave(torch.tensor(self.ranks))[order.cpu()]
        pose_size = (state.size - len(order)) // len(self.ranks)
        stride = math.ceil(len(order) * self.data.fields.numel() / CURVE_ENTRIES)
        sizes, errors = [], []
        for count in range(len(order), 0, -stride):
            amplitudes = state.amplitudes.index_fill(1, order[count:], 0)
            sizes.append(count + pose_size * len(owners[:count].unique()))
            errors.append(self.error_of(State(amplitudes, state.frame_poses, state.times)))
        return sizes, errors

    def speeds(self, k: int) -> str:
        """Describe the velocity of frame `k`: its mean along each direction, and its range if it changes."""
        times, path = self.data.times, self.model.state.frame_poses[k]
        if len(times) < 2:
            return "unknown"
        group, grid = self.model.basis.group, self.data.grid
        steps = group.continuous.develop(path.double()).diff(dim=0)
        # Given poses may be wrapped into one period.
        short = group.action(grid, self.data.channel_fields[0]).shortest(steps)
        steps = min(steps, short, key=lambda option: float(energy(option.diff(dim=0))))
        travelled = torch.cat([0 * steps[:1], steps]).cumsum(0).cpu()
        lag = math.ceil(len(times) / 20)
        local = (travelled[lag:] - travelled[:-lag]) / (times[lag:] - times[:-lag])[:, None]
        # A frame has no pose to speak of while it is invisible.
        strength = self.model.state.amplitudes.split(self.ranks, 1)[k].abs().amax(1).cpu()
        visible = strength >= VISIBLE * strength.max()
        seen = visible[lag:] & visible[:-lag]
        local = local[seen] if seen.any() else local
        first, last = visible.nonzero()[[0, -1], 0] if visible.sum() > 1 else (0, -1)
        means, parts = (travelled[last] - travelled[first]) / (times[last] - times[first]), []
        for mean, column in zip(means, local.T, strict=True):
            changes = column.max() - column.min() > STEADY * local.abs().max()
            parts.append(
                f"{mean + 0:.4g}" + (f" (from {column.min():.3g} to {column.max():.3g})" if changes else "")
            )
        return ", ".join(parts)

    def __str__(self) -> str:
        state, frames = self.model.state, len(self.model.state.frame_poses)
        modes = state.amplitudes.shape[1]
        lines = [f"{frames} frame{'s' * (frames != 1)} in {self.model.basis.group}, ranks {self.ranks}"]
        lines += [
            f"  frame {k}: rank {rank}, speed {self.speeds(k)}" for k, rank in enumerate(self.ranks[:frames])
        ]
        pod = float(self.pod_errors[: state.size + 1][-1])
        lines += [
            f"Latent size {state.size} (amplitudes {modes}, poses {state.size - modes})",
            f"Error {self.error:.2e}; POD at the same latent size {pod:.2e}",
            f"Forecast from the first snapshot, over the training times: error {self.forecast_error:.2e}",
        ]
        if self.forecast_error > max(POOR_FORECAST, 2 * self.error):
            lines.append("  The learned dynamics do not follow this data, so do not rely on its forecasts.")
        return "\n".join(lines)
