"""Turning wide and long text tables into a field with coordinates."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from equirom.roms.files.cells import CLOCK, NUMBER, Table, floats, read_table
from equirom.roms.files.contents import (
    AXES_OPTION,
    CHANNEL,
    TIME,
    UNNAMED,
    Array,
    Contents,
    Record,
    Variable,
    role,
)
from equirom.roms.files.periodicity import is_even

MAX_LONG_COLUMNS = 8  # Without a header, a wider table is never taken for a long one.
MIN_FILL = 0.25  # Rows that cover less of their grid than this are scattered points.
MOSTLY = 0.75  # Times with a few steps backward are still times, and must be refused as unsorted.
STANDS_OUT = 3.0  # A coordinate is this many times further from its neighbour than any two data columns.
_WRITTEN_CORNER = re.compile(r"t\\(\w+) \((periodic|open)\)")
_NUMBERED = re.compile(rf"(\D*?)({NUMBER})\D*")


def open_table(path: Path, labels: Sequence[str] | None, single: bool = False) -> Contents:
    """Read a table with a row for each time, each position, or each pair of them.

    With `single`, a table that names no time is one snapshot.
    """
    table = read_table(path)
    names = table.header or []
    clocks = [i for i, name in enumerate(names) if role(name) == TIME and not re.search(r"[\\/]", name)]
    if len(clocks) > 1 and re.match(CLOCK, str(table.frame[clocks[1]].iloc[0])):  # A date and a time of day.
        table.frame[clocks[0]] = table.frame[clocks[0]].astype(str) + " " + table.frame[clocks[1]].astype(str)
    corner = re.split(r"[\\/]", names[0]) if names else []
    if single and not clocks and TIME not in map(role, [*corner, *(labels or ())]):
        contents = _snapshot(table, labels)
    elif keys := _long_keys(table, clocks, labels):
        contents = _long(table, keys, clocks)
    else:
        contents = _wide(table, clocks, stated=labels is not None)
    if table.unfinished:
        contents.notes.append("The last line has no line end, but is taken to be whole.")
    return contents


def _snapshot(table: Table, labels: Sequence[str] | None) -> Contents:
    """Read one snapshot: columns of positions and of values, a row or a column alone, or a matrix."""
    names, width = table.header or [], table.frame.shape[1]
    stated = [label.lower() for label in labels or ()]
    keys = {
        i: name for i, name in enumerate(names) if name.lower() in stated or role(name) not in (None, CHANNEL)
    }
    if width <= MAX_LONG_COLUMNS and len(table.frame) > 1:
        if not keys and not names and width > 1:
            keys = _long_keys(table, [], None) or ({0: ""} if _is_ordered(table.numbers(0)) else {})
            keys = dict(zip(keys, labels or "xyz", strict=False))
        if keys:
            return _long(table, keys, [])
        numeric = [bool(re.fullmatch(NUMBER, name)) for name in names if name]
        if any(numeric) and not all(numeric):
            raise ValueError(
                f"the row above line {table.lines[0]}, {names}, mixes numbers and text; correct it"
            )
        if names and not any(numeric):
            return Contents({name: Variable.of(table.numbers(i)) for i, name in enumerate(names) if name})
    if width == 1:
        return Contents({"u": Variable.of(table.numbers(0))})
    contents = _wide(table, [], stated=True)
    dims = dict(zip(UNNAMED, labels if labels and len(labels) == 2 else "xy", strict=True))
    if len(table.frame) == 1:
        dims = dict(zip(UNNAMED, ("row", labels[-1] if labels else "x"), strict=True))
    contents.variables = {
        dims.get(name, name): variable._replace(dims=tuple(dims[dim] for dim in variable.dims or ()))
        for name, variable in contents.variables.items()
    }
    return contents


def _long_keys(table: Table, clocks: list[int], labels: Sequence[str] | None) -> dict[int, str]:
    """Return the coordinate columns of a long table with their names, or nothing for a wide table."""
    frame, names = table.frame, table.header or []
    if names:
        lowered = [name.lower() for name in names]
        if labels and all(label.lower() in lowered for label in labels):
            return {i: names[i] for i in (lowered.index(label.lower()) for label in labels)}
        space = [i for i, name in enumerate(names) if role(name) not in (None, TIME, CHANNEL)]
        if clocks and space and len(names) > 2 and not re.search(r"[\\/]", names[0].partition("(")[0]):
            return {i: names[i] for i in sorted([clocks[0], *space])}
    if frame.shape[1] > MAX_LONG_COLUMNS:
        return {}
    # Otherwise the leading columns give a long table away, by running through all their combinations.
    for count in range(2, min(frame.shape[1], 5)):
        lengths = frame.iloc[:, :count].nunique()
        if lengths.min() > 1 and not frame.iloc[:, :count].duplicated().any():
            if 2 * lengths.max() > len(frame) or MOSTLY * math.prod(lengths) > len(frame):
                break
            default = labels if labels and len(labels) == count else (TIME, "x", "y", "z")
            return dict(enumerate((names or default)[:count]))
    return {}


def _long(table: Table, keys: dict[int, str], clocks: list[int]) -> Contents:
    contents, shape, indices = Contents({}), [], []
    dims = tuple(name.replace("/", " per ") for name in keys.values())
    for column, dim in zip(keys, dims, strict=True):
        values, first, index = np.unique(table.coordinates(column), return_index=True, return_inverse=True)
        if role(dim) == TIME and (np.diff(first) < 0).any():
            contents.notes.append("The rows are not in order of time, so each is placed by its coordinates.")
        contents.variables[dim] = Variable.of(values, (dim,))
        shape.append(len(values))
        indices.append(index)
    if MIN_FILL * math.prod(shape) > len(table.frame):
        raise ValueError(
            f"its {len(table.frame)} rows do not fill a grid of {' × '.join(map(str, shape))} in "
            f"({', '.join(dims)}); resample scattered points, "
            f"or name the coordinate columns with {AXES_OPTION}"
        )
    places = np.ravel_multi_index(indices, shape)
    order = np.argsort(places, kind="stable")
    if (twice := np.flatnonzero(np.diff(places[order]) == 0)).size:
        first_line, second_line = (table.lines[row] for row in order[twice[0] : twice[0] + 2])
        raise ValueError(
            f"lines {first_line} and {second_line} have the same ({', '.join(dims)}); remove one, "
            f"or name all coordinate columns with {AXES_OPTION}"
        )
    for column in sorted(set(range(table.frame.shape[1])) - {*keys, *clocks}):
        name = table.header[column] if table.header else f"column{column + 1}"
        if not name or table.frame[column].isna().all() or table.is_remark(column):
            continue  # A row index has no name.
        field = np.full(shape, np.nan)
        field.flat[places] = table.numbers(column)
        if name in contents.variables:
            raise ValueError(f"two columns are called {name!r}; rename one")
        contents.variables[name] = Variable.of(field, dims)
    if len(contents.variables) == len(keys):
        raise ValueError("it has coordinates but no values; add a column of numbers")
    if not table.header:
        contents.notes.append(f"The table has no header, so it is taken to start with {', '.join(dims)}.")
    return contents


def _wide(table: Table, clocks: list[int], stated: bool) -> Contents:
    names, frame = table.header, table.frame
    columns = list(range(frame.shape[1]))
    side: int | None = None
    if names:
        alike = [match and match[1] for match in map(_NUMBERED.fullmatch, names[:2])]
        side = clocks[0] if clocks else 0 if alike[0] is None or alike[0] != alike[-1] else None
        if side == 0 and names[0] and not (clocks or role(names[0]) or alike[-1] is not None):
            side = None  # Every column has a name, such as a station's, and none is a coordinate's.
        # Leave out a row index, whose name is empty, and remarks.
        columns = [i for i in columns if i != side and i not in clocks and (i or names[i])]
        columns = [i for i in columns if i == 0 or not table.is_remark(i)]
    if side is None and frame[0].dtype.kind not in "iuf" and not re.fullmatch(NUMBER, str(frame[0].iloc[-1])):
        side, columns = 0, columns[1:]
    if len(columns) < 2:
        raise ValueError(
            "it has fewer than 2 columns of values; give one for each position, or the columns t, x and u"
        )
    values = np.column_stack([table.numbers(i) for i in columns])
    down = None if side is None else table.coordinates(side)
    across, prefix = _header_coordinates([names[i] for i in columns]) if names else (None, "")
    if not names and down is None:
        values, down, across = _peel(values)

    corner = names[side] if names and side is not None else ""
    if written := _WRITTEN_CORNER.fullmatch(corner):
        dims = (TIME, written[1])
    elif stated:  # A corner cell may name its row as well as its column, so `axes` overrules it.
        dims = UNNAMED
    else:
        dims = _directions(corner, prefix, dated=down is not None and down.dtype.kind == "M")
    contents = Contents({"u": Variable.of(values, dims)})
    if written:
        contents.record = Record(list(values.shape), list(dims), {}, {dims[1]: written[2] == "periodic"})
    for dim, vector in zip(dims, (down, across), strict=True):
        if vector is not None:
            contents.variables[dim] = Variable.of(vector, (dim,))
    return contents


def _header_coordinates(names: list[str]) -> tuple[Array | None, str]:
    """Return the numbers in names such as "0.5", "x=0.5" or "u3", and the text before them."""
    matches = [match for match in map(_NUMBERED.fullmatch, names) if match]
    if len(matches) < len(names) or len({match[1].lower() for match in matches}) > 1:
        if bare := [name for name in names if re.fullmatch(NUMBER, name)]:
            odd = next(name for name in names if name not in bare)
            raise ValueError(
                f"the header has {odd!r} among its coordinates; remove that column, or correct it"
            )
        return None, ""
    return floats([match[2] for match in matches]), matches[0][1].strip(" =_")


def _directions(corner: str, prefix: str, dated: bool) -> tuple[str, str]:
    """Name what runs down and what runs across, from a corner such as "t", "x" or "x\\t"."""
    down, across, *_ = [*(part.strip() for part in re.split(r"[\\/](?![^(\[]*[)\]])", corner)), prefix]
    if role(down) == TIME or dated:
        return TIME, across if role(across) not in (None, TIME, CHANNEL) else "x"
    if role(down) not in (None, CHANNEL) or role(across) == TIME:
        return down if role(down) not in (None, CHANNEL) else "x", TIME
    return UNNAMED


def _peel(values: Array) -> tuple[Array, Array | None, Array | None]:
    """Split the first column and the first row off a table of bare numbers, where they are coordinates."""
    side, top = _leads(values[1:]), _leads(values[:, 1:].T)
    if np.isnan(values[0, 0]):  # An empty corner, or else a missing value.
        side = top = _is_ordered(values[1:, 0]) and _is_ordered(values[0, 1:])
    rows, columns = slice(int(top), None), slice(int(side), None)
    return values[rows, columns], values[rows, 0] if side else None, values[0, columns] if top else None


def _leads(values: Array) -> bool:
    """Return whether the first column is a coordinate rather than the edge of the field."""
    if min(values.shape) < 3 or not _is_ordered(values[:, 0]):
        return False
    if is_even(values[:, 0]) and not is_even(values[:, 1]):
        return True
    gaps = np.nansum(np.abs(np.diff(values)), axis=0)
    return bool(gaps[0] > STANDS_OUT * gaps[1:].max())


def _is_ordered(x: Array) -> bool:
    steps = np.diff(x)
    return bool(steps.size and max((steps > 0).mean(), (steps < 0).mean()) >= MOSTLY)
