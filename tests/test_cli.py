import re
import subprocess
import sys

import numpy as np
import pytest
from fields import error, pod_error, travelling_pair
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


def test_fit_options():
    np.save("poses.npy", np.outer(T, [0.75, -0.4])[..., None] % 1)
    given = "fit", "pair.npz", "--ranks", "1,1", "--until", 0.5, "--poses", "poses.npy", "--figure", "f.svg"
    assert speeds(run(*given)) == [-0.4, 0.75]
    assert speeds(run(*given, "--refine")) == [-0.41, 0.73]
    assert "ranks [3]" in run("fit", "pair.npz", "--basis", "pod", "--max-size", 3, "--periodic", "No")


def test_two_dimensions_and_awkward_axis_names():
    data = curved_crossing(48, 30).data
    grid = er.Grid(*data.grid.axes, periodic=True, names=["$\\x$", "[b]"])
    write("plane.npz", er.Snapshots(data.fields, grid, data.times))
    output = run("fit", "plane.npz", "--ranks", "1,1")
    assert "velocity 0.83 along $\\x$, 0.41 (from" in output


def test_demo():
    assert float(run("demo").split()[-1]) < 1e-6


def test_kdv_needs_no_options(shared_data):
    output = run("fit", shared_data / "kdv_two_solitons.mat")
    assert "ranks [1, 1]" in output
    assert speeds(output) == pytest.approx([0.5, 1], abs=1e-3)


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
        ("predict cut.npz", "not an equirom model"),
        ("predict pair.equirom --until 0.5", "after the last known time"),
        ("predict pair.equirom --step 1e-14", "over the limit"),
        ("predict pair.equirom --times 2 --step 1", "leave out"),
        ("predict pair.equirom -o out.xlsx", ".npz"),
    ],
)
def test_bad_input_is_one_line_and_changes_no_file(folder, arguments, message):
    er.fit(travelling_pair(T), basis="pod").save("pair.equirom")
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
