"""The fitter needs nothing of a group but the six methods of `LieGroup`."""

import numpy as np
import torch
from fields import error, fit_error

import equirom as er


class Turns(er.groups.LieGroup):
    def identity(self):
        return torch.zeros(1, dtype=torch.float64)

    def compose(self, g, h):
        return g + h

    def inverse(self, g):
        return -g

    def exp(self, velocity):
        return velocity

    def log(self, g):
        return g

    def act(self, g, points):
        turned = torch.view_as_complex(points.contiguous()) * torch.exp(1j * g[..., 0])
        return torch.view_as_real(turned)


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
