"""Listing the variables of binary files and xarray objects without loading them."""

import json
import struct
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from equirom.roms.files.contents import (
    CHANNEL,
    RECORD_KEY,
    TIME,
    Array,
    Contents,
    Record,
    Variable,
    decoding,
    role,
)

if TYPE_CHECKING:
    import xarray as xr

NUMERIC_KINDS = "biufcmM"
PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset")
EPOCH = "days since 1970-01-01"
MAT_HEADER_BYTES = 128
MAT_CLASSES = ("double", "single", "logical", "int", "uint")
NETCDF_UNWRITTEN = 9.969209968386869e36  # Fills floats that have no _FillValue; xarray leaves it in.


def open_npy(path: Path, stack: ExitStack) -> Contents:
    """List the one array of an NPY file."""
    with decoding(), path.open("rb") as stream:
        shape, dtype = _npy_header(stream)
    if dtype.kind not in NUMERIC_KINDS:
        raise ValueError(f"it holds {dtype} values, and nothing is ever unpickled; save an array of floats")
    return Contents({"u": Variable(shape, dtype.itemsize, partial(np.load, path, allow_pickle=False))})


def open_npz(path: Path, stack: ExitStack) -> Contents:
    """List the arrays of an NPZ file, leaving out the pickled ones."""

    def fetch(member: str) -> Array:
        with archive.open(member) as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)

    contents = Contents({})
    with decoding():
        archive = stack.enter_context(zipfile.ZipFile(path))
        for member in archive.namelist():
            with archive.open(member) as stream:
                shape, dtype = _npy_header(stream)
            name = member.removesuffix(".npy")
            if dtype.kind in NUMERIC_KINDS:
                contents.variables[name] = Variable(
                    shape, dtype.itemsize, partial(fetch, member), is_time=dtype.kind in "mM"
                )
            elif dtype.hasobject:
                contents.notes.append(f"Skipped {name!r}, because nothing is ever unpickled.")
            elif name == RECORD_KEY:
                contents.record = _record(fetch(member))
    return contents


def open_mat(path: Path, stack: ExitStack) -> Contents:
    """List the numeric arrays of a MAT file, and those inside its structs."""
    import pymatreader

    def fetch(name: str) -> Any:
        # pymatreader warns about strings and objects in a struct, which are of no use here anyway.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            return pymatreader.read_mat(path, variable_names=[name])[name]

    contents = Contents({})
    with decoding():
        _require_whole_mat(path)
        for name, shape, kind in pymatreader.whosmat(path):
            if kind.startswith(MAT_CLASSES):
                contents.variables[name] = Variable(shape, 4 if kind == "single" else 8, partial(fetch, name))
            elif kind == "struct":
                contents.variables.update(_struct_members(name, fetch(name)))
            elif name == RECORD_KEY:
                contents.record = _record(fetch(name))
    return contents


def open_netcdf(path: Path, stack: ExitStack) -> Contents:
    """List the numeric variables in all groups of a NetCDF file."""
    import xarray as xr

    with path.open("rb") as stream:
        magic = stream.read(4)
    # The netCDF library reads the lost end of a classic file as zeros. SciPy notices, but lacks CDF-5.
    if magic == b"CDF\x05":
        raise ValueError("a CDF-5 file cannot be checked for truncation; convert it with `nccopy -k nc4`")
    # Times stay numbers in the file's own unit, which works for every calendar.
    options: dict[str, Any] = {"decode_times": False, "decode_timedelta": False, "cache": False}
    contents = Contents({})
    with decoding():
        if magic.startswith(b"CDF"):
            groups = {"/": xr.open_dataset(path, engine="scipy", **options)}
        else:
            groups = xr.open_groups(path, engine="netcdf4", auto_complex=True, **options)
        for group, dataset in groups.items():
            stack.callback(dataset.close)
            _add_dataset(contents, dataset, group)
    return contents


def open_xarray(source: "xr.DataArray | xr.Dataset") -> Contents:
    """List the numeric variables of an xarray object. Those of a Dataset are all meant."""
    import xarray as xr

    if isinstance(source, xr.DataArray):
        source = source.to_dataset(name="u" if source.name in (None, *source.coords) else source.name)
    if any(key in part.attrs for part in source.variables.values() for key in PACKING):
        source = xr.decode_cf(source, decode_times=False, decode_timedelta=False)
    calendars = {name: index for name, index in source.indexes.items() if isinstance(index, xr.CFTimeIndex)}
    for name, index in calendars.items():
        days, units, _ = xr.coding.times.encode_cf_datetime(index.values, EPOCH, dtype=np.dtype(float))
        source = source.assign_coords({name: (name, days, {"units": units})})
    contents = Contents({}, stacked=True)
    _add_dataset(contents, source, "/")
    return contents


def _add_dataset(contents: Contents, dataset: "xr.Dataset", group: str) -> None:
    def fetch(variable: "xr.Variable") -> Array:
        if getattr(variable.dtype, "tz", None):
            return np.asarray(variable.to_index().tz_convert(None))  # type: ignore[attr-defined]
        values = variable.to_numpy()
        if values.dtype.kind == "f" and (unwritten := values == NETCDF_UNWRITTEN).any():
            return np.where(unwritten, np.nan, values)
        return values

    bounds = {(part.encoding | part.attrs).get("bounds") for part in dataset.variables.values()}
    for name, variable in dataset.variables.items():
        if variable.dtype.kind not in NUMERIC_KINDS or name in bounds:
            continue
        dims, units = tuple(map(str, variable.dims)), str(variable.attrs.get("units", ""))
        contents.variables[f"{group}/{name}".lstrip("/")] = Variable(
            variable.shape,
            variable.dtype.itemsize,
            partial(fetch, variable),
            None if all(dim.startswith(("phony_dim_", "dim_")) for dim in dims) else dims,
            units,
            is_time=" since " in units or variable.attrs.get("axis") == "T" or variable.dtype.kind in "mM",
        )
    contents.instants |= _instants(dataset.attrs)
    if group == "/" and RECORD_KEY in dataset.attrs:
        contents.record = _record(dataset.attrs[RECORD_KEY])


def _instants(attributes: Any) -> dict[str, float]:
    values = {str(key): np.asarray(attributes[key]) for key in attributes if role(str(key)) == TIME}
    return {key: float(x.item()) for key, x in values.items() if x.size == 1 and x.dtype.kind in "iuf"}


def open_picture(path: Path, stack: ExitStack) -> Contents:
    """Load a picture as one snapshot, or a stack of pages as several. Rows run along y."""
    from equirom.lifting.images import read_image

    dims: tuple[str, ...] = (CHANNEL, TIME, "y", "x")
    try:
        pixels, notes = read_image(path, volume=True)
    except ValueError:  # It has one page, or is damaged and fails again.
        (pixels, notes), dims = read_image(path), (CHANNEL, "y", "x")
    values = pixels.squeeze(0).numpy()
    return Contents({"u": Variable.of(values, dims[-values.ndim :])}, notes=notes)


def open_hdf5(path: Path, stack: ExitStack) -> Contents:
    """List the numeric datasets in all groups of an HDF5 file. Links to other files are not followed."""
    import h5py

    def fetch(dataset: Any) -> Array:
        values: Array = dataset[()]
        for key in {"_FillValue", "missing_value"}.intersection(dataset.attrs):
            values = np.where(np.isin(values, dataset.attrs[key]), np.nan, values)
        return values

    def visit(name: str | bytes, item: Any) -> None:
        instants.update(_instants(item.attrs))
        if isinstance(item, h5py.Dataset) and item.shape is not None and item.dtype.kind in NUMERIC_KINDS:
            dims = tuple(dim[0].name.rpartition("/")[2] if len(dim) else dim.label for dim in item.dims)
            variables[str(name)] = Variable(
                item.shape, item.dtype.itemsize, partial(fetch, item), dims if all(dims) else None
            )

    variables: dict[str, Variable] = {}
    with decoding():
        file = stack.enter_context(h5py.File(path, "r"))
        if "_NCProperties" not in file.attrs:
            instants = _instants(file.attrs)
            file.visititems(visit)
            return Contents(variables, instants=instants)
        file.close()
    return open_netcdf(path, stack)


def _npy_header(stream: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    npy = np.lib.format
    parse = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = parse(stream)
    return shape, dtype


def _require_whole_mat(path: Path) -> None:
    """Follow the chain of lengths in a v5 file: a cut one lists its first variables without complaint."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        order = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}.get(stream.read(MAT_HEADER_BYTES)[-4:])
        while order and stream.tell() < size:
            _, length = struct.unpack(f"{order}II", stream.read(8))
            if stream.seek(length, 1) > size:
                raise EOFError("the last variable is cut short")


def _struct_members(name: str, value: Any) -> Iterator[tuple[str, Variable]]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _struct_members(f"{name}/{key}", member)
    elif isinstance(value, np.ndarray | float | int) and np.asarray(value).dtype.kind in NUMERIC_KINDS:
        yield name, Variable.of(np.asarray(value))


def _record(text: Any) -> Record:
    shape, axes, names, periodic = Record(**json.loads(str(text)))
    return Record(list(shape), list(map(str, axes)), dict(names), dict(periodic))
