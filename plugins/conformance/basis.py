"""Checks of `SteerableBasis`."""

import copy
from functools import cached_property

import torch
from torch import Tensor

from equirom.bases import Snapshots, State, SteerableBasis
from equirom.groups import DiscreteSubgroup, Group, Translation
from equirom.plugins.conformance.report import (
    DTYPES,
    ROUND_OFF,
    Checklist,
    NotApplicableError,
    Report,
    difference,
    worst,
)
from equirom.plugins.conformance.samples import Samples
from equirom.plugins.conformance.saving import reloaded

SNAPSHOTS = 24
FIT = 2e-2  # A fit need not be exact, but the default data has rank one in the moving frame.
STEERING = 5e-3  # Moving a pose and resampling a field differ by the error of interpolation.


def moving_pulse(group: Group, dtype: torch.dtype, growth: float = 0.0) -> Snapshots:
    """Return a pulse that `group` carries at a constant velocity, as its height rises from 1 by `growth`."""
    progress = torch.linspace(0, 1, SNAPSHOTS, dtype=torch.float64)
    still = not len(group.identity())
    samples = Samples(Translation(1) if still else group, dtype)
    grid, direction = samples.grids[0], samples.gentle_directions[0] * (not still)
    path = samples.group.for_grid(grid).nearest(samples.reach((2 * progress[:, None] - 1) * direction))
    heights = (1 + growth * progress).view(-1, *[1] * grid.ndim).to(dtype)
    return Snapshots(heights * samples.pulse(grid, path), grid, 2 + progress)  # Time need not start at 0.


def small_move(group: Group, state: State) -> Tensor:
    """Return an element to steer by: a gentle one, or a subgroup's smallest."""
    if not len(group.identity()):
        raise NotApplicableError("the group of the basis is trivial, so there is nothing to steer")
    samples = Samples(group, state.amplitudes.real.dtype)
    if not isinstance(group, DiscreteSubgroup):
        return samples.gentle[0]
    elements = group.table.to(samples.dtype)
    travel = (samples.images(elements) - samples.points).flatten(1).norm(dim=1)
    return elements[travel.masked_fill(travel < ROUND_OFF[samples.dtype], torch.inf).argmin()]


def precisions(data: Snapshots | None) -> tuple[torch.dtype, ...]:
    """Return the precisions to check in: both, or that of the given data."""
    if not isinstance(data, Snapshots | None):
        raise TypeError(f"data must be Snapshots or None, got {type(data).__name__}")
    return DTYPES if data is None else (data.fields.real.dtype,)


class BasisCase:
    """A copy of a basis, fitted to every other snapshot."""

    def __init__(self, basis: SteerableBasis, data: Snapshots | None, dtype: torch.dtype) -> None:
        self.template, self._given, self._dtype = basis, data, dtype

    @cached_property
    def data(self) -> Snapshots:
        """All snapshots."""
        return moving_pulse(self.template.group, self._dtype, 0.5) if self._given is None else self._given

    def part(self, start: int) -> Snapshots:
        """Return the even or the odd snapshots, in memory of their own."""
        return copy.deepcopy(self.data[start::2])

    @cached_property
    def fitted(self) -> tuple[SteerableBasis, State]:
        """The fitted basis, and the state of its training data."""
        basis = copy.deepcopy(self.template)
        (state,) = basis.fit_encode(self.part(0))
        return basis, state


CHECKS = Checklist[BasisCase]()


def check_basis(basis: SteerableBasis, data: Snapshots | None = None) -> Report:
    """Check a basis: reconstruction, steerability, saving and loading.

    Parameters
    ----------
    basis
        Unfitted. Only copies of it are fitted.
    data
        Snapshots that the basis should reconstruct to 2%. By default, a pulse that its group moves.
    """
    if not isinstance(basis, SteerableBasis):
        raise TypeError(f"basis must be a SteerableBasis, such as basis('pod'), got {basis!r}")
    cases = {dtype: BasisCase(basis, data, dtype) for dtype in precisions(data)}
    return Report(f"basis {type(basis).__name__}", CHECKS.run(cases))


@CHECKS.add(FIT)
def reconstruction(case: BasisCase) -> float:
    """Decoding the training state gives the training fields."""
    basis, state = case.fitted
    return difference(basis.decode(state), case.part(0).fields)


@CHECKS.add(FIT)
def unseen(case: BasisCase) -> float:
    """Encoding and decoding give back snapshots from between the training ones."""
    basis, _ = case.fitted
    return difference(basis.decode(basis.encode(case.part(1))), case.part(1).fields)


@CHECKS.add(FIT)
def trajectories(case: BasisCase) -> float:
    """fit takes a list of trajectories, returns the basis, and leaves the data as it was."""
    basis, runs = copy.deepcopy(case.template), [case.part(0), case.part(1)]
    if basis.fit(runs) is not basis:
        raise TypeError("fit must return self")
    if not all(torch.equal(run.fields, case.part(i).fields) for i, run in enumerate(runs)):
        raise ValueError("fit changed the snapshots")
    return difference(basis.decode(basis.encode(runs[1])), case.part(1).fields)


@CHECKS.add(0.0)
def states(case: BasisCase) -> float:
    """A state has the times of its snapshots, and poses in the basis's group."""
    (basis, state), data = case.fitted, case.part(0)
    for k, path in enumerate(state.frame_poses):
        basis.frame_group(k).check(path, "the poses of a frame")
    return worst(difference(found.times, data.times) for found in (state, basis.encode(data)))


@CHECKS.add(ROUND_OFF)
def single_rows(case: BasisCase) -> float:
    """One row of a state decodes to that row's field, whatever its time."""
    basis, state = case.fitted
    row = State(state[-1].amplitudes, state[-1].frame_poses, state.times[-1:] + 10)
    return difference(basis.decode(row), basis.decode(state)[-1:])


@CHECKS.add(STEERING)
def steerability(case: BasisCase) -> float:
    """Moving every pose by g moves the field by g."""
    basis, state = case.fitted
    group, g = basis.group, small_move(basis.group, state)
    expected = group.transform(g, basis.decode(state), case.data.grid)
    return difference(basis.decode(state.moved(group, g)), expected)


@CHECKS.add(STEERING)
def tangents(case: BasisCase) -> float:
    """An override of tangents agrees with differences of decode."""
    basis, state = case.fitted
    if type(basis).tangents is SteerableBasis.tangents:
        raise NotApplicableError("the basis takes its tangents from differences")
    return difference(basis.tangents(state[:2]), SteerableBasis.tangents(basis, state[:2]))


@CHECKS.add(ROUND_OFF)
def save_and_load(case: BasisCase) -> float:
    """A basis built from its config() and export() decodes and encodes as before."""
    (basis, state), data = case.fitted, case.part(1)[:2]
    loaded = reloaded(basis)
    again, before = (each.decode(each.encode(data)) for each in (loaded, basis))
    return worst([difference(loaded.decode(state), basis.decode(state)), difference(again, before)])
