"""Taking the field and its coordinates out of one file or xarray object."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from equirom.groups.tensors import as_vector
from equirom.roms.files import formats
from equirom.roms.files.contents import (
    CHANNEL,
    TIME,
    UNNAMED,
    Array,
    Contents,
    Record,
    Variable,
    require_memory,
    role,
)
from equirom.roms.files.layout import (
    VARIABLE_OPTION,
    Axis,
    Coordinate,
    choose_field,
    describe,
    find_layout,
    separate,
)

TIME_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
TABLES = (".csv", ".tsv", ".txt", ".dat")
OPENERS = {
    ".mat": formats.open_mat,
    **dict.fromkeys((".nc", ".nc4", ".cdf"), formats.open_netcdf),
    **dict.fromkeys((".h5", ".hdf5"), formats.open_hdf5),
    ".npy": formats.open_npy,
    ".npz": formats.open_npz,
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"), formats.open_picture),
}
SUFFIXES = (*OPENERS, *TABLES)


class Choice(NamedTuple):
    """What the caller says about a field: its names, these as they were typed, and the order of its axes."""

    names: list[str] | None
    typed: str | None
    labels: list[str] | None

    @classmethod
    def of(cls, variable: str | Sequence[str] | None, axes: str | Sequence[str] | None) -> "Choice":
        """Check the arguments of `read`."""
        return cls(
            _names(variable, "variable"),
            variable if isinstance(variable, str) else None,
            _names(axes, "axes"),
        )


@dataclass
class Piece:
    """The snapshots of one source.

    Attributes
    ----------
    fields
        `(time, channel, *space)`.
    labels
        The axes as they were stored.
    clocks
        By name, likeliest first, the vectors that could give the times.
    step
        A stored time step, for when there are no times.
    guessed
        Whether nothing says which axis is time, or that there is none.
    """

    fields: Array
    names: list[str]
    labels: list[str]
    points: dict[str, Array]
    record: Record | None
    notes: list[str]
    guessed: bool
    step: float | None
    clocks: dict[str, Variable] = field(default_factory=dict)


def is_xarray(source: Any) -> bool:
    """Return whether `source` is a DataArray or a Dataset, without importing xarray to find out."""
    xr = sys.modules.get("xarray")
    return xr is not None and isinstance(source, xr.DataArray | xr.Dataset)


def title(source: Any) -> str:
    """Return what to call a source in a message."""
    return f"the {type(source).__name__}" if is_xarray(source) else str(source)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Say in any error what was being read."""
    try:
        yield
    except (PermissionError, ValueError) as error:
        raise ValueError(f"cannot read {name}: {error}") from error


def load(source: Any, choice: Choice, single: bool) -> Piece:
    """Read a file or an xarray object. With `single`, it holds one snapshot unless it has a time axis."""
    with blaming(title(source)), ExitStack() as stack:
        return _extract(_open(source, choice, single, stack), choice, single)


def holds_one_snapshot(source: Any, choice: Choice) -> bool | None:
    """Return whether a source holds a single snapshot, or None if it does not say. It loads no more than it must."""
    with blaming(title(source)), ExitStack() as stack:
        contents = _open(source, choice, True, stack)
        names, coordinates = _choose(contents, choice, True)
        stored = contents.variables[names[0]]
        if _is_timed(stored, coordinates, choice.labels or _recorded(contents, names)):
            layout = find_layout(names[0], stored, coordinates, choice.labels or _recorded(contents, names))
            return all(stored.shape[i] == 1 for i, axis in layout.axes.items() if axis.label == TIME)
        placed = {c.role for c in coordinates if c.role and c.vector.size > 1 and c.fits(stored)}
        matrix = not is_xarray(source) and Path(source).suffix.lower() in TABLES and names == ["u"]
        if choice.labels or stored.rank == 1 or _instants(contents, coordinates):
            return True
        return True if (stored.dims or len(placed) >= stored.rank) and not matrix else None


def _open(source: Any, choice: Choice, single: bool, stack: ExitStack) -> Contents:
    if is_xarray(source):
        return formats.open_xarray(source)
    file = Path(source).expanduser().absolute()  # No library can take an absolute path for a URL.
    suffix = file.suffix.lower()
    if not file.exists():
        raise FileNotFoundError(f"there is no data file {source}; give the path of a local file")
    if not file.is_file():
        raise ValueError("it is a folder or a device; give a file")
    if suffix not in SUFFIXES:
        raise ValueError(f"the suffix {suffix!r} is unknown; use one of {' '.join(SUFFIXES)}")
    if not file.stat().st_size:
        raise ValueError("it is empty; copy or export it again")
    if suffix in TABLES:
        from equirom.roms.files.tables import open_table  # Imports pandas.

        return open_table(file, choice.labels, single)
    return OPENERS[suffix](file, stack)


def _names(value: str | Sequence[str] | None, argument: str) -> list[str] | None:
    if value is None:
        return None
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be a name or a list of names, got {value!r}")
    if not names or not all(name.strip() for name in names):
        raise ValueError(f"{argument} must not be empty or hold an empty name, got {value!r}")
    return [name.strip() for name in names]


def _choose(contents: Contents, choice: Choice, single: bool) -> tuple[list[str], list[Coordinate]]:
    """Return the names of the field's variables, and the possible coordinates."""
    variables, record = contents.variables, contents.record
    if record and not ("u" in variables and list(variables["u"].shape) == record.shape):
        contents.record = None  # Another program has cropped the field since it was written.
    candidates, coordinates = separate(variables)
    if single and not candidates:
        lines = (c for c in coordinates if not c.role and c.vector.size > 1 and (c.name,) != c.vector.dims)
        candidates = {c.name: c.vector for c in lines}
    # A name may itself hold a comma.
    names = [choice.typed] if choice.typed and choice.typed in variables else choice.names
    names = names or (["u"] if contents.record else None)
    if names is None:
        if not candidates:
            raise ValueError(
                f"it holds {describe(variables)}, but no field; save an array with axes for time and space. "
                f"{' '.join(contents.notes)}".rstrip(". ")
            )
        names = choose_field(candidates, coordinates, contents.stacked)
        if len(candidates) > len(names):
            contents.notes.append(
                f"Chose {' and '.join(map(repr, names))} of {len(candidates)} arrays, "
                f"since {'it best fits' if len(names) == 1 else 'they best fit'} the coordinates."
            )
    names = [_resolve(name, contents) for name in names]
    if len({(variables[name].shape, variables[name].dims) for name in names}) > 1:
        raise ValueError(
            f"channels need the same axes, unlike {describe({name: variables[name] for name in names})}; "
            f"choose others with {VARIABLE_OPTION}"
        )
    return names, [c for c in coordinates if c.name not in names]


def _recorded(contents: Contents, names: list[str]) -> list[str] | None:
    """Return the axes that `write` noted, where the format has no names for them."""
    bare = names == ["u"] and not contents.variables["u"].dims
    return contents.record.axes if contents.record and bare else None


def _is_timed(stored: Variable, coordinates: list[Coordinate], labels: list[str] | None) -> bool:
    """Return whether anything says that an axis of the stored field is time."""
    clocks = [
        c for c in coordinates if c.role == TIME and (c.vector.size > 1 or c.vector.dims) and c.fits(stored)
    ]
    if labels:
        return TIME in map(role, labels) or any(c.name in labels for c in clocks)
    return bool(clocks) or TIME in map(role, stored.dims or ())


def _instants(contents: Contents, coordinates: list[Coordinate]) -> dict[str, Variable]:
    """Return the single numbers that could be the time of a snapshot, with the plainest names first."""
    found = {c.name: c.vector for c in coordinates if c.role == TIME and c.vector.size == 1}
    found = {name: Variable.of(np.array(value)) for name, value in contents.instants.items()} | found
    plain = {name: name.rpartition("/")[2].lower() in ("t", "time") for name in found}
    return {name: found[name] for name in sorted(found, key=lambda name: not plain[name])}


def _extract(contents: Contents, choice: Choice, single: bool) -> Piece:
    names, coordinates = _choose(contents, choice, single)
    stored, labels = contents.variables[names[0]], choice.labels or _recorded(contents, names)
    require_memory(len(names) * stored.size * stored.itemsize, f"the field of shape {stored.shape}")
    instants = _instants(contents, coordinates)
    if timeless := single and not _is_timed(stored, coordinates, labels):
        kept = [i for i, length in enumerate(stored.shape) if length > 1]
        dims = (TIME, *(stored.dims[i] for i in kept)) if stored.dims and stored.dims != UNNAMED else None
        stored = stored._replace(shape=(1, *(stored.shape[i] for i in kept)), dims=dims)
        coordinates, labels = [c for c in coordinates if c.role != TIME], labels and [TIME, *labels]
    layout = find_layout(names[0], stored, coordinates, labels)
    axes = list(layout.axes.values())
    shown = [axis.label for axis in axes][timeless:]
    contents.notes.append(f"Read {' and '.join(map(repr, names))} with the axes ({', '.join(shown)}).")
    arrays = [_arrange(contents.variables[name].load().reshape(stored.shape), layout.axes) for name in names]
    fields = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=1)
    points = {}
    for axis, length in zip(
        [a for a in axes if a.label not in (TIME, CHANNEL)], fields.shape[2:], strict=True
    ):
        subject, own = f"Positions along {axis.label}", axis.coordinate
        if own is None:
            points[axis.label] = counted(
                subject, axis.label, length, _step(contents, axis.label), contents.notes
            )
        else:
            named = bool(own.role) or own.name.rpartition("/")[2] == axis.label
            points[axis.label] = as_numbers(subject, own.name, own.vector, named, contents.notes)
    guessed = layout.guessed and not timeless
    piece = Piece(
        fields, names, shown, points, contents.record, contents.notes, guessed, _step(contents, TIME)
    )
    clock = next((axis.coordinate for axis in axes if axis.label == TIME), None)
    for name, vector in (
        {clock.name: clock.vector} if clock else instants if len(fields) == 1 else {}
    ).items():
        piece.clocks[name] = Variable.of(vector.load().ravel())._replace(units=vector.units)
    return piece


def _resolve(name: str, contents: Contents) -> str:
    """Return the variable that `name` stands for, allowing for letter case and a group left out."""
    if name in contents.variables:
        return name
    ending = "/" + name.lower().replace(".", "/").lstrip("/")
    matches = [key for key in contents.variables if f"/{key.lower()}".endswith(ending)]
    if len(matches) != 1:
        raise ValueError(
            f"{'several variables are' if matches else 'no numeric variable is'} called {name!r}; "
            f"set {VARIABLE_OPTION} to one of {describe(contents.variables)}"
        )
    return matches[0]


def _arrange(values: Array, axes: dict[int, Axis]) -> Array:
    """Return floats as `(time, channel, *space)`: a view, unless the type has to change."""
    if values.dtype.kind in "mM":
        raise ValueError(f"the field holds dates; choose an array of numbers with {VARIABLE_OPTION}")
    if values.dtype.kind not in "fc":
        require_memory(8 * values.size, f"the field of shape {values.shape}, as float64,")
        values = values.astype(np.float64)
    leading = [[i for i, axis in axes.items() if axis.label == label] for label in (TIME, CHANNEL)]
    space = [i for i, axis in axes.items() if axis.label not in (TIME, CHANNEL)]
    shape = [values.shape[found[0]] if found else 1 for found in leading] + [values.shape[i] for i in space]
    order = [*leading[0], *leading[1], *space]
    return np.moveaxis(values, order, range(len(order))).reshape(shape)


def _step(contents: Contents, label: str) -> float | None:
    scalar = contents.variables.get(f"d{label}")
    step = scalar.load().item() if scalar and scalar.size == 1 else None
    return float(step) if isinstance(step, int | float) and 0 < step < np.inf else None


def counted(subject: str, label: str, length: int, step: float | None, notes: list[str]) -> Array:
    """Return the times or positions along an axis that has no vector of them."""
    spacing = "0, 1, 2, ..." if step is None else f"d{label} = {step:g} apart."
    notes.append(f"{subject} are not stored, so they are taken to be {spacing}")
    return np.arange(length) * (step or 1.0)


def as_numbers(subject: str, name: str, vector: Variable, named: bool, notes: list[str]) -> Array:
    """Return stored times or positions as floats. `named` says that their name leaves no doubt of their axis."""
    values = vector.load().ravel()
    if values.dtype.kind in "mM":
        values = (
            values.astype(f"{values.dtype.kind}8[us]") if values.dtype.name[-3:] in ("[Y]", "[M]") else values
        )
        seconds = (values - values[0]) / np.timedelta64(1, "s")
        typical = np.median(np.diff(seconds)) if len(values) > 1 else 0
        unit = next((unit for unit, size in TIME_UNITS.items() if typical >= size), "seconds")
        start = str(values[0]).removesuffix(".000000000").removesuffix(".000000")
        notes.append(f"{subject} are in {unit} since {start}.")
        values = seconds / TIME_UNITS[unit]
    elif vector.units:
        notes.append(f"{subject} are in {vector.units}.")
    elif not named:
        notes.append(f"{subject} are taken from {name!r}.")
    if values.dtype.kind == "c":
        if values.imag.any():
            raise ValueError(f"the coordinates in {name!r} are complex; save real ones")
        values = values.real
    return as_vector(values, f"the coordinate {name!r}").numpy()
