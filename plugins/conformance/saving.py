"""The round trip through a file, which every interface must survive."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from equirom.groups import Storable
from equirom.groups.archive import write_archive
from equirom.plugins.loading import read_object

Saved = TypeVar("Saved", bound=Storable)


def reloaded(original: Saved, **options: Any) -> Saved:
    """Return `original` after saving and loading it.

    What was built by name must load through the plugins alone, as it will for a user. What was built
    directly need not be registered yet.
    """
    with tempfile.TemporaryDirectory() as folder:
        write_archive(original, path := Path(folder, "saved.equirom"))
        loaded: Saved = read_object(path, options, () if original.origin else _classes(original))
    if type(loaded) is not type(original):
        raise TypeError(f"a {type(original).__name__} came back as a {type(loaded).__name__}")
    return loaded


def _classes(value: Any) -> Iterator[type]:
    if isinstance(value, Storable):
        yield type(value)
        value = [value.saved_config(), value.export()]
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _classes(item)
