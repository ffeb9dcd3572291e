"""Whether a constant background belongs to no frame, or rises and falls with one."""

import math
from dataclasses import replace

from torch import Tensor

from equirom.bases.fitting.data.record import Record
from equirom.bases.fitting.pipeline import Request, Result, fit_record
from equirom.bases.fitting.search.scenes import own_action
from equirom.bases.progress import Progress
from equirom.groups.tensors import energy

SLIGHT = 0.3  # A level below this share of the fields' spread cannot mislead a search much.
EXPLAINED = 1e-3, 1e-6  # Errors at which the other choice is not tried, with the level out and with it in.
FEW_MODES = 4  # With more modes than this, one of them can stand in for the level at little cost.
CLEARLY = 0.5


def fit_levels(
    record: Record, request: Request, outliers: Tensor | None, progress: Progress
) -> tuple[Record, Result]:
    """Fit a record with its level taken out, with it left in, or both. Return the better, and its record."""
    size = math.sqrt(float(energy(record.level / record.scales)) * record.fields[:, 0].numel())
    if size < SLIGHT or request.offset:
        return record, fit_record(record, request, outliers, progress)
    growth = math.hypot(1, size)
    whole = replace(record, level=0 * record.level, scales=record.scales * growth)
    plan = replace(request.plan, tolerance=max(request.plan.tolerance / growth, 1e-12))
    choices = [
        (record, request, 1.0, EXPLAINED[0]),
        (whole, replace(request, plan=plan, hasty=True), growth, EXPLAINED[1]),
    ]
    # A periodic frame carries a constant exactly, and then also describes snapshots of any other size.
    periodic = len(request.groups) == 1 and own_action(request.groups[0], record, request.components[0])
    best: tuple[Record, Result, int, float] | None = None
    for own, wanted, factor, explained in choices[
        :: -1 if periodic and record.hiding(outliers).weights is None else 1
    ]:
        result = fit_record(own, wanted, outliers, progress)
        modes, error = sum(frame.rank for _, frame in result.frames), result.error * factor
        if best is None or modes < best[2] or (modes == best[2] and error < CLEARLY * best[3]):
            best = own, result, modes, error
        if (error < explained or result.only_noise) if request.plan.ranks else not 1 < modes <= FEW_MODES:
            break
    assert best is not None
    return best[:2]
