"""What an object must provide to be saved, and the atomic writer behind every output file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple


class Origin(NamedTuple):
    """The name that an object was built under, and the distribution that provided it."""

    name: str
    distribution: str


class Storable:
    """An object that is saved as its constructor's arguments plus whatever it has learned.

    Both dictionaries may hold JSON values, tensors, lists, dictionaries and other storables.
    """

    kind: ClassVar[str]
    origin: Origin | None = None

    def config(self) -> dict[str, Any]:
        """Return the keyword arguments that build this object again."""
        return {}

    def saved_config(self) -> dict[str, Any]:
        """Return the keyword arguments that go into a file. By default they are `config()`."""
        return self.config()

    def export(self) -> dict[str, Any]:
        """Return what fitting has added to this object."""
        return {}

    def restore(self, exported: dict[str, Any]) -> None:
        """Take back what `export` returned. By default each entry becomes an attribute."""
        vars(self).update(exported)


def writable(path: str | os.PathLike[str]) -> Path:
    """Return the file that writing to `path` would replace, after making sure that it can."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: the folder {target.parent} does not exist; create it")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is a folder or a device; give a file name")
    return target


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block succeeds, and vanishes otherwise."""
    target = writable(path)
    scratch = target.with_name(f".equirom-{secrets.token_hex(6)}{Path(path).suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)
