"""The example behind docs/claims.md finds the values that were computed independently of this library."""

import math
import runpy
from contextlib import chdir
from pathlib import Path

import pytest
from pytest import approx  # noqa: PT013


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("claims")):
        found = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "claims.py"))["results"]
    assert {path.stem for path in folder.glob("claims/*.png")} == set(found)
    return found


def test_the_optimum_is_the_wedge_only_under_the_linear_weight(results):
    squared, positive, linear, smooth = results["wedge"].values()
    assert squared == approx(0.95, abs=5e-3)
    assert squared < positive < 0.97
    assert linear == approx(1, abs=1e-9)
    assert smooth == approx(0.095, abs=2e-3)


def test_gabor_and_von_mises_reach_their_bounds(results):
    gabor, cake, distance, gap, *_ = results["minimisers"].values()
    assert (gabor, distance, gap) == approx((0.5, 0, 1), abs=1e-6)
    assert cake > 1


def test_half_cells_do_not_sum_to_one(results):
    gap, *distances, least, greatest = results["slices"].values()
    assert gap == approx(1.0008, abs=5e-5)
    assert 0.01 < distances[2] < distances[1] < 0.025 < distances[0]
    assert (least, greatest) == approx((0.37, 0.63), abs=5e-3)


def test_spread_is_variance_only_about_the_true_orientation(results):
    variances, about_wave, about_mean = (list(results["spread"].values())[i : i + 5] for i in (0, 5, 10))
    assert about_wave == approx(variances, rel=5e-3)
    assert variances[0] < variances[1] == approx((math.pi / 8) ** 2 / 3, rel=2e-3)
    assert about_mean[1] < 1e-9 < 0.01 < about_mean[0]


def test_smoothness_narrows_with_radius_and_cauchy_does_not(results):
    low, high, cauchy_low, cauchy_high, *distances = results["smoothness"].values()
    assert low / high == approx(4, rel=0.2)
    assert cauchy_low < cauchy_high
    assert min(distances) > 0.1


def test_cauchy_only_approaches_von_mises(results):
    assert list(results["scale"].values()) == approx([0.116, 0.073, 0.024, 0.0065], rel=0.015)
