"""The result of `audit`."""

from dataclasses import replace
from functools import cached_property
from html import escape
from typing import Any

import numpy as np

from nearwise.data.dataset import Response
from nearwise.data.frame import result_table
from nearwise.diagnostics.audit.columns import column_findings
from nearwise.diagnostics.audit.rows import ids_of, row_findings
from nearwise.diagnostics.audit.sentences import Wording
from nearwise.diagnostics.scored_rows import restore_outcomes
from nearwise.io.text import printable
from nearwise.learn.fitset import FitSet

Columns = dict[str, np.ndarray]


class Audit:
    """What is doubtful in a training table. A model's ``audit`` returns it; it prints as sentences.

    The tables are in the dataframe library that the model was fitted with.

    Attributes
    ----------
    target : str
        The name of the audited response.
    headline : str
        One sentence with the counts of rows and of flagged rows.
    sections : dict of str to list of str
        The findings as sentences, by the question that they answer.
    """

    def __init__(
        self, fits: FitSet, response: Response, library: str = "polars", first: int = 0
    ) -> None:
        self.target, self._response = response.name, response
        self._library, self._first = library, first
        overall = fits.overall_fit(response)
        self._rows = row_findings(overall, fits=fits)
        self._columns = column_findings(overall, fits=fits)
        numbers, self._ids = np.arange(len(fits.table)) + first, ids_of(fits)
        self._wording = Wording(overall, self._rows, self._columns, numbers, self._ids)
        self.headline, self.sections = self._wording.headline(), self._wording.sections()

    @cached_property
    def rows(self) -> Any:
        """A line per input row, in training order. In every score, higher is more suspect.

        - `row`, `id`, `outcome`: the row's number, its ID and its outcome.
        - `suggested`: the likeliest class, or the typical amount for such a row.
        - `outcome_score`: for a label, 0 to 1, where above 0.5 another class is likelier. For an
          amount, about its distance from `suggested` in standard deviations of the residuals.
        - `isolation_score`: how far its nearest rows are. A typical row has 1.
        - `influence`: how far its removal moves the other rows' unadjusted predictions, in all.
        - `outcome_flag`, `isolation_flag`, `flag`, `reason`: each kind of flag, either, and why.
          Flags adapt to the table, so they are no fixed cut of the scores.
        - `column`: the predictor in which it differs most from its nearest rows.
        - `conflicting_duplicate`: whether its predictors recur with another outcome.
        """
        return result_table(self.row_columns(), self._library)

    @cached_property
    def review(self) -> Any:
        """A line per flag, with the `row`, the `column` in question, `suggested` and a `reason`.

        Doubtful outcomes come first, with labels by pair of classes; then isolated rows, by column.
        """
        columns = self.review_columns()
        if not len(columns["row"]):  # with no line, nothing else says that these are text
            columns |= dict.fromkeys(("problem", "column", "reason"), np.empty(0, str))
        return result_table(columns, self._library)

    @cached_property
    def duplicates(self) -> Any:
        """A line per row whose predictors recur with another outcome. A set shares `first_row`."""
        conflicts = self._rows.conflicts
        rows = np.flatnonzero(conflicts >= 0)
        rows = rows[np.argsort(conflicts[rows], kind="stable")]
        content = {
            "first_row": conflicts[rows] + self._first,
            **self._names(rows),
            "outcome": self._response.restore(self._rows.outcomes[rows]),
        }
        return result_table(content, self._library)

    @cached_property
    def columns(self) -> Any:
        """A line per predictor, with a `flag` and a `reason` if there is a finding.

        - `inflation`, `inflating_rows`: how many times a few far values multiply the standard
          deviation, and their rows.
        - `changed_by_inflation`: the share of standardised neighbours that those rows change.
        - `changed_if_robust`, `changed_if_unscaled`: the share that change under robust scaling of
          the whole table, and under none.
        - `missing`, `missing_predicts_outcome`: the blanks, and whether the outcome differs there.
        - `constant`: whether the column adds nothing.
        - `concentration`: the nearest row's distance over a typical row's, for the whole table.
          From 0.7, "nearest" means little.
        """
        found, count = self._columns, len(self._columns.missing)
        factors, changes, culprits = np.ones(count), np.full(count, np.nan), np.empty(count, object)
        for position in range(count):
            inflation = found.inflations.get(position)
            factors[position] = inflation.factor if inflation else 1.0
            culprits[position] = (inflation.rows + self._first).tolist() if inflation else []
            changes[position] = found.changed_without.get(position, np.nan)
        findings = np.array([self._wording.column_finding(j) for j in range(count)], object)
        content = {
            "column": np.array(self._rows.table.names[:count], object),
            "flag": findings != "",
            "inflation": factors,
            "inflating_rows": culprits,
            "changed_by_inflation": changes,
            "changed_if_robust": np.full(count, found.changed_if_robust),
            "changed_if_unscaled": np.full(count, found.changed_if_unscaled),
            "missing": found.missing,
            "missing_predicts_outcome": np.isin(np.arange(count), list(found.missingness)),
            "constant": found.constant,
            "concentration": np.full(count, found.concentration),
            "reason": findings,
        }
        return result_table(content, self._library)

    def answers(self, numbers: np.ndarray, names_rows: bool) -> Wording:
        """The findings, with rows called by these `numbers` or else not named."""
        return replace(self._wording, numbers=numbers, names_rows=names_rows)

    def row_columns(self) -> Columns:
        """The columns of `rows`, as a dict of NumPy arrays by name."""
        found = self._rows
        checks, isolation = found.checks, found.isolation
        reasons = np.full(len(found.outcomes), "", object)
        for row in np.flatnonzero(checks.flags).tolist():
            reasons[row] = self._wording.outcome_reason(row)
        for row in np.flatnonzero(isolation.flags).tolist():
            reasons[row] = f"{reasons[row]} {self._wording.isolation_reason(row)}".lstrip()
        return {
            **self._names(np.arange(len(reasons))),
            "outcome": restore_outcomes(self._response, found.outcomes),
            "suggested": restore_outcomes(self._response, checks.expected),
            "outcome_score": checks.scores.copy(),
            "isolation_score": isolation.scores.copy(),
            "influence": found.influences.copy(),
            "flag": found.flags,
            "outcome_flag": checks.flags.copy(),
            "isolation_flag": isolation.flags.copy(),
            "column": np.array([*found.table.names, None], object)[isolation.columns],
            "conflicting_duplicate": found.conflicts >= 0,
            "reason": reasons,
        }

    def review_columns(self) -> Columns:
        """The columns of `review`, as a dict of NumPy arrays by name."""
        found, classes = self._rows, len(self._response.classes)
        checks, isolation = found.checks, found.isolation
        doubtful, isolated = np.flatnonzero(checks.flags), np.flatnonzero(isolation.flags)
        pairs = np.zeros(len(doubtful))
        if classes:
            pairs = (found.outcomes * classes + checks.expected)[doubtful]
        doubtful = doubtful[_grouped(pairs, checks.scores[doubtful])]
        isolated = isolated[_grouped(isolation.columns[isolated], isolation.scores[isolated])]
        sizes = [len(doubtful), len(isolated)]
        problems = ["doubtful label" if classes else "extreme response", "isolated row"]
        names = np.array([*found.table.names, None], object)
        suggested = np.append(checks.expected[doubtful], np.full(len(isolated), np.nan))
        reasons = [
            *map(self._wording.outcome_reason, doubtful),
            *map(self._wording.isolation_reason, isolated),
        ]
        return {
            **self._names(np.append(doubtful, isolated)),
            "problem": np.repeat(np.array(problems, object), sizes),
            "column": np.append(
                np.full(sizes[0], self.target, object), names[isolation.columns[isolated]]
            ),
            "suggested": restore_outcomes(self._response, suggested),
            "score": np.append(checks.scores[doubtful], isolation.scores[isolated]),
            "reason": np.array(reasons, object),
        }

    def __repr__(self) -> str:
        blocks = [
            [self.headline],
            *([question, *lines] for question, lines in self.sections.items()),
        ]
        return "\n\n".join("\n  ".join(map(printable, block)) for block in blocks)

    def _repr_html_(self) -> str:
        parts = [f"<p>{escape(self.headline)}</p>"]
        for question, lines in self.sections.items():
            items = "".join(f"<li>{escape(line)}</li>" for line in lines)
            parts.append(f"<p><strong>{question}</strong></p><ul>{items}</ul>")
        # The classes keep a notebook from reading a pair of dollar signs as a formula.
        return f'<div class="nearwise tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

    def _names(self, rows: np.ndarray) -> Columns:
        return {"row": rows + self._first} | ({} if self._ids is None else {"id": self._ids[rows]})


def _grouped(groups: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The order that puts the largest group first, and in each the highest score."""
    _, codes, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return np.lexsort([-scores, codes, -sizes[codes]])
