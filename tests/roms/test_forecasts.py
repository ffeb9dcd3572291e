import numpy as np
import pytest
from fields import error, fit_error, pair, pod_error, travelling_pair

import equirom as er
from equirom.roms.problems import transport

T = np.linspace(0, 1, 40)


def test_crossing_from_its_first_half():
    data = transport("crossing").data
    assert error(er.fit(data[:100]).predict(data.times[100:]), data.fields[100:]) < 1e-4


def test_kdv(shared_data):
    data = er.read(shared_data / "kdv_two_solitons.mat")
    rom = er.fit(data, ranks=[1, 1])
    assert fit_error(rom, data) < 1e-4
    assert all(abs(modes.min()) < 1e-2 * modes.max() for modes in rom.basis.modes)
    for ranks in (None, [1, 1]):
        assert error(er.fit(data[:100], ranks=ranks).predict(data.times[100:]), data.fields[100:]) < 1e-2


@pytest.mark.parametrize("ranks", [[1], [4, 4]])
def test_chaos_is_no_worse_than_pod(shared_data, ranks):
    data = er.read(shared_data / "ks_chaotic.mat")
    assert fit_error(er.fit(data, ranks=ranks), data) <= pod_error(data.fields, sum(ranks)) * (1 + 1e-12)


def test_times_in_any_order_and_every_kind_of_start():
    rom, times = er.fit(travelling_pair(T)), np.array([3.0, -1.0, 0.4, 3.0])
    assert error(rom.predict(times), pair(0.2 + 0.73 * times, 0.7 - 0.41 * times).fields) < 1e-7
    other = pair(0.6 + 0.73 * (T + 5), 0.3 - 0.41 * (T + 5), T + 5, (1.5, 0.4))
    for initial in (other[0], other[:9], other.fields[0].numpy(), rom.encode(other[0])):
        assert error(rom.predict(other.times, initial=initial), other.fields) < 1e-6
    with pytest.raises(ValueError, match=r"shape \(128,\)"):
        rom.predict(T, initial=np.zeros(64))


def test_refitting_a_basis_leaves_an_earlier_model_alone():
    basis = er.basis("steerable_pod", ranks=[1, 1])
    first = er.model("opinf", basis).fit(travelling_pair(T))
    er.model("opinf", basis).fit(pair(T, -T, T))
    assert fit_error(first, travelling_pair(T)) < 1e-8


def test_multilinear_from_three_quarters():
    data, ranks, poses = transport("multilinear")
    rom = er.fit(data[:150], ranks=ranks, poses=poses[:150])
    assert error(rom.predict(data.times[150:]), data.fields[150:]) < 2e-2
