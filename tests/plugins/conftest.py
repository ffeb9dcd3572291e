import sys

import pytest
from typer.testing import CliRunner

from equirom.cli import app
from equirom.plugins import registry

HEADER = """
import equirom as er
from equirom.groups import Translation
from equirom.plugins import hookimpl
"""


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A folder on the path in which to install plugins. Discovery starts afresh, and again afterwards."""
    folder = tmp_path / "site"
    folder.mkdir()
    monkeypatch.syspath_prepend(folder)
    monkeypatch.delenv(registry.DISABLE_VARIABLE, raising=False)
    registry._discovered.cache_clear()
    yield folder
    registry._discovered.cache_clear()
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def declare(site, monkeypatch):
    """Write the metadata of a distribution, as pip would."""

    def declare(name, entries, version="1.2"):
        info = site / f"{name.replace('-', '_')}-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
        (info / "entry_points.txt").write_text(f"[equirom]\n{entries}\n")
        monkeypatch.syspath_prepend(site)  # This also drops the caches of the import system.
        registry._discovered.cache_clear()

    return declare


@pytest.fixture
def install(site, declare):
    """Install a plugin of one module, whose source may use `er`, `hookimpl` and `Translation`."""

    def install(name, source, entries=None):
        module = name.replace("-", "_")
        (site / f"{module}.py").write_text(HEADER + source)
        declare(name, entries or f"main = {module}")

    return install


@pytest.fixture
def equirom():
    """Run the command line."""
    return lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
