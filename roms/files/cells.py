"""Splitting a text table into a header and columns of numbers or dates."""

import csv
import io
import re
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from equirom.roms.files.contents import TIME, Array, decoding, is_monotonic, require_memory, role

TEXT_COPIES = 4  # Parsing holds about this many times the file's size in memory.
PROBE_LINES = 25  # The separator and the look of a data row are taken from this many lines at the end.
MONTHS = 12
MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none", "-", "--", "?")
NUMBER = r"[-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eEdD][-+]?\d+)?"
CLOCK = r"\d\d?:\d\d"
DATE = r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}"
_VALUE = re.compile(
    rf"{NUMBER}|[-+]?inf|(?:{DATE}|{CLOCK}|\d\d?[- ][a-z]{{3,9}}[- ]\d\d|[a-z]{{3,9}} \d\d?, \d{{4}}).*", re.I
)
_PLAIN = str.maketrans(",dD", ".ee")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_COMMENT = re.compile(r"\s*\"?(#(?!N/A|[A-Z/0]+[!?])|%|//)\s*")  # But not a spreadsheet's #DIV/0!


class Table(NamedTuple):
    """The data rows of a file, with their line numbers and the header above them, if any."""

    header: list[str] | None
    frame: pd.DataFrame
    lines: list[int]
    decimal: str
    unfinished: bool  # The file stops in a digit, as it would if cut inside its last cell.

    def numbers(self, column: int) -> Array:
        """Return a column as floats, with NaN for the missing ones."""
        cells = self.frame[column]
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(dtype=np.float64)
        text = cells.astype("string").fillna("").str.strip()
        text = text.mask(text.str.lower().isin(MISSING), "nan")
        mark = re.escape(self.decimal)
        valid = text.str.fullmatch(NUMBER.replace("[.,]", mark) + "|[-+]?inf|nan", case=False)
        if not valid.all():
            raise self.error(
                int(valid.argmin()), column, f"is not a number like 1234{self.decimal}5; correct it"
            )
        return floats(text.tolist())

    def coordinates(self, column: int) -> Array:
        """Return a column without gaps, as floats or as dates."""
        cells = self.frame[column]
        if cells.isna().any():
            raise self.error(int(cells.isna().argmax()), column, "is no time or position; fill it in")
        first = str(cells.iloc[0]).strip()
        compact = self.header and "date" in self.header[column].lower() and re.fullmatch(r"\d{8}", first)
        return self.numbers(column) if re.fullmatch(NUMBER, first) and not compact else self._dates(column)

    def is_remark(self, column: int) -> bool:
        """Return whether a column holds text and not one number."""
        cells = self.frame[column]
        if cells.dtype.kind in "iuf":
            return False
        text = cells.dropna().astype(str).str.strip()
        return not (text.str.contains(r"^\W*\d").any() or text.str.lower().isin(MISSING).all())

    def error(self, row: int, column: int, problem: str) -> ValueError:
        """Return an error that points at a cell."""
        cell = self.frame[column].iloc[row]
        text = "a missing value" if pd.isna(cell) else repr(str(cell)[:40])
        return ValueError(f"line {self.lines[row]}, column {column + 1}: {text} {problem}")

    def _dates(self, column: int) -> Array:
        codes, distinct = pd.factorize(self.frame[column].astype(str).str.strip())
        text = pd.Series(distinct)
        parts = text.str.extract(r"^(\d\d?)([-/.])(\d\d?)\2\d\d").dropna()
        first, second = parts[0].astype(int), parts[2].astype(int)
        day_first = bool((parts[1] == ".").any() or (first > MONTHS).any())
        unclear = second > MONTHS if day_first else (first != second) & (second.max() <= MONTHS)
        if unclear.any():
            row = int(np.argmax(codes == unclear.idxmax()))
            raise self.error(row, column, "could have the day or the month first; write dates as YYYY-MM-DD")
        dates = pd.to_datetime(text, format="mixed", dayfirst=day_first, utc=True, errors="coerce")
        if (bad := dates.isna() | ~text.str.contains(r"\d")).any():
            row = int(np.argmax(codes == bad.idxmax()))
            raise self.error(row, column, "is neither a number nor a date; correct it, or remove the line")
        return dates.dt.tz_localize(None).to_numpy(dtype="datetime64[us]")[codes]


def floats(cells: list[str]) -> Array:
    """Convert numbers that may have a decimal comma or Fortran's exponent letter."""
    return np.array([cell.translate(_PLAIN) for cell in cells], dtype=np.float64)


def read_table(path: Path) -> Table:
    """Parse a text file, skipping titles, comments and empty rows."""
    require_memory(TEXT_COPIES * path.stat().st_size, "parsing this much text")
    text = path.read_text(encoding="utf-8-sig", errors="replace").replace("−", "-").replace("\xa0", " ")
    if "\0" in text:
        raise ValueError("it is binary, damaged or UTF-16; export it again as UTF-8 text")
    filled = {n: line for n, line in enumerate(text.split("\n"), 1) if line.strip(' \t,;|"')}
    unfinished = text[-1:].isdigit()
    del text
    rows = {n: line for n, line in filled.items() if not _COMMENT.match(line)}
    probe = list(rows.values())[-PROBE_LINES:]
    if not probe:
        raise ValueError("it has no rows of numbers; export it again")
    separator = _separator(probe)
    if separator == " ":  # A date and its time of day are one cell.
        stamp = re.compile(rf"^\s*({DATE}) +(?={CLOCK})")
        rows = {n: stamp.sub(r"\1T", line).replace("\t", " ").strip() for n, line in rows.items()}
    with decoding():
        numbers, header = _split_top(rows, filled, separator)
        body = [rows[n].rstrip(separator + " ") for n in numbers]
        counts = np.array([_count(rows[n], separator) for n in numbers])
        used = np.array([_count(line, separator) for line in body])
    if not numbers:
        raise ValueError("it has no rows of numbers; separate cells by commas, semicolons, tabs or spaces")
    width = max(int(used.max()), len(header or ()))
    if (counts < width).any():
        short = int(np.argmax(counts < width))
        other = f"line {numbers[used.argmax()]}" if used.max() == width else "the header"
        raise ValueError(
            f"line {numbers[short]} has {counts[short]} cells where {other} has {width}, so the table is "
            "truncated or ragged; export it again, or give every row the same cells"
        )
    if header is not None and len(header) < width:
        if len(header) < width - 1:
            raise ValueError(f"the header has {len(header)} cells for {width} columns; give each column one")
        header = ["", *header]  # R and aligned text leave out the corner.
    decimal = _decimal_mark(body, numbers, separator)
    # Columns of mixed types are converted, or refused, when they are used.
    with decoding(), warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        frame = pd.read_csv(
            io.BytesIO("\n".join(body).encode()),
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            index_col=False,
            decimal=decimal,
            skipinitialspace=True,
        )
    margin = 0  # A sheet that does not start in column A.
    while margin < width - 1 and frame[margin].isna().all() and not (header and header[margin]):
        margin += 1
    frame = frame.iloc[:, margin:].set_axis(range(width - margin), axis=1)
    return Table(header and header[margin:], frame, numbers, decimal, unfinished)


def _separator(probe: list[str]) -> str:
    for separator in ";\t|,":
        if 2 * sum(separator in line.strip(" ") for line in probe) > len(probe):
            break
    else:
        return " "
    # In "0,5 1,5" the commas are decimal marks, and in " 1.5  \t 2.5 3.5" the tab is just a space.
    spaced = re.compile(rf"\s*(?:{DATE}\S*\s+(?:{CLOCK}\S*\s+)?)?{NUMBER}(?:\s+(?:{NUMBER}|nan))+\s*", re.I)
    loose = [line for line in probe if spaced.fullmatch(line) and re.search(r"\S +\S", line)]
    return " " if separator in ",\t" and 2 * len(loose) > len(probe) else separator


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _count(line: str, separator: str) -> int:
    if '"' in line:
        return len(_cells(line, separator))
    return len(line.split()) if separator == " " else line.count(separator) + 1


def _is_monotonic(cells: list[str]) -> bool:
    return all(re.fullmatch(NUMBER, cell) for cell in cells) and is_monotonic(floats(cells))


def _split_top(
    rows: dict[int, str], filled: dict[int, str], separator: str
) -> tuple[list[int], list[str] | None]:
    """Return the line numbers of the data rows, and the cells of the header among the lines above them."""

    def split(line: str) -> list[str]:
        return _cells(line.rstrip(separator + " "), separator)

    def words(cells: list[str]) -> int:
        return sum(cell.lower() not in MISSING and not _VALUE.fullmatch(cell) for cell in cells)

    numbers = list(rows)
    tail = [split(rows[n]) for n in numbers[-PROBE_LINES:]]
    width, usual = max(map(len, tail[len(tail) // 2 :])), min(map(words, tail))
    start, headed = 0, False
    for line in rows.values():
        cells = split(line)
        values = any(_VALUE.fullmatch(cell) for cell in cells)
        if TIME in map(role, cells):
            headed = len(cells) == width
        elif words(cells) <= usual < len(cells) and (values or not (headed or words(cells))):
            if len(cells) > 1 or separator in line or width == 1:
                break
        # A data row with a typing error in it must be refused later, not skipped as a title.
        elif values and len(cells) == width and (headed or 2 * (words(cells) - usual) < width):
            cornered = words(cells[:1]) and (role(cells[0]) or _is_monotonic(cells[1:]))
            if headed or not (cornered or "\\" in cells[0]):
                break
        start += 1
    else:
        return [], None
    first = _cells(rows[numbers[start]], separator)
    if not headed and len(first) == width - 1 > 1 and _is_monotonic(first):
        return numbers[start + 1 :], first  # Coordinates, with no corner cell before them.
    above = [
        split(line if n in rows else _COMMENT.sub("", line, count=1))
        for n, line in filled.items()
        if n < numbers[start] and (n in rows or TIME in map(role, re.split(r"\W+", line)))
    ]
    above = [cells for cells in above if len(cells) >= max(width - 1, 2)]
    exact = [cells for cells in above if len(cells) == width]
    if separator == " ":  # Any sentence splits into cells here, so only the right count makes a header.
        above = exact or [cells for cells in above if len(cells) == width - 1 and role(cells[0])]
    named = [cells for cells in above if TIME in map(role, cells)]  # A row of units may follow the names.
    return numbers[start:], next(reversed(named or exact or above), None)


def _decimal_mark(body: list[str], numbers: list[int], separator: str) -> str:
    commas = (
        (n, cell)
        for n, line in zip(numbers, body, strict=True)
        if "," in line and (separator != "," or '"' in line)
        for cell in _cells(line, separator)
        if "," in cell and re.fullmatch(NUMBER, cell)
    )
    grouped = None
    for n, cell in commas:
        if not _GROUPED.fullmatch(cell):
            return ","
        grouped = grouped or f"line {n}: {cell!r}"
    if grouped:
        raise ValueError(
            f"{grouped} could have a decimal comma or a thousands separator; "
            "export the table with decimal points and no thousands separators"
        )
    return "."
