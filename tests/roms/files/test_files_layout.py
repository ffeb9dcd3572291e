"""The field and the order of its axes are found, or the doubt is named."""

from itertools import permutations

import h5py
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from equirom.roms.files import read

T, X, Y = 0.5 + 0.03 * np.arange(12), np.arange(20) / 20, np.arange(9) / 3
U = np.sin(2 * np.pi * (X - T[:, None]))
PLANE = U[:, :, None] * np.cos(Y)


@pytest.fixture
def stored(tmp_path):
    def store(**arrays):
        np.savez(tmp_path / "a.npz", **arrays)
        return tmp_path / "a.npz"

    return store


@pytest.mark.parametrize("order", list(permutations(range(4))))
def test_any_order_of_time_channels_and_two_space_axes(stored, order):
    u = np.stack([PLANE, 2 * PLANE], axis=1)
    data = read(stored(u=u.transpose(order), t=T, x=X, y=Y))
    x_first = order.index(2) < order.index(3)
    assert data.grid.names == (("x", "y") if x_first else ("y", "x"))
    assert_array_equal(data.fields, u if x_first else u.swapaxes(2, 3))


def test_three_space_axes_and_no_more(stored):
    u = np.random.default_rng(0).random((3, 5, 6, 7, 8))
    assert_array_equal(read(stored(u=u[..., 0])).fields, u[..., 0])
    with pytest.raises(ValueError, match="1 to 3 different space axes"):
        read(stored(u=u))
    assert read(stored(u=u), axes=["t", "channel", "x", "y", "z"]).grid.shape == (6, 7, 8)


def test_meshes_settle_a_square_array(stored):
    times, x = np.meshgrid(T, X[:12])
    data = read(stored(U=U[:, :12].T, X=x, T=times))
    assert_array_equal(data.fields, U[:, :12])
    assert_array_equal(data.times, T)


def test_meshes_of_space_alone(stored):
    x, y = np.meshgrid(X[:9], Y)
    data = read(stored(u=PLANE[:, :9].T, xx=x, yy=y, t=T))
    assert data.grid.names == ("yy", "xx")
    assert_array_equal(data.fields, PLANE[:, :9].swapaxes(1, 2))


def test_a_snapshot_matrix_called_x_is_no_mesh(stored):
    assert_array_equal(read(stored(X=U.T, t=T)).fields, U)


def test_a_square_array_needs_axes(stored):
    path = stored(u=U[:, :12].T, x=X[:12], t=T)
    with pytest.raises(ValueError, match=r"t,x or x,t.*--axes"):
        read(path)
    assert_array_equal(read(path, axes="x, t").fields, U[:, :12])


def test_space_axes_of_one_length_need_axes_only_if_they_differ(stored):
    assert read(stored(u=PLANE[:, :9], t=T, x=Y, y=Y)).grid.names == ("x", "y")
    with pytest.raises(ValueError, match="t,x,y or t,y,x"):
        read(stored(u=PLANE[:, :9], t=T, x=X[:9], y=Y))


def test_equally_plausible_fields_are_listed_and_can_be_stacked(stored):
    path = stored(u=U, v=2 * U, derivative=np.eye(20), t=T, x=X)
    with pytest.raises(ValueError, match=r"'u' \(12, 20\), 'v' \(12, 20\);.*--variable"):
        read(path)
    assert_array_equal(read(path, variable="V").fields, 2 * U)
    assert_array_equal(read(path, variable=["v", "u"]).fields, np.stack([2 * U, U], axis=1))


def test_operators_and_diagnostics_are_passed_over(stored):
    data = read(stored(u=U.T, D=np.eye(20), probes=U[:, :5], y=U.max(axis=1), t=T, x=X))
    assert_array_equal(data.fields, U)


def test_each_group_has_its_own_times(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({"x": X, "a/u": U, "a/t": T, "b/u": -U, "b/t": 2 * T})
    data = read(tmp_path / "a.h5", variable="/b/u")
    assert_array_equal(data.fields, -U)
    assert_array_equal(data.times, 2 * T)
    assert_array_equal(data.grid.axes[0], X)


def test_dimension_names_settle_a_square_array_and_idle_axes_go(tmp_path):
    u = U[:, :12]
    variables = {"T": (("s", "level", "time"), u.T[:, None]), "time_bnds": (("time", "nv"), u[:, :2])}
    xr.Dataset(variables, {"time": ("time", T, {"bounds": "time_bnds"}), "s": X[:12]}).to_netcdf(
        tmp_path / "a.nc"
    )
    data = read(tmp_path / "a.nc")
    assert_array_equal(data.fields, u)
    assert_array_equal(data.grid.axes[0], X[:12])
    assert data.grid.names == ("s",)


def test_steps_stand_in_for_absent_vectors(stored):
    data = read(stored(u=U, dt=0.03, dx=0.05))
    assert_allclose(data.times, T - T[0])
    assert_allclose(data.grid.axes[0], X)


def test_vectors_with_unknown_names_go_by_length(stored):
    data = read(stored(arr_0=U, arr_1=X, arr_2=T))
    assert_array_equal(data.times, T)
    assert_array_equal(data.grid.axes[0], X)


def test_a_bare_array_has_time_first_unless_the_data_object(stored):
    assert any("taken to be the first" in note for note in read(stored(u=U)).notes)
    with pytest.raises(ValueError, match=r"--axes.*x,t"):
        read(stored(u=U.T))
    assert_array_equal(read(stored(u=U.T), axes="x,t").fields, U)


def test_a_plane_without_times_is_one_snapshot(stored):
    assert_array_equal(read(stored(u=PLANE[0], x=X, y=Y)).fields, PLANE[:1])


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({"t": T[::-1]}, {}, "strictly increasing"),
        ({"t": T[1:]}, {}, "'t' has 11 entries"),
        ({"t": T * np.nan}, {}, "'t' must be finite"),
        ({"x": np.roll(X, 3)}, {}, "sort them"),
        ({"x": X[1:]}, {}, "'x' has 19 entries"),
        ({"u": U[0]}, {}, "no field"),
        ({}, {"variable": "w"}, r"'w'.*'u' \(12, 20\)"),
        ({"v": U[1:]}, {"variable": "u,v"}, "same axes"),
        ({}, {"axes": "x,t"}, "does not run along"),
        ({}, {"axes": "t,x,y"}, "names 3 axes"),
        ({}, {"axes": "a,b"}, "no time axis"),
        ({}, {"periodic": [True, False]}, "--periodic"),
        ({}, {"periodic": "yes"}, "--periodic"),
    ],
)
def test_bad_input_names_its_cause(stored, change, options, message):
    with pytest.raises(ValueError, match=rf"a\.npz.*{message}"):
        read(stored(**{"u": U, "t": T, "x": X} | change), **options)
