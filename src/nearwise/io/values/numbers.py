"""Deciding that a column of text holds numbers, and converting it."""

import polars as pl

from nearwise.errors import listed, option
from nearwise.io.text import quoted
from nearwise.io.values.column import FEW_LEVELS, TextColumn, share
from nearwise.io.values.decimal_marks import settle_mark
from nearwise.io.values.missing import STARS
from nearwise.io.values.numerals import EITHER, NUMBER, POINT_MAY_GROUP, cast, parse
from nearwise.io.values.percentages import is_fraction
from nearwise.io.values.units import (
    check_multiples,
    check_signs,
    find_unit,
    without_unit,
    without_usual_currency,
)

_OCTET = "(?:[01]?[0-9]{1,2}|2[0-4][0-9]|25[0-5])"
# What could be numbers, but is not if the whole column is like it: the ages 50-, an IP address.
_LOOKALIKE = rf"^[0-9]+-$|^{_OCTET}(?:\.{_OCTET}){{3}}$"
_FOOTNOTE = r"([0-9%]) ?[*#†‡]{1,3}$"


def to_numbers(column: TextColumn) -> pl.Series | None:
    """The column as integers or floats, or None if it holds labels."""
    cells, unit = column.cells, find_unit(column)
    if unit:
        column.format["unit"] = unit
        check_multiples(column, unit)
        column.replace(without_unit(column.values, unit))
    numbers = _converted(column)
    if unit and numbers is None:
        column.replace(cells)
        column.format, column.notes = {}, []
    if numbers is not None and numbers.null_count() > cells.null_count():
        absent = cells.filter(numbers.is_null()).unique().str.strip_chars().drop_nulls()
        if stars := sorted(STARS.intersection(absent) - column.markers("missing")):
            finding = f"In {quoted(column.name)}, {listed(stars, 3)} is read as missing."
            column.note("stars", finding, quotes_cells=False)
    return numbers


def _converted(column: TextColumn) -> pl.Series | None:
    sample = column.sample
    if not cast(sample).has_nulls():
        numbers = cast(column.cells)
        if not column.has_only(numbers.is_not_null()) or numbers.dtype != cast(sample).dtype:
            numbers = cast(column.values)
        if numbers.count() == column.values.count():
            return _plain(column, numbers)
    counts = {mark: sample.str.contains(NUMBER[mark]).sum() for mark in ".,"}
    if not column.wanted and (
        max(counts.values()) < 0.1 * len(sample) or sample.str.contains(_LOOKALIKE).all()
    ):
        return None
    mark = max(counts, key=counts.__getitem__)
    # Mostly the sample settles the mark, and one pass shows that the column keeps to it.
    proven = counts["."] != counts[","]
    if not (proven and column.has_only(column.cells.str.contains(NUMBER[mark]))):
        fits = {mark: column.values.str.contains(NUMBER[mark]) for mark in ".,"}
        mark = max(fits, key=lambda mark: fits[mark].sum())
        proven = fits["."].sum() != fits[","].sum()
        if not fits[mark].all():
            if _took_off_footnotes(column, ~fits[mark], mark):
                return _converted(column)
            if not column.wanted and _are_labels(column, ~fits[mark]):
                return None
            raise column.refuse_strays(~fits[mark], "numbers")
    return _formatted(column, mark, proven)


def _took_off_footnotes(column: TextColumn, stray: pl.Series, mark: str) -> bool:
    """Go on with 36.7 for 36.7*, if only such marks keep a few cells from being numbers."""
    marked = column.values.filter(stray)
    bare = column.values.str.replace(_FOOTNOTE, "$1")
    if not bare.filter(stray).str.contains(NUMBER[mark]).all() or (
        share(stray) > 0.5 and not column.wanted
    ):
        return False
    column.note(
        "footnote_marks",
        f"In {quoted(column.name)}, values such as {quoted(marked[0])} are read as numbers.",
        f"For labels, pass {option('as_text', column.name)}.",
    )
    column.replace(bare)
    return True


def _plain(column: TextColumn, numbers: pl.Series) -> pl.Series | None:
    """Finish a column that is all plain numerals, such as -12.5."""
    if not column.wanted and _are_codes(column, numbers):
        return None
    if numbers.dtype.is_float():
        if column.all_match(POINT_MAY_GROUP):
            return _formatted(column, ".", proven=False)
        column.prove_mark(".")
    return numbers


def _formatted(column: TextColumn, mark: str, proven: bool) -> pl.Series:
    """Convert a column whose values all fit `mark`, and the other mark too unless `proven`."""
    values = column.values
    if proven:
        column.prove_mark(mark)
    elif values.str.contains("[.,]").any():
        column.format["decimal"] = mark = settle_mark(column)
    digits = without_usual_currency(column)
    if not digits.str.contains("[^-+0-9.,]").any():
        return parse(digits, mark, bare=True)
    percentages = values.str.contains("%", literal=True)
    if not percentages.all():
        check_signs(column)
    if percentages.any():
        return parse(values, mark, percent="e-2" if is_fraction(column, mark) else "")
    return parse(values, mark)


def _are_codes(column: TextColumn, numbers: pl.Series) -> bool:
    """Whether numerals are labels: the postcode 01234, the week 07.2024, or too long a number."""
    values = column.values
    if numbers.dtype.is_integer():
        if column.context.dialect["format"] in ("Parquet", "Arrow", "Arrow stream", "R", "ARFF"):
            return not column.format  # The file's maker chose to store them as text.
        codes = values.str.starts_with("0") & (values.str.len_bytes() > 2)
    elif column.all_match("^[0-9]+$"):
        codes = values.str.len_bytes() > 18
    elif column.all_match(r"^[0-9]+\.(?:19|20)[0-9]{2}$"):
        codes = values.str.contains("^0[0-9]")
    else:
        return False
    if codes.any():
        column.note(
            "read_as_labels",
            f"{quoted(column.name)} is read as labels, since it holds codes such as "
            f"{quoted(values.filter(codes)[0])}.",
            f"For numbers, pass {option('as_number', column.name)}.",
        )
    return codes.any()


def _are_labels(column: TextColumn, stray: pl.Series) -> bool:
    """Whether the cells that are not numbers belong in the column, as in 1, 2, 3+."""
    words, numbers = column.values.filter(stray), column.values.filter(~stray)
    portion, kinds = share(stray), words.str.to_lowercase().n_unique()
    levels, whole = numbers.n_unique(), numbers.str.contains("^[-+]?[0-9]+$").all()
    coded = whole and share(words.str.contains("[0-9]")) > 0.5
    if not numbers.str.contains("[0-9]").any():
        return True
    if share(words.str.contains(EITHER)) > 0.5 and not whole:
        labels = False  # The two decimal marks are mixed.
    elif whole and numbers.str.contains("^0[0-9]{2}").any():
        labels = True
    elif levels <= FEW_LEVELS:
        recurring = len(words) >= 3 and levels <= len(numbers) / 2
        labels = portion > 0.5 or (recurring and portion > (0.02 if coded else 0.2))
    elif coded and share(words.str.contains(r"^\p{L}\S*[0-9]$|^[0-9]+\p{L}$")) > 0.9:
        labels = kinds > 5 or portion > 0.05  # Codes, of which some have letters.
    else:
        labels = kinds > 5 and portion > (0.1 if coded else 0.5)
    if labels and portion <= 0.5:
        column.note(
            "read_as_labels",
            f"{quoted(column.name)} is read as labels, since it mixes numbers with text such as "
            f"{quoted(words[0])}.",
            f"If that means missing, pass {option('missing', words[0][:200])}."
            + column.codes_hint(),
        )
    return labels
