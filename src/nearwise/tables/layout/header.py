"""Which row names the columns, if any does."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from unicodedata import normalize

import polars as pl

from nearwise.errors import listed, option
from nearwise.tables.grid import BLANK, Grid, texts
from nearwise.tables.options import ReadOptions
from nearwise.tables.values.missing import MISSING_NUMBERS

_VALUE = re.compile(
    r"[^\w<>#]*(?:[A-Z]{1,2}\$ ?)?\d[\d\s.,:/'\u2019+-]*+(?:[eET][-+]?\d[\d:.+-]*+Z?)?(?:[AP]M)?\W*"
    r"|(?:\d\d?[-. ]+)?[A-Z][a-z]{2,8}\.?[- ](?:\d\d?, )?\d{4}|\d\d?-[A-Za-z]{3}-\d\d"
    r"|(?i:true|false)"
)
_ROWS = 120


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
    columns = enumerate(zip(*rows, strict=True))
    return [i for i, cells in columns if sum(map(is_value, cells)) > sum(map(is_word, cells))]


def filled(row: list[str]) -> int:
    return sum(map(bool, row))


@dataclass(frozen=True)
class Top:
    """Where the table starts in its grid, and the cells of its header if it has one."""

    row: int
    header: list[str] | None


def find_top(grid: Grid, options: ReadOptions, expected: Collection[str]) -> Top | None:
    """Find the header or the first row of data. None if the grid is empty."""
    places = _first_rows(grid, options)
    if not places:
        return None
    rows = texts(grid.cells[places])
    start, named = 0, options.header
    known = _known_header(rows, expected) if named is not False else None
    if options.skip_top is None:
        start = known if known is not None else _start(rows, places)
    if named is None:
        unnamed = bool(expected) and all(re.fullmatch(r"column \d+", name) for name in expected)
        named = known == start or _is_header(grid, rows[start:], places[start], unnamed)
        if not named:
            grid.notes.append(
                "The first row looks like data, so the columns are named 'column 1' and so on. "
                f"If it holds names, pass {option('header', True)}."
            )
        elif known is None and (values := [cell for cell in rows[start] if is_value(cell)]):
            grid.notes.append(
                "The first row is taken as names, though it holds "
                f"{listed(values, 3)}. If it is data, pass {option('header', False)}."
            )
    header = rows[start] if named else None
    if header and start and places[start - 1] == places[start] - 1 and filled(rows[start - 1]) > 1:
        # A name merged over two header rows is in the upper one.
        header = [name or above for name, above in zip(header, rows[start - 1], strict=True)]
    if start:
        grid.notes.append(
            f"Left out above the table: {grid.describe(places[:start])}. If that is wrong, pass "
            f"{option('skip_top')} with the number of lines to leave out."
        )
    return Top(places[start], header)


def _first_rows(grid: Grid, options: ReadOptions) -> list[int]:
    """The first rows that are not blank."""
    if not grid.cells.width:
        return []
    count = max(12, min(_ROWS, 30_000 // grid.cells.width))
    for cells in (grid.cells.head(2 * count), grid.cells):
        used = ~cells.select(pl.all_horizontal(_blank_cells())).to_series()
        if options.skip_line:
            used &= ~grid.lines.head(cells.height).is_in(options.skip_line)
        if used.sum() >= count // 2 or cells.height == grid.cells.height:
            break
    return used.arg_true().head(count).to_list()


def _blank_cells() -> pl.Expr:
    return pl.all().str.contains(BLANK).fill_null(True)


def _known_header(rows: list[list[str]], expected: Collection[str]) -> int | None:
    names = set(expected)
    matches = [len(names.intersection(row)) for row in rows[:40]]
    best = matches.index(max(matches))
    enough = matches[best] and 2 * matches[best] >= min(len(names), filled(rows[best]))
    return best if enough and not any(map(is_value, names.intersection(rows[best]))) else None


def _start(rows: list[list[str]], places: list[int]) -> int:
    """How many rows are titles. In doubt a row is kept, where it is noticed, not lost."""
    sizes = [filled(row) for row in rows]
    for index in range(min(len(rows) - 1, 60)):
        row, below = rows[index], rows[index + 1 : index + 21]
        words = sum(map(is_word, row))
        used = sum(map(any, zip(*below, strict=True)))
        if words < 2 or 2 * words <= sizes[index] or sizes[index] + (not row[0]) <= 0.6 * used:
            continue
        valued = value_columns(below)
        if valued and not any(is_word(row[column]) for column in valued):
            continue
        # A title may have commas in it. The real header is then wider, or set apart from it.
        rivals = [x for x in below if x != row and valued and all(is_word(x[i]) for i in valued)]
        spaced = places[index + 1] > places[index] + 1 or row[0].startswith("#")
        if any(
            filled(x) > sizes[index] + (not row[0]) or (spaced and x is below[0]) for x in rivals
        ):
            continue
        above = max(sizes[:index], default=0)
        apart = places[index] > places[index - 1] + 1 or rows[0][0].startswith("#")
        if above * 2 <= sizes[index] or (
            valued and (above < sizes[index] or (apart and index < 9))
        ):
            return index
        break
    for index, row in enumerate(rows[:-1]):
        lone = "".join(row)
        is_title = sizes[index] == 1 and is_word(lone) and max(sizes) > 1 + (not row[0])
        if not is_title or any(lone in other for other in rows[index + 1 :]):
            return index
    return len(rows) - 1


def _is_header(grid: Grid, rows: list[list[str]], place: int, unnamed: bool) -> bool:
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
    # Labels recur further down their column, and names do not.
    repeats = len(rows) - len(below)
    recurs = []
    for index, cells in enumerate(zip(*below, strict=True)):
        if index not in valued and is_word(first[index]) and 4 * len(set(cells)) <= len(cells):
            column = grid.cells.to_series(index).slice(place, 20_000).str.strip_chars()
            recurs.append((column.str.to_lowercase() == first[index].lower()).sum() > repeats)
    if not valued:
        return 2 * sum(recurs) <= len(recurs)
    if any(recurs):
        return False
    names, *others = ([row[i] for i in valued if first[i]] for row in (first, *below[:20]))
    if len(set(names)) < len(names):
        return False
    if _runs_evenly(names) and not any(map(_runs_evenly, others)):
        return True
    return (bool(recurs) or len(below) >= 20) and _stands_out(first, below, valued)


def _runs_evenly(cells: list[str]) -> bool:
    """Whether values run as the names of columns do: years, months, wavelengths, or 0, 1, 2."""
    if not all(re.fullmatch(r"\d{1,9}", cell) for cell in cells):
        dated = all(re.match(r"\d{4}-\d\d", cell) for cell in cells)
        return dated and len(cells) > 2 and cells == sorted(set(cells))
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


def distinct_names(header: list[str], grid: Grid) -> list[str]:
    """Trim the names, and number those that are absent or repeated."""
    names = [
        re.sub(r"\s*[\r\n\xa0]\s*", " ", normalize("NFC", name).strip().strip("\ufeff\u200b"))
        or f"column {number}"
        for number, name in enumerate(header, 1)
    ]
    # Polars would take * and ^...$ for patterns wherever the column is used.
    names = [name + "_" if re.fullmatch(r"\*|\^.*\$", name) else name for name in names]
    taken, copies, renamed = set(names), Counter[str](), []
    for index, name in enumerate(names):
        copies[name] += 1
        if copies[name] > 1:
            while f"{name}_{copies[name]}" in taken:
                copies[name] += 1
            names[index] = f"{name}_{copies[name]}"
            taken.add(names[index])
            renamed.append(names[index])
    if renamed:
        grid.notes.append(f"Repeated column names are numbered: {listed(renamed)}.")
    return names
