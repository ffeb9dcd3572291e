"""The tangents that every basis gets, against closed forms."""

import pytest
import torch
from known_frames import KnownFrames, circle, error

import equirom as er


@pytest.mark.parametrize("length", [1e-6, 1.0, 1e8])
@pytest.mark.parametrize(("dtype", "limit"), [(torch.complex128, 1e-8), (torch.complex64, 3e-3)])
def test_differences_suit_any_units(length, dtype, limit):
    x, _ = circle(48)

    def wave(shift):
        return torch.exp(2 * torch.cos(x - shift) + 1j * (x - shift))

    pose = torch.tensor([[0.7 * length]], dtype=dtype.to_real())
    state = er.State(torch.tensor([[(2 - 1j) / length]], dtype=dtype), [pose])
    grid = er.Grid(x * length, periodic=True)
    basis = KnownFrames([er.group("translation")], [wave(0).to(dtype)[None]], grid, state)
    slope = (2 - 1j) / length**2 * (2 * torch.sin(x - 0.7) - 1j) * wave(0.7)
    for found, expected in zip(basis.tangents(state)[0], [wave(0.7), 1j * wave(0.7), slope], strict=True):
        assert found.dtype == dtype
        assert error(found, expected) < limit


def test_velocities_are_those_of_the_body():
    x, grid = circle(48, 2, -torch.pi)
    blob = torch.exp(-4 * x[:, None] ** 2 - 3 * x**2)
    state = er.State([[1.0]], [[[0.0, 0.0, torch.pi / 2]]])
    basis = KnownFrames([er.group("se2")], [blob[None]], grid, state)
    turned, along = basis.decode(state)[0], basis.tangents(state)[0, 1]
    assert error(along, 8 * x * turned) < 1e-3  # The body's axis 0 now points along the grid's axis 1.
    assert error(along, 6 * x[:, None] * turned) > 1
