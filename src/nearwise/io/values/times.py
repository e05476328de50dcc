"""Text to times of day and durations."""

import polars as pl

from nearwise.io.values.column import FEW_LEVELS, TextColumn, share

# Hours east of UTC. CST is America's, as in e-mail headers.
_ZONES = {
    **{"Z": 0, "UTC": 0, "GMT": 0, "BST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7},
}
_CLOCK = (
    r"(?:(?<days>[0-9]{1,5}) days?,? )?"
    r"(?<h>[0-9]{1,4}):(?<min>[0-5][0-9])(?::(?<s>[0-5][0-9](?:[.,][0-9]+)?))?"
    r" ?(?:(?<half>[AaPp])\.?[Mm]\.?)?"
    rf" ?(?:Uhr|(?<zone>{'|'.join(_ZONES)})|(?<zh>[-+][0-9]{{2}}):?(?<zm>[0-9]{{2}})?)?"
)
_DOTTED = r"^([01]?[0-9]|2[0-3])\.([0-5][0-9])\.([0-5][0-9](?:[.,][0-9]+)?)$"
_DAY_LENGTH = 86_400_000_000  # in microseconds


def to_times(column: TextColumn) -> pl.Series | None:
    """The column as times of day or, past 24 hours, as durations; None if it holds neither."""
    dotted = has_dotted_times(column)
    if not (column.wanted or dotted) and share(column.sample.str.contains(f"^{_CLOCK}$")) <= 0.9:
        return None
    clocks = (
        column.values.str.replace(_DOTTED, "$1:$2:$3") if dotted or column.wanted else column.values
    )
    lengths = microseconds(clocks, within_day=column.wanted == "time")
    stray = lengths.is_null() & column.values.is_not_null()
    if stray.any():
        raise column.refuse_strays(stray, "times")
    if not column.wanted and column.sample.str.contains("day").any():
        return lengths.cast(pl.Duration("us"))
    if column.wanted != "duration" and lengths.is_between(0, _DAY_LENGTH - 1).all():
        return (lengths * 1000).cast(pl.Time)
    if column.wanted or column.sample.n_unique() > FEW_LEVELS:  # A few, like 70:30, are labels.
        return lengths.cast(pl.Duration("us"))
    return None


def has_dotted_times(column: TextColumn) -> bool:
    """Whether the cells could be times such as 18.05.00. The version 1.10.12 pads with no zero."""
    sample = column.sample
    return share(sample.str.contains(_DOTTED)) > 0.9 and sample.str.contains(r"\b0[0-9]").any()


def microseconds(clocks: pl.Series, within_day: bool) -> pl.Series:
    """The time since midnight, in UTC if a zone is given."""
    distinct = clocks.drop_nulls().unique()
    parts = distinct.str.extract_groups(f"^{_CLOCK}$").struct.unnest()

    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64).fill_null(0)

    hour, half = pl.col("h").cast(pl.Int64), pl.col("half").str.to_lowercase()
    hour = pl.when(half.is_null()).then(hour).when(hour <= 12).then(hour % 12 + 12 * (half == "p"))
    if within_day:
        hour = pl.when(hour < 24).then(hour)
    west = pl.col("zh").str.starts_with("-").fill_null(False)
    named = pl.col("zone").replace_strict(_ZONES, default=0, return_dtype=pl.Int64)
    zone = (named + number("zh")) * 60 + number("zm") * (1 - 2 * west.cast(pl.Int8))
    seconds = ((number("days") * 24 + hour) * 60 + number("min") - zone) * 60 + number("s")
    lengths = parts.select((seconds * 1e6).round().cast(pl.Int64)).to_series()
    return clocks.replace_strict(distinct, lengths, default=None, return_dtype=pl.Int64)
