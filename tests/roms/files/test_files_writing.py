"""What is written reads back the same."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from equirom.bases.snapshots import Snapshots
from equirom.groups.grid import Grid
from equirom.roms.files import WRITABLE, read, write

AWKWARD = [
    "x",
    "X",
    "u",
    "t",
    "time",
    "channel",
    "file",
    "equirom",
    "axis1",
    "../a b",
    "θ",
    "=1+1",
    "lon",
    "",
]


def assert_same(back, data):
    assert_array_equal(back.fields, data.fields.numpy(), strict=True)
    assert_array_equal(back.times, data.times)
    assert (back.grid.names, back.grid.periodic) == (data.grid.names, data.grid.periodic)
    for x, y in zip(back.grid.axes, data.grid.axes, strict=True):
        assert_array_equal(x, y)


@pytest.mark.parametrize("suffix", [".npz", ".NC", ".mat"])
@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    leading=st.lists(st.integers(1, 3), min_size=1, max_size=2),
    space=st.lists(
        st.tuples(st.integers(2, 3), st.sampled_from(AWKWARD), st.booleans()), min_size=1, max_size=3
    ),
    dtype=st.sampled_from(["f4", "f8", "c8", "c16"]),
)
def test_round_trip(tmp_path_factory, suffix, leading, space, dtype):
    lengths, names, periodic = zip(*space, strict=True)
    rng, shape = np.random.default_rng(0), (*leading, *lengths)
    u = rng.random(shape) + (1j * rng.random(shape) if dtype[0] == "c" else 0)
    grid = Grid(*(rng.random(n).cumsum() for n in lengths), periodic=periodic, names=names)
    data = Snapshots(u.astype(dtype), grid, rng.random(shape[0]).cumsum())
    path = tmp_path_factory.getbasetemp() / f"round{suffix}"
    write(path, data)
    assert_same(read(path), data)


@pytest.mark.parametrize("suffix", [".npz", ".nc", ".mat", ".csv"])
@pytest.mark.parametrize("steps", [1, 16])
@pytest.mark.parametrize("periodic", [False, True])
def test_what_was_recorded_is_not_judged_again(tmp_path, suffix, steps, periodic):
    x, t = np.linspace(0, 1, 16), np.arange(steps) / 7 + 1 / 3
    data = Snapshots(np.sin(2 * np.pi * (x - t[:, None])), Grid(x, periodic=periodic, names=["s"]), t)
    write(tmp_path / f"a{suffix}", data)
    assert_same(read(tmp_path / f"a{suffix}"), data)
    assert read(tmp_path / f"a{suffix}", periodic=not periodic).grid.periodic == (not periodic,)


@pytest.fixture
def wave():
    x, t = np.arange(32) / 32, np.arange(5) / 50
    return Snapshots(np.sin(2 * np.pi * (x - t[:, None])), Grid(x, periodic=True), t)


def test_other_programs_can_use_the_files(tmp_path, wave):
    for suffix in WRITABLE:
        write(tmp_path / f"a{suffix}", wave)
    assert_array_equal(np.load(tmp_path / "a.npy"), wave.fields)
    with np.load(tmp_path / "a.npz") as archive:
        assert {"u", "t", "x"} <= set(archive)
    table = pd.read_csv(tmp_path / "a.csv", index_col=0)
    assert_array_equal(table, wave.fields)
    xr.load_dataset(tmp_path / "a.nc").isel(x=slice(20)).to_netcdf(tmp_path / "cropped.nc")
    assert read(tmp_path / "cropped.nc").grid.periodic == (False,)


def test_one_snapshot_in_a_bare_array(tmp_path, wave):
    write(tmp_path / "a.NPY", wave[0])
    assert_array_equal(read(tmp_path / "a.NPY").fields, wave.fields[:1].numpy(), strict=True)


def test_a_refusal_leaves_the_old_file(tmp_path, wave):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(ValueError, match=r"real field.*\.npz"):
        write(tmp_path / "a.csv", Snapshots(1j * wave.fields, wave.grid))
    with pytest.raises(ValueError, match=" ".join(WRITABLE)):
        write(tmp_path / "a.xlsx", wave)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
