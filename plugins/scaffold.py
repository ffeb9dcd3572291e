"""Writing the package of a new plugin."""

import keyword
import os
import re
import sys
import tempfile
from importlib.metadata import distributions
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from string import Template

from equirom.plugins.plugin import canonical
from equirom.plugins.registry import providers

# Such a name needs no quoting in Python, TOML, a path or a shell.
PACKAGE_NAME = re.compile(r"[A-Za-z][A-Za-z0-9]*([-_][A-Za-z0-9]+)*")
MAX_NAME_LENGTH = 64
LAYOUT = {
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    "src/$module/__init__.py": "module.py.in",
    "tests/test_conformance.py": "test_conformance.py.in",
}


def write_plugin(name: str, into: str | os.PathLike[str] = ".") -> Path:
    """Write an installable plugin in the new folder `into/name`, whole or not at all, and return it."""
    if len(name) > MAX_NAME_LENGTH or not PACKAGE_NAME.fullmatch(name):
        raise ValueError(
            f"name must start with a letter and be at most {MAX_NAME_LENGTH} letters and digits, with single "
            f"'-' or '_' between them, such as equirom-squeeze; got {name!r}"
        )
    folder = Path(into).expanduser() / name
    if not folder.parent.is_dir():
        raise FileNotFoundError(f"the folder {str(folder.parent)!r} does not exist; create it")
    if os.path.lexists(folder):
        raise FileExistsError(f"{str(folder)!r} exists, and is never overwritten; choose another name")
    words = _words(name)
    with tempfile.TemporaryDirectory(prefix=".equirom-", dir=folder.parent) as scratch:
        for pattern, template in LAYOUT.items():
            path = Path(scratch, name, Template(pattern).substitute(words))
            text = (files("equirom.plugins") / "templates" / template).read_text("utf-8")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(Template(text).substitute(words), "utf-8")
        Path(scratch, name).rename(folder)
    return folder


def _words(name: str) -> dict[str, str]:
    """Return the names that the templates use, after making sure that installing them would hide nothing."""
    distribution = canonical(name)
    module = distribution.replace("-", "_")
    group = module.removeprefix("equirom_")
    if any(provider.origin.name == group for provider in providers()):
        raise ValueError(f"an installed plugin already provides {group!r}; choose another name")
    reserved = keyword.iskeyword(module) or module in sys.stdlib_module_names or module in sys.modules
    if reserved or find_spec(module) or any(distributions(name=distribution)):
        raise ValueError(f"{name!r} is a Python keyword or an installed package; choose another name")
    return {"distribution": distribution, "module": module, "group": group}
