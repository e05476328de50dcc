"""R's .rds and .rda files. They are parsed as data, and no R code in them is run."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl

from nearwise.errors import InputError, listed, option, unknown_name
from nearwise.io.formats.sources import Source
from nearwise.io.notes import Note
from nearwise.io.options import ReadOptions
from nearwise.io.text import quoted

Attributes = Mapping[str, Any]
_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


def read_r(source: Source, options: ReadOptions, notes: list[Note]) -> pl.DataFrame:
    """The file's data frame. Of several, the first, or the one that is named as its sheet."""
    try:
        import rdata
    except ImportError as error:
        raise InputError(f"{source.name} is an R file. To read it: pip install rdata") from error
    with warnings.catch_warnings(action="ignore"):  # of each class that it leaves as it is stored
        parsed = rdata.parser.parse_data(source.raw)
        encoding = options.encoding or parsed.extra.encoding or "utf-8"
        convert = rdata.conversion.SimpleConverter(_CLASSES, default_encoding=encoding).convert
        tables = {name: convert(x) for name, x in _data_frames(parsed.object, convert)}
    tables = {name: table for name, table in tables.items() if isinstance(table, pl.DataFrame)}
    if not tables:
        raise InputError(
            f"{source.name} holds no data frame. In R, make one with as.data.frame and save that."
        )
    name = options.sheet or next(iter(tables))
    if name not in tables:
        raise unknown_name("data frame", name, tables)
    if len(tables) > 1 and not options.sheet:
        finding, others = f"Read the data frame {quoted(name)}", listed(list(tables)[1:])
        choice = f"{finding}; {option('sheet')} chooses among {others}."
        notes.append(Note("sheet", choice, discreet=f"{finding}."))
    return tables[name]


def _data_frames(root: Any, convert: Callable[[Any], Any]) -> Iterator[tuple[str, Any]]:
    """An .rds is one object, and an .rda a linked list that may also hold functions and models."""
    objects = [] if root.info.type.name == "LIST" else [("", root)]
    while root.info.type.name == "LIST":
        objects.append((str(convert(root.tag)), root.value[0]))
        root = root.value[1]
    for name, found in objects:
        is_list = found.info.type.name == "VEC" and found.attributes
        if is_list and "data.frame" in convert(found.attributes).get("class", ()):
            yield name, found


def _vector(values: Any) -> pl.Series:
    """An R vector, in which NA is masked, None or NaN."""
    if isinstance(values, pl.Series):
        return values
    if isinstance(values, list):
        return pl.Series(list(map(str, values)), dtype=pl.String)
    plain = np.asarray(values)
    if plain.dtype.kind in "OUS":
        texts = plain.tolist()
        if any(isinstance(text, bytes) for text in texts):  # Old files name no encoding.
            texts = [x.decode("cp1252") if isinstance(x, bytes) else x for x in texts]
        return pl.Series(texts, dtype=pl.String)
    absent = np.ma.getmaskarray(values) | (plain != plain)
    return pl.Series(plain).scatter(np.flatnonzero(absent), None)


def _factor(codes: Any, attributes: Attributes) -> pl.Series:
    levels = _vector(attributes["levels"])
    is_ordered = "ordered" in attributes["class"]
    dtype = pl.Enum(levels.drop_nulls()) if is_ordered else pl.Categorical()
    return levels.gather(_vector(codes) - 1).cast(dtype)


def _microseconds(values: Any, seconds: int = 1) -> pl.Series:
    return (_vector(values).cast(pl.Float64) * seconds * 1e6).round().cast(pl.Int64, strict=False)


def _moments(seconds: Any, attributes: Attributes) -> pl.Series:
    zone = str(attributes.get("tzone", [""])[0])
    moments = _microseconds(seconds).cast(pl.Datetime("us", "UTC"))
    return moments.dt.convert_time_zone(zone) if "/" in zone else moments


def _clock_readings(parts: Mapping[str, Any], _: Attributes) -> pl.Series:
    """What strptime returns: a list of the calendar's fields."""
    year, month, day, hour, minute = (
        _vector(parts[x]) for x in ("year", "mon", "mday", "hour", "min")
    )
    minutes = pl.select(pl.datetime(year + 1900, month + 1, day, hour, minute)).to_series()
    return minutes + _microseconds(parts["sec"]).cast(pl.Duration("us"))


def _long_integers(bits: Any, _: Attributes) -> pl.Series:
    """The package bit64 stores them in the bits of floats, with the lowest for NA."""
    return pl.Series(np.asarray(bits).view(np.int64)).replace(np.iinfo(np.int64).min, None)


def _columns(name: str, values: Any) -> Iterator[pl.Series]:
    """A column may itself be a matrix or a data frame, as spectra often are."""
    if isinstance(values, pl.DataFrame):
        yield from (column.alias(f"{name}.{column.name}") for column in values)
    elif getattr(values, "ndim", 1) == 2:
        for index in range(values.shape[1]):
            suffix = f".{index + 1}" if values.shape[1] > 1 else ""
            yield _vector(values[:, index]).alias(name + suffix)
    else:
        yield _vector(values).alias(name)


def _data_frame(columns: Any, attributes: Attributes) -> pl.DataFrame:
    if len(columns) != len(attributes["names"]):
        raise ValueError("two columns have the same name")
    series = [each for name, values in columns.items() for each in _columns(str(name), values)]
    rows = _vector(attributes.get("row.names", []))
    is_named = rows.dtype == pl.String and not rows.str.contains("^[0-9.]+$").all()
    return pl.DataFrame([rows.alias("column 1"), *series] if is_named else series)


_CLASSES: dict[Any, Any] = {
    "data.frame": _data_frame,
    "factor": _factor,
    "Date": lambda days, _: _microseconds(days, 86_400).cast(pl.Datetime("us")).dt.date(),
    "POSIXct": _moments,
    "POSIXlt": _clock_readings,
    "difftime": lambda x, about: _microseconds(x, _SECONDS[about["units"][0]]).cast(pl.Duration),
    "integer64": _long_integers,
}
