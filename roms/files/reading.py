"""From a file to `Snapshots`, with a note for everything that had to be assumed."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from equirom.bases.snapshots import Snapshots
from equirom.groups.grid import Grid
from equirom.groups.tensors import as_vector
from equirom.roms.files import formats
from equirom.roms.files.contents import (
    AXES_OPTION,
    CHANNEL,
    TIME,
    Array,
    Contents,
    Record,
    is_monotonic,
    require_memory,
)
from equirom.roms.files.layout import VARIABLE_OPTION, Axis, choose_field, describe, find_layout, separate
from equirom.roms.files.periodicity import judge, looks_transposed

NEGLIGIBLE_IMAGINARY = 1e-5  # Relative norm: what a spectral solver leaves behind in a real field.
TIME_UNITS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
TABLES = (".csv", ".tsv", ".txt", ".dat")
OPENERS = {
    ".mat": formats.open_mat,
    **dict.fromkeys((".nc", ".nc4", ".cdf"), formats.open_netcdf),
    **dict.fromkeys((".h5", ".hdf5"), formats.open_hdf5),
    ".npy": formats.open_npy,
    ".npz": formats.open_npz,
}


def read(
    path: str | os.PathLike[str],
    *,
    variable: str | Sequence[str] | None = None,
    periodic: bool | Sequence[bool] | None = None,
    axes: str | Sequence[str] | None = None,
) -> Snapshots:
    """Read snapshots from a MAT, NetCDF, HDF5, NPY or NPZ file, or from a text table.

    Parameters
    ----------
    path
        A local file. Its suffix gives the format.
    variable
        The name of the field, or several names to stack as channels. By default, the one array that
        runs along time and along the most coordinates.
    periodic
        Whether the field wraps around: one flag, or one per space axis. By default judged from the data.
    axes
        The order of the stored array's axes, such as `"x,t"` or `["t", "channel", "x", "y"]`.
        By default found from names and lengths.

    Returns
    -------
    Snapshots
        `(time, *space)` or `(time, channel, *space)`, with the space axes in the file's order and NaN
        for missing values. Its `notes` say what was assumed.

    Raises
    ------
    FileNotFoundError
        If there is no such file.
    ValueError
        If the file is damaged, too large for memory, or ambiguous.
    """
    file = Path(path).expanduser().absolute()  # No library can take an absolute path for a URL.
    suffix, names, labels = file.suffix.lower(), _names(variable, "variable"), _names(axes, "axes")
    if not file.exists():
        raise FileNotFoundError(f"there is no data file {path}; give the path of a local file")
    try:
        if not file.is_file():
            raise ValueError("it is a folder or a device; give a file")
        if suffix not in (*OPENERS, *TABLES):
            raise ValueError(f"the suffix {suffix!r} is unknown; use one of {' '.join([*OPENERS, *TABLES])}")
        if not file.stat().st_size:
            raise ValueError("it is empty; copy or export it again")
        with ExitStack() as stack:
            if suffix in TABLES:
                from equirom.roms.files.tables import open_table  # Imports pandas.

                contents = open_table(file, labels)
            else:
                contents = OPENERS[suffix](file, stack)
            if isinstance(variable, str) and variable in contents.variables:
                names = [variable]  # The name itself may hold a comma.
            return _assemble(contents, names, periodic, labels)
    except (PermissionError, ValueError) as error:
        raise ValueError(f"cannot read {path}: {error}") from error


def _names(value: str | Sequence[str] | None, argument: str) -> list[str] | None:
    if value is None:
        return None
    names = value.split(",") if isinstance(value, str) else value
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{argument} must be a name or a list of names, got {value!r}")
    if not names or not all(name.strip() for name in names):
        raise ValueError(f"{argument} must not be empty or hold an empty name, got {value!r}")
    return [name.strip() for name in names]


def _assemble(
    contents: Contents,
    names: list[str] | None,
    periodic: bool | Sequence[bool] | None,
    labels: list[str] | None,
) -> Snapshots:
    variables, notes, record = contents.variables, contents.notes, contents.record
    if record and not ("u" in variables and list(variables["u"].shape) == record.shape):
        record = None  # Another program has cropped the field since it was written.
    candidates, coordinates = separate(variables)
    names = names or (["u"] if record else None)
    if names is None:
        if not candidates:
            raise ValueError(
                f"it holds {describe(variables)}, but no field; save an array with axes for time and space. "
                f"{' '.join(notes)}".rstrip(". ")
            )
        names = [choose_field(candidates, coordinates)]
        if len(candidates) > 1:
            notes.append(
                f"Chose {names[0]!r} of {len(candidates)} arrays, since it best fits the coordinates."
            )
    names = [_resolve(name, contents) for name in names]
    field = variables[names[0]]
    if any((variables[name].shape, variables[name].dims) != (field.shape, field.dims) for name in names):
        raise ValueError(
            f"channels need the same axes, unlike {describe({name: variables[name] for name in names})}; "
            f"choose others with {VARIABLE_OPTION}"
        )
    require_memory(len(names) * field.size * field.itemsize, f"the field of shape {field.shape}")
    labels = labels or (record.axes if record and not field.dims and names == ["u"] else None)
    layout = find_layout(names[0], field, coordinates, labels)
    stored = [axis.label for axis in layout.axes.values()]
    notes.append(f"Read {' and '.join(map(repr, names))} with the axes ({', '.join(stored)}).")

    arrays = [_arrange(variables[name].load(), layout.axes) for name in names]
    fields = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=1)
    del arrays
    if fields.dtype.kind == "c" and not record:
        fields = _real_if_possible(fields, notes)
    if layout.guessed and stored[0] == TIME:
        if (periodic is None or np.any(periodic)) and stored[-1] != CHANNEL and looks_transposed(fields):
            raise ValueError(
                f"nothing names the axes of {field.shape}. Time would come first, but the data wrap around "
                f"along the first axis and not along the last; state the order with {AXES_OPTION}: "
                f"{','.join([*stored[1:], TIME])} or {','.join(stored)}"
            )
        notes.append(
            f"Nothing names the time axis, so it is taken to be the first; if not, set {AXES_OPTION}."
        )
    if missing := int(np.isnan(fields).sum()):
        notes.append(f"{missing} of {fields.size} values are missing, and read as NaN.")

    time = next((axis for axis in layout.axes.values() if axis.label == TIME), Axis(TIME))
    times = _coordinates(time, len(fields), contents)
    space = [axis for axis in layout.axes.values() if axis.label not in (TIME, CHANNEL)]
    points = {a.label: _coordinates(a, n, contents) for a, n in zip(space, fields.shape[2:], strict=True)}
    fields, grid = _close_seams(fields, points, periodic, record, notes)
    return Snapshots(
        fields if len(names) > 1 or CHANNEL in stored else fields[:, 0], grid, times, notes=notes
    )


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


def _real_if_possible(fields: Array, notes: list[str]) -> Array:
    scale = np.nanmax(np.abs(fields), initial=0.0) or 1.0  # Squares would overflow or underflow without it.
    real, imaginary = (np.nansum(np.square(part / scale)) for part in (fields.real, fields.imag))
    if not imaginary <= NEGLIGIBLE_IMAGINARY**2 * real:
        return fields
    notes.append(f"Dropped an imaginary part of relative size {np.sqrt(imaginary / (real or 1)):.1g}.")
    return fields.real


def _coordinates(axis: Axis, length: int, contents: Contents) -> Array:
    """Return the times or positions along an axis: from its vector, else its step, else by counting."""
    subject, notes = "Times" if axis.label == TIME else f"Positions along {axis.label}", contents.notes
    if axis.coordinate is None:
        key = f"d{axis.label}"
        scalar = contents.variables.get(key)
        step = scalar.load().item() if scalar and scalar.size == 1 else None
        if isinstance(step, int | float) and 0 < step < np.inf:
            notes.append(f"{subject} are not stored, so they are taken to be {key} = {step:g} apart.")
            return np.arange(length) * float(step)
        notes.append(f"{subject} are not stored, so they are taken to be 0, 1, 2, ...")
        return np.arange(length, dtype=np.float64)
    name, values = axis.coordinate.name, axis.coordinate.values()
    if values.dtype.kind in "mM":
        values = (
            values.astype(f"{values.dtype.kind}8[us]") if values.dtype.name[-3:] in ("[Y]", "[M]") else values
        )
        seconds = (values - values[0]) / np.timedelta64(1, "s")
        typical = np.median(np.diff(seconds)) if length > 1 else 0
        unit = next((unit for unit, size in TIME_UNITS.items() if typical >= size), "seconds")
        notes.append(f"{subject} are in {unit} since {str(values[0]).removesuffix('.000000')}.")
        values = seconds / TIME_UNITS[unit]
    elif units := axis.coordinate.vector.units:
        notes.append(f"{subject} are in {units}.")
    elif not axis.coordinate.role and name.rpartition("/")[2] != axis.label:
        notes.append(f"{subject} are taken from {name!r}.")
    if values.dtype.kind == "c":
        if values.imag.any():
            raise ValueError(f"the coordinates in {name!r} are complex; save real ones")
        values = values.real
    return as_vector(values, f"the coordinate {name!r}").numpy()


def _close_seams(
    fields: Array,
    points: dict[str, Array],
    periodic: bool | Sequence[bool] | None,
    record: Record | None,
    notes: list[str],
) -> tuple[Array, Grid]:
    """Settle which axes are periodic, and drop their repeated end points."""
    if periodic is not None and (
        np.asarray(periodic).dtype != bool or np.shape(periodic) not in ((), (1,), (len(points),))
    ):
        raise ValueError(
            f"periodic (--periodic on the command line) must be one true or false flag, or one for each "
            f"space axis ({', '.join(points)}), got {periodic!r}"
        )
    given = [None] * len(points) if periodic is None else np.broadcast_to(periodic, len(points)).tolist()
    axes, flags = [], []
    for axis, ((label, x), flag) in enumerate(zip(points.items(), given, strict=True), start=2):
        if len(x) < 2 or not is_monotonic(x):
            raise ValueError(
                f"the positions along {label} must be at least 2, strictly increasing or decreasing; "
                "sort them, and the field with them"
            )
        if record and label in record.periodic:
            flag = record.periodic[label] if flag is None else flag
        elif flag is not False:
            verdict = judge(fields, axis, x, label)
            if flag is None:
                flag = verdict.periodic
                notes.append(f"{label} is {'periodic' if flag else 'open'}: {verdict.reason}.")
            if verdict.repeated and len(x) > 2:
                notes.append(f"Dropped the repeated end point at {label} = {x[-1]:g}.")
                fields, x = fields[(slice(None),) * axis + (slice(-1),)], x[:-1]
        axes.append(x)
        flags.append(bool(flag))
    names = [record.names.get(label, label) if record else label for label in points]
    return fields, Grid(*axes, periodic=flags, names=names)
