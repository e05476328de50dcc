"""Which character separates the cells of a text file."""

import re
from collections import Counter
from itertools import islice, pairwise
from statistics import mode

GAP = "  "
SEPARATORS = "\t;|,"  # A tie goes to the earlier, since commas also sit inside numbers.
_SAMPLE = 300  # lines
_CELLS = {" ": re.compile(r'"[^"\n]*"|\S+'), GAP: re.compile(r"\S+(?: \S+)*")}
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]|"")*+"')
_COMMA_NUMBER = re.compile(r"[^\w,;]*\d[\d. ]*(?:,\d+)+(?:\.\d+)?[^\w,;]*")


def find_separator(head: str) -> str:
    """The separator that splits the first lines most evenly.

    It is " " for runs of spaces and tabs, `GAP` for aligned columns whose cells hold single spaces,
    and "" for a file of one column.

    >>> find_separator("Prices, 2024\\nitem;price\\ntea;1,5\\nrice;2,25\\n")
    ';'
    """
    written = _QUOTED.sub("0", head).split("\n")
    lines = list(islice((x for x in written if x.strip() and not x.startswith("#")), _SAMPLE))
    lines = lines or [line for line in written[:_SAMPLE] if line.strip()]
    if not lines:
        return ","
    fits = {mark: _evenness([line.count(mark) + 1 for line in lines]) for mark in SEPARATORS}
    best = max(fits, key=lambda mark: fits[mark][0])
    score, width = fits[best]
    if score < 0.3 and _is_aligned(lines):
        return GAP
    if _is_spaced(lines, score, width if best == "\t" else 0):
        return " "
    if best in lines[0]:
        return best
    # The first line is a title, or else the name of the only column.
    split = [line for line in lines if best in line]
    if score < 0.3 or (best == "," and all(map(_COMMA_NUMBER.fullmatch, split))):
        return ""
    return best


def without_padding(text: str, head: str, separator: str | None) -> str:
    """Take off the separators of another kind with which a spreadsheet has padded the lines.

    >>> without_padding(text := "a;b,,\\n1,5;2,\\n", text, None)
    'a;b\\n1,5;2\\n'
    """
    mark = head.partition("\n")[0].rstrip("\r")[-1:]
    if mark not in (",", ";"):
        return text
    padding = re.compile(rf"(?m)(?<!{mark}){mark}++(?=\r?$)")
    found = find_separator(padding.sub("", head)) if separator is None else separator
    return padding.sub("", text) if found in set(SEPARATORS) - {mark} else text


def with_blank_cells(text: str, separator: str) -> str:
    r"""Write "" wherever a line of aligned columns leaves one blank, which only its place shows.

    >>> with_blank_cells("a    b   c\n1       30\n10  20   3", " ").split("\n")[1]
    '1  ""  30'
    """
    lines, pattern = text.split("\n"), _CELLS[separator]
    sample = [[cell.span() for cell in pattern.finditer(line)] for line in lines[:_SAMPLE]]
    widths = Counter(map(len, filter(None, sample)))
    width = max((size for size, count in widths.items() if 5 * count > widths.total()), default=0)
    full = [spans for spans in sample if len(spans) == width > 1]
    # Unless the spaces vary to keep the columns in line, they tell nothing of a short line.
    if len({tuple(b[0] - a[1] for a, b in pairwise(spans)) for spans in full}) < 2:
        return text
    columns = [(min(each)[0], max(end for _, end in each)) for each in zip(*full, strict=True)]
    if any(left[1] >= right[0] for left, right in pairwise(columns)):
        return text
    for number in range(sample.index(full[0]), len(lines)):
        if 1 < len(pattern.findall(lines[number])) < width:  # A lone cell may be a note.
            lines[number] = _in_columns(list(pattern.finditer(lines[number])), columns)
    return "\n".join(lines)


def _in_columns(cells: list[re.Match[str]], columns: list[tuple[int, int]]) -> str:
    """A short line with its blank cells; or as it was, unless each cell lies in one column."""
    placed = ['""'] * len(columns)
    for cell in cells:
        under = [i for i, (a, b) in enumerate(columns) if cell.start() < b and a < cell.end()]
        if len(under) != 1 or placed[under[0]] != '""':
            return cell.string
        placed[under[0]] = cell[0]
    return GAP.join(placed)


def _evenness(widths: list[int]) -> tuple[float, int]:
    """From 0 to 1, how many lines split at all and how many split alike; and their usual width."""
    split = Counter(width for width in widths if width > 1)
    if not split:
        return 0.0, 1
    usual = max(split, key=lambda width: (split[width], width))
    return (split.total() + split[usual]) / (2 * len(widths)), usual


def _is_aligned(lines: list[str]) -> bool:
    """Whether most lines have as many wide gaps as each other, but not as many words."""
    gaps = [len(re.findall(r"\S {2,}(?=\S)", line)) for line in lines]
    usual = mode(gaps)
    words = [len(line.split()) for line, count in zip(lines, gaps, strict=True) if count == usual]
    # Any others have blank cells, or are titles or notes, which lie at the ends.
    first = gaps.index(usual)
    is_run = max(gaps[first : first + len(words)]) == usual and len(words) > 0.7 * len(lines)
    return usual > 0 and is_run and len(set(words)) > 1


def _is_spaced(lines: list[str], rival: float, tab_width: int) -> bool:
    rows = [line.split() for line in lines]
    score, width = _evenness([len(row) for row in rows])
    if score <= max(rival, 0.7) or width == tab_width:
        return False
    even = [row for row in rows if len(row) == width]
    # Spaces inside the cells of some other kind of file leave its separators in the pieces.
    foreign = sum(
        any(re.search("[,;|]", cell) and not _COMMA_NUMBER.fullmatch(cell) for cell in row)
        for row in even
    )
    if 2 * foreign > len(even):
        return False
    if len(rows[0]) == width:
        return 2 * len(even) > len(rows)
    # Under a title or a short header, it takes numbers to tell a table from a column of phrases.
    numbers = sum(bool(re.fullmatch(r"[-+]?[\d.,]+", cell)) for row in even for cell in row)
    return len(even) >= 0.6 * len(rows) and numbers >= len(even) and (width > 2 or len(rows[0]) > 1)
