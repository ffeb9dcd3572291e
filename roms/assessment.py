"""Where a forecast's error comes from: the basis, which cannot hold the fields, or the dynamics."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from equirom.bases.snapshots import Snapshots
from equirom.bases.state import State
from equirom.groups.tensors import as_count, chunks
from equirom.roms.base import ReducedModel
from equirom.roms.stepping import BlowUpError

TABLE_ROWS = 6
NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Assessment:
    """Relative errors of a model on one trajectory. `str(assessment)` is a table of them.

    Attributes
    ----------
    times
        Those from the start of the forecast onward.
    projections, dynamics, forecasts
        At each time, relative to the root-mean-square norm of the snapshots: the encoded snapshot against
        the snapshot, the forecast against the encoded snapshot, and the forecast against the snapshot.
        The last two are infinite past a blow-up.
    blow_up
        The message of the error that ended the forecast, if one did.
    """

    times: Tensor
    projections: Tensor
    dynamics: Tensor
    forecasts: Tensor
    blow_up: str | None = None

    @property
    def projection_error(self) -> float:
        """The error of the basis alone, over all times. No dynamics can do better."""
        return _overall(self.projections)

    @property
    def dynamics_error(self) -> float:
        """The error that the dynamics add, over all times."""
        return _overall(self.dynamics)

    @property
    def forecast_error(self) -> float:
        """The error of the forecast, over all times."""
        return _overall(self.forecasts)

    def __str__(self) -> str:
        rows = torch.linspace(0, len(self.times) - 1, TABLE_ROWS).round().long().unique().tolist()
        columns = self.projections, self.dynamics, self.forecasts
        table = [(f"{self.times[i]:.6g}", *(float(column[i]) for column in columns)) for i in rows]
        table.append(("all", self.projection_error, self.dynamics_error, self.forecast_error))
        lines = [f"{'time':>12}{'projection':>12}{'dynamics':>12}{'forecast':>12}"]
        lines += [f"{label:>12}" + "".join(f"{error:12.2e}" for error in errors) for label, *errors in table]
        if self.blow_up:
            lines.append(f"{self.blow_up[0].upper()}{self.blow_up[1:]}.")
        elif self.forecast_error > NEGLIGIBLE and self.dynamics_error > self.projection_error:
            lines.append(
                "The dynamics limit this forecast: try longer or more trajectories, or another model."
            )
        elif self.forecast_error > NEGLIGIBLE:
            lines.append(
                "The basis limits this forecast, unless that is noise: try more modes, or a larger group."
            )
        return "\n".join(lines)


@torch.no_grad()
def assess(model: ReducedModel, data: Snapshots, history: int = 1) -> Assessment:
    """Forecast a trajectory from its first snapshots, and split the error between basis and dynamics.

    Parameters
    ----------
    model
        Any fitted model.
    data
        Snapshots that it need not have seen. Their weights, parameters and inputs are used.
    history
        How many snapshots the forecast is given. It starts from the last of them.
    """
    if not isinstance(model, ReducedModel):
        raise TypeError(f"model must be a ReducedModel, such as fit returns, got {type(model).__name__}")
    if not isinstance(data, Snapshots):
        raise TypeError(f"data must be the Snapshots of one trajectory, got {type(data).__name__}")
    if as_count(history, "history") > len(data):
        raise ValueError(f"history must be at most the {len(data)} snapshots of data, got {history}")
    # The start is encoded on its own, so that it learns nothing from the snapshots that it is to forecast.
    known, later = data[:history], data[history - 1 :]
    count, forecast, blow_up = len(later), None, None
    while forecast is None:
        given = {"inputs": later.inputs[:count]} if model.conditioned and later.inputs is not None else {}
        try:
            forecast = model.forecast(later.times[:count], known, **given)
        except BlowUpError as error:
            if count == 1:
                raise
            count, blow_up = (
                max(1, min(count - 1, int((later.times < error.time).sum()))),
                blow_up or str(error),
            )
    return Assessment(later.times, *_errors(model, later, model.encode(later), forecast), blow_up=blow_up)


def _errors(
    model: ReducedModel, data: Snapshots, encoded: State, forecast: State
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the three errors at each time, decoding a few snapshots at once. `forecast` may end early."""
    fields, weights = data.known_fields(), data.sample_weights()
    squares = torch.full((4, len(data)), math.inf, dtype=torch.float64)
    scale = max(float(fields[rows].abs().max()) for rows in chunks(len(data), fields[0].numel())) or 1.0
    for rows in chunks(len(data), fields[0].numel()):
        truth, projected = fields[rows], model.decode(encoded[rows])
        if projected.numel() != truth.numel():
            raise ValueError(
                f"the model decodes to shape {tuple(projected.shape[1:])}, but data has {tuple(truth.shape[1:])}; "
                "give snapshots at the training points"
            )
        projected = projected.reshape(truth.shape).to(truth.device)
        parts = [truth, projected - truth]
        if rows.start < len(forecast):
            ahead = model.decode(forecast[rows]).reshape(-1, *truth.shape[1:]).to(truth.device)
            parts += [ahead - projected[: len(ahead)], ahead - truth[: len(ahead)]]
        for total, part in zip(squares, parts, strict=False):
            square = (part.abs().double() / scale).square()
            if weights is not None:
                square = square * (weights if len(weights) == 1 else weights[rows][: len(part)])
            total[rows][: len(part)] = square.flatten(1).sum(1).cpu()
    projections, dynamics, forecasts = (squares[1:] / (float(squares[0].mean()) or 1.0)).sqrt()
    return projections, dynamics, forecasts


def _overall(errors: Tensor) -> float:
    return float(errors.square().mean().sqrt())
