"""Tables as people save and type them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from equirom.roms.files import read

T, X = 2 + np.arange(6) / 16, np.arange(10) / 4
U = np.sin(2 * np.pi * (X / 2.5 - T[:, None])).round(5)
WIDE = [["t", *X], *([t, *row] for t, row in zip(T, U, strict=True))]
LONG = [["t", "x", "u"], *([T[i], X[j], U[i, j]] for i, j in np.ndindex(U.shape))]


def text(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


@pytest.fixture
def typed(tmp_path):
    def read_text(content, **options):
        (tmp_path / "a.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / "a.csv", **options)

    return read_text


def assert_complete(data):
    assert_array_equal(data.fields, U, strict=True)
    assert_array_equal(data.times, T)
    assert_array_equal(data.grid.axes[0], X)


SPELLINGS = {
    "semicolons": lambda s: s.replace(",", ";"),
    "tabs": lambda s: s.replace(",", "\t"),
    "aligned": lambda s: "  " + s.replace(",", "   ").replace("\n", "\n  "),
    "padded": lambda s: s.replace(",", " , "),
    "decimal commas": lambda s: s.replace(",", ";").replace(".", ","),
    "spaces and decimal commas": lambda s: s.replace(",", " ").replace(".", ","),
    "quoted decimal commas": lambda s: (
        '"' + s.strip().replace(",", '";"').replace("\n", '"\n"').translate({46: ",", 59: ","}) + '"'
    ),
    "windows": lambda s: "\ufeff" + s.replace("\n", "\r\n"),
    "upper case": str.upper,
    "empty rows": lambda s: s.replace("\n", "\n\n,,\n"),
    "titles": lambda s: "Run 5 of 6,,\nSaved,2024-01-31\n\n" + s + "# end\n",
    "titles and spaces": lambda s: "Wave tank 3\n% by me\n" + s.replace(",", " "),
    "commented header": lambda s: "# " + s.replace(",", " "),
    "trailing separators": lambda s: s.replace("\n", ",\n"),
    "some trailing separators": lambda s: s.replace("\n", ",,\n", 3),
    "typeset minus": lambda s: s.replace("-", "−"),
    "units": lambda s: s.replace("t,", "Time (s),", 1),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("rows", [WIDE, LONG], ids=["wide", "long"])
def test_spellings(typed, rows, spelling):
    assert_complete(typed(SPELLINGS[spelling](text(rows))))


@pytest.mark.parametrize(
    "rows",
    [
        *([[corner, *X], *WIDE[1:]] for corner in ("", "t\\x", "time/x", "nan", 0, "Zeit")),
        [X, *WIDE[1:]],
        [["time", *(f"x={x}" for x in X)], *WIDE[1:]],
        [[*row[1:], row[0]] for row in WIDE],
        list(zip(["x", *X], *WIDE[1:], strict=True)),
        LONG[1:],
        [row[::-1] for row in LONG],
        [LONG[0], ["s", "m", "m/s"], *LONG[1:]],
        [LONG[0], ["-", "-", "-"], *LONG[1:]],
        [LONG[0], *LONG[:0:-1]],
        [["", *LONG[0], "remark"], *([i, *row, "fine"] for i, row in enumerate(LONG[1:]))],
        [["t", "station", "u"], *LONG[1:]],
        [[*WIDE[0], "remark"], *([*row, "fine"] for row in WIDE[1:])],
        [WIDE[0], ["-", *["m/s"] * 10], *WIDE[1:]],
        [["", *row] for row in WIDE],
        [["", *row] for row in LONG],
    ],
)
def test_arrangements(typed, rows):
    assert_complete(typed(text(rows)))


def test_wide_tables_with_fewer_coordinates(typed):
    for rows, times, x in [(U, range(6), range(10)), (WIDE[1:], T, range(10)), ([X, *U], range(6), X)]:
        data = typed(text(rows))
        assert_array_equal(data.fields, U)
        assert_array_equal(data.times, times)
        assert_array_equal(data.grid.axes[0], x)
    assert_complete(typed(text(zip(["", *X], *WIDE[1:], strict=True)), axes="x,t"))
    assert_complete(typed(text([["x", *X], *WIDE[1:]]), axes="t,x"))


def test_a_cut_inside_the_last_cell_is_noted(typed):
    assert any("no line end" in note for note in typed(text(WIDE)[:-3]).notes)
    assert not any("no line end" in note for note in typed(text(WIDE)).notes)


def test_a_field_that_rises_evenly_keeps_its_edges(typed):
    assert_allclose(typed(text(X + T[:, None])).fields, X + T[:, None])


def test_a_long_table_with_two_axes_and_two_fields(typed):
    u = np.random.default_rng(0).random((3, 4, 5))
    content = text([["t", "x", "y", "a", "b"], *([*at, u[at], -u[at]] for at in np.ndindex(u.shape))])
    assert_array_equal(typed(content, variable="a,b").fields, np.stack([u, -u], axis=1))
    with pytest.raises(ValueError, match=r"'a'.*'b'.*--variable"):
        typed(content)


@pytest.mark.parametrize("mark", ["", "NaN", "N/A", "-"])
@pytest.mark.parametrize("rows", [WIDE, LONG], ids=["wide", "long"])
def test_missing_cells(typed, rows, mark):
    expected = U.copy()
    expected[0, -1 if rows is WIDE else 0] = expected[-1, -1] = np.nan
    content = text([rows[0], [*rows[1][:-1], mark], *rows[2:-1], [*rows[-1][:-1], mark]])
    assert_array_equal(typed(content).fields, expected)


def dated(form, start, separator=","):
    days = pd.date_range(start, periods=6).strftime(form)
    rows = [["date", *X], *([day, *row] for day, row in zip(days, U, strict=True))]
    return text(rows).replace(",", separator)


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d",
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y",
        "%d/%m/%y",
        "%m/%d/%Y",
        "%d-%b-%Y",
        "%Y%m%d",
    ],
)
@pytest.mark.parametrize("separator", ", ")
def test_dates(typed, form, separator):
    data = typed(dated(form, "2024-02-27", separator))
    assert_array_equal(data.fields, U)
    assert_array_equal(data.times, range(6))
    assert "Times are in days since 2024-02-27T00:00:00." in data.notes


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (text(WIDE)[:-30], "line 7 has 8 cells.*truncated"),
        (text(LONG)[:-12], "line 61 has 2 cells.*truncated"),
        (text([U[0, :5], *U]), "line 1 has 5 cells"),
        (text(WIDE).replace(str(U[0, 1]), "0.5o", 1), "line 2, column 3: '0.5o'"),
        (
            text(LONG).replace("2.0,0.0,0.0", "2.0,0.0,oops").replace("2.0,0.0,-0.0", "2.0,0.0,oops"),
            "line 2, column 3: 'oops'",
        ),
        (text([*WIDE, ["Total", *U.sum(axis=0)]]), "line 8, column 1: 'Total'"),
        (text([WIDE[0], WIDE[2], WIDE[1], *WIDE[3:]]), "strictly increasing"),
        (text([LONG[0], ["about 2", 0, 1], *LONG[2:]]), "line 2, column 1: 'about 2'"),
        (text([["#DIV/0!", *U[0, 1:]], *U[1:]]), "line 1, column 1: '#DIV/0!'"),
        (text([["t", "", *X[1:]], *WIDE[1:]]), "'' among its coordinates"),
        (text([*LONG, LONG[1]]), "lines 2 and 62 have the same"),
        (text([LONG[0], *([i, i / 2, 0] for i in range(9))]), "scattered"),
        (dated("%d/%m/%Y", "2024-02-03"), "line 2.*'03/02/2024'.*YYYY-MM-DD"),
        ("t;0;1\n0;1,234;2,500\n1;950;3,100\n", "line 2: '1,234'.*thousands"),
        (text(WIDE).encode("utf-16"), "UTF-8"),
        ("Dear reader,\nthere is nothing here.\n", "no rows of numbers"),
        ("t,x,u\n", "no rows of numbers"),
        ("1\n2\n3\n", "fewer than 2 columns"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_refusals_name_the_cause(typed, content, message):
    with pytest.raises(ValueError, match=rf"a\.csv.*{message}"):
        typed(content)
