import re
import subprocess
import sys

import numpy as np
import pytest
from fields import bell, error, pod_error, travelling_pair, unit
from matplotlib.image import imread
from typer.testing import CliRunner

import equirom as er
from equirom.cli import app
from equirom.roms.files import write
from equirom.roms.problems import curved_crossing

T = np.linspace(0, 1, 41)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("pair.npz", travelling_pair(T))
    return tmp_path


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def speeds(output):
    return sorted(float(speed) for speed in re.findall(r"speed (\S+)", output))


def test_fit_and_predict():
    output = run("fit", "pair.npz")
    assert speeds(output) == [-0.41, 0.73]
    assert f"POD at the same latent size {pod_error(travelling_pair(T).fields, 4):.2e}" in output
    assert imread("pair-fit.png").shape[:2] == (800, 1400)
    run("predict", "pair.equirom")
    forecast = er.read("pair-forecast.npz")
    assert error(forecast.fields, travelling_pair(T[1:] + 1).fields) < 1e-7
    run("predict", "pair.equirom", "--until", 1.3, "--step", 0.1, "-o", "short.nc")
    assert np.allclose(er.read("short.nc").times, [1.1, 1.2, 1.3])
    write("start.npz", travelling_pair(np.array([7.0])))
    run("predict", "pair.equirom", "--times", "9,8", "--initial", "start.npz", "-o", "listed.npy")
    assert error(np.load("listed.npy"), travelling_pair(np.array([8.0, 9.0])).fields) < 1e-6


def test_fit_options(reports):
    np.save("poses.npy", np.outer(T, [0.75, -0.4])[..., None] % 1)
    given = "fit", "pair.npz", "--ranks", "1,1", "--until", 0.5, "--poses", "poses.npy"
    assert speeds(run(*given)) == [-0.4, 0.75]
    assert speeds(run(*given, "--refine")) == [-0.41, 0.73]
    assert "ranks [3]" in run("fit", "pair.npz", "--basis", "pod", "--max-size", 3, "--periodic", "No")


def test_two_dimensions_and_awkward_axis_names():
    data = curved_crossing(48, 30).data
    grid = er.Grid(*data.grid.axes, periodic=True, names=["$\\x$", "[b]"])
    write("plane.npz", er.Snapshots(data.fields, grid, data.times))
    output = run("fit", "plane.npz", "--ranks", "1,1")
    assert "velocity 0.83 along $\\x$, 0.41 (from" in output


@pytest.fixture
def reports(monkeypatch):
    """Collects what would be drawn, which takes longer than these fits."""
    drawn = []
    monkeypatch.setattr("equirom.roms.figure.save_figure", lambda report, path, channel: drawn.append(report))
    return drawn


def test_several_files_are_a_series_or_trajectories(folder, reports):
    data, quick = travelling_pair(T[:6]), ("--basis", "pod", "--ranks", 1)
    (folder / "run").mkdir()
    for i in range(6):
        np.savez(f"run/step_{2 * i}", u=data.fields[i].numpy(), x=data.grid.axes[0].numpy())
    for arguments, stem in ((["run"], "run"), (sorted(folder.glob("run/*")), "step"), (["run/s*"], "step")):
        assert f"model to {stem}.equirom" in run("fit", *arguments, *quick)
        assert reports[-1].runs[0].fields.equal(data.fields)
    write("later.npz", travelling_pair(T[1:9] + 1))
    assert "separate trajectories" in run("fit", "pair.npz", "later.npz", *quick, "--filled", "whole.nc")
    assert [len(er.read(f"whole-{i}.nc")) for i in range(2)] == [41, 8]
    run("fit", "later.npz", "pair.npz", "--series", *quick)
    assert [len(state) for state in reports[-1].model.states] == [49]


def test_a_standing_frame_a_mask_and_the_filled_field(reports):
    t, x = T[::2], unit(64)
    truth = bell(x, 0.2 + 0.7 * t, 0.07) + np.outer(np.cos(3 * t), np.sin(2 * np.pi * x))
    mask = np.random.default_rng(0).random(truth.shape) > 0.2
    np.savez("masked.npz", u=np.where(mask, truth, 7), x=x, t=t)
    np.save("mask.npy", mask)
    options = "--group translation,none --ranks 1,1 --weights mask.npy --no-outliers --periodic yes"
    output = run("fit", "masked.npz", *options.split(), "--filled", "whole.npy", "--animation", "film.gif")
    assert speeds(output) == [0.7]
    assert "rank 1, stands still" in output
    assert "converged" not in output
    assert error(np.load("whole.npy"), truth) < 1e-6
    assert imread("film.gif").ndim == 3


def test_an_early_stop_is_said(folder):
    options = "--ranks 1 --offset --max-iterations 1 --until 0.3 --figure f.svg"
    output = run("fit", "pair.npz", *options.split())
    assert "ranks [1] and an offset" in output
    assert "before it converged" in output
    assert "before it converged" in (folder / "f.svg").read_text("utf-8")


def test_options_reach_the_groups_and_the_basis(monkeypatch):
    def refuse(data, **options):
        given.update(options)
        raise ValueError

    given = {}
    monkeypatch.setattr(er, "fit", refuse)
    options = (
        "--group so2,cyclic --centre 1,-2 --group-option order=3 --components vector,0 --option balance=false"
    )
    CliRunner().invoke(app, f"fit pair.npz {options} --outliers".split())
    assert given["group"][0].centre.tolist() == [1, -2]
    assert len(given["group"][1].elements) == 3
    assert (given["components"], given["balance"], given["outliers"]) == (["vector", 0], False, True)


def test_demo():
    assert float(run("demo").split()[-1]) < 1e-6


def test_kdv_needs_no_options(shared_data, reports):
    output = run("fit", shared_data / "kdv_two_solitons.mat")
    assert "ranks [1, 1]" in output
    assert speeds(output) == pytest.approx([0.5, 1], abs=1e-3)


@pytest.fixture(scope="module")
def trained():
    return er.fit(travelling_pair(T), basis="pod")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.mat", "no data file"),
        ("fit cut.npz", "truncated"),
        ("fit pair.npz --ranks 30,30", "lower the ranks"),
        ("fit pair.npz --ranks one", "whole numbers"),
        ("fit pair.npz --periodic maybe", "yes or no"),
        ("fit pair.npz --group nothing", "translation"),
        ("fit pair.npz --until -1", "before the first time"),
        ("fit pair.npz --poses pair.equirom", "already an input"),
        ("fit pair.npz --poses cut.npz", "numpy.save"),
        ("fit pair.npz -o pair.npz", "already an input"),
        ("fit pair.npz -o absent/model", "does not exist"),
        ("fit pair.npz --figure fit.doc", "picture format"),
        ("fit bare.npy bare.npy", "--series"),
        ("fit pair.npz --animation film.mp4", ".gif"),
        ("fit pair.npz --filled pair.npz", "already an input"),
        ("fit pair.npz --filled whole.xlsx", ".npz"),
        ("fit pair.npz --weights bare.npy", "must not be negative"),
        ("fit pair.npz --channel 1", "from 0 to 0"),
        ("fit pair.npz --group se2,none --centre 0,0", "takes centre"),
        ("fit pair.npz --group translation,none", "as many ranks"),
        ("predict kernel.equirom", "kernel, not a model"),
        ("predict cut.npz", "not an equirom model"),
        ("predict pair.equirom --until 0.5", "after the last known time"),
        ("predict pair.equirom --step 1e-14", "over the limit"),
        ("predict pair.equirom --times 2 --step 1", "leave out"),
        ("predict pair.equirom -o out.xlsx", ".npz"),
    ],
)
def test_bad_input_is_one_line_and_changes_no_file(folder, trained, arguments, message):
    trained.save("pair.equirom")
    er.kernel("cake").save("kernel.equirom")
    np.save("bare.npy", -np.ones((41, 128)))
    (folder / "cut.npz").write_bytes((folder / "pair.npz").read_bytes()[:999])
    before = {path: path.read_bytes() for path in folder.iterdir()}
    result = CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    assert result.exit_code == 1
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_help_does_not_import_torch():
    code = "import sys, equirom.cli; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
