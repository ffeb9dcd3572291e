"""Check that an installed copy holds every file of the checkout, and that each module imports from it."""

import importlib
import os
import pkgutil
import sys
from pathlib import Path

import equirom


def files(package):
    walk = os.walk(package, followlinks=True)
    paths = (Path(folder, name) for folder, _, names in walk for name in names)
    return {path.relative_to(package) for path in paths if "__pycache__" not in path.parts}


checkout, target = map(Path, sys.argv[1:])
if missing := files(checkout / "src" / "equirom") - files(target / "equirom"):
    sys.exit(f"the installed package lacks {sorted(map(str, missing))}")
for module in pkgutil.walk_packages(equirom.__path__, "equirom."):
    if not Path(importlib.import_module(module.name).__file__).is_relative_to(target):
        sys.exit(f"{module.name} was not imported from {target}")
