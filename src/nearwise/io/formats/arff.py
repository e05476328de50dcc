"""Weka's ARFF files."""

import re

import arff
import polars as pl

from nearwise.errors import InputError
from nearwise.io.formats.decoding import decode
from nearwise.io.formats.sources import Source
from nearwise.io.limits import check_shape
from nearwise.io.options import ReadOptions
from nearwise.io.text import printable

_ATTRIBUTE = r"""(?im)^([ \t]*@attribute +(?:"[^"\n]*"|'[^'\n]*'|[^\s{]+))"""
_TOKEN = re.compile(r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|%.*|[^\s,%]+""")
# What Weka allows and the library does not. Dates are typed later, like those of any text.
_REWRITES = {
    r"(?im)^[ \t]*@relation\b.*": "@relation table",
    r"(?im)^[ \t]*@attribute\t": "@attribute ",
    _ATTRIBUTE + r"[ \t]*(\{.*\})[^}\n]*$": r"\1 \2",
    _ATTRIBUTE + r"[ \t]+(?:numeric|real|integer)\b.*": r"\1 numeric",
    _ATTRIBUTE + r"[ \t]+(?:date|string)\b.*": r"\1 string",
}


def _load(head: str, data: str) -> dict:
    """Weka also takes spaces between a row's values, and a comma or a comment after them."""
    try:
        return arff.load((head + data).split("\n"))
    except (arff.BadLayout, arff.BadDataFormat):
        rows = (
            line if "{" in line else ",".join(x for x in _TOKEN.findall(line) if x[0] != "%")
            for line in data.split("\n")
        )
        return arff.load((head + "\n".join(rows)).split("\n"))


def read_arff(source: Source, options: ReadOptions) -> pl.DataFrame:
    """The file's columns, with their declared types."""
    text = re.sub(r"\r\n?", "\n", decode(source, options.encoding)[0])
    head, *data = re.split(r"(?im)^(?=[ \t]*@data\b)", text, maxsplit=1)
    for pattern, plain in _REWRITES.items():
        head = re.sub(pattern, plain, head)
    check_shape(source.name, text.count("\n"), head.lower().count("@attribute"), 4 * len(text))
    try:
        found = _load(head, "".join(data))
    except arff.ArffException as error:
        reason = re.sub(r"(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
        line = printable(text.split("\n")[error.line - 1][:60])
        raise InputError(
            f"{source.name}, line {error.line}: this does not keep to ARFF or to the declared "
            f"attributes ({reason}): {line}. Correct or delete the line."
        ) from error
    types = {"NUMERIC": pl.Float64, "STRING": pl.String}
    schema = {name: types.get(str(kind), pl.Categorical) for name, kind in found["attributes"]}
    return pl.DataFrame(found["data"], schema, orient="row")
