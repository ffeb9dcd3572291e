"""Reports and pictures, mostly on frames that are known in closed form."""

import math
import re

import numpy as np
import pytest
import torch
from fields import bell, dipole, error, pod_error, travelling_pair, unit
from PIL import Image
from scipy.spatial.transform import Rotation

import equirom as er
from equirom.roms.figure import draw, save_animation
from equirom.roms.report import Report
from equirom.roms.stepping import BlowUpError

T = np.linspace(0, 1, 21)


class Formula(er.SteerableBasis):
    """Frames of one mode, each a function of position. It has no modes, no ranks and no fit."""

    def __init__(self, frames, grid, amplitudes=None, points=None):
        self.groups, self.shapes, poses = zip(*frames, strict=True)
        self.group, self.points = self.groups[0], torch.as_tensor(points) if grid is None else grid.points()
        self.state = er.State(np.ones((len(T), len(frames))) if amplitudes is None else amplitudes, poses, T)
        self.data = er.Snapshots(self.decode(self.state), grid, T, points=points)

    def frame_group(self, frame):
        return self.groups[frame]

    def fit(self, data):
        return self

    def encode(self, data):
        return self.state

    def decode(self, state):
        total, wide = 0, (slice(None), *[None] * (self.points.ndim - 1))
        for group, shape, g, a in zip(
            self.groups, self.shapes, state.frame_poses, state.amplitudes.T, strict=True
        ):
            total = total + a[wide] * shape(group.act(group.inverse(g)[wide], self.points))
        return total


class Frozen(er.ReducedModel):
    def fit_dynamics(self, states):
        pass

    def advance(self, state, times):
        return er.State(
            state.amplitudes[[0] * len(times)], [g[[0] * len(times)] for g in state.frame_poses], times
        )


def report_of(frames, grid, ranks=True, **options):
    basis = Formula(frames, grid, **options)
    basis.ranks = [1] * len(frames) if ranks else None
    return Report(Frozen(basis).fit(basis.data), basis.data)


def blob(centre, widths):
    return lambda x: (-((x - x.new_tensor(centre)) / x.new_tensor(widths)).square().sum(-1)).exp()


def line(start, speed, width=0.05):
    return er.group("translation"), blob([start], [width]), speed * T[:, None]


LINE, PLANE = er.Grid(np.linspace(0, 1, 101)), er.Grid(*[np.linspace(-1, 1, 40)] * 2, names="xy")
SPIN = np.stack([0.4 * T, -0.2 * T, 4 * T, 0.3 * T], 1)


@pytest.mark.parametrize("ranks", [True, False])
def test_the_centroid_its_turning_and_its_growth(ranks):
    still = er.group("trivial"), blob([-0.6, 0.6], [0.1, 0.1]), np.zeros((21, 0))
    report = report_of([(er.group("sim2"), blob([0.2, 0], [0.2, 0.1]), SPIN), still], PLANE, ranks)
    track, text = report.tracks[0][0], str(report)
    centroid = 0.2 * np.exp((0.3 + 4j) * T) + (0.4 - 0.2j) * T
    assert np.allclose(
        track.positions, np.stack([centroid.real, centroid.imag], 1), atol=1e-5 if ranks else 0.1
    )
    assert np.allclose(track.angles[:, 0], 4 * T)
    assert "turns 229.2 degrees per unit time; growth rate 0.3, to 1.35 times its size" in text
    assert re.search("frame 1: Trivial.*stands still", text)
    assert not str(report.ambiguities[0])


class Tiled(Formula):
    """Repeats its frames along the first axis, with period 2."""

    def decode(self, state):
        shifts = ([2.0 * laps, 0, 0] for laps in range(-3, 2))
        return sum(Formula.decode(self, state.moved(self.group, shift)) for shift in shifts)


def test_a_turning_frame_that_appears_after_leaving_its_first_period():
    x = 2 * unit(32) - 1
    frame = er.group("se2"), blob([0.3, 0.2], [0.2, 0.12]), np.outer(T, [3, 0, 2])
    basis = Tiled([frame], er.Grid(x, x, periodic=True), amplitudes=T[:, None] ** 4)
    positions = Report(Frozen(basis).fit(basis.data), basis.data).tracks[0][0].positions
    assert np.allclose(positions.numpy() @ [1, 1j], (0.3 + 0.2j) * np.exp(2j * T) + 3 * T, atol=1e-4)


def test_turning_in_space():
    turns = Rotation.from_rotvec(np.outer(T, [1, -2, 0.5])).as_quat(scalar_first=True)
    cube = er.Grid(*[np.linspace(-1, 1, 10)] * 3)
    report = report_of([(er.group("so3"), blob([0, 0, 0], [0.5, 0.4, 0.3]), turns)], cube)
    assert np.allclose(report.tracks[0][0].angles[-1], [1, -2, 0.5])
    assert "velocity" not in str(report)
    assert len(draw(report).axes) > 9


@pytest.mark.parametrize("size", [1, 1e-200])
def test_crossing_frames_coincide_only_where_they_meet(size):
    ambiguity = report_of(
        [line(0.2, 0.6), line(0.8, -0.6)], LINE, amplitudes=np.full((21, 2), size)
    ).ambiguities[0]
    # Gaussians at a distance d, with their derivatives: the oracle is a QR of the closed forms.
    x, expected = LINE.axes[0].numpy(), []
    for t in T:
        spans = [np.exp(-(((x - c) / 0.05) ** 2)) * [x**0, x - c] for c in (0.2 + 0.6 * t, 0.8 - 0.6 * t)]
        one, other = (np.linalg.qr(span.T)[0] for span in spans)
        expected.append(np.linalg.norm(one.T @ other, 2))
    assert np.allclose(ambiguity.overlaps[:, 0, 1], expected, atol=1e-6)
    assert str(ambiguity).startswith("Frames 0 and 1 nearly coincide at t = 0.5,")
    assert not str(report_of([line(0.2, 0.1), line(0.8, -0.1)], LINE).ambiguities[0])


def test_parallel_hidden_and_round_frames():
    assert report_of([line(0.2, 0.3), line(0.5, 0.3), line(0.9, -0.05)], LINE).ambiguities[0].parallel == [
        (0, 1)
    ]
    leaving = report_of([line(0.5, 1.0)], LINE)
    assert "Frame 0 is out of sight at t = 0.6 to 1," in str(leaving)
    assert "speed 1\n" in str(leaving)
    for widths, symmetric in (([0.2, 0.2], [0]), ([0.2, 0.17], [])):
        report = report_of([(er.group("se2"), blob([0.2, 0], widths), SPIN[:, :3])], PLANE)
        assert report.ambiguities[0].symmetric == symmetric


@pytest.fixture(scope="module")
def damaged():
    truth, rng = travelling_pair(T).fields.numpy() + 50, np.random.default_rng(0)
    fields = np.where(rng.random(truth.shape) < 0.2, np.nan, truth)
    fields[7], fields[3, 5], fields[12, 40] = np.nan, 90, 10
    data = er.Snapshots(fields, er.Grid(unit(128), periodic=True), T)
    poses = np.outer(T, [0.73, -0.41])[..., None]
    return truth, Report(
        Frozen(er.basis("steerable_pod", "translation", [1, 1], poses=poses, outliers=True)).fit(data), data
    )


def test_gaps_outliers_and_a_level(damaged):
    truth, report = damaged
    fields, text = report.data.fields.numpy(), str(report)
    good = ~np.isnan(fields) & ~report.outliers[0].numpy()
    assert not good[[3, 12], [5, 40]].any()
    assert report.error == pytest.approx(error(report.model.decode(report.model.state)[good], truth[good]))
    assert report.error < 1e-6 < 0.5 * pod_error(truth, 4) < report.pod_error(4) < 1.1 * pod_error(truth, 4)
    for part in (
        f"the {np.isnan(fields).sum()} of 2688 samples",
        "2 outliers",
        "level of 50",
        "known at t = 0.35,",
    ):
        assert part in text


def test_fill_leaves_known_values_alone(damaged):
    truth, report = damaged
    fields, filled = report.data.fields.numpy(), report.fill().fields.numpy()
    gaps = np.isnan(fields)
    assert (filled[~gaps] == fields[~gaps]).all()
    assert abs(filled - truth)[gaps].max() < 1e-3
    assert abs(report.fill(outliers=True).fields.numpy() - truth).max() < 1e-3
    later = travelling_pair(T[:3] + 1)
    mask = unit(128) * 128 % 3 > 0
    unseen = er.Snapshots((later.fields + 50) * torch.tensor(mask), later.grid, later.times, weights=mask)
    assert abs(report.fill(unseen).fields - 50 - later.fields).max() < 1e-3


def test_weights_offsets_and_trajectories():
    x, grid = unit(64), er.Grid(unit(64), periodic=True)
    fields = [
        bell(x, 0.3 + c * t, 0.1) + np.sin(9 * t)[:, None] * dipole(x, c * t, 0.1)
        for c, t in ((1, T), (-2, T[:9]))
    ]
    runs = [er.Snapshots(u, grid, T[: len(u)], weights=1 + 9 * x) for u in fields]
    basis = er.basis(
        "steerable_pod", "translation", 1, offset=True, poses=[T[:, None, None], -2 * T[:9, None, None]]
    )
    report = Report(Frozen(basis).fit(runs), runs)
    rooted = np.concatenate(fields) * np.sqrt(1 + 9 * x)
    centred = rooted - rooted.mean(0)
    assert report.pod_error(2) == pytest.approx(
        pod_error(centred, 2) * error(rooted - centred, rooted), rel=0.01
    )
    assert "trajectory 0: speed 1\n    trajectory 1: speed -2\n" in str(report)
    with pytest.raises(ValueError, match="training data"):
        str(Report(report.model, runs[1]))


def test_a_blow_up_and_an_early_stop_are_reported():
    def explode(state, times):
        failure = BlowUpError("the forecast blew up")
        failure.time = 0.25
        raise failure

    report = report_of([line(0.2, 0.6)], LINE)
    assert "converged" not in str(report)
    report = Report(report.model, report.data)
    report.model.advance, report.model.basis.converged = explode, False
    assert report.forecast_error == math.inf
    for part in ("blows up at t = 0.25", "do not rely", "stopped before it converged"):
        assert part in str(report)


@pytest.mark.parametrize("dim", [1, 2])
def test_scattered_points(dim):
    points = np.random.default_rng(0).uniform(-1, 1, (300, dim))
    frames = [(er.group("translation", dim=dim), blob([0] * dim, [0.2] * dim), np.outer(T, [0.5] * dim))]
    report = report_of(frames, None, points=points)
    assert report.pod_error(2) == pytest.approx(pod_error(report.data.fields, 2))
    assert np.isin(report.data.fields[0], draw(report).axes[0].collections[0].get_array()).all()


def test_the_panels_show_the_right_fields_the_right_way_up():
    grid = er.Grid(np.linspace(-1, 1, 20), np.linspace(-2, 2, 30), names=["lat", "lon"])
    frames = [
        (er.group("translation", dim=2), blob([0, c], [0.3, 0.4]), np.outer(T, [c / 3, 0])) for c in (-1, 1)
    ]
    report = report_of(frames, grid)
    panels = {axes.get_title(): axes for axes in draw(report).axes}
    alone = panels["Frame 1 alone"]
    assert np.allclose(alone.collections[0].get_array(), frames[1][1](grid.points()))
    assert alone.get_xlim() == (-2, 2)
    assert np.allclose(alone.lines[0].get_xydata()[-1], [1, 1 / 3], atol=1e-3)
    with pytest.raises(ValueError, match="channel must be from 0 to 0"):
        draw(report, channel=1)


def test_the_animation_follows_the_pulse(tmp_path):
    report = report_of([line(0.2, 0.6)], LINE)
    save_animation(report, tmp_path / "film.gif", pictures=3)
    peaks = []
    with Image.open(tmp_path / "film.gif") as film:
        for i in range(film.n_frames):
            film.seek(i)
            pixels = np.asarray(film.convert("RGB")).astype(int)[:, : film.width // 3]
            peaks.append(np.argwhere(pixels[..., 2] - pixels[..., 0] > 60)[0, 1])
    assert len(peaks) == 3
    assert peaks[2] - peaks[1] == pytest.approx(peaks[1] - peaks[0], abs=3)
    assert peaks[1] - peaks[0] > 20
    assert [path.name for path in tmp_path.iterdir()] == ["film.gif"]
