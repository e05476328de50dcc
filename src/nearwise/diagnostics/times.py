"""A model's cycles and its moving level, in the words of a calendar."""

import datetime

import numpy as np

from nearwise.data.clocks import DAY, local_clock
from nearwise.knn.curves import LearnedEncoder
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


def time_use(fit: Fit, name: str) -> str:
    """What to add to a predictor's use, such as "; cycles by hour and weekday". Often nothing."""
    position = fit.data.table.names.index(name)
    words, zone = "", fit.data.table.fields[position].zone
    if cycles := cycles_of(fit, position):
        words = f"; cycles by {joined(cycles)}"
        words += f" ({zone})" if zone else ""
    if fit.learned.drift and fit.learned.drift.field == position and (carried := _carried(fit)):
        words += f"; {carried}"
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


def _carried(fit: Fit) -> str:
    """Such as "a rise of 1.0% a month is carried on to 2024-09-30"."""
    drift = fit.learned.drift
    if drift is None or not (slope := drift.slope * drift.strength):
        return ""
    field, end = fit.data.table.fields[drift.field], drift.last + drift.reach
    per = f"per unit of {field.name!r}"
    if field.kind == "date":
        unit = next((name for name, size in _UNITS.items() if size <= drift.reach), "hour")
        slope, per = slope * _UNITS[unit], "an hour" if unit == "hour" else f"a {unit}"
        whole = DAY if _UNITS[unit] >= DAY else 60.0
        end = end // whole * whole
    size = percent(abs(np.expm1(slope)), 1) if drift.is_log else amount(abs(slope))
    until = as_given(field.restore(np.array([end]))[0], drift.reach)
    return f"a {'rise' if slope > 0 else 'fall'} of {size} {per} is carried on to {until}"
