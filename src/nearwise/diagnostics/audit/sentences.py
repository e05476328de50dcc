"""The audit's findings in words. An extreme value is often valid, so none is called an error."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from nearwise.data import geohash
from nearwise.data.table import Field, label_of
from nearwise.diagnostics.audit.amounts import is_zero_inflated
from nearwise.diagnostics.audit.columns import CONCENTRATED, ColumnFindings
from nearwise.diagnostics.audit.rows import RowFindings
from nearwise.errors import listed, option
from nearwise.io.text import quoted
from nearwise.learn.fit import Fit
from nearwise.wording import amount, as_given, counted, kilometres, percent

QUESTIONS = (
    "Are the neighbours comparable?",
    "Are their outcomes trustworthy?",
    "Does one of them have too much weight?",
)
_MAX_NAMED = 3  # rows, columns or pairs of classes under each finding, so that it stays readable
_FAR_SCORE = 4.0  # a response's score that would be flagged, but for a second mode or a long tail
_NOTABLE_INFLUENCE = 20  # times the average row's, which clean, even tables seldom reach
_NOTABLE_SHARE = 0.05  # of the rows or of all influence; less is not worth a sentence


@dataclass(frozen=True)
class Wording:
    """Sentences about the findings for one response. The arrays are by audited row."""

    fit: Fit
    rows: RowFindings
    columns: ColumnFindings
    numbers: np.ndarray  # as they are shown
    ids: np.ndarray | None
    names_rows: bool = True  # without it, no section names a row or quotes one of its cells

    @property
    def scales_by_extremes(self) -> bool:
        """Whether a few far values shrink a column's part in this model's distance."""
        return self.fit.params.scale in ("standard", "range")

    @cached_property
    def _skips_zeros(self) -> bool:
        return is_zero_inflated(self.fit.data.outcomes)

    @cached_property
    def _labels(self) -> list[str]:
        return _quoted_apart([label_of(each) for each in self.fit.data.response.classes])

    @cached_property
    def _names(self) -> list[str]:
        return _quoted_apart(self.rows.table.names)

    def headline(self) -> str:
        flags, response = self.rows.flags, self.fit.data.response
        doubtful, isolated = self.rows.checks.flags, self.rows.isolation.flags
        kinds = {
            "a doubtful label" if response.classes else "an extreme outcome": doubtful,
            "unusual predictors": isolated,
        }
        found = [f"{each.sum():,} with {kind}" for kind, each in kinds.items() if each.any()]
        rows = counted(len(flags), "row")
        answer = f"none of {rows} is flagged"
        if both := np.sum(doubtful & isolated):
            found.append(f"counting {both:,} with both")
        if found:
            answer = f"check {flags.sum():,} of {rows} ({', '.join(found)})"
        return f"Audit of {quoted(response.name)}: {answer}. Nothing was changed."

    def sections(self, examples: bool = True) -> dict[str, list[str]]:
        """Sentences by question. The `examples` are the reasons of the most suspect rows."""
        topics = self.topics(examples).items()
        return {question: [*chain(*answers.values())] for question, answers in topics}

    def topics(self, examples: bool) -> dict[str, dict[str, list[str]]]:
        """Sentences by question, and then by the kind of finding."""
        limit = _MAX_NAMED if examples and self.names_rows else 0
        answers = (
            {
                "isolated": [*self._isolation(limit)],
                "inflated": [*self._inflated_columns()],
                "missing": [*self._missing_columns()],
                "columns": [*self._idle_columns()],
            },
            {"doubtful": [*self._outcomes(limit)], "duplicates": [*self._duplicates()]},
            {"influential": [*self._influence()]},
        )
        return dict(zip(QUESTIONS, answers, strict=True))

    def row_name(self, row: Any, word: str = "Row") -> str:
        named = "" if self.ids is None else f" (ID {label_of(self.ids[row])})"
        return f"{word} {self.numbers[row]}{named}"

    def outcome_reason(self, row: int) -> str:
        response = self.fit.data.response
        given, expected = self.rows.outcomes[row], self.rows.checks.expected[row]
        if response.classes:
            given, expected = self._label(given), self._label(expected)
            return f"{quoted(response.name)} is {given}, but similar rows point to {expected}."
        side, gap = "high" if given > expected else "low", abs(given - expected)
        unless = ", where it is not 0" if self._skips_zeros else ""
        return (
            f"{quoted(response.name)} is {as_given(given, gap)}, unusually {side}: "
            f"similar rows have about {amount(expected, gap)}{unless}."
        )

    def isolation_reason(self, row: int) -> str:
        if self.rows.isolation.columns[row] < 0:
            return "Far from other rows."
        return self._odd_value(row, "Far from other rows, mostly in {}, which is")

    def column_finding(self, position: int) -> str:
        parts = [
            self._inflation(position) if position in self.columns.inflations else "",
            self._missingness(position) if position in self.columns.missingness else "",
            "It is constant, so it adds nothing." if self.columns.constant[position] else "",
        ]
        return " ".join(filter(None, parts))

    def _odd_value(self, row: int, opening: str) -> str:
        """The value in which a row differs most. Its column's name goes at {} in the `opening`."""
        isolation, table = self.rows.isolation, self.rows.table
        position = isolation.columns[row]
        field = table.fields[position]
        value, usual = table.values[row, position], isolation.usual[row]
        text = f"{opening.format(self._names[position])} {_cell(field, value, abs(value - usual))}"
        if field.kind == "category" or np.isnan(usual):
            return text + "."
        if field.kind == "place":
            [km] = geohash.km_between(np.array([value]), np.array([usual]))
            return f"{text}; its nearest rows are about {kilometres(km)} away."
        return f"{text}; its nearest rows have about {_cell(field, usual, abs(value - usual))}."

    def _isolation(self, limit: int) -> Iterator[str]:
        isolation = self.rows.isolation
        if isolation.flags.any():
            yield (
                f"Far from all others: {counted(isolation.flags.sum(), 'row')}. Check the units "
                "and the entry; a rare case may well be valid."
            )
            for row in highest(isolation.scores, isolation.flags, limit):
                is_named = isolation.columns[row] >= 0
                reason = self._odd_value(row, "{} is") if is_named else self.isolation_reason(row)
                yield f"{self.row_name(row)}: {reason}"
        else:
            yield "No row stands apart from the others."

    def _inflated_columns(self) -> Iterator[str]:
        columns, names = self.columns, self.rows.table.names
        yield from map(self._inflation, list(columns.inflations)[:_MAX_NAMED])
        if others := [names[position] for position in columns.inflations][_MAX_NAMED:]:
            yield f"A few values are also far from the rest in {listed(others)}."
        if columns.inflations and self.scales_by_extremes:
            robust = option("scale", "robust")
            yield f"A larger k does not cure it: check the values, or try {robust}."
        elif columns.inflations:
            yield "Check those values for a wrong unit or a slip. If they are real, keep them."

    def _missing_columns(self) -> Iterator[str]:
        columns, names = self.columns, self.rows.table.names
        yield from map(self._missingness, list(columns.missingness)[:_MAX_NAMED])
        if others := [names[position] for position in columns.missingness][_MAX_NAMED:]:
            yield f"Being missing predicts the outcome in {listed(others)} too."
        if columns.missingness:
            yield "Check that those gaps will arise in the same way when you predict."

    def _idle_columns(self) -> Iterator[str]:
        columns, names = self.columns, self.rows.table.names
        if constants := [names[position] for position in np.flatnonzero(columns.constant)]:
            yield f"Constant, so check how they were recorded: {listed(constants)}."
        if columns.concentration >= CONCENTRATED:
            yield (
                f"A row's nearest neighbour is {percent(columns.concentration)} as far as a "
                'typical row, so "nearest" means little. Use fewer columns'
                + (", or the automatic model." if not self.fit.params.automatic else ".")
            )

    def _outcomes(self, limit: int) -> Iterator[str]:
        checks, response = self.rows.checks, self.fit.data.response
        count = counted(checks.flags.sum(), "row")
        if not checks.flags.any():
            kind = "label looks wrong" if response.classes else "outcome is extreme"
            yield f"No {kind} beside those of similar rows."
        elif response.classes:
            yield (
                f"Doubtful labels: {count}. Check them at the source; where classes overlap, some "
                "will be right."
            )
            pairs = np.column_stack([self.rows.outcomes, checks.expected])[checks.flags]
            pairs, sizes = np.unique(pairs, axis=0, return_counts=True)
            common = [
                f"{sizes[pair]:,} labelled {self._label(pairs[pair, 0])} "
                f"among rows of {self._label(pairs[pair, 1])}"
                for pair in np.argsort(-sizes, kind="stable")[:_MAX_NAMED]
            ]
            if len(sizes) > _MAX_NAMED:
                common.append("and more")
            yield f"Of those: {', '.join(common)}."
        else:
            remedy = f"To predict a typical value, use {option('loss', 'absolute')}"
            if self.fit.data.exposures is not None:
                remedy = f"To spread large losses over all rows, use {option('cap')}"
            elif not self.fit.params.automatic:
                remedy += f" and {option('summary', 'median')}"
            yield (
                f"Extreme for their neighbourhood: {count}. Correct any mistakes, but keep real "
                f"values, as an average must include them. {remedy}."
            )
        for row in highest(checks.scores, checks.flags, limit):
            yield f"{self.row_name(row)}: {self.outcome_reason(row)}"
        apart = np.mean((checks.scores > _FAR_SCORE) & ~checks.flags)
        if apart > _NOTABLE_SHARE:
            yield (
                f"Another {percent(apart)} of the rows have outcomes far from those of similar "
                "rows. That is too many to be slips, so look for a column that explains them."
            )

    def _duplicates(self) -> Iterator[str]:
        conflicts, outcomes = self.rows.conflicts, self.rows.outcomes
        if not len(rows := np.flatnonzero(conflicts >= 0)):
            return
        sets, first = counted((conflicts[rows] == rows).sum(), "set"), rows[0]
        other = np.flatnonzero((conflicts == first) & (outcomes != outcomes[first]))[0]
        example = ""
        if self.names_rows:
            example = f", such as {self.row_name(first, 'row')} and {self.row_name(other, 'row')}"
        yield (
            f"The same predictors come with different outcomes in {sets} of rows "
            f"({len(rows):,} in all){example}. If those are no mistakes, look for a "
            "column that tells them apart."
        )

    def _influence(self) -> Iterator[str]:
        influences, flagged = self.rows.influences, self.rows.checks.flags
        if not influences.any():
            yield "No single row moves another's prediction."
            return
        top = int(influences.argmax())
        factor = influences[top] / influences[influences > 0].mean()
        if factor >= _NOTABLE_INFLUENCE or flagged[top]:
            row = self.row_name(top) if self.names_rows else "One row"
            yield (
                f"{row} moves other rows' predictions {_times(factor)} as far as the average row "
                "does. Make sure that it is right."
            )
        else:
            yield "No single row sways the predictions."
        share = influences[flagged].sum() / influences.sum()
        if share > max(2 * flagged.mean(), _NOTABLE_SHARE):
            yield (
                f"The flagged outcomes are {percent(flagged.mean())} of the rows, but have "
                f"{percent(share)} of all influence, so check those first."
            )

    def _inflation(self, position: int) -> str:
        found, field = self.columns.inflations[position], self.rows.table.fields[position]
        values = self.rows.table.values[:, position]
        named = ", ".join(
            f"{self.row_name(row, 'row')} has {_cell(field, values[row], found.deviation)}"
            for row in found.rows[:_MAX_NAMED]
        )
        if len(found.rows) > _MAX_NAMED:
            named += f", and {len(found.rows) - _MAX_NAMED:,} more"
        text = f"{self._names[position]} has {counted(len(found.rows), 'value')} far from the rest"
        text += f": {named}." if self.names_rows else "."
        if not self.scales_by_extremes:
            return text
        text += f" That inflates its standard deviation {_times(found.factor)}"
        if position in self.columns.changed_without:
            changed = self._changed(self.columns.changed_without[position])
            text += f", which under standard scaling changes {changed}"
        return text + "."

    def _changed(self, share: float) -> str:
        if self.columns.k == 1:
            return f"the nearest neighbour of {percent(share)} of the rows"
        return f"{percent(share)} of each row's {self.columns.k} nearest neighbours"

    def _missingness(self, position: int) -> str:
        label, *levels = self.columns.missingness[position]
        where = (
            f"Where {self._names[position]} is missing "
            f"({counted(self.columns.missing[position], 'row')})"
        )
        if label is None:
            name = self._response_unit()
            inside, outside = (amount(level, abs(levels[0] - levels[1])) for level in levels)
            return f"{where}, {name} averages {inside}, against {outside} elsewhere."
        inside, outside = map(percent, levels)
        return f"{where}, {inside} are {self._label(label)}, against {outside} elsewhere."

    def _response_unit(self) -> str:
        name = quoted(self.fit.data.response.name)
        return name if self.fit.data.exposures is None else f"{name} per unit of exposure"

    def _label(self, code: float) -> str:
        return self._labels[int(code)]


def _quoted_apart(texts: Sequence[str]) -> list[str]:
    """Long texts are cut short, unless two would then read the same."""
    counts = Counter(map(quoted, texts))
    return [quoted(text) if counts[quoted(text)] == 1 else repr(text) for text in texts]


def _times(factor: float) -> str:
    return f"{factor:.1f} times" if factor < 10 else f"{factor:,.0f} times"


def _cell(field: Field, value: float, gap: float) -> str:
    restored = field.restore(np.array([value]))[0]
    return (
        quoted(restored) if field.has_levels and restored is not None else as_given(restored, gap)
    )


def highest(scores: np.ndarray, flags: np.ndarray, limit: int) -> np.ndarray:
    """The flagged rows with the highest scores, in that order."""
    rows = np.flatnonzero(flags)
    return rows[np.argsort(-scores[rows], kind="stable")[:limit]]
