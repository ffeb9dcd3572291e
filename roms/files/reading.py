"""From files or an xarray object to `Snapshots`, with a note for everything that had to be assumed."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from equirom.bases.snapshots import Snapshots
from equirom.groups.grid import Grid
from equirom.roms.files import series
from equirom.roms.files.contents import AXES_OPTION, CHANNEL, TIME, Array, Record, is_monotonic, role
from equirom.roms.files.layout import VARIABLE_OPTION
from equirom.roms.files.periodicity import judge, looks_transposed
from equirom.roms.files.pieces import Choice, Piece, as_numbers, blaming, counted, load, title

if TYPE_CHECKING:
    import xarray as xr

Source: TypeAlias = "str | os.PathLike[str] | xr.DataArray | xr.Dataset"

NEGLIGIBLE_IMAGINARY = 1e-5  # Relative norm: what a spectral solver leaves behind in a real field.


def read(
    path: "Source | Sequence[Source]",
    *,
    variable: str | Sequence[str] | None = None,
    periodic: bool | Sequence[bool] | None = None,
    axes: str | Sequence[str] | None = None,
) -> Snapshots:
    """Read one trajectory from a file, a series of files or an xarray object.

    Parameters
    ----------
    path
        A local MAT, NetCDF, HDF5, NPY or NPZ file or text table, whose suffix gives the format, or a
        `DataArray` or `Dataset`. A list of these, a folder or a pattern such as `"out/u_*.npy"` is a series:
        each file holds one snapshot unless it has a time axis, and times come from the files or their names.
    variable
        The name of the field, or several names to stack as channels. By default, the one array that
        runs along time and along the most coordinates, or in a `Dataset` all such arrays.
    periodic
        Whether the field wraps around: one flag, or one per space axis. By default judged from the data.
    axes
        The order of the stored array's axes, such as `"x,t"` or `["t", "channel", "x", "y"]`.
        By default found from names and lengths.

    Returns
    -------
    Snapshots
        `(time, *space)` or `(time, channel, *space)`, with the space axes in the file's order and NaN
        for missing values. Its `notes` say what was assumed, and why each axis is periodic or open.

    Raises
    ------
    FileNotFoundError
        If there is no such file.
    ValueError
        If a file is damaged, too large for memory, or ambiguous.
    """
    choice, notes = Choice.of(variable, axes), list[str]()
    members = series.members(path, notes)
    piece = load(path, choice, single=False) if members is None else series.joined(members, choice)
    piece.notes[:0] = notes
    with blaming(title(path) if members is None else "the series"):
        return _finish(piece, periodic)


def _finish(piece: Piece, periodic: bool | Sequence[bool] | None) -> Snapshots:
    fields, stored, notes = piece.fields, piece.labels, piece.notes
    if fields.dtype.kind == "c" and not piece.record:
        fields = _real_if_possible(fields, notes)
    if piece.guessed and stored[0] == TIME:
        if (periodic is None or np.any(periodic)) and stored[-1] != CHANNEL and looks_transposed(fields):
            raise ValueError(
                "nothing names the axes of the field. Time would come first, but the data wrap around "
                f"along the first axis and not along the last; state the order with {AXES_OPTION}: "
                f"{','.join([*stored[1:], TIME])} or {','.join(stored)}"
            )
        notes.append(
            f"Nothing names the time axis, so it is taken to be the first; if not, set {AXES_OPTION}."
        )
    if missing := int(np.isnan(fields).sum()):
        notes.append(f"{missing} of {fields.size} values are missing, and read as NaN.")
    if piece.clocks:
        name, clock = next(iter(piece.clocks.items()))
        times = as_numbers("Times", name, clock, role(name) == TIME, notes)
    else:
        times = counted("Times", TIME, len(fields), piece.step, notes)
    _note_components(piece)
    fields, grid = _close_seams(fields, piece.points, periodic, piece.record, notes)
    return Snapshots(
        fields if len(piece.names) > 1 or CHANNEL in stored else fields[:, 0], grid, times, notes=notes
    )


def _note_components(piece: Piece) -> None:
    """Warn of (u, v) on the axes (y, x): component i of a vector belongs to axis i."""
    letters = [name.rpartition("/")[2][0].lower() for name in piece.names]
    if letters == ["u", "v"] and list(map(role, piece.points)) in (["y", "x"], ["lat", "lon"]):
        piece.notes.append(
            f"The axes are ({', '.join(piece.points)}), so for a vector that turns with its frame, "
            f"set {VARIABLE_OPTION} to {','.join(piece.names[::-1])}."
        )


def _real_if_possible(fields: Array, notes: list[str]) -> Array:
    scale = np.nanmax(np.abs(fields), initial=0.0) or 1.0  # Squares would overflow or underflow without it.
    real, imaginary = (np.nansum(np.square(part / scale)) for part in (fields.real, fields.imag))
    if not imaginary <= NEGLIGIBLE_IMAGINARY**2 * real:
        return fields
    notes.append(f"Dropped an imaginary part of relative size {np.sqrt(imaginary / (real or 1)):.1g}.")
    return fields.real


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
        recorded = record is not None and label in record.periodic
        if flag is not None:
            notes.append(f"{label} is {'periodic' if flag else 'open'}: you said so.")
        elif record and recorded:
            notes.append(f"{label} is {'periodic' if record.periodic[label] else 'open'}: the file says so.")
        if record and recorded:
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
