"""The pricing tables of a subject's honest predictions."""

from typing import NamedTuple

import numpy as np

from nearwise.report.numbers.subject import Subject
from nearwise.scoring.experience import Comparison, Experience, Rows
from nearwise.space.table import Column, Field


class DoubleLift(NamedTuple):
    rival: str  # the other model's name
    bands: Rows


def experience(subject: Subject) -> Experience:
    return Experience(subject.fit).add(subject.predicted, subject.comparison)


def double_lift(subject: Subject) -> DoubleLift | None:
    """Against the user's current model, or else the offset, or else the textbook model."""
    fits, ours = subject.fits, subject.predicted
    current = subject.comparison.current
    if not current:
        if "offset" in fits.roles:
            name, theirs = fits.roles["offset"], ours._replace(estimates=np.ones(len(ours.rows)))
        elif subject.textbook:
            name, theirs = "Textbook model", subject.textbook
        else:
            return None
        current = Column(Field(name, "number"), np.full(len(fits.table), np.nan))
        current.values[theirs.rows] = theirs.amounts
        ours = ours.take(np.isin(ours.rows, theirs.rows))
    if not len(ours.rows):
        return None
    bands = Experience(subject.fit).add(ours, Comparison(current)).double_lift()
    return DoubleLift(current.field.name, bands)
