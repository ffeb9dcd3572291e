"""A series of files that together hold one trajectory: which files, in which order, and at which times."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from equirom.groups.grid import CELL_TOLERANCE
from equirom.roms.files.contents import TIME, Array, Variable, require_memory
from equirom.roms.files.pieces import SUFFIXES, Choice, Piece, blaming, is_xarray, load, title

# A hyphen after a letter or a digit joins two words. Elsewhere it is a sign.
_NUMBER = re.compile(r"(?:(?<![A-Za-z0-9])-)?\d+(?:[.p]\d+)?(?:[eE][-+]?\d+(?![\d.]))?")
_DATE = re.compile(
    r"(?<![\d.])((?:19|20)\d\d)([-_.]?)(0[1-9]|1[0-2])\2(0[1-9]|[12]\d|3[01])"
    r"(?:[-T_ .]?([01]\d|2[0-3])(?:[-:_.h]?([0-5]\d)(?:[-:_.m]?([0-5]\d))?)?)?(?!\d)"
)
NAMES = "the files' names"


def members(source: Any, notes: list[str]) -> list[Any] | None:
    """Return the files or xarray objects of a list, a folder or a pattern, or None for a single source."""
    if is_xarray(source):
        return None
    if isinstance(source, list | tuple):
        if odd := [item for item in source if not (isinstance(item, str | os.PathLike) or is_xarray(item))]:
            raise TypeError(f"path must list paths or xarray objects, got {type(odd[0]).__name__}")
        if not source:
            raise ValueError("path is an empty list; give one file for each snapshot")
        return list(source)
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            f"path must be a path, a list of paths, a DataArray or a Dataset, got {type(source).__name__}; "
            "wrap an array as Snapshots(u, grid, times)"
        )
    path = Path(source).expanduser()
    if path.is_dir():
        with blaming(str(source)):
            return _one_family(_data_files(list(path.iterdir())), notes)
    if path.exists() or not glob.has_magic(str(path)):
        return None
    # Path.glob takes no absolute patterns.
    if not (found := _data_files(list(map(Path, glob.glob(str(path), recursive=True))))):  # noqa: PTH207
        raise FileNotFoundError(f"no data file matches {source}; correct the pattern")
    return found


def _data_files(paths: list[Path]) -> list[Path]:
    """Return the files of known formats in natural order, in which u2 precedes u10."""
    files = [
        p for p in paths if p.suffix.lower() in SUFFIXES and not p.name.startswith(".") and not p.is_dir()
    ]
    return sorted(files, key=lambda p: [int(w) if w.isdecimal() else w for w in re.split(r"(\d+)", str(p))])


def _one_family(files: list[Path], notes: list[str]) -> list[Path]:
    """Return those of a folder's files whose names differ only in their numbers."""
    if not files:
        raise ValueError(f"it is a folder without data files, which end in one of {' '.join(SUFFIXES)}")
    forms = [re.sub(r"-?\*", "*", _NUMBER.sub("*", file.stem)) + file.suffix for file in files]
    families = [form for form, count in Counter(forms).items() if count > 1]
    if len(families) > 1 or (not families and len({file.suffix for file in files}) > 1):
        raise ValueError(
            f"it is a folder with several kinds of files ({', '.join((families or forms)[:4])}); "
            "choose among them with a pattern"
        )
    kept = [file for file, form in zip(files, forms, strict=True) if not families or form in families]
    if others := sorted({file.name for file in files} - {file.name for file in kept}):
        notes.append(f"Took the files {families[0]}, and left out {', '.join(others)}.")
    return kept


def joined(sources: Sequence[Any], choice: Choice) -> Piece:
    """Return the snapshots of all sources, in order of time."""
    pieces = [load(sources[0], choice, single=True)]
    first = pieces[0]
    with blaming("the series"):
        require_memory(len(sources) * first.fields.nbytes, f"a series of {len(sources)} such files")
    for source in sources[1:]:
        pieces.append(load(source, choice, single=True))
        with blaming(title(source)):
            _require_alike(pieces[-1], first, title(sources[0]))
    notes, lengths = first.notes, [len(piece.fields) for piece in pieces]
    with blaming("the series"):
        clocks = _stored_times(pieces) or (_named_times(sources) if max(lengths) == 1 else {})
        order = np.arange(sum(lengths))
        owners = np.repeat(np.arange(len(sources)), lengths)
        for name, clock in clocks.items():
            order = np.argsort(values := clock.load(), kind="stable")
            if (twice := np.flatnonzero(values[order][1:] == values[order][:-1])).size:
                one, other = (title(sources[i]) for i in owners[order[twice[0] : twice[0] + 2]])
                raise ValueError(
                    f"{one} and {other} both have the time {values[order[twice[0]]]}, according to {name}; "
                    "leave one out, or read each trajectory on its own"
                )
            clocks[name] = Variable.of(values[order])._replace(units=clock.units)
    ends = (title(sources[i]) for i in owners[order[[0, -1]]])
    notes.insert(0, f"Joined a series of {len(sources)}, from {' to '.join(ends)}.")
    if NAMES in clocks:
        notes.append(f"Times are not stored, so they are taken from {NAMES}.")
        clocks = {TIME: clocks[NAMES]}
    rows = [row for piece in pieces for row in piece.fields]
    return replace(first, fields=np.stack([rows[i] for i in order]), clocks=clocks, guessed=False)


def _require_alike(piece: Piece, first: Piece, name: str) -> None:
    shapes = [dict(zip(["channels", *p.points], p.fields.shape[1:], strict=True)) for p in (piece, first)]
    if list(shapes[0].items()) != list(shapes[1].items()):
        raise ValueError(f"its snapshots have the axes {shapes[0]}, but {name} has {shapes[1]}; leave it out")
    if piece.names != first.names and sorted(piece.names) == sorted(first.names):
        piece.fields = piece.fields[:, np.argsort(piece.names)[np.argsort(np.argsort(first.names))]]
    elif [_NUMBER.sub("", n) for n in piece.names] != [_NUMBER.sub("", n) for n in first.names]:
        raise ValueError(f"it holds {piece.names}, but {name} holds {first.names}; give files of one field")
    for (label, x), y in zip(piece.points.items(), first.points.values(), strict=True):
        if len(y) > 1 and np.abs(x - y).max() > CELL_TOLERANCE * np.abs(np.diff(y)).min():
            raise ValueError(f"its positions along {label} are not those of {name}; resample it")


def _stored_times(pieces: list[Piece]) -> dict[str, Variable]:
    """Return the likeliest clock that every file has, and that does not stand still."""
    for name in pieces[0].clocks:
        if not all(name in piece.clocks for piece in pieces):
            continue
        clocks = [piece.clocks[name] for piece in pieces]
        parts, units = [clock.load() for clock in clocks], {clock.units for clock in clocks}
        if len(units) > 1:
            if not all(" since " in unit for unit in units):
                raise ValueError(f"its times have different units, {sorted(units)}; convert them to one")
            from xarray.coding.times import decode_cf_datetime

            parts = [decode_cf_datetime(x, clock.units) for x, clock in zip(parts, clocks, strict=True)]
        if len({part.dtype.kind in "mM" for part in parts}) > 1:
            raise ValueError(f"{name!r} holds dates in some files and numbers in others; convert them to one")
        values = np.concatenate(parts)
        if len(values) == 1 or (values != values[0]).any():
            return {name: Variable.of(values)._replace(units=clocks[0].units if len(units) == 1 else "")}
    return {}


def _named_times(sources: Sequence[Any]) -> dict[str, Variable]:
    """Return the date or the number that changes from name to name, if there is one."""
    if any(map(is_xarray, sources)):
        return {}
    paths = [Path(source).expanduser().absolute().with_suffix("") for source in sources]
    for names in ([path.name for path in paths], [path.parent.name for path in paths]):
        for values in (_dates(names), _numbers(names)):
            if values is not None:
                return {NAMES: Variable.of(values)}
    return {}


def _dates(names: list[str]) -> Array | None:
    matches = [match for match in map(_DATE.search, names) if match]
    stamps = ["{0}-{2}-{3}T{4}:{5}:{6}".format(*match.groups("00")) for match in matches]
    rests = {name.replace(match[0], "") for name, match in zip(names, matches, strict=False)}
    # A date beside a counter is that of the run.
    if (
        len(matches) < len(names)
        or len(set(stamps)) == 1
        or (len(rests) > 1 and len(set(stamps)) < len(names))
    ):
        return None
    return np.array(stamps, dtype="datetime64[s]")


def _numbers(names: list[str]) -> Array | None:
    """Return the one number that varies or, beside a counter, the one that has fractions."""
    found = [list(_NUMBER.finditer(name)) for name in names]
    if len(set(map(len, found))) > 1:
        return None
    columns = []
    for matches in zip(*found, strict=True):
        values = np.array([float(match[0].replace("p", ".")) for match in matches])
        hyphens = np.array([match.string[: match.start()].endswith("-") for match in matches])
        if values.min() < values.max() or hyphens.any() != hyphens.all():
            columns.append(values if hyphens.all() else np.where(hyphens, -values, values))
    columns = columns if len(columns) == 1 else [values for values in columns if (values % 1).any()]
    return columns[0] if len(columns) == 1 else None
