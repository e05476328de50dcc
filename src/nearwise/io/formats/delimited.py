"""Separated text to a grid."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice

import polars as pl

from nearwise.errors import InputError, option
from nearwise.io.formats.decoding import decode
from nearwise.io.formats.formulas import unguarded
from nearwise.io.formats.separators import GAP, find_separator, with_blank_cells, without_padding
from nearwise.io.formats.sources import Source
from nearwise.io.grid import Grid
from nearwise.io.limits import MAX_CELL_BYTES, MAX_COLUMNS, check_shape, long_cell
from nearwise.io.notes import Note
from nearwise.io.options import ReadOptions

HEAD = 1 << 18
_NO_SEPARATOR = "\x1f"
_ESCAPED = re.compile(r'(?m)(?:^|[\s,;|])"[^"\n]*\\"\w')
_SINGLE_QUOTED = re.compile(r"'[^'\n]*'(?:[,;\t|]'[^'\n]*')+\r?\n")


def split_text(source: Source, options: ReadOptions) -> Grid:
    """Split a text file into cells."""
    text, encoding = decode(source, options.encoding)
    text = _with_plain_line_ends(source, text)
    separator, skipped = options.separator, options.skip_top or 0
    if skipped:
        text = "".join(text.split("\n", skipped)[skipped:])
    if hint := re.match(r'"?sep=([ -~\t])"?[,;]*\r?\n', text):  # Excel's own convention
        separator, text, skipped = separator or hint[1], text[hint.end() :], skipped + 1
    # R's write.table and MySQL write \" for a quote within a cell, where the standard has "".
    if options.quote_char == '"' and "\\" in text and _ESCAPED.search(text):
        text = re.sub(r'\\[\\"]', lambda found: found[0].replace('\\"', '""'), text)
    length, text = len(text), without_padding(text, _head(text), separator)
    if separator is None:
        separator = find_separator(_head(text))
    first_line = source.lines_before + skipped + 1
    quote = "'" if options.quote is None and _SINGLE_QUOTED.match(text) else options.quote_char
    splitter = _Splitter(source.name, text, separator, quote, first_line)
    return Grid(
        source.name,
        unguarded(splitter.cells()) if "'" in text else splitter.cells(),
        "line",
        first_line,
        dialect={"format": "text", "encoding": encoding, "separator": separator},
        notes=[] if options.encoding or encoding.startswith("utf") else [_guessed(encoding)],
        continued=source.continued,
        count_cells=splitter.count_cells,
        multiline=bool(quote) and quote in text,
        regular=len(separator) == 1
        and quote == options.quote_char
        and not splitter.widths
        and len(text) == length,
    )


def _head(text: str) -> str:
    return text[:HEAD].rpartition("\n")[0] if len(text) > HEAD else text


def _guessed(encoding: str) -> Note:
    finding = f"it is not valid UTF-8, so it was read as {encoding}."
    return Note.plain("encoding", finding, f"If accents look wrong, name its {option('encoding')}.")


def _with_plain_line_ends(source: Source, text: str) -> str:
    """The text with LF or CRLF after each line, and no end-of-file mark. NUL is refused."""
    if b"\0" in source.raw and (nul := text.find("\0")) >= 0:  # Bytes are searched faster.
        line = source.lines_before + text.count("\n", 0, nul) + 1
        raise InputError(
            f"{source.name}, line {line}: there is a NUL character, so the file is damaged or not "
            "text. If it is UTF-16 without a byte-order mark, pass "
            f"{option('encoding', 'utf-16-le')}."
        )
    if "\x1a" in text[-3:]:  # DOS's end-of-file mark
        text = text.rstrip("\x1a\r\n")
    head = text[:HEAD].replace("\r\n", "\n")
    if head.count("\r") >= max(1, head.count("\n") - 1):  # Lines end in CR, or in CR CR LF.
        return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text


def _without_comment_mark(text: str) -> str:
    """NumPy and gnuplot put # before the names of space-separated columns."""
    last = re.match(r"(?:#.*\n)*# (.*)\n(?!#)(.*)", text[:HEAD])
    if last and len(last[1].split()) == len(last[2].split()):
        return text[: last.start(1) - 2] + text[last.start(1) :].lstrip(" ")
    return text


class _Splitter:
    """Splits with polars where the text is regular, and with the slower csv module where not."""

    def __init__(self, name: str, text: str, separator: str, quote: str, first_line: int) -> None:
        self.name, self.text, self.quote, self.first_line = name, text, quote, first_line
        self.separator = separator or _NO_SEPARATOR
        if separator in (" ", GAP):
            if quote == '"' and "\t" not in text:
                text = with_blank_cells(text, separator)
            text = re.sub(r"(?m)^ +|(?<! ) ++(?=\r?$)", "", text.replace("\t", GAP))
            self.text = text = _without_comment_mark(text)
        if separator == GAP:
            self.separator, self.text = _NO_SEPARATOR, re.sub(" {2,}", _NO_SEPARATOR, text)
        # In `a, "b, c"` the quote opens a cell, which polars does not see.
        padded_quote = f"{re.escape(self.separator)} +{re.escape(quote)}(?!{re.escape(quote)}[^,;])"
        self.padded = separator == " " or bool(quote and re.search(padded_quote, text[:HEAD]))
        self.widths: list[int] = []

    def cells(self) -> pl.DataFrame:
        raw = self.text.encode(errors="replace")
        lines = raw.count(b"\n") + 1
        head = raw[:HEAD] + raw[HEAD : HEAD + 50 * MAX_COLUMNS].partition(b"\n")[0]
        if not self.padded and raw and not raw.isspace():
            widths = [len(row) for row in self._rows(head.decode(errors="ignore"), strict=False)]
            width = max([1, *widths])
            check_shape(self.name, lines, width, 4 * len(raw))
            # polars takes the width from the first line, so a short one gets a full one above it.
            above = "" if widths[:1] == [width] else self.separator * (width - 1) + "\n"
            try:
                return pl.read_csv(
                    above.encode() + raw,
                    has_header=False,
                    separator=self.separator,
                    quote_char=self.quote or None,
                    schema={str(index): pl.String for index in range(width)},
                ).slice(above.count("\n"))
            except pl.exceptions.PolarsError:
                pass  # A longer row further down, or a quote inside a cell, as in 5" nails.
        rows, parts, widest = self._rows(self.text, strict=True), [], 1
        while part := list(islice(rows, 20_000)):
            self.widths += map(len, part)
            widest = max(widest, *map(len, part))
            check_shape(self.name, lines, widest, 4 * len(raw))
            padded = (row + [""] * (widest - len(row)) for row in part)
            columns = {str(i): cells for i, cells in enumerate(zip(*padded, strict=True))}
            parts.append(pl.DataFrame(columns).select(pl.all().replace("", None)))
        return pl.concat(parts, how="diagonal", rechunk=True) if parts else pl.DataFrame()

    def count_cells(self, grid: Grid, rows: pl.Series) -> pl.Series:
        """How many cells are written in each of these rows."""
        if self.widths:
            return pl.Series(self.widths).gather(rows)
        if (rows < 200).all():
            head = islice(self._rows(self.text[: 8 * HEAD], strict=False), 201)
            if (rows < len(widths := [len(row) for row in head]) - 1).all():
                return pl.Series(widths).gather(rows)
        lines = pl.Series([self.text], dtype=pl.String).str.split("\n").explode()
        starts = grid.lines - self.first_line
        marks = lines.str.count_matches(self.separator, literal=True).cum_sum()
        ends = (starts.shift(-1, fill_value=len(lines)) - 1).gather(rows)
        total = marks.gather(ends) - marks.shift(1, fill_value=0).gather(starts.gather(rows))
        inside = pl.sum_horizontal(pl.all().str.count_matches(self.separator, literal=True))
        return total - grid.cells[rows].select(inside).to_series() + 1

    def _rows(self, text: str, strict: bool) -> Iterator[list[str]]:
        if self.quote and strict:  # Spaces may follow a closing quote.
            mark, quote = re.escape(self.separator), re.escape(self.quote)
            text = re.sub(f"(?<=[^{quote}{mark}\n]{quote}) ++(?={mark}|\r?\n)", "", text)
        csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_BYTES))
        reader = csv.reader(
            io.StringIO(text, newline=""),
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=self.padded,
            strict=strict,
        )
        done = 0
        try:
            for row in reader:
                yield row
                done = reader.line_num
        except csv.Error as error:
            place = f"{self.name}, line {done + self.first_line}"
            if "field limit" in str(error):
                raise long_cell(place) from error
            raise InputError(
                f"{place}: a cell opens with a quote ({self.quote}) that does not close it. "
                f"Correct it, or pass {option('quote', 'none')} if quotes are ordinary characters."
            ) from error
