"""A model's cycles and its moving level, in the words of a calendar."""

import datetime
from collections.abc import Sequence

import numpy as np

from nearwise.data.clocks import DAY, local_clock
from nearwise.data.table import Field
from nearwise.knn.curves import LearnedEncoder
from nearwise.knn.drift import Drift
from nearwise.knn.terms import CYCLES, INTERACTIONS, YEAR
from nearwise.learn.fit import Fit
from nearwise.wording import amount, as_given, joined, percent

_UNITS = {"year": YEAR, "month": YEAR / 12, "week": 7 * DAY, "day": DAY, "hour": DAY / 24}


def cycles_of(fit: Fit, position: int) -> list[str]:
    """The cycles that the model reads from the predictor at this position."""
    encoder, correction = fit.learned.encoder, fit.learned.correction
    curves = encoder.curves if isinstance(encoder, LearnedEncoder) else None
    if curves is None and correction is not None and correction.strength:
        curves = correction.trend
    views = [view for at, view in (curves and curves.knots.terms) or () if at == position]
    return [view for view in views if view in CYCLES and view not in INTERACTIONS]


def time_use(fits: Sequence[Fit], position: int) -> str:
    """What to add to a predictor's use by any of these fits, such as "; cycles by hour"."""
    words, zone = "", fits[0].data.table.fields[position].zone
    if cycles := dict.fromkeys(cycle for fit in fits for cycle in cycles_of(fit, position)):
        words = f"; cycles by {joined(list(cycles))}"
        words += f" ({zone})" if zone else ""
    carried = {_carried(f) for f in fits if f.learned.drift and f.learned.drift.field == position}
    if carried - {""}:
        words += f"; {carried.pop()}" if len(fits) == 1 else "; a steady rise or fall is carried on"
    return words


def time_sentences(fit: Fit, values: np.ndarray) -> list[str]:
    """How the model reads the times among one query's (fields,) values."""
    fields, drift, lines = fit.data.table.fields, fit.learned.drift, []
    for position, field in enumerate(fields):
        if field.kind != "date" or not (cycles := cycles_of(fit, position)):
            continue
        [seconds] = local_clock(values[[position]], field.zone)
        if isinstance(moment := field.restore(seconds).item(), datetime.datetime):
            forms = {"weekday": "on %As", "hour": "at %H:%M", "season": "in %B"}
            words = moment.strftime(" ".join(forms[name] for name in forms if name in cycles))
            words += f" ({field.zone})" if field.zone else ""
            lines.append(f"By {field.name!r}, it is compared with what is usual {words}.")
    if drift and values[drift.field] > drift.last and (carried := _carried(fit)):
        lines.append(f"It is later than the training rows, and {carried}.")
    return lines


def carried_until(drift: Drift, field: Field) -> str:
    """The time at which a rise or fall levels off. A date is given to the day, or to the minute."""
    end = drift.last + drift.reach
    if field.kind == "date":
        whole = DAY if drift.reach >= DAY else 60.0
        end = end // whole * whole
    return as_given(field.restore(np.array([end]))[0], drift.reach)


def _carried(fit: Fit) -> str:
    """Such as "a rise of 1.0% a month is carried on to 2024-09-30"."""
    drift = fit.learned.drift
    if drift is None or not (slope := drift.slope * drift.strength):
        return ""
    field = fit.data.table.fields[drift.field]
    per = f"per unit of {field.name!r}"
    if field.kind == "date":
        unit = next((name for name, size in _UNITS.items() if size <= drift.reach), "hour")
        slope, per = slope * _UNITS[unit], "an hour" if unit == "hour" else f"a {unit}"
    size = percent(abs(np.expm1(slope)), 1) if drift.is_log else amount(abs(slope))
    until = carried_until(drift, field)
    return f"a {'rise' if slope > 0 else 'fall'} of {size} {per} is carried on to {until}"
