"""Intervals, quantiles, class sets and the chance of missing a limit, all conformal.

`readings` describes each query's neighbourhood: how much its outcomes disagree, and how far away
they are. `evidence` collects those readings, with the true outcomes, for rows that took no part in
learning. `calibrating` turns the evidence into a `model.calibration` record: `widths` learns how
large an error to expect, and `distributions` keeps how the actual errors compared with that.
`answers` applies the record to new readings, `readouts` does so during a search, and `coverage`
tests the whole on rows that the record never saw.
"""

from nearwise.uncertainty.calibrating import calibrate
from nearwise.uncertainty.coverage import Coverage, held_out_coverage
from nearwise.uncertainty.readouts import (
    check_level,
    check_limits,
    intervals,
    out_of_spec,
    quantiles,
    sets,
)

__all__ = [
    "Coverage",
    "calibrate",
    "check_level",
    "check_limits",
    "held_out_coverage",
    "intervals",
    "out_of_spec",
    "quantiles",
    "sets",
]
