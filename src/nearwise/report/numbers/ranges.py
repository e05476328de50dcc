"""Whether prediction intervals and class sets keep their promise."""

from nearwise.report.numbers.subject import Subject
from nearwise.uncertainty import Coverage, held_out_coverage

LEVELS = (0.5, 0.8, 0.9, 0.95)


def coverages(subject: Subject) -> list[Coverage]:
    """One for each level that the rows are enough for."""
    found = (held_out_coverage(subject.fits, subject.response, level) for level in LEVELS)
    return [coverage for coverage in found if coverage]
