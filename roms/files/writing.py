"""Writing snapshots so that `read` gives them back."""

import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from equirom.bases.snapshots import Snapshots
from equirom.groups.storage import atomic_path
from equirom.roms.files.contents import CHANNEL, RECORD_KEY, TIME, Array, Record, role

MAT_LIMIT = 2**31  # Bytes in one variable of a v5 file, as MATLAB reads it.
PORTABLE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,30}")  # Valid in MATLAB, NetCDF and a zip archive.
RESERVED = ("u", RECORD_KEY, "file", "allow_pickle")  # The last two are arguments of numpy.savez.


def write(path: str | os.PathLike[str], data: Snapshots) -> None:
    """Write snapshots to a file, which is replaced only once the new one is whole.

    Parameters
    ----------
    path
        Its suffix, one of `WRITABLE`, gives the format. An NPY file holds the field alone, and a CSV
        file only a real field with one channel on one axis.
    data
        Stored time first as `u`, beside `t` and one vector for each space axis.
    """
    suffix = check_writable(path, data)
    u, grid = data.fields.numpy(force=True), data.grid
    keys = _keys(grid.names)
    record = Record(
        shape=list(u.shape),
        axes=[TIME, *[CHANNEL] * (u.ndim - grid.ndim - 1), *keys],
        names=dict(zip(keys, grid.names, strict=True)),
        periodic=dict(zip(keys, grid.periodic, strict=True)),
    )
    vectors = {key: x.numpy() for key, x in zip([TIME, *keys], [data.times, *grid.axes], strict=True)}
    with atomic_path(path) as scratch:
        _WRITERS[suffix](scratch, u, vectors, record)


def check_writable(path: str | os.PathLike[str], data: Snapshots) -> str:
    """Return the suffix of `path`, after making sure that its format can hold these snapshots."""
    suffix = Path(path).suffix.lower()
    if suffix not in _WRITERS:
        raise ValueError(
            f"cannot write {path}: the suffix {suffix!r} is unknown; use one of {' '.join(WRITABLE)}"
        )
    if not isinstance(data, Snapshots):
        raise TypeError(f"data must be Snapshots(u, grid, times), got {type(data).__name__}")
    u, grid = data.fields.numpy(force=True), data.grid
    if suffix == ".csv" and (u.dtype.kind == "c" or u.size != len(u) * grid.shape[0]):
        raise ValueError(
            f"cannot write {path}: a table holds a real field with one channel on one axis, "
            f"not {u.dtype} of shape {u.shape}; use .npz, .nc or .mat"
        )
    if suffix == ".mat" and u.nbytes >= MAT_LIMIT:
        raise ValueError(f"cannot write {path}: a MAT variable holds less than 2 GiB; use .npz or .nc")
    return suffix


def _keys(names: tuple[str, ...]) -> list[str]:
    """Return each axis name, or a stand-in where the name would clash or is not valid everywhere."""
    keys: list[str] = []
    for i, name in enumerate(names):
        key = name if PORTABLE_NAME.fullmatch(name) and role(name) not in (TIME, CHANNEL) else f"axis{i}"
        while key in (*RESERVED, *keys):
            key += "_"
        keys.append(key)
    return keys


def _write_npz(path: Path, u: Array, vectors: dict[str, Array], record: Record) -> None:
    arrays: dict[str, Any] = {"u": u, **vectors, RECORD_KEY: json.dumps(record._asdict())}
    with path.open("wb") as stream:  # Given a name that ends in ".NPZ", NumPy would add ".npz".
        np.savez(stream, **arrays)


def _write_npy(path: Path, u: Array, vectors: dict[str, Array], record: Record) -> None:
    with path.open("wb") as stream:
        np.save(stream, u)


def _write_netcdf(path: Path, u: Array, vectors: dict[str, Array], record: Record) -> None:
    import xarray as xr

    dataset = xr.Dataset({"u": (record.axes, u)}, vectors, {RECORD_KEY: json.dumps(record._asdict())})
    dataset.to_netcdf(path, engine="netcdf4", auto_complex=True)


def _write_mat(path: Path, u: Array, vectors: dict[str, Array], record: Record) -> None:
    from scipy.io import savemat

    savemat(path, {"u": u, **vectors, RECORD_KEY: json.dumps(record._asdict())}, appendmat=False)


def _write_csv(path: Path, u: Array, vectors: dict[str, Array], record: Record) -> None:
    # The corner cell carries the record, so that the file stays a plain table for other programs.
    ((key, periodic),) = record.periodic.items()
    corner = f"{TIME}\\{key} ({'periodic' if periodic else 'open'})"
    rows = np.column_stack([vectors[TIME], u.reshape(len(u), -1)])
    header = ",".join([corner, *map(repr, vectors[key].tolist())])
    np.savetxt(path, rows, fmt="%s", delimiter=",", header=header, comments="")


_WRITERS: dict[str, Callable[[Path, Array, dict[str, Array], Record], None]] = {
    ".npz": _write_npz,
    ".npy": _write_npy,
    ".nc": _write_netcdf,
    ".mat": _write_mat,
    ".csv": _write_csv,
}
WRITABLE = tuple(_WRITERS)
"""The suffixes that `write` knows."""
