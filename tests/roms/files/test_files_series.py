"""xarray objects, and series of one file per snapshot."""

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.io import savemat

from equirom.roms.files import read, write

T, X, Y = 0.25 * np.arange(12), np.arange(10) / 10, np.linspace(-1, 2, 9)
LINE = np.sin(2 * np.pi * (X - 0.3 * T[:, None]))
PLANE = LINE[..., None] * (3 + Y)
WIND = xr.Dataset(
    {"u": (("time", "x", "y"), PLANE), "v": (("time", "x", "y"), 2 * PLANE)}, {"time": T, "x": X, "y": Y}
)


def test_a_data_array_in_any_order_says_why_its_axes_wrap():
    data = read(WIND.u.transpose("x", "time", "y").rename(None))
    assert_array_equal(data.fields, PLANE)
    assert_array_equal(data.times, T)
    assert data.grid.periodic == (True, False)
    assert [note.partition(":")[0] for note in data.notes[-2:]] == ["x is periodic", "y is open"]
    assert "x is open: you said so." in read(WIND.u, periodic=False).notes


def test_the_variables_of_a_dataset_are_channels():
    both = np.stack([PLANE, 2 * PLANE], 1)
    assert_array_equal(read(WIND.assign(depth=WIND.u[0].drop_vars("time"))).fields, both)
    assert_array_equal(read(WIND.to_dataarray()).fields, both)
    assert_array_equal(read(WIND, variable="v,u").fields, both[:, ::-1])
    assert_array_equal(read([WIND.isel(time=0), WIND[["v", "u"]].isel(time=1)]).fields, both[:2])
    assert "to v,u" in " ".join(read(WIND.transpose("time", "y", "x")).notes)
    assert "to v,u" not in " ".join(read(WIND).notes)


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2020-02-28", periods=12, freq="2D"),
        pd.date_range("2020-02-28", periods=12, freq="2D", tz="UTC"),
        pd.to_timedelta(2 * np.arange(12), "D"),
        xr.date_range("2020-02-28", periods=12, freq="2D", calendar="360_day"),
    ],
)
def test_dates_and_calendars(times):
    data = read(xr.DataArray(LINE.T, {"x": X, "when": times}))
    assert_array_equal(data.fields, LINE)
    assert_array_equal(data.times.diff(), 2)


def test_an_undecoded_array_is_unpacked():
    packed = xr.DataArray(
        [[1, -99, 3], [4, 5, 6]], dims=("t", "x"), attrs={"_FillValue": -99, "scale_factor": 0.5}
    )
    assert_array_equal(read(packed).fields, [[0.5, np.nan, 1.5], [2, 2.5, 3]])


def save_hdf5(path, i):
    with h5py.File(path, "w") as file:
        file.update({"u": PLANE[i], "x": X, "y": Y})
        file.attrs.update({"timestep": 0.25, "time": T[i]})


def long_table(i):
    return WIND.u[i].to_dataframe().reset_index()


# The names run against the times, so that only the stored times give the right order.
SAVERS = {
    "a.npz": (LINE, lambda path, i: np.savez(path, u=LINE[i], x=X, t=T[i])),
    "a.mat": (LINE, lambda path, i: savemat(path, {"u": LINE[i, :, None], "x": X, "time": T[i]})),
    "b.mat": (PLANE, lambda path, i: savemat(path, {"u": PLANE[i], "x": X, "y": Y, "t": T[i]})),
    "a.h5": (PLANE, save_hdf5),
    "a.nc": (PLANE, lambda path, i: WIND.u[i].to_netcdf(path)),
    "b.nc": (PLANE, lambda path, i: WIND.u[[i]].to_netcdf(path)),
    "a.csv": (PLANE, lambda path, i: long_table(i).to_csv(path, index=False)),
    "b.npz": (PLANE, lambda path, i: write(path, read(WIND.u)[i])),
}


@pytest.mark.parametrize("name", SAVERS)
def test_times_from_the_files(tmp_path, name):
    truth, save = SAVERS[name]
    for i in range(4):
        save(tmp_path / f"{9 - i}{name}", i)
    data = read(tmp_path)
    assert_allclose(data.fields, truth[:4], atol=1e-14)
    assert_array_equal(data.times, T[:4])
    assert_array_equal(data.grid.axes[0], X)


@pytest.mark.parametrize(
    ("names", "times"),
    [
        ("u2 u9 u10", [2, 9, 10]),
        ("run3-0002 run3-0009 run3-0010", [2, 9, 10]),
        ("t=0.25 t=0.5 t=1", [0.25, 0.5, 1]),
        ("t-0.5 t0.0 t0.5", [-0.5, 0, 0.5]),
        ("u_-2 u_-1 u_3", [-2, -1, 3]),
        ("u_5e-02 u_1e-01 u_2e+00", [0.05, 0.1, 2]),
        ("s0_t0p0 s1_t0p25 s2_t1p5", [0, 0.25, 1.5]),
        ("sst_20200228 sst_20200229 sst_20200302", [0, 1, 3]),
        ("2020-12-31T18 2021-01-01T00 2021-01-01T12", [0, 6, 18]),
        ("20200101_f100 20200101_f200 20200101_f400", [100, 200, 400]),
        ("0.5/u 2/u 10/u", [0.5, 2, 10]),
    ],
)
def test_times_from_the_names(tmp_path, names, times):
    paths = [tmp_path / f"{name}.npy" for name in names.split()]
    for path, field in zip(paths, PLANE, strict=False):
        path.parent.mkdir(exist_ok=True)
        np.save(path, field)
    for source in [paths[::-1], f"{tmp_path}/**/*.npy", *([] if "/" in names else [tmp_path])]:
        data = read(source)
        assert_array_equal(data.fields, PLANE[:3])
        assert_array_equal(data.times, times)


def test_a_list_without_numbers_keeps_its_order(tmp_path):
    paths = [tmp_path / f"{name}.npy" for name in ("start", "middle", "end")]
    for path, field in zip(paths, LINE, strict=False):
        np.save(path, field)
    assert_array_equal(read(paths).fields, LINE[:3])


@pytest.mark.parametrize(
    ("truth", "text"),
    [
        (LINE, lambda i: pd.DataFrame({"x (m)": X, "u": LINE[i]}).to_csv(index=False)),
        (LINE, lambda i: pd.DataFrame({"u": LINE[i]}).to_csv(index=False)),
        (LINE, lambda i: pd.DataFrame([X, LINE[i]]).T.to_csv(index=False, header=False, sep=" ")),
        (LINE, lambda i: ",".join(map(str, LINE[i]))),
        (LINE, lambda i: "\n".join(map(str, LINE[i]))),
        (PLANE, lambda i: long_table(i).drop(columns="time").to_csv(index=False)),
        (PLANE, lambda i: long_table(i).drop(columns="time").to_csv(index=False, header=False)),
        (PLANE, lambda i: WIND.u[i].to_pandas().to_csv(index_label="")),
        (PLANE, lambda i: WIND.u[i].to_pandas().to_csv()),
    ],
)
def test_tables_of_one_snapshot(tmp_path, truth, text):
    for i in range(3):
        (tmp_path / f"u{i}.txt").write_text(text(i))
    (tmp_path / "README.txt").write_text("Three snapshots.")
    data = read(tmp_path)
    assert_allclose(data.fields, truth[:3], atol=1e-14)
    assert "left out README.txt" in data.notes[0]


def test_text_in_a_table_of_one_snapshot(tmp_path):
    (tmp_path / "u0.csv").write_text("x,u\n#DIV/0!,0\n1,2\n2,5\n3,4\n")
    with pytest.raises(ValueError, match="DIV/0"):
        read(tmp_path)


def test_pictures(tmp_path):
    pixels = (30 * PLANE[:3] + 160).astype(np.uint8)
    for i, frame in enumerate(pixels):
        Image.fromarray(frame).save(tmp_path / f"frame{i}.png")
    assert_allclose(read(tmp_path).fields, pixels / 255, rtol=1e-6)
    first, *rest = map(Image.fromarray, pixels)
    first.save(tmp_path / "stack.tif", save_all=True, append_images=rest)
    assert_allclose(read(tmp_path / "stack.tif").fields, pixels / 255, rtol=1e-6)


def test_files_of_several_snapshots_each_with_its_own_epoch(tmp_path):
    for day in range(2):
        hours = ("time", 4.0 * np.arange(6), {"units": f"hours since 2020-01-0{day + 1}"})
        WIND.u[6 * day : 6 * day + 6].assign_coords(time=hours).to_netcdf(tmp_path / f"{'ba'[day]}.nc")
    data = read(tmp_path)
    assert_array_equal(data.fields, PLANE)
    assert_array_equal(data.times, 4 * np.arange(12))


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"u": LINE[2, 1:], "x": X[1:], "t": 2}, r"u2.npz: its snapshots have the axes .* 'x': 9"),
        ({"u": LINE[2], "x": 2 * X, "t": 2}, "u2.npz: its positions along x"),
        ({"p": LINE[2], "x": X, "t": 2}, r"u2.npz: it holds \['p'\]"),
        ({"u": LINE[2], "x": X, "t": 1}, "u1.npz and .*u2.npz both have the time 1"),
    ],
)
def test_a_file_that_does_not_belong_is_named(tmp_path, odd, message):
    for i in range(2):
        np.savez(tmp_path / f"u{i}.npz", u=LINE[i], x=X, t=i)
    np.savez(tmp_path / "u2.npz", **odd)
    with pytest.raises(ValueError, match=message):
        read(tmp_path)


def test_sources_that_are_no_series(tmp_path):
    with pytest.raises(ValueError, match="folder without data files"):
        read(tmp_path)
    with pytest.raises(FileNotFoundError, match="matches"):
        read(tmp_path / "*.npy")
    with pytest.raises(ValueError, match="empty list"):
        read([])
    with pytest.raises(TypeError, match="Snapshots"):
        read(LINE)
    for name in ("u0", "u1", "v0", "v1", "w[1]"):
        np.save(tmp_path / name, LINE)
    with pytest.raises(ValueError, match=r"u\*.npy, v\*.npy"):
        read(tmp_path)
    assert_array_equal(read(tmp_path / "w[1].npy").fields, LINE)
