"""Reading and writing files of snapshots. See docs/data-files.md."""

from equirom.roms.files.reading import read
from equirom.roms.files.writing import WRITABLE, write

__all__ = ["WRITABLE", "read", "write"]
