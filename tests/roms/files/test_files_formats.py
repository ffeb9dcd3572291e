"""Every binary format gives the right values, and refuses damage."""

import subprocess
import sys
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import savemat

from equirom.roms.files import read

DATA = Path(__file__).parents[4] / "shared" / "data"
T, X = 0.5 + 0.03 * np.arange(12), np.arange(20) / 20
U = np.sin(2 * np.pi * (X - T[:, None]))


def save_mat73(path, variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, values in variables.items():
            values = np.atleast_2d(values).T
            if values.dtype.kind == "c":
                values = np.rec.fromarrays([values.real, values.imag], names="real,imag")
            file.create_dataset(name, data=values).attrs["MATLAB_class"] = np.bytes_("double")
    with path.open("r+b") as stream:
        stream.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def save_hdf5(path, variables):
    with h5py.File(path, "w") as file:
        file.update(variables)


def save_netcdf(path, **options):
    xr.Dataset({"u": (("x", "t"), U.T)}, {"t": T, "x": X}).to_netcdf(path, **options)


def save_npz(path):
    with path.open("wb") as stream:
        np.savez(stream, u=U.T, x=X, t=T)


SAVERS = {
    "v5.mat": lambda path: savemat(path, {"u": U.T, "x": X[:, None], "t": T, "dt": 9.0, "title": "wave"}),
    "zipped.mat": lambda path: savemat(path, {"u": U.T, "x": X, "t": T}, do_compression=True),
    "struct.mat": lambda path: savemat(path, {"run": {"u": U.T, "grid": {"x": X}, "t": T, "by": "me"}}),
    "v73.mat": lambda path: save_mat73(path, {"u": U.T + 0j, "x": X, "t": T}),
    "classic.cdf": lambda path: save_netcdf(path, format="NETCDF3_CLASSIC"),
    "offset.nc": lambda path: save_netcdf(path, format="NETCDF3_64BIT"),
    "four.nc4": save_netcdf,
    "grouped.nc": lambda path: save_netcdf(path, group="run"),
    "netcdf.h5": lambda path: save_netcdf(path, engine="netcdf4"),
    "plain.hdf5": lambda path: save_hdf5(path, {"out/u": U.T, "grid/x-coordinate": X, "time": T}),
    "upper.NPZ": save_npz,
}


@pytest.mark.parametrize("name", SAVERS)
def test_values_and_coordinates(tmp_path, name):
    SAVERS[name](tmp_path / name)
    data = read(tmp_path / name)
    assert_array_equal(data.fields, U, strict=True)
    assert_array_equal(data.times, T)
    assert_array_equal(data.grid.axes[0], X)
    assert data.grid.periodic == (True,)


@pytest.mark.parametrize("name", [*SAVERS, "bare.npy"])
def test_truncated_empty_and_foreign_files_are_refused(tmp_path, name):
    path = tmp_path / name
    SAVERS.get(name, lambda path: np.save(path, U))(path)
    whole = path.read_bytes()
    cuts = [whole[:length] for length in (0, 3, 100, len(whole) // 2, len(whole) - 40, len(whole) - 5)]
    for damaged in [*cuts, b"<html>Not found</html>" * 20]:
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=f"{name}.*again"):
            read(path)


def test_truncated_records_of_classic_netcdf(tmp_path):
    path = tmp_path / "a.nc"
    xr.Dataset({"u": (("t", "x"), U)}).to_netcdf(path, format="NETCDF3_CLASSIC", unlimited_dims=["t"])
    assert_array_equal(read(path).fields, U)
    path.write_bytes(path.read_bytes()[: -U[0].nbytes])
    with pytest.raises(ValueError, match="truncated"):
        read(path)


def test_paths_that_are_no_data_files(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.nc"):
        read(tmp_path / "absent.nc")
    with pytest.raises(ValueError, match="folder"):
        read(tmp_path)
    (tmp_path / "a.xlsx").write_text("1")
    with pytest.raises(ValueError, match=r"\.mat .*\.csv"):
        read(tmp_path / "a.xlsx")


def test_nothing_is_unpickled(tmp_path):
    class Witness:
        def __reduce__(self):
            return Path.touch, (tmp_path / "unpickled",)

    pickled = np.array([[Witness()] * 2] * 2)
    np.save(tmp_path / "a.npy", pickled)
    np.savez(tmp_path / "a.npz", u=pickled)
    np.savez(tmp_path / "b.npz", u=U, settings=pickled)
    for name in ("a.npy", "a.npz"):
        with pytest.raises(ValueError, match="unpickled"):
            read(tmp_path / name)
    assert_array_equal(read(tmp_path / "b.npz").fields, U)
    assert not (tmp_path / "unpickled").exists()


def test_huge_arrays_are_refused_and_unused_ones_left_alone(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"u": U, "t": T, "x": X})
        for name, length in (("huge", 10**7), ("Z", 10**6)):
            file.create_dataset(name, shape=(length, length), dtype="f8", chunks=(8, 8))
    assert_array_equal(read(tmp_path / "a.h5").fields, U)
    with pytest.raises(ValueError, match=r"GB, over the limit"):
        read(tmp_path / "a.h5", variable="huge")


def test_fill_values_and_unwritten_records_are_missing(tmp_path):
    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", 12), file.createDimension("x", 20)
        file.createVariable("marked", "f4", ("time", "x"), fill_value=-999)[:10] = U[:10]
        file.createVariable("unmarked", "f4", ("time", "x"))[:10] = U[:10]
    data = read(tmp_path / "a.nc", variable="marked,unmarked")
    assert_array_equal(data.fields[:10, 1], U[:10].astype("f4"), strict=True)
    assert data.fields[10:].isnan().all()
    assert "80 of 480 values are missing, and read as NaN." in data.notes


def test_dates_become_numbers_in_a_stated_unit(tmp_path):
    dates = pd.date_range("2024-02-28", periods=12, freq="6h")
    np.savez(tmp_path / "a.npz", u=U, when=dates.to_numpy())
    encoding = {"when": {"units": "hours since 2024-02-28"}}
    xr.Dataset({"u": (("x", "when"), U.T)}, {"when": dates}).to_netcdf(tmp_path / "a.nc", encoding=encoding)
    for name in ("a.npz", "a.nc"):
        data = read(tmp_path / name)
        assert_array_equal(data.times, 6 * np.arange(12))
        assert any("hours since 2024-02-28" in note for note in data.notes)


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
@pytest.mark.parametrize(("imaginary", "dtype"), [(1e-6, "f4"), (1e-4, "c8")])
def test_only_a_negligible_imaginary_part_is_dropped(tmp_path, scale, imaginary, dtype):
    np.save(tmp_path / "a.npy", (scale * (1 + 1j * imaginary) * U).astype("c8"))
    assert read(tmp_path / "a.npy").fields.numpy().dtype == dtype


def test_a_mat_file_imports_no_other_format(tmp_path):
    SAVERS["v5.mat"](tmp_path / "a.mat")
    script = (
        "import sys, equirom; equirom.read('a.mat'); print({'xarray', 'pandas', 'h5py'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).strip() == "set()"


@pytest.mark.skipif(not DATA.is_dir(), reason="the real data are absent")
@pytest.mark.parametrize(
    ("name", "axes", "shape", "periodic", "end"),
    [
        ("kdv_two_solitons.mat", None, (201, 512), (True,), 20),
        ("nls_collision.mat", None, (501, 1024), (True,), 2 * np.pi),
        ("burgers.mat", None, (201, 256), (True,), 20),
        ("ks_beating.mat", None, (100, 64), (True,), 0.99),
        ("ks_chaotic.mat", None, (251, 511), (True,), 100),
        ("hovmoeller.nc", None, (182, 128), (True,), 181),
        ("storm_wind.cdf", None, (64, 33, 36), (False, False), 378),
        ("traffic.npy", "x,t", (500, 200), (False,), 499),
    ],
)
def test_real_data(name, axes, shape, periodic, end):
    data = read(DATA / name, axes=axes)
    assert (data.fields.shape, data.grid.periodic) == (shape, periodic)
    assert not data.fields.is_complex()
    assert data.fields.isnan().any() == (not name.endswith(".mat"))
    assert_allclose(data.times[-1], end)
