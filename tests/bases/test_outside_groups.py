"""The fitter needs nothing of a group but the six methods of `LieGroup`."""

import numpy as np
from fields import error, fit_error
from outside import Turns

import equirom as er


def rotors(times):
    x = np.linspace(-1, 1, 36)
    z = x[:, None] + 1j * x
    inner, outer = (z * np.exp(-1j * speed * times[:, None, None]) for speed in (2.0, -1.3))
    u = np.exp(-(np.abs(inner - 0.25) ** 2) / 0.03) - 0.7 * np.exp(-(np.abs(outer - 0.5j) ** 2) / 0.03)
    return er.Snapshots(u, er.Grid(x, x), times)


def test_two_rotating_frames_are_found_and_forecast():
    times = np.linspace(0, 2, 20)
    rom = er.fit(rotors(times), group=Turns(), ranks=[1, 1])
    assert fit_error(rom, rotors(times)) < 2e-3
    assert np.allclose(sorted(rom.state.poses[-1, :, 0]), [-2.6, 4.0], atol=1e-2)
    assert error(rom.predict(times + 2), rotors(times + 2).fields) < 2e-2
