import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import equirom as er

shapes = st.lists(st.integers(4, 9), min_size=1, max_size=3)
seeds, dtypes = st.integers(0, 999), st.sampled_from([torch.float64, torch.complex128])


def setting(shape, seed, dtype):
    generator = torch.Generator().manual_seed(seed)
    grid = er.Grid(
        *(0.3 * (-1) ** i * (i + 1) * np.arange(n) + 2 for i, n in enumerate(shape)), periodic=True
    )
    return grid, torch.randn(3, 2, *shape, generator=generator, dtype=dtype), generator


@given(shapes, seeds, dtypes)
def test_whole_cells_roll_any_field(shape, seed, dtype):
    grid, fields, generator = setting(shape, seed, dtype)
    cells = torch.randint(-20, 20, (len(shape),), generator=generator).tolist()
    moved = er.group("translation").transform(
        [c * grid.spacing(i) for i, c in enumerate(cells)], fields, grid
    )
    assert torch.allclose(moved, fields.roll(cells, tuple(range(2, fields.ndim))), rtol=0, atol=1e-11)


@given(st.floats(-50, 50), st.floats(-50, 50))
def test_fractional_shifts_match_the_closed_form(s, r):
    x, y = np.arange(16) / 8 - 1, np.arange(21) / 7
    grid = er.Grid(x, y, periodic=True)
    field = lambda s, r: np.cos(3 * np.pi * (x - s) + 1)[:, None] * np.sin(4 * np.pi / 3 * (y - r))  # noqa: E731
    assert np.allclose(er.group("translation").transform([s, r], field(0, 0), grid), field(s, r), atol=1e-11)
    assert np.allclose(er.group("cylinder").transform([s], field(0, 0), grid), field(s, 0), atol=1e-11)
    assert np.allclose(
        er.group("cylinder", axis=1).transform([r], field(0, 0), grid), field(0, r), atol=1e-11
    )
    assert not np.allclose(
        er.group("translation").transform([s + 0.1, r], field(0, 0), grid), field(s, r), atol=1e-3
    )


@given(shapes, seeds, dtypes)
def test_coefficients_keep_norms_and_the_adjoint_is_exact(shape, seed, dtype):
    grid, fields, generator = setting(shape, seed, dtype)
    action = er.group("translation").action(grid, fields[0])
    f, h = action.analyse(fields), action.analyse(fields.flip(0))
    motion = action.at(torch.randn(3, len(shape), generator=generator, dtype=torch.float64))
    assert torch.allclose(f.norm(dim=1), fields.flatten(1).norm(dim=1))
    assert torch.allclose(action.synthesise(f), fields)
    assert torch.allclose(action.analyse(action.synthesise(motion.apply(f))), motion.apply(f))
    assert torch.allclose((motion.apply(f).conj() * h).sum(), (f.conj() * motion.adjoint(h)).sum())


@given(shapes, seeds, dtypes)
def test_mode_gram_is_the_normal_matrix(shape, seed, dtype):
    grid, fields, generator = setting(shape, seed, dtype)
    action = er.group("translation").action(grid, fields[0])
    motions = [
        action.at(torch.randn(5, len(shape), generator=generator, dtype=torch.float64)) for _ in range(2)
    ]
    amplitudes = [torch.randn(5, rank, generator=generator, dtype=dtype) for rank in (2, 1)]
    modes = action.analyse(fields)
    total = sum(
        m.apply(a @ part) for m, a, part in zip(motions, amplitudes, modes.split([2, 1]), strict=True)
    )
    expected = torch.cat([a.mH @ m.adjoint(total) for m, a in zip(motions, amplitudes, strict=True)])
    assert torch.allclose(action.mode_product(action.mode_gram(motions, amplitudes), modes), expected)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_the_noise_estimate_ignores_structure(dtype):
    x = np.arange(256) / 256
    noise = 0.01 * torch.randn(100, 1, 256, generator=torch.Generator().manual_seed(0), dtype=dtype)
    action = er.group("translation").action(er.Grid(x, periodic=True), noise[0])
    coefficients = action.analyse(noise + torch.from_numpy(np.exp(-(((x - 0.5) / 0.05) ** 2))))
    assert action.noise(coefficients) == pytest.approx(1e-4, rel=0.05)
