import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from equirom.plugins import registry, scaffold

ROOT = Path(__file__).parents[2]


def test_a_new_plugin_builds_and_passes_its_own_tests(tmp_path, site, equirom, monkeypatch):
    assert equirom("new-plugin", "Equirom_my-flow", "--into", tmp_path).exit_code == 0
    project = tmp_path / "Equirom_my-flow"
    assert tomllib.loads((project / "pyproject.toml").read_text())["project"]["dependencies"] == []
    pytest.importorskip("hatchling")
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([*pip, project], check=True, capture_output=True)
    monkeypatch.syspath_prepend(site)
    registry._discovered.cache_clear()
    test = runpy.run_path(project / "tests/test_conformance.py")["test_conformance"]
    (subject,) = test.pytestmark[0].args[1]
    assert str(subject) == "group equirom-my-flow:my_flow"
    test(subject)


BAD_NAMES = [
    "",
    "../up",
    "a/b",
    "a b",
    "1st",
    "a--b",
    "a-",
    "naïve",
    'x"\nimport os',
    "$module",
    "\x1b[2J",
    "a\n",
    "a" * 65,
]
TAKEN_NAMES = ["class", "json", "torch", "Equirom", "so2", "equirom-so2", "typing-extensions"]


@pytest.mark.parametrize("name", BAD_NAMES + TAKEN_NAMES)
def test_a_bad_name_writes_nothing(tmp_path, equirom, name):
    result = equirom("new-plugin", name, "--into", tmp_path)
    assert result.exit_code == 1
    assert result.output.startswith("error: ")
    assert result.output.removesuffix("\n").isprintable()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("make", [Path.mkdir, Path.touch, lambda path: path.symlink_to("nowhere")])
def test_nothing_is_overwritten(tmp_path, make):
    make(tmp_path / "mine")
    with pytest.raises(FileExistsError):
        scaffold.write_plugin("mine", tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["mine"]


def test_a_failure_part_way_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setitem(scaffold.LAYOUT, "last", "missing.in")
    with pytest.raises(FileNotFoundError):
        scaffold.write_plugin("mine", tmp_path)
    assert not list(tmp_path.iterdir())
    with pytest.raises(FileNotFoundError, match="does not exist"):
        scaffold.write_plugin("mine", tmp_path / "absent")


def test_the_wheel_holds_the_templates():
    builder = pytest.importorskip("hatchling.builders.wheel").WheelBuilder(str(ROOT))
    packed = {Path(file.distribution_path) for file in builder.recurse_included_files()}
    assert {Path("equirom/plugins/templates", name) for name in scaffold.LAYOUT.values()} <= packed
