"""Text to dates, with or without a time."""

import re
from datetime import date, datetime

import polars as pl

from nearwise.errors import option
from nearwise.io.text import quoted
from nearwise.io.values.column import TextColumn, Undecided, share
from nearwise.io.values.times import has_dotted_times, microseconds

# English, German, French, Spanish, Portuguese, Italian and Dutch. A name may be cut short.
_MONTH_NAMES = (
    "january januar janvier enero janeiro gennaio januari",
    "february februar février fevrier febrero fevereiro febbraio februari",
    "march märz mrz mars marzo março maart mrt",
    "april avril abril aprile",
    "may mai mayo maio maggio mei",
    "june juni juin junio junho giugno",
    "july juli juillet julio julho luglio",
    "august août aout agosto augustus",
    "september septembre septiembre setembro settembre",
    "october oktober octobre octubre outubro ottobre",
    "november novembre noviembre novembro",
    "december dezember décembre diciembre dezembro dicembre",
)
_MONTHS = {
    name[:length]: number
    for number, names in enumerate(_MONTH_NAMES, 1)
    for name in names.split()
    for length in range(3, len(name) + 1)
    if name[:length] != "jui"
}
_NAME, _DAY, _YEAR = (
    r"(?<m>\p{L}{3,10})\.?",
    r"(?<d>[0-9]{1,2})(?:st|nd|rd|th|\.)?",
    "(?<y>[0-9]{4}|[0-9]{2})",
)
_RECENT = "(?:19|20)[0-9]{2}"
_WEEKDAY = r"(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_SPELLINGS = (
    r"(?<y>[0-9]{4})[-/.年] ?(?<m>[0-9]{1,2})[-/.月] ?(?<d>[0-9]{1,2})[.日]?",
    rf"{_DAY}(?: de |[-/ ])?{_NAME}(?: de |[-/ ]|, )?{_YEAR}",
    rf"{_NAME}[-/ ] ?{_DAY}(?:[-/ ]|, ?){_YEAR}",
    rf"(?<y>[0-9]{{4}})[-/ ]{_NAME}[-/ ]{_DAY}",
    rf"{_NAME}[-/ ](?<y>[0-9]{{4}})(?<d>)",
    r"(?<m>[A-Z][a-z]{2})-(?<y>[0-9]{2})(?<d>)",
    r"(?<y>[12][0-9]{3})[-/](?<m>0[1-9]|1[0-2])(?<d>)",
    r"(?<m>0[1-9]|1[0-2])/(?<y>[12][0-9]{3})(?<d>)",
    rf"(?<m>0?[1-9]|1[0-2])[-/.](?<y>{_RECENT})(?<d>)",
    rf"(?<y>{_RECENT})[.M](?<m>0[1-9]|1[0-2])(?<d>)",
    rf"(?<y>{_RECENT})(?<m>[01][0-9])(?<d>[0-3][0-9])",
)
# The spelling whose order is open. A short year needs full fields, unlike the version 1.2.10.
_NUMERIC = (
    r"[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]{4}"
    r"|[0-9]{1,2}[-/][0-9]{1,2}[-/][0-9]{2}|[0-9]{2}\.[0-9]{2}\.[0-9]{2}"
)
# Months that could as well be numbers, ratios or ranges: 3.2022, 2022.03, 1/2000, 1-2000.
BARE_MONTH = rf"^(?:[0-9]{{1,2}}[-.]|[0-9]/){_RECENT}$|^{_RECENT}\.[01][0-9]$"
_POINTED_ORDERS = (r"\.(?:0[1-9]|1[0-2])\.", r"^(?:0[1-9]|1[0-2])\.(?:0[1-9]|[12][0-9]|3[01])\.")
_PIVOT = 40  # A short year is from 1940 to 2039.
_POINTED_TIME = r"[0-9]{1,2}\.[0-9]{2}(?:\.[0-9]{2}(?:\.[0-9]+)?)?(?: [AP]M)?"  # As Oracle writes
_TIME_PART = rf"(?:(?:[T :]|, | at ) *[0-9]{{1,2}}:[0-9]{{2}}.*| {_POINTED_TIME})$"
_YEAR_LAST = r"^(\w{3} \w{3} +[0-9]{1,2}) ([0-9:]{8}(?: \S+)?) ([0-9]{4})$"  # As Unix writes
_ANY_DAY = re.sub(r"\?<\w+>", "?:", "|".join([*_SPELLINGS, _NUMERIC]))
_LOOKS = f"^{_WEEKDAY}(?:{_ANY_DAY})(?:{_TIME_PART})?$|{_YEAR_LAST}"


def to_dates(column: TextColumn) -> pl.Series | None:
    """The column as dates, with their times if any has one; None if it holds something else."""
    if not column.wanted and not _looks_dated(column):
        return None
    if (moments := _iso_dates(column)) is not None:
        return moments
    values = column.values
    moments = _moments(column)
    if column.wanted:
        moments = _with_serials(column, moments)
    stray = moments.is_null() & values.is_not_null()
    if not stray.any():
        if not column.wanted and column.all_match(r"^[0-9]+\.[0-9]+$"):
            column.note(
                "months",
                f"In {quoted(column.name)}, values such as {quoted(column.sample[0])} are read as "
                "months.",
                f"For numbers, pass {option('as_number', column.name)}.",
            )
        return moments
    words = values.filter(stray)
    few = len(words) <= 0.1 * values.count() or (words.n_unique() <= 3 and moments.n_unique() > 3)
    # Some with the day first and some with the month, as a spreadsheet leaves foreign dates.
    mixed = words.str.contains(f"^(?:{_NUMERIC})").all() and 2 * len(words) <= values.count()
    # Numbers, seasons such as 2011-12 and weeks such as 7/2024 are dates only if all of them are.
    lookalikes = column.all_match("^[-+]?[0-9]+(?:[-/.][0-9]+)?$")
    if column.wanted or (not lookalikes and (few or mixed or len(words) == 1 <= moments.count())):
        raise column.refuse_strays(stray, "dates")
    return None


def _looks_dated(column: TextColumn) -> bool:
    sample = column.sample
    if share(sample.str.contains(_LOOKS)) <= 0.5:
        return False
    if has_dotted_times(column):  # 10.05.30 may be either, but 10.00.30 and 10.45.30 are no dates.
        undated = all(share(sample.str.contains(order)) < 0.9 for order in _POINTED_ORDERS)
        if undated or re.fullmatch("(?i)time|(?:uhr)?zeit|h?ora|heure|tijd", column.name):
            return False
    if re.search("(?i)dat|day|month|monat", column.name):
        return True
    if share(sample.str.contains(BARE_MONTH)) > 0.5:  # An exchange rate keeps to 1.19 and 1.20.
        months = sample.str.replace(rf"^{_RECENT}\.|.{_RECENT}$", "")
        return months.n_unique() >= 3 or sample.str.starts_with("0").any()
    return sample.n_unique() >= 10 or not sample.str.contains("^[0-9]+$").any()


def _iso_dates(column: TextColumn) -> pl.Series | None:
    """The quick way, for a column that keeps to one ISO 8601 spelling."""
    first = "".join(column.sample.head(1))
    iso = re.fullmatch(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d:\d\d(?:\.\d+)?)?", first)
    if not iso:
        return None
    cells = column.cells
    if iso[1]:
        moments = cells.str.to_datetime(f"%F{iso[1]}%T%.f", time_unit="us", strict=False)
    else:
        moments = cells.str.to_date("%F", strict=False, cache=False)  # Looking one up takes longer.
    # Polars would take 01-02-03 for a day in the year 1.
    parsed = (moments >= (datetime if iso[1] else date)(1000, 1, 1)).fill_null(False)
    return moments if column.has_only(parsed) else None


def _moments(column: TextColumn) -> pl.Series:
    """Each distinct day and time is parsed once. Null where a cell is not a date."""
    values = column.values
    if column.sample.str.contains(_YEAR_LAST).any():
        values = values.str.replace(_YEAR_LAST, "$1 $3 $2")
    pointed = column.sample.str.contains(f" {_POINTED_TIME}$").any()
    timed = pointed or values.str.contains(":", literal=True).any()
    days = values.str.replace(_TIME_PART, "") if timed else values
    distinct = days.drop_nulls().unique(maintain_order=True)
    dates = days.replace_strict(
        distinct, _days(column, distinct), default=None, return_dtype=pl.Date
    )
    if not timed:
        return dates
    clocks = values.str.slice(days.str.len_chars()).str.strip_chars_start("T :,at")
    if pointed:
        clocks = clocks.str.replace(r"^(\d+)\.", "$1:").str.replace(r"^(\d+:\d+)\.", "$1:")
    offsets = microseconds(clocks.replace("", "0:00"), within_day=True)
    return dates.cast(pl.Datetime("us")) + offsets.cast(pl.Duration("us"))


def _days(column: TextColumn, texts: pl.Series) -> pl.Series:
    """Distinct spellings of days as dates, null where a text is none."""
    days = pl.repeat(None, len(texts), dtype=pl.Date, eager=True)
    for spelling in _SPELLINGS:
        if days.has_nulls() and texts.str.contains(f"^{_WEEKDAY}{spelling}$").any():
            parts = texts.str.extract_groups(f"^{_WEEKDAY}{spelling}$").struct
            days = days.fill_null(_assemble(parts["y"], parts["m"], parts["d"]))
    numeric = texts.str.contains(f"^{_WEEKDAY}(?:{_NUMERIC})$")
    if numeric.any():
        parts = texts.set(~numeric, None).str.extract_groups(r"(\d+)\D+(\d+)\D+(\d+)").struct
        a, b, c = parts.unnest()
        readings = {"dmy": _assemble(c, b, a), "mdy": _assemble(c, a, b), "ymd": _assemble(a, b, c)}
        if c.str.len_bytes().max() == 4:
            del readings["ymd"]
        days = days.fill_null(readings[_settle_order(column, texts, readings)])
    return days


def _assemble(year: pl.Series, month: pl.Series, day: pl.Series) -> pl.Series:
    named = month.str.to_lowercase().replace_strict(_MONTHS, default=None, return_dtype=pl.Int32)
    number = year.cast(pl.Int32)
    century = (year.str.len_bytes() <= 2).cast(pl.Int32) * (
        1900 + 100 * (number < _PIVOT).cast(pl.Int32)
    )
    text = (
        (number + century).cast(pl.String).str.zfill(4)
        + "-"
        + month.zip_with(named.is_null(), named.cast(pl.String))
    )
    return (text + "-" + day.replace("", "1")).str.to_date("%Y-%m-%d", strict=False)


def _settle_order(column: TextColumn, texts: pl.Series, readings: dict[str, pl.Series]) -> str:
    """The order of day, month and year: by the option, the column's own dates, then the rest."""
    context, expected = column.context, column.expected
    most = max(days.count() for days in readings.values())
    orders = [order for order, days in readings.items() if days.count() == most]
    asked = context.options.date_order
    if asked in readings:
        orders = [asked]
    elif len(orders) > 1 and "ymd" in orders:  # Few write a short year first.
        orders = ["ymd"] if expected.get("order") == "ymd" else [o for o in orders if o != "ymd"]
    if len(orders) == 1:
        context.orders.add(orders[0])
        column.format["order"] = orders[0]
        return orders[0]
    differ = readings["dmy"] != readings["mdy"]
    if not differ.any():
        return "dmy"
    if not context.all_seen:
        raise Undecided
    example = texts.filter(differ)[0]
    # A file saved with another separator comes from another locale, whose order may differ too.
    same_locale = {expected.get("separator"), context.dialect.get("separator")} != {",", ";"}
    if len(proven := context.orders - {"ymd"}) == 1:
        order = next(iter(proven))
    elif "." in example:
        order = "dmy"
    elif expected.get("order") in orders and same_locale:
        order = str(expected["order"])
    else:
        raise column.refuse(
            column.values.str.starts_with(example).arg_true()[0],
            f"which may have the day or the month first. Pass {option('date_order', 'dmy')} or "
            f"{option('date_order', 'mdy')}.",
        )
    column.format["order"] = order
    return order


def _with_serials(column: TextColumn, moments: pl.Series) -> pl.Series:
    """Fill in the day numbers that a spreadsheet shows for dates that have lost their format."""
    serial = column.values.str.extract(r"^([1-7][0-9]{4}(?:\.[0-9]+)?)$").cast(pl.Float64)
    if not serial.count():
        return moments
    finding = f"The numbers in {quoted(column.name)} are read as Excel's day numbers."
    column.note("day_numbers", finding, quotes_cells=False)
    since_1970 = ((serial - 25569) * 86_400).round().cast(pl.Int64) * 1_000_000
    return moments.cast(pl.Datetime("us")).fill_null(since_1970.cast(pl.Datetime("us")))
