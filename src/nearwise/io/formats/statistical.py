"""The files of SAS, SPSS and Stata, whose codes may have value labels."""

import io
import re
from collections.abc import Collection
from typing import Any

import polars as pl

from nearwise.errors import InputError, option
from nearwise.io.formats.sources import Source
from nearwise.io.limits import check_shape
from nearwise.io.notes import Note
from nearwise.io.options import ReadOptions
from nearwise.io.text import quoted
from nearwise.io.values.inference import Expected
from nearwise.io.values.labels import as_text
from nearwise.io.values.missing import MISSING_LABELS

READERS = {
    "SAS": "read_sas7bdat",
    "SAS transport": "read_xport",
    "SPSS": "read_sav",
    "SPSS portable": "read_por",
    "Stata": "read_dta",
}
_NO_ANSWER = re.compile(r"9+[0-9]?|8+|7+")  # The codes that surveys keep for it, as do negatives


def read_statistical(
    source: Source, options: ReadOptions, expected: Expected, notes: list[Note]
) -> tuple[pl.DataFrame, frozenset[str]]:
    """The file's columns, and the names of those that have value labels."""
    cells, labels, measures = _read(source, options)
    names = [x for x in cells.columns if labels.get(x) and x.strip() not in options.as_number]
    for name in names:
        known = {str(code).removesuffix(".0"): label for code, label in labels[name].items()}
        fitted = expected.get(name.strip(), {})
        missing = {*options.missing, *(fitted.get("missing") or "").split("\n")}
        missing = (missing | MISSING_LABELS) - {"", *options.not_missing}
        absent = [code for code, label in known.items() if {code, label} & missing]
        codes = cells[name].set(as_text(cells[name]).is_in(absent).fill_null(False), None)
        wanted = "text" if name.strip() in options.as_text else fitted.get("type")
        if wanted == "text" or _are_classes(codes, known, measures.get(name), wanted):
            codes = _as_classes(codes, known, measures.get(name) == "ordinal")
        else:
            codes = _as_quantity(codes, known, notes)
        cells = cells.with_columns(codes)
    return cells, frozenset(names)


def _read(source: Source, options: ReadOptions) -> tuple[pl.DataFrame, dict, dict[str, str]]:
    """The stored values and, by column, the value labels and SPSS's level of measurement."""
    try:
        import pyreadstat
    except ImportError as error:
        raise InputError(
            f"{source.name} is a {source.format} file. To read it: pip install pyreadstat"
        ) from error
    read = getattr(pyreadstat, READERS[source.format])
    settings: dict[str, Any] = {"output_format": "polars"}
    if options.encoding and source.format != "SPSS portable":
        settings["encoding"] = options.encoding
    _, about = read(io.BytesIO(source.raw), metadataonly=True, **settings)
    check_shape(source.name, about.number_rows or 0, about.number_columns, 8 * len(source.raw))
    cells, about = read(io.BytesIO(source.raw), **settings)
    labels = about.variable_value_labels
    if source.format == "SAS" and source.path:
        # SAS keeps value labels in a catalogue beside the data.
        catalogs = [source.path.with_suffix(".sas7bcat"), source.path.with_name("formats.sas7bcat")]
        if catalog := next((path for path in catalogs if path.is_file()), None):
            known = pyreadstat.read_sas7bcat(catalog, **settings)[1].value_labels
            labels = {name: known.get(key) for name, key in about.variable_to_label.items()}
    return cells, labels, about.variable_measure


def _are_classes(
    codes: pl.Series, known: Collection[str], measure: str | None, wanted: str | None
) -> bool:
    """Whether most values have a label, or all do in a variable that is declared a scale."""
    if not codes.dtype.is_numeric():
        return codes.dtype == pl.String
    has_label = as_text(codes.drop_nulls().unique()).is_in(list(known))
    most = has_label.all() if measure == "scale" else 2 * has_label.sum() > len(has_label)
    return most and wanted != "number"


def _as_classes(codes: pl.Series, known: dict[str, str], ordered: bool) -> pl.Series:
    labels = as_text(codes).replace(known)
    if not ordered:
        return labels
    levels = as_text(codes.drop_nulls().unique().sort()).replace(known)
    return labels.cast(pl.Enum(levels.unique(maintain_order=True)))


def _as_quantity(codes: pl.Series, known: dict[str, str], notes: list[Note]) -> pl.Series:
    """Keep the numbers, such as 0 for "none" or the ends of a scale.

    A code for no answer lies apart from the rest. It becomes its label, so an age of 99 that is
    labelled Refused is reported like any other word among numbers.
    """
    values = codes.drop_nulls().unique().sort()
    has_label = as_text(values).is_in(list(known))
    if not has_label.any() or not codes.dtype.is_numeric():
        return codes
    labelled, plain = values.filter(has_label), values.filter(~has_label)
    apart = {
        code: known[code]
        for value, code in zip(labelled, as_text(labelled), strict=True)
        if len(plain)
        and (value < 0 <= plain[0] or (value > plain[-1] + 1 and _NO_ANSWER.fullmatch(code)))
    }
    if apart:
        return as_text(codes).replace(apart)
    first = known[code := as_text(labelled)[0]]
    finding = f"{quoted(codes.name)} is read as numbers, though {code} is labelled {quoted(first)}."
    remedy = f"If that means missing, pass {option('missing', first)}."
    notes.append(Note("value_labels", finding, (codes.name,), remedy))
    return codes
