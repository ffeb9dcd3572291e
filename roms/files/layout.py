"""Finding the field, its coordinates and the meaning of its axes from names and lengths."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from equirom.roms.files.contents import (
    AXES_OPTION,
    CHANNEL,
    ROLES,
    TIME,
    UNNAMED,
    Array,
    Variable,
    is_monotonic,
    role,
)

MAX_CHANNELS = 4  # An axis this short, with no coordinates, is taken for channels.
MAX_SPACE_AXES = 3
MESH_TOLERANCE = 1e-6  # Of a mesh's range: how far it may vary along its other axes.
VARIABLE_OPTION = "variable (--variable on the command line)"


class Coordinate(NamedTuple):
    """A vector that could label an axis. One taken from a mesh remembers where it lay."""

    name: str
    role: str | None
    vector: Variable
    mesh: tuple[tuple[int, ...], int] | None = None

    def fits(self, field: Variable) -> list[int]:
        """Return the axes of `field` that it could label."""
        if field.dims and self.vector.dims:
            along = [i for i, dim in enumerate(field.dims) if (dim,) == self.vector.dims]
            return [i for i in along if field.shape[i] == self.vector.size]
        if self.mesh:
            shape, axis = self.mesh
            if starts := _starts(shape, field.shape):
                return [start + axis for start in starts]
        return [i for i, length in enumerate(field.shape) if length == self.vector.size]

    def values(self) -> Array:
        """Return the coordinates as a 1-D array."""
        return self.vector.load().ravel()


class Axis(NamedTuple):
    """One axis of the stored field. Its label is `TIME`, `CHANNEL` or the name of a space axis."""

    label: str
    coordinate: Coordinate | None = None


class Layout(NamedTuple):
    """The axes by position, leaving out idle ones of length 1, and whether time first is only a guess."""

    axes: dict[int, Axis]
    guessed: bool = False


def separate(variables: dict[str, Variable]) -> tuple[dict[str, Variable], list[Coordinate]]:
    """Split a file's variables into possible fields and possible coordinates."""
    fields, coordinates = {}, []
    for name, variable in variables.items():
        kind = TIME if variable.is_time else role(name)
        kind = None if kind == CHANNEL else kind
        if variable.size and variable.rank <= 1:
            coordinates.append(Coordinate(name, kind, variable))
        elif variable.size:
            # X is a mesh in one file and the snapshot matrix in the next: only its values tell.
            gridded = variable.dims and all(dim in variables for dim in variable.dims)
            partners = [v for key, v in variables.items() if key != name and _starts(variable.shape, v.shape)]
            if kind and partners and not gridded and (coordinate := _from_mesh(name, kind, variable)):
                coordinates.append(coordinate)
            else:
                fields[name] = variable
    if not fields:  # A single snapshot is a row.
        fields = {c.name: c.vector for c in coordinates if not c.role and len(c.vector.shape) > 1}
    return fields, coordinates


def choose_field(fields: dict[str, Variable], coordinates: list[Coordinate], several: bool) -> list[str]:
    """Return the array that runs along time and along the most coordinates, or `several` with the same axes."""

    def plausibility(field: Variable) -> tuple[bool, int]:
        named = [c for c in coordinates if c.role and c.vector.size > 1 and c.fits(field)]
        timed = TIME in [c.role for c in named] + [role(dim) for dim in field.dims or ()]
        covered = min(len({i for c in named for i in c.fits(field)}), len({c.role for c in named}))
        return timed, field.rank if field.dims else covered

    scores = {name: plausibility(field) for name, field in fields.items()}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and not (
        several and len({(fields[name].shape, fields[name].dims) for name in best}) == 1
    ):
        raise ValueError(
            f"the field could be any of {describe({name: fields[name] for name in best})}; "
            f"choose one, or several as channels, with {VARIABLE_OPTION}"
        )
    return best


def describe(variables: dict[str, Variable]) -> str:
    """List names and shapes for a message."""
    return ", ".join(f"{name!r} {variable.shape}" for name, variable in variables.items()) or "no numbers"


def find_layout(
    name: str, field: Variable, coordinates: list[Coordinate], labels: Sequence[str] | None
) -> Layout:
    """Work out the axes of the variable `name`, whose order `labels` may state."""
    # With one run in each group, the coordinates that count are those beside the field or above it.
    depth = {c.name: _shared_groups(c.name, name) for c in coordinates if c.name != name}
    coordinates = [c for c in coordinates if c.name in depth]
    coordinates = [
        c
        for c in coordinates
        if not c.role
        or depth[c.name] == max(depth[other.name] for other in coordinates if other.role == c.role)
    ]
    coordinates.sort(key=lambda c: -depth[c.name])
    if labels is not None:
        layout = Layout(_from_labels(field, coordinates, labels))
    else:
        known = _from_dims(field, coordinates) if field.dims else _from_lengths(field, coordinates)
        layout = _complete(field, coordinates, known)
    found = [axis.label for axis in layout.axes.values()]
    space = [label for label in found if label not in (TIME, CHANNEL)]
    if len(set(found)) < len(found) or not 1 <= len(space) <= MAX_SPACE_AXES:
        raise ValueError(
            f"{name!r} {field.shape} would have the axes ({', '.join(found)}), but a field has time, "
            f"at most one channel axis and 1 to {MAX_SPACE_AXES} different space axes; "
            f"name them in order with {AXES_OPTION}, such as t,channel,x,y"
        )
    return layout


def _starts(part: tuple[int, ...], whole: tuple[int, ...]) -> list[int]:
    """Return the axes of the shape `whole` at which the shape `part` begins."""
    return [i for i in range(len(whole)) if whole[i : i + len(part)] == part]


def _from_mesh(name: str, kind: str, variable: Variable) -> Coordinate | None:
    mesh = variable.load()
    for axis, length in enumerate(mesh.shape):
        rows = np.moveaxis(mesh, axis, -1)
        vector = rows[(0,) * (mesh.ndim - 1)]
        if length > 1 and is_monotonic(vector):
            slack = MESH_TOLERANCE * abs(vector[-1] - vector[0])
            if (np.abs(rows - vector) <= slack).all():
                line = Variable.of(vector.copy(), variable.dims and variable.dims[axis : axis + 1])
                return Coordinate(name, kind, line, (mesh.shape, axis))
    return None


def _from_labels(field: Variable, coordinates: list[Coordinate], labels: Sequence[str]) -> dict[int, Axis]:
    positions = [i for i, length in enumerate(field.shape) if length > 1 or len(labels) == len(field.shape)]
    if len(labels) != len(positions):
        raise ValueError(
            f"{AXES_OPTION} names {len(labels)} axes, but the field has shape {field.shape}; name each once"
        )
    axes = {}
    for i, label in zip(positions, labels, strict=True):
        kind = role(label)
        named = [c for c in coordinates if _base(c.name) == label]
        named += [c for c in coordinates if kind and c.role == kind and c.vector.size > 1]
        fitting = [c for c in named if i in c.fits(field)]
        if kind == CHANNEL and not (fitting and label != CHANNEL):
            axes[i] = Axis(CHANNEL)
            continue
        if named and not fitting:
            raise ValueError(
                f"{AXES_OPTION} puts {label!r} on axis {i} of {field.shape}, but {named[0].name!r} "
                f"({named[0].vector.size} entries) does not run along it; give the order of the stored array"
            )
        coordinate = fitting[0] if fitting else _unnamed(field, i, coordinates)
        axes[i] = Axis(TIME if kind == TIME or (fitting and fitting[0].role == TIME) else label, coordinate)
    if TIME not in [axis.label for axis in axes.values()]:
        raise ValueError(f"{AXES_OPTION} has no time axis among {', '.join(labels)}; call one of them t")
    return axes


def _from_dims(field: Variable, coordinates: list[Coordinate]) -> dict[int, Axis]:
    axes = {}
    for i, dim in enumerate(field.dims or ()):
        along = [c for c in coordinates if i in c.fits(field)]
        own = [c for c in along if _base(c.name) == dim]
        own += [c for c in along if c.role and (c.vector.dims or c.role == role(dim))]
        coordinate = own[0] if own else None
        kind = (coordinate.role if coordinate else None) or role(dim)
        if kind == TIME:
            axes[i] = Axis(TIME, coordinate)
        elif kind == CHANNEL and (dim == CHANNEL or not coordinate or field.shape[i] <= MAX_CHANNELS):
            axes[i] = Axis(CHANNEL)
        elif kind and field.shape[i] > 1:
            axes[i] = Axis(_base(coordinate.name) if coordinate else dim, coordinate)
    # A forecast's reference time is a second time axis, of length 1.
    timed = [i for i, axis in axes.items() if axis.label == TIME]
    longest = max(timed, key=lambda i: field.shape[i], default=None)
    return {i: axis for i, axis in axes.items() if i not in timed or i == longest or field.shape[i] > 1}


def _from_lengths(field: Variable, coordinates: list[Coordinate]) -> dict[int, Axis]:
    chosen, strays = [], []
    for kind in ROLES:
        same = [c for c in coordinates if c.role == kind and c.vector.size > 1]
        fitting = [c for c in same if c.fits(field)]
        chosen += fitting[:1]
        strays += [] if fitting else same
    # Place as many coordinates as possible, each on an axis of its own, and the earlier roles first.
    placings = [
        places
        for places in product(*([*c.fits(field), None] for c in chosen))
        if len(set(places) - {None}) == len(places) - places.count(None)
    ]
    most = max([i is not None for i in places] for places in placings)
    options = [
        {i: c for i, c in zip(places, chosen, strict=True) if i is not None}
        for places in placings
        if [i is not None for i in places] == most
    ]
    best = options[0]
    if not all(_interchangeable(best, other) for other in options[1:]):
        orders = (",".join(o[i].name if i in o else "?" for i in range(len(field.shape))) for o in options)
        raise ValueError(
            f"the axes of the field {field.shape} have equal lengths and no names, so their order could be "
            f"{' or '.join(orders)}; state it with {AXES_OPTION}"
        )
    stray = next((c for c in strays if c.role in (TIME, "x", "y", "lon", "lat")), None)
    unlabelled = [length for i, length in enumerate(field.shape) if i not in best and length > 1]
    if stray and unlabelled and (stray.role == TIME or max(unlabelled) > MAX_CHANNELS):
        raise ValueError(
            f"{stray.name!r} has {stray.vector.size} entries, but no axis of the field {field.shape} is "
            "that long; save one coordinate for each point and one time for each snapshot"
        )
    axes = {i: Axis(TIME if c.role == TIME else _base(c.name), c) for i, c in best.items()}
    instants = [c for c in coordinates if c.role == TIME and c.vector.size == 1 and c.fits(field)]
    if instants and not unlabelled and TIME not in [c.role for c in best.values()]:
        axes[instants[0].fits(field)[0]] = Axis(TIME, instants[0])
    return axes


def _interchangeable(one: dict[int, Coordinate], other: dict[int, Coordinate]) -> bool:
    """Return whether two placings differ only in what they call space axes with the same points."""
    return one.keys() == other.keys() and all(
        c is other[i]
        or (TIME not in (c.role, other[i].role) and np.array_equal(c.values(), other[i].values()))
        for i, c in one.items()
    )


def _complete(field: Variable, coordinates: list[Coordinate], known: dict[int, Axis]) -> Layout:
    """Give the remaining axes their meaning by convention: time, then channels if short, else space."""
    axes, guessed = dict(known), False
    free = [i for i, length in enumerate(field.shape) if i not in axes and (length > 1 or i == 0)]
    if free and TIME not in [axis.label for axis in axes.values()]:
        first = free.pop(0)
        axes[first], guessed = Axis(TIME, _unnamed(field, first, coordinates)), bool(free)
    free = [i for i in free if field.shape[i] > 1]
    for i in free:
        taken = [axis.label for axis in axes.values()]
        coordinate = _unnamed(field, i, coordinates)
        other_space = i != free[-1] or set(taken) - {TIME, CHANNEL}
        if field.shape[i] <= MAX_CHANNELS and other_space and not coordinate and CHANNEL not in taken:
            axes[i] = Axis(CHANNEL)
        else:
            spare = (label for label in ("x", "y", "z") if label not in map(role, taken))
            axes[i] = Axis(
                field.dims[i] if field.dims and field.dims != UNNAMED else next(spare, f"x{i}"), coordinate
            )
    return Layout(dict(sorted(axes.items())), guessed)


def _unnamed(field: Variable, axis: int, coordinates: list[Coordinate]) -> Coordinate | None:
    """Return the coordinate of an axis that no name points to: its dimension's, or the only one to fit."""
    if field.dims:
        return next((c for c in coordinates if _base(c.name) == field.dims[axis] and c.fits(field)), None)
    fitting = [c for c in coordinates if not c.role and c.vector.size > 1 and c.fits(field) == [axis]]
    fitting = [c for c in fitting if is_monotonic(c.values())]
    return fitting[0] if len(fitting) == 1 else None


def _base(path: str) -> str:
    return path.rpartition("/")[2]


def _shared_groups(path: str, other: str) -> int:
    groups = zip(path.split("/")[:-1], other.split("/")[:-1], strict=False)
    return [*(a == b for a, b in groups), False].index(False)
