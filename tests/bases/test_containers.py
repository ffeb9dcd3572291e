import numpy as np
import pytest
import torch

import equirom as er

GRID = er.Grid(np.arange(4), periodic=True)


@pytest.mark.parametrize(
    ("given", "dtype"),
    [
        ("i2", torch.float64),
        ("f2", torch.float32),
        (">f4", torch.float32),
        (">f8", torch.float64),
        ("c8", torch.complex64),
    ],
)
def test_arrays_convert_without_losing_precision(given, dtype):
    u = np.arange(12).reshape(3, 4).astype(given)[::-1]
    u.flags.writeable = False
    fields = er.Snapshots(u, GRID).fields
    assert fields.dtype == dtype
    assert np.array_equal(fields, u)


def test_masked_entries_are_missing_values():
    data = er.Snapshots(np.ma.masked_equal(np.eye(3, 4), 1), GRID)
    assert np.array_equal(data.sample_weights(), 1 - np.eye(3, 4))


def test_indexing_keeps_the_time_axis():
    data = er.Snapshots(np.eye(3, 4), GRID, [1, 2, 4])
    state = er.State(np.eye(3), np.zeros((3, 2, 1)), data.times)
    for series in (data, state):
        assert series[-1].times.tolist() == series[np.int64(2)].times.tolist() == [4]
        assert series[::2].times.tolist() == [1, 4]
    assert state.size == 5


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: er.Snapshots(np.zeros((4, 3)), GRID), "time first"),
        (lambda: er.Snapshots(np.zeros(4), GRID), "time first"),
        (lambda: er.Snapshots(np.zeros((0, 4)), GRID), "shape"),
        (lambda: er.Snapshots(np.zeros((3, 4)), GRID, [0, 1]), "2 entries for 3"),
        (lambda: er.Snapshots(np.zeros((3, 4)), GRID, [0, 2, 1]), r"times\[2\]"),
        (lambda: er.Snapshots(np.zeros((3, 4)), GRID, [0, 1, 1]), "strictly increasing"),
        (lambda: er.Snapshots(np.zeros((3, 4)), GRID, [0, np.nan, 1]), "finite"),
        (lambda: er.Snapshots(np.zeros((3, 4)), np.arange(4)), "must be a Grid"),
        (lambda: er.Snapshots([["a"] * 4], GRID), "numbers"),
        (lambda: er.Grid([0, 2, 1]), "sort it"),
        (lambda: er.Grid(np.eye(3)), "1-D"),
        (lambda: er.Grid([0, 1], periodic=(True, False)), "periodic"),
        (lambda: er.Grid([0, 1], periodic="no"), "periodic"),
        (lambda: er.State(np.zeros(3)), "time, mode"),
        (lambda: er.State(np.zeros((3, 1)), np.zeros((2, 1, 1))), "one pose per frame"),
        (lambda: er.fit(np.zeros((3, 4))), "Snapshots"),
        (
            lambda: er.fit([er.Snapshots(np.eye(3, 4), GRID), er.Snapshots(np.eye(4), er.Grid(range(4)))]),
            "trajectory 1",
        ),
    ],
)
def test_bad_input_names_the_cause(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()
