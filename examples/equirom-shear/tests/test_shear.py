"""These tests need the package to be installed: equirom finds it through its entry point."""

import numpy as np
import pytest
import torch
from scipy import stats

import equirom as er
from equirom.plugins.conformance import subjects


def test_it_is_discovered():
    assert er.group("shear").origin == ("shear", "equirom-shear")


@pytest.mark.parametrize("subject", subjects("equirom-shear"), ids=str)
def test_conformance(subject):
    subject.check().require()


def test_slices_are_differences_of_the_distribution_function_and_sum_to_one():
    steps, density = er.group("shear_steps", step=0.5), stats.norm(scale=0.2)
    phi = er.groups.slice_over(lambda g: torch.from_numpy(density.pdf(g[..., 0])), steps)
    s = torch.linspace(-0.4, 0.4, 9, dtype=torch.float64)
    np.testing.assert_allclose(phi(s[:, None]), density.cdf(s + 0.25) - density.cdf(s - 0.25), atol=1e-12)
    np.testing.assert_allclose(phi(steps.between(steps.elements, s[:, None, None])).sum(-1), 1, atol=1e-12)


def test_a_sheared_blob_is_fitted_saved_and_loaded(tmp_path):
    x, t = np.linspace(-5, 5, 48), np.linspace(0, 1, 12)

    def blob(times):
        x0 = x[:, None] - 0.6 * times[:, None, None] * x
        return np.exp(-(x0**2) - x**2 / 2)

    rom = er.fit(er.Snapshots(blob(t), er.Grid(x, x), t), group="shear", ranks=[1])
    np.testing.assert_allclose(rom.state.poses.flatten(), 0.6 * t, atol=1e-3)
    rom.save(path := tmp_path / "blob.equirom")
    later = np.array([1.5])
    np.testing.assert_allclose(er.load(path).predict(later), blob(later), atol=1e-3)

    er.plugins.disable("equirom-shear")
    try:
        with pytest.raises(ValueError, match="needs the group 'shear' from the plugin 'equirom-shear'"):
            er.load(path)
    finally:
        er.plugins.enable("equirom-shear")
