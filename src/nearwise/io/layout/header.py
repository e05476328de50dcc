"""Which row names the columns, if any does.

The table is the run of rows that agree in shape and type. Rows above it that differ in shape are
titles or prose. Those that differ only in type are its header: names, with any groups, column
numbers and units.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from statistics import mode
from string import ascii_uppercase

import polars as pl

from nearwise.errors import listed, option
from nearwise.io.grid import BLANK, Grid, texts
from nearwise.io.notes import Note
from nearwise.io.options import ReadOptions
from nearwise.io.values.inference import Expected
from nearwise.io.values.missing import MISSING_NUMBERS

_VALUE = re.compile(
    r"[^\w<>#]*(?:[A-Z]{1,2}\$ ?)?\d[\d\s.,:/'\u2019+-]*+(?:[eET][-+]?\d[\d:.+-]*+Z?)?(?:[AP]M)?\W*"
    r"|(?:\d\d?[-. ]+)?[A-Z][a-z]{2,8}\.?[- ](?:\d\d?, )?\d{4}|\d\d?-[A-Za-z]{3}-\d\d"
    r"|(?i:true|false)"
)
# Cells that are neither values nor words
_NEITHER = {cell for cell in MISSING_NUMBERS if not _VALUE.fullmatch(cell)}
_COLUMN_NUMBER = re.compile(r"(?i)(?:v|c|col|column|field|var)?\W{0,2}(\d{1,5})\W?")
_PERIOD = re.compile(r"\d[-/–]\d|[A-Za-z]{3}|\d\+$")  # 2019/20, Jan 2019, 15-64 or 65+
_DIGITS = re.compile(r"\d+")
_ROWS, _MAX_TITLES, _MAX_HEADER_ROWS, _MAX_COMMENTS = 120, 60, 4, 2000
_BELOW = 20  # The rows that show what a column holds


@lru_cache(4096)
def _looks_like_value(start: str) -> bool:
    return bool(_VALUE.fullmatch(start))


def is_value(cell: str) -> bool:
    """Whether a cell looks like a number, date or truth value rather than a name."""
    return _looks_like_value(cell[:80])


def is_word(cell: str) -> bool:
    return cell not in MISSING_NUMBERS and not is_value(cell)


def value_columns(rows: list[list[str]]) -> list[int]:
    """The columns of these rows that hold more values than words."""
    return [index for index, cells in enumerate(zip(*rows, strict=True)) if _mostly_values(cells)]


def _mostly_values(cells: tuple[str, ...]) -> bool:
    present = [cell for cell in cells if cell not in _NEITHER]
    if len(set(map(is_value, present[:: len(present) // 12 + 1]))) == 1:  # A unanimous sample
        return is_value(present[0])
    return 2 * sum(map(is_value, present)) > len(present)


def filled(row: list[str]) -> int:
    return sum(map(bool, row))


@dataclass(frozen=True)
class Top:
    """The table's first `row` in its grid, its names if it has any, and the `start` of its data."""

    row: int
    header: list[str] | None
    start: int


def find_top(
    grid: Grid, options: ReadOptions, expected: Expected, names: list[str] | None = None
) -> Top | None:
    """Find the header or the first row of data. None if the grid is empty.

    A later piece of a long file is given the `names` that its first piece had.
    """
    comments = 0 if names or options.skip_top is not None else _count_comments(grid)
    places = _first_rows(grid, options, comments)
    if not places:
        return None
    if names:
        return Top(places[0], (names + [""] * grid.cells.width)[: grid.cells.width], places[0] + 1)
    rows = _prose_joined(grid, texts(grid.cells[places]), places)
    start, named = 0, options.header
    known = _known_header(rows, expected) if named is not False else None
    if options.skip_top is None:
        start = known if known is not None else _longer_table(rows, places)
    if named is None:
        unnamed = bool(expected) and all(re.fullmatch(r"column \d+", name) for name in expected)
        named = known == start or _is_header(grid, rows[start:], places[start], unnamed)
        if not named:
            finding = (
                "The first row looks like data, so the columns are named 'column 1' and so on."
            )
            remedy = f"If it holds names, pass {option('header', True)}."
            grid.notes.append(Note.plain("no_header", finding, remedy))
    end = start + named
    if named and options.header is None:
        end = start + _count_header_rows(_as_told(rows[start:], options, expected))
        while start not in (known, end - 1) and _gives_way(rows[start], rows[start + 1]):
            start += 1
        if known is None and (values := [cell for cell in rows[start] if is_value(cell)]):
            finding = f"The first row is taken as names, though it holds {listed(values, 3)}."
            remedy = f"If it is data, pass {option('header', False)}."
            grid.notes.append(Note("doubtful_header", finding, remedy=remedy))
    if titles := [*range(comments), *places[:start]]:
        remedy = (
            f"If that is wrong, pass {option('skip_top')} with the number of lines to leave out."
        )
        grid.notes.append(grid.note("titles", "Left out above the table", titles, remedy))
    if not named:
        return Top(places[start], None, places[start])
    header = rows[start]
    if start and places[start - 1] == places[start] - 1 and filled(rows[start - 1]) > 1:
        header = _under_groups(header, rows[start - 1])
    if units := places[start + 1 : end]:
        remedy = f"If it is data, pass {option('header', True)}."
        grid.notes.append(grid.note("units_row", "Left out as part of the header", units, remedy))
    return Top(places[start], header, places[end - 1] + 1)


def _as_told(rows: list[list[str]], options: ReadOptions, expected: Expected) -> list[list[str]]:
    """The rows, with a number for each word that an option or the model says is missing."""
    remembered = [(format.get("missing") or "").split("\n") for format in expected.values()]
    words = set(filter(is_word, set(options.missing).union(*remembered)))
    return [["0.0" if cell in words else cell for cell in row] for row in rows] if words else rows


def _count_header_rows(rows: list[list[str]]) -> int:
    """How many rows the header has, counting the first of these."""
    for count in range(1, min(_MAX_HEADER_ROWS, len(rows) - 2)):
        above, row, below = rows[count - 1], rows[count], rows[count + 1 :]
        valued = value_columns(below[_MAX_HEADER_ROWS:] or below[1:])
        labels = [i for i, cell in enumerate(row) if cell and i not in valued]
        words = [i for i in valued if is_word(row[i]) and row[i][0] not in "<>≤≥"]
        if row == rows[0] or any(_has_likes(row[i], i, below[2:]) for i in labels + words):
            return count
        values = sum(is_value(row[i]) for i in valued)
        if values and len(words) <= 2 * values:  # A few units, such as $000, look like values.
            is_header = (_has_groups(above, row) and _runs_as_names(row, below, valued)) or (
                any(is_value(row[i]) for i in labels) and _numbers_columns(row)
            )
        else:  # One word may be a slip in a row of data, unless it stands alone or in brackets.
            alone = not labels and filled(above) > 1
            alone &= len(valued) == 1 or sum(cell not in ("", "-") for cell in row) == 1
            is_header = len(words) > 1 or any(alone or row[i][0] in "([" for i in words)
            is_header |= len(valued) > 1 and set(row) == {"", "-"}  # Units, of which there are none
            # Under a header of two rows, pandas gives the name of its index a third.
            is_header |= not any(map(all, zip(above, row, strict=True)))
        if not is_header:
            return count
    return max(1, min(_MAX_HEADER_ROWS, len(rows) - 2))


def _has_likes(cell: str, column: int, rows: list[list[str]]) -> bool:
    """Whether a word recurs in its column but for its digits, as data does and a unit does not."""
    if not is_word(cell):
        return any(row[column] == cell for row in rows)
    shape = _DIGITS.sub("9", cell)
    return any(_DIGITS.sub("9", row[column]) == shape for row in rows)


def _numbers_columns(row: list[str]) -> bool:
    """Whether the cells count the columns: 1, 2, 3, or V1, V2, V3, or A, B, C."""
    if filled(row) > 2 and ascii_uppercase.startswith("".join(row)):
        return True
    found = [_COLUMN_NUMBER.fullmatch(cell) for cell in row if cell]
    numbers = [int(number[1]) for number in found if number]
    return len(numbers) > 1 and numbers in (list(range(n, len(found) + n)) for n in (0, 1))


def _has_groups(upper: list[str], lower: list[str]) -> bool:
    """Whether some cell of the upper row spans several columns of the lower."""
    spans = zip(pairwise(upper), lower[1:], strict=True)
    return any(name and group in ("", before) for (before, group), name in spans)


def _gives_way(upper: list[str], lower: list[str]) -> bool:
    """Whether the lower of two header rows has the names, and not their units."""
    more = len({*lower, ""}) > len({*upper, ""}) and not _numbers_columns(lower)
    return more or _has_groups(upper, lower) or _numbers_columns(upper)


def _under_groups(names: list[str], groups: list[str]) -> list[str]:
    """Complete the names from the row above. Those that mostly repeat take their group's too."""
    own = [name for name, group in zip(names, groups, strict=True) if name not in ("", group)]
    if 2 * len(set(own)) > len(own):
        return [name or group for name, group in zip(names, groups, strict=True)]
    spread = pl.Series(groups).replace("", None).forward_fill().fill_null("")
    return [
        f"{wide} {name}".strip() if name not in ("", group) else group
        for name, group, wide in zip(names, groups, spread, strict=True)
    ]


def _count_comments(grid: Grid) -> int:
    """How many opening lines with # can be passed over. The last few may be the header."""
    first = grid.cells.head(_MAX_COMMENTS).get_column("0", default=pl.Series(dtype=pl.String))
    others = (~first.str.contains(r"^#(?:[\s#]|$)").fill_null(False)).arg_true()
    return max(0, others[0] - _MAX_HEADER_ROWS) if len(others) else 0


def _first_rows(grid: Grid, options: ReadOptions, skipped: int) -> list[int]:
    """The first rows that are not blank, after those `skipped`."""
    if not grid.cells.width:
        return []
    count = max(12, min(_ROWS, 30_000 // grid.cells.width))
    is_blank = pl.all().str.contains(BLANK).fill_null(True)
    for cells in (grid.cells.head(skipped + 2 * count), grid.cells):
        used = ~cells.select(pl.all_horizontal(is_blank)).to_series()
        used.scatter(range(skipped), False)
        if options.skip_line:
            used &= ~grid.lines.head(cells.height).is_in(options.skip_line)
        if used.sum() >= count // 2 or cells.height == grid.cells.height:
            break
    return used.arg_true().head(count).to_list()


def _known_header(rows: list[list[str]], expected: Collection[str]) -> int | None:
    """The row that holds the names that a model expects, if one does."""
    names = set(expected)
    matches = [len(names.intersection(row)) for row in rows[:40]]
    best = matches.index(max(matches))
    enough = matches[best] and 2 * matches[best] >= min(len(names), filled(rows[best]))
    return best if enough and not any(map(is_value, names.intersection(rows[best]))) else None


def _prose_joined(grid: Grid, rows: list[list[str]], places: list[int]) -> list[list[str]]:
    """The rows, with each line in one cell down to the last sentence above the header.

    Separators cut a sentence into more cells than the table's lines have.
    """
    if not grid.count_cells:
        return rows
    width = mode(reversed(grid.count_cells(grid, pl.Series(places)).to_list()))
    wide = [index for index, row in enumerate(rows[:_MAX_TITLES]) if any(row[width:])]
    valued = value_columns([row for row in rows if not any(row[width:])]) if wide else []
    for index, row in enumerate(rows[:_MAX_TITLES] if valued else []):
        is_full = width - 1 <= filled(row) and index not in wide
        named = any(is_word(row[i]) for i in valued) and not any(is_value(row[i]) for i in valued)
        if is_full and index > wide[0] and named:
            end = max(line for line in wide if line < index) + 1
            return [[" ".join(x).strip(), *[""] * (len(x) - 1)] for x in rows[:end]] + rows[end:]
        if is_full and all(is_value(row[i]) for i in valued) and len(valued) > 1:
            break
    return rows


def opens_table(row: list[str], header: list[str], valued: list[int]) -> bool:
    """Whether a row holds the names of another table than that of this header and these values."""
    names = [cell.casefold() for cell in row if cell]
    shared = set(names).intersection(map(str.casefold, header))
    return (
        sum(bool(row[i]) for i in valued) >= max(1, min(2, len(valued)))
        and all(map(is_word, names))
        and len(set(names)) == len(names) > max(1, 2 * len(shared))
    )


def _longer_table(rows: list[list[str]], places: list[int]) -> int:
    """Where the table begins. A short one may stand above it, such as of a station's position."""
    start = _count_titles(rows, places)
    for index in range(start + 2, min(len(rows) // 3, _MAX_TITLES)):
        row, below = rows[index], rows[index + 1 : index + 1 + _BELOW]
        if not all(map(is_word, filter(None, row))) or filled(row) < max(map(filled, below)):
            continue
        valued, above = value_columns(below), rows[start + 1 : index]
        apart = places[index] - places[index - 1] > places[index + 1] - places[index]
        unlike = all(any(is_word(other[i]) for i in valued) for other in above)
        has_data = any(is_value(cell) for other in above for cell in other)
        if has_data and (apart or unlike) and opens_table(row, rows[start], valued):
            return index
    return start


def _count_titles(rows: list[list[str]], places: list[int]) -> int:
    """How many rows lie above the table. `places` says where the rows are in the grid."""
    sizes = [filled(row) for row in rows]
    candidates = range(min(len(rows) - 1, _MAX_TITLES))
    for index in candidates:
        below = rows[index + 1 : index + 1 + _BELOW]
        valued = value_columns(below)
        if not _may_be_names(rows[index], below, valued, places[index + 1] > places[index] + 1):
            continue
        counts = [sum(is_value(row[i]) for i in valued) for row in rows[: index + 1]]
        if counts[-1] == len(valued) and max(counts[:-1], default=0) > max(1, len(valued) / 2):
            break  # It runs evenly by chance, since there is data above it.
        above = max(sizes[:index], default=0)
        apart = places[index] > places[index - 1] + 1 or rows[0][0].startswith("#")
        differs = above < sizes[index] or (apart and index < 9) or _numbers_columns(rows[index - 1])
        if above * 2 <= sizes[index] or (valued and differs):
            return index
        break
    # With no header to go by, titles are narrow rows that a blank one sets off, or lone words.
    first = next(index for index, size in enumerate(sizes) if 2 * size > mode(sizes))
    if first and places[first] > places[first - 1] + 1:
        return first
    for index, row in enumerate(rows[:-1]):
        lone = "".join(row)
        is_title = sizes[index] == 1 and is_word(lone) and max(sizes) > 1 + (not row[0])
        if not is_title or any(lone in other for other in rows[index + 1 :]):
            return index
    return len(rows) - 1


def _may_be_names(row: list[str], below: list[list[str]], valued: list[int], spaced: bool) -> bool:
    """Whether a row could be the header of those `below`. It is `spaced` if a blank row follows."""
    words, width = sum(map(is_word, row)), filled(row) + (not row[0])  # Row names have no name.
    used = sum(10 * filled(list(cells)) > len(below) for cells in zip(*below, strict=True))
    if width <= 0.6 * used:
        return False
    if (
        words < 2
        or 2 * words <= filled(row)
        or (valued and not any(is_word(row[i]) for i in valued))
    ):
        return sum(bool(row[i]) for i in valued) > 1 and _runs_as_names(row, below, valued)
    # A title may have commas in it. The real header is then wider, or set apart from it.
    rivals = [other for other in below if other != row and all(is_word(other[i]) for i in valued)]
    rivals += [
        other
        for index, other in enumerate(below[:_MAX_HEADER_ROWS], 1)
        if words < used and _runs_as_names(other, below[index:], valued)
    ]
    apart = spaced or row[0].startswith("#")
    after = next((other for other in below if other != row), None)
    return not valued or not any(filled(x) > width or (apart and x is after) for x in rivals)


def _is_header(grid: Grid, rows: list[list[str]], place: int, unnamed: bool) -> bool:
    """Whether the first of these rows holds names. If `unnamed`, the training file had none."""
    first, below = rows[0], [row for row in rows[1:] if row != rows[0]]
    valued = value_columns(below)
    if any(is_word(first[column]) for column in valued):
        return True
    if unnamed:
        return False
    if first == ["", *map(str, range(len(first) - 1))]:  # An unnamed table and its index, by pandas
        return True
    if not below:
        return 2 * sum(map(is_value, first)) < filled(first)
    recurs = _recurring(grid, rows, place, valued)
    if not valued:
        return 2 * sum(recurs) <= len(recurs)
    if any(recurs):
        return False
    names = [first[i] for i in valued if first[i]]
    if len(set(names)) < len(names):
        return False
    if _runs_as_names(first, below, valued):
        return True
    return (bool(recurs) or len(below) >= 20) and _stands_out(first, below, valued)


def _recurring(grid: Grid, rows: list[list[str]], place: int, valued: list[int]) -> list[bool]:
    """For each column of labels, whether its first cell recurs below, as names do not."""
    first, below = rows[0], [row for row in rows[1:] if row != rows[0]]
    recurs = []
    for index, cells in enumerate(zip(*below, strict=True)):
        if index not in valued and is_word(first[index]) and 4 * len(set(cells)) <= len(cells):
            column = grid.cells.to_series(index).slice(place, 20_000).str.strip_chars()
            matches = (column.str.to_lowercase() == first[index].lower()).sum()
            recurs.append(matches > rows.count(first))
    return recurs


def _runs_as_names(row: list[str], below: list[list[str]], valued: list[int]) -> bool:
    """Whether a row's values run evenly, as those of no row below do."""
    names, *others = ([x[i] for i in valued if is_value(row[i])] for x in (row, *below[:_BELOW]))
    return bool(others) and _runs_evenly(names) and not any(map(_runs_evenly, others))


def _runs_evenly(cells: list[str]) -> bool:
    """Whether values run as the names of columns do: periods, bands, wavelengths, or 0, 1, 2."""
    if not all(re.fullmatch(r"\d{1,9}", cell) for cell in cells):
        return len(cells) > 1 and all(map(_PERIOD.search, cells))
    numbers = list(map(int, cells))
    steps = {after - before for before, after in pairwise(numbers)}
    if numbers and all(1900 <= number <= 2100 for number in numbers):
        return True
    return len(steps) == 1 and 0 not in steps and (len(cells) > 3 or numbers == [0, 1, 2])


def _stands_out(first: list[str], below: list[list[str]], valued: list[int]) -> bool:
    """Whether most of the first row's values are written unlike any others in their column."""

    def shape(cell: str) -> str:
        return re.sub(r"\d", "9", "".join(cell.partition(".")[:2]))

    odd = sum(shape(first[i]) not in {shape(row[i]) for row in below} for i in valued if first[i])
    return odd > max(1, len(valued) / 2)
