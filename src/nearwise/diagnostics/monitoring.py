"""Data drift: which of a new table's columns have changed, how, and what that does to predictions.

`shift` decides whether a column changed. Its *effect* is how far predictions move when it alone is
put back as it was in training, each row keeping its rank in it (quantile mapping).
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property, partial
from html import escape
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from nearwise.data import geohash
from nearwise.data.arguments import targets, true_outcomes
from nearwise.data.blocks import digests
from nearwise.data.dataset import Response
from nearwise.data.frame import Frame, result_table
from nearwise.data.sampling import hash_rows, shuffle_rows
from nearwise.data.schema import Queries
from nearwise.data.table import Field, Table, spans
from nearwise.diagnostics.shift import Change, ColumnTests
from nearwise.errors import InputError, unknown_name
from nearwise.evaluate.new_rows import ToScore, score_batches
from nearwise.evaluate.outcome_check import OutcomeCheck, ranges_to_check
from nearwise.io.text import printable
from nearwise.learn.fitset import FitSet
from nearwise.stats import robust_spread
from nearwise.wording import amount, as_given, counted, joined, kilometres, percent, plain

_SAMPLE_ROWS = 2_000  # of each table, from which a change is described
# Rows predicted for each changed column's effect: the fewest, the most, and for all together.
_MIN_EFFECT_ROWS, _MAX_EFFECT_ROWS, _EFFECT_BUDGET = 30, 300, 10_000
_MIN_UNIT_RATIO = 1.5  # just under that of kilometres to miles
_UNIT_TOLERANCE = (
    1.4  # between the ratio of sizes and that of spreads, which other units make equal
)
_STUCK_SHARE = 0.3  # more of the rows on one number than in training: it froze for part of the time
_MAX_LISTED = 10
_FEW_ROWS = 30  # with fewer, only gross changes show
_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)


class Finding(NamedTuple):
    """A line of `DriftReport.columns`."""

    column: str
    shifted: bool = False
    kind: str = ""
    effect: float = 0.0
    finding: str = ""


def drift_report(
    fits: FitSet,
    target: str | None,
    frames: Iterable[Frame],
    y: Any,
    ignore: Collection[str],
    library: str,
) -> "DriftReport":
    """Check a table, batch by batch, and the outcomes of `target` or else of every response.

    Without y, the table's own columns of outcomes are used.
    """
    response, frames = fits.response(target), iter(frames)
    watch, first = DriftWatch(fits, response, ignore), next(frames)
    judged = fits.responses if target is None else [response]
    checks = {
        r.name: OutcomeCheck(fits, r) for r in judged if y is not None or r.name in first.names
    }
    checked = replace(fits, fits=tuple(f for f in fits.fits if f.data.response.name in checks))

    def with_outcomes() -> Iterator[ToScore]:
        for frame in chain([first], frames):
            watch.add(fits.schema.queries(frame))
            if y is not None and len(targets(frame, y)[0]) != len(checks):
                given = zip(fits.responses, true_outcomes(frame, y, fits.responses), strict=True)
                yield ToScore(frame, [column for each, column in given if each.name in checks])
            elif checks:
                yield ToScore(frame, true_outcomes(frame, y, checked.responses))

    ranges = partial(ranges_to_check, fits)
    for part in score_batches(checked, with_outcomes(), left_out=False, ranges=ranges):
        checks[part.response.name].add(part)
    outcomes = {name: found for name, check in checks.items() if (found := check.result())}
    library = first.library if first.named else library
    return DriftReport(response, watch.rows, watch.findings(), outcomes, library)


class DriftWatch:
    """Takes a new table batch by batch, and keeps only counts and a sample of it."""

    def __init__(self, fits: FitSet, response: Response, ignore: Collection[str] = ()) -> None:
        self._fits, self._response, fit = fits, response, fits.overall_fit(response)
        data = fit.data.take(fit.splits.pool(refit=True))
        training = self._as_table(fits.training_queries().take(data.rows))
        names = {name: f.name for f in training.fields for name in (f.name, *f.inputs)}
        if unknown := [name for name in ignore if name not in names]:
            raise unknown_name("predictor", unknown[0], names)
        self._ignored = {names[name] for name in ignore}
        self._tests = ColumnTests(training, fit, data)
        self._old = training.take(shuffle_rows(training.values)[:_SAMPLE_ROWS])
        self._held = training.values[:0]  # different rows
        self._counts: np.ndarray = np.empty(0)  # how often each came
        self._hashes = np.empty(0, np.uint64)
        self.rows = 0

    def add(self, queries: Queries) -> None:
        values = self._as_table(queries).values
        self._tests.add(values)
        self.rows += len(values)
        # The rows with the lowest hashes are one sample, however the table is ordered and cut up.
        hashes = np.append(self._hashes, hash_rows(values))
        hashes, first, sets = np.unique(hashes, return_index=True, return_inverse=True)
        counts = np.bincount(sets, np.append(self._counts, np.ones(len(values))))
        self._held = np.vstack([self._held, values])[first[:_SAMPLE_ROWS]]
        self._hashes, self._counts = hashes[:_SAMPLE_ROWS], counts[:_SAMPLE_ROWS]

    def findings(self) -> list[Finding]:
        """One for each column, those with most effect first."""
        if not self.rows:
            raise InputError("The table has no rows, so there is nothing to check.")
        fields = self._old.fields
        changes = {
            j: changes
            for j, changes in enumerate(self._tests.changes())
            if fields[j].name not in self._ignored
        }
        size = _EFFECT_BUDGET // max(1, sum(map(bool, changes.values())))
        probe = self._sample(int(np.clip(size, _MIN_EFFECT_ROWS, _MAX_EFFECT_ROWS)))
        old, new = digests(self._old), digests(self._sample(_SAMPLE_ROWS))
        before = self._estimate(probe.values) if any(changes.values()) else np.empty(0)
        found = []
        for j, own in changes.items():
            if not own:
                found.append(Finding(fields[j].name))
                continue
            kinds, words = zip(
                *(_describe(fields[j], change, old[:, j], new[:, j]) for change in own), strict=True
            )
            moves = np.abs(self._estimate(self._put_back(probe, j, own)) - before)
            # Probability that leaves one class joins another, and would count twice.
            effect = moves.sum() / len(moves) / (2 if self._response.classes else 1)
            found.append(Finding(fields[j].name, True, kinds[0], effect, "; it ".join(words)))
        return sorted(found, key=lambda each: (not each.shifted, -each.effect))

    def _as_table(self, queries: Queries) -> Table:
        """The predictors, and then the `by` column and the exposure, on which predictions rest."""
        schema = self._fits.schema
        table = Table(schema.fields, queries.values)
        if schema.by and queries.groups is not None:
            table = table.with_column(schema.by, queries.groups)
        if queries.exposures is not None:
            field = Field(" × ".join(schema.multipliers), "number")
            table = table.with_column(field, queries.exposures)
        return table

    def _estimate(self, values: np.ndarray) -> np.ndarray:
        """For the rows of an `_as_table`."""
        schema = self._fits.schema
        first, last = len(schema.fields), len(self._old.fields)
        queries = Queries(
            np.ascontiguousarray(np.delete(values, slice(first, last), axis=1)),
            values[:, last - 1] if schema.multipliers else None,
            values[:, first] if schema.by else None,
            is_new=np.ones(len(values), bool),
        )
        return self._fits.estimate(self._response, queries)

    def _sample(self, size: int) -> Table:
        """Up to so many of the new rows, with repeated ones in proportion."""
        ends = np.cumsum(self._counts)
        size = min(size, int(ends[-1]))
        rows = np.searchsorted(ends, (np.arange(size) + 0.5) * ends[-1] / size)
        return Table(self._old.fields, self._held[rows])

    def _put_back(self, new: Table, column: int, changes: Sequence[Change]) -> np.ndarray:
        """The rows' values, with these changes to one column undone."""
        span, aspects = np.array(spans(new.fields)[column]), {each.aspect for each in changes}
        values, donors = new.values.copy(), self._old.values[:, span]
        heads = new.values[:, column]
        if not len(donors := donors[~np.isnan(donors[:, 0])]):
            values[:, span] = self._old.values[0, span]
            return values
        blank, unseen = np.isnan(heads), (heads < 0) & new.fields[column].has_levels
        lost = np.flatnonzero((blank & ("gaps" in aspects)) | (unseen & ("new_levels" in aspects)))
        values[np.ix_(lost, span)] = donors[np.arange(len(lost)) % len(donors)]  # they are shuffled
        if "values" in aspects:
            rows = np.flatnonzero(~blank & ~unseen)
            rows = rows[np.argsort(heads[rows], kind="stable")]
            places = ((np.arange(len(rows)) + 0.5) / len(rows) * len(donors)).astype(np.int64)
            values[np.ix_(rows, span)] = donors[np.argsort(donors[:, 0], kind="stable")[places]]
        return values


def _describe(field: Field, change: Change, old: np.ndarray, new: np.ndarray) -> tuple[str, str]:
    """A change's kind, and words to follow the column's name. `old` and `new` are samples."""
    shares = f"{percent(change.new)} of the rows, against {percent(change.old)}"
    if change.aspect == "gaps":
        return "gaps", f"is blank in {shares} in training"
    if change.aspect == "new_levels":
        return "new_levels", f"has a level that training never saw in {shares} expected"
    old, new = old[~np.isnan(old)], new[~np.isnan(new)]
    if not (len(old) and len(new)):
        return "shifted", "has shifted"
    spread = robust_spread(old)

    def shown(value: float) -> str:
        [given] = field.restore(np.array([value]))
        if field.width:
            return f"one {field.kind}"
        return repr(given) if field.has_levels else as_given(given, spread)

    values, counts = np.unique(new, return_counts=True)
    commonest, share = values[counts.argmax()], counts.max() / len(new)
    usual = np.unique(old, return_counts=True)[1].max() / len(old)  # of the commonest in training
    if len(values) == 1 and np.ptp(old) > 0 and len(new) > 1:
        return "frozen", f"is frozen at {shown(commonest)}"
    if field.has_levels:
        return "shifted", f"is {field.levels[change.level]!r} in {shares} in training"
    if field.kind == "number" and (ratio := _unit_ratio(old, new)):
        factor = amount(float(f"{max(ratio, 1 / ratio):.2g}"))
        size = "larger" if ratio > 1 else "smaller"
        return "units", f"is about {factor} times {size} than in training, as if in other units"
    if counts.max() > 2 and share > max(usual + _STUCK_SHARE, 2 * usual):
        return "frozen", f"is frozen at {shown(commonest)} in {percent(share)} of its values"
    if field.width:
        return "shifted", f"has {field.kind}s unlike those in training"
    if field.kind == "place":
        km = kilometres(geohash.km_between(geohash.centre(new), geohash.centre(old))[0])
        return "shifted", f"covers other ground, with its centre {km} from that in training"
    was, now = (np.quantile(each, _QUANTILES, method="lower") for each in (old, new))
    if abs(now[2] - was[2]) > abs(np.ptp(now) - np.ptp(was)) / 4:
        way = "risen" if now[2] > was[2] else "fallen"
        way = {"risen": "leapt ahead", "fallen": "gone back"}[way] if field.kind == "date" else way
        return "shifted", f"has {way}: its median is {shown(now[2])}, against {shown(was[2])}"
    if (now[[0, -1]] == was[[0, -1]]).all() and field.kind == "number":
        means = f"{amount(new.mean(), spread)}, against {amount(old.mean(), spread)}"
        return "shifted", f"has shifted: its mean is {means}"
    ranges = [f"{shown(each[0])} to {shown(each[-1])}" for each in (now, was)]
    return "shifted", "has shifted: most of it runs from {}, against {}".format(*ranges)


def _unit_ratio(old: np.ndarray, new: np.ndarray) -> float:
    """The factor by which both the size and the spread of the values changed, or else 0."""
    old, new = old[old != 0], new[new != 0]
    if not (len(old) and len(new)):
        return 0.0
    ratio = float(np.median(np.abs(new)) / np.median(np.abs(old)))
    was, now = robust_spread(old) * ratio, robust_spread(new)
    agree = 0 < was / _UNIT_TOLERANCE <= now <= was * _UNIT_TOLERANCE
    return ratio if agree and max(ratio, 1 / ratio) >= _MIN_UNIT_RATIO else 0.0


class DriftReport:
    """How new rows differ from the training rows. A model's ``drift`` returns it.

    It prints as sentences.

    Attributes
    ----------
    target : str
        The response in whose predictions each `effect` is measured.
    drifted : bool
        Whether any column has shifted, or the outcomes show the model to be off.
    columns : table
        A line per column, those with most effect first: `column`, `shifted`, the `kind` of change,
        the `finding` in words, and its `effect`: the mean move in a prediction or a probability
        when that column alone is put back as it was in training.
    outcomes : dict or None
        If there are outcomes: their `bias`, `coverage`, the score's `value` and the `expected`
        scores, and as `alarms` the names of those that are amiss.
    other_outcomes : dict
        The same by name for a model's other targets, unless one `target` was asked for.

    Methods
    -------
    to_dict()
        All that in plain values, as ``nearwise drift --json`` prints it.
    """

    def __init__(
        self,
        response: Response,
        rows: int,
        findings: list[Finding],
        outcomes: dict[str, dict[str, Any]],
        library: str,
    ) -> None:
        self.target, self.outcomes = response.name, outcomes.get(response.name)
        self.other_outcomes = {name: each for name, each in outcomes.items() if name != self.target}
        self._outcomes = outcomes
        self._of_classes, self._rows, self._library = bool(response.classes), rows, library
        self._findings, self._shifted = findings, [each for each in findings if each.shifted]
        self._off = [name for name, each in outcomes.items() if each["alarms"]]
        self.drifted = bool(self._shifted or self._off)

    @cached_property
    def columns(self) -> Any:
        content = {
            name: np.array([getattr(each, name) for each in self._findings], kind)
            for name, kind in Finding.__annotations__.items()
        }
        return result_table(content, self._library)

    def to_dict(self) -> dict[str, Any]:
        found = {
            "target": self.target,
            "task": "classification" if self._of_classes else "regression",
            "rows": self._rows,
            "drifted": self.drifted,
            "headline": self._headline(),
            "columns": [each._asdict() for each in self._findings],
            "outcomes": self.outcomes,
            "other_outcomes": self.other_outcomes,
        }
        return plain(found)

    def __repr__(self) -> str:
        return "\n".join(map(printable, self._lines()))

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{escape(repr(self))}</pre>'

    def _headline(self) -> str:
        rows, found = counted(self._rows, "row"), []
        if count := len(self._shifted):
            verb = "has" if count == 1 else "have"
            found.append(f"{count:,} of {counted(len(self._findings), 'column')} {verb} changed")
        if self._off:
            found.append(f"the predictions of {joined(list(map(repr, self._off)))} are off")
        if found:
            return f"Drift in {rows}: {', and '.join(found)}."
        caution = " So few rows show only gross changes." if self._rows < _FEW_ROWS else ""
        return f"No drift in {rows}: no column has clearly changed since training.{caution}"

    def _lines(self) -> Iterator[str]:
        yield self._headline()
        for each in self._shifted[:_MAX_LISTED]:
            size = amount(float(f"{each.effect * (100 if self._of_classes else 1):.2g}"))
            points = "point" if size == "1" else "points"
            moved = f"chances by {size} {points}" if self._of_classes else f"predictions by {size}"
            effect = f"That moves {moved} on average." if each.effect else "No prediction moves."
            yield f"  {each.column!r} {each.finding}. {effect}"
        if rest := self._shifted[_MAX_LISTED:]:
            yield f"  And {len(rest):,} more with less effect, such as {rest[0].column!r}."
        for name, outcomes in self._outcomes.items():
            which = f", for {name!r}" if self.other_outcomes else ""
            yield f"Outcomes of {counted(outcomes['rows'], 'new row')}{which}:"
            yield from (f"  {sentence}" for sentence in outcomes["sentences"])
        if any(each.kind in ("frozen", "units", "gaps") for each in self._shifted):
            yield "Check where the frozen, rescaled or blank values come from."
        if self.drifted:
            yield "If the change is real, add rows like these to the training table and fit again."
