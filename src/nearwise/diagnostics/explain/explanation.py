"""The result of `explain`."""

from collections.abc import Mapping
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
from msgspec.structs import replace

from nearwise.data.dataset import Response
from nearwise.data.frame import Frame, result_table
from nearwise.data.schema import Queries
from nearwise.data.table import UNSEEN
from nearwise.diagnostics.explain.changes import with_changes
from nearwise.diagnostics.explain.checks import check_columns, what_if_columns
from nearwise.diagnostics.explain.explainer import FLAGS, Explainers, LeftOut, Route, excluded_for
from nearwise.diagnostics.explain.neighbors import adjustment_columns, neighbor_columns
from nearwise.diagnostics.explain.sentences import Case, NeighborGrid, grid_of, sentences
from nearwise.diagnostics.explain.sheet import sheet_of
from nearwise.diagnostics.explain.votes import Columns, row_names
from nearwise.evaluate.uncertainty import check_level, intervals
from nearwise.learn.fitset import FitSet, model_outputs
from nearwise.params import invalid, is_whole

PRINTED = 5  # queries, which fill about a screen
NEIGHBORS_SHOWN = 10  # lines in the grid under a query


class Explanation:
    """Predictions with their reasons. It prints as sentences.

    A model's `explain` returns it. Each table is worked out when it is first read.
    """

    def __init__(
        self,
        fits: FitSet,
        response: Response,
        queries: Queries,
        own: np.ndarray | None = None,
        first: int = 0,
        *,
        rows: np.ndarray | None = None,
        most: int | None = None,
        frame: Frame | None = None,
        library: str = "polars",
        explainers: Explainers | None = None,
        changes: Mapping[str, Any] | None = None,
    ) -> None:
        """Explain the queries at `rows`, or all, listing up to `most` neighbours of each.

        `own` is the training row that each query is, to leave out, and `first` the number of the
        first row. `frame` supplies labels that training lacked. `changes` replace values by column.
        """
        if most is not None and not (is_whole(most) and most >= 1):
            raise invalid("max_listed", most, "a whole number from 1 up")
        rows = np.arange(len(queries.values)) if rows is None else rows
        self._unchanged = queries.take(rows) if changes else None
        if changes:
            queries = with_changes(fits, queries, changes, frame if own is None else own)  # type: ignore[arg-type]
        self._changes, self._frame, self._frame_rows = dict(changes or {}), frame, rows
        self._fits, self._response, self._queries = fits, response, queries.take(rows)
        self._own, self._numbers = None if own is None else own[rows], rows + first
        self._first, self._most, self._library = first, most, library
        self._explainers = explainers or Explainers(fits)
        self._left_out = None if own is None else LeftOut(self._explainers, response, own[rows])
        self._unseen: dict[str, dict[int, Any]] = {}
        for field, codes in zip(fits.table.fields, self._queries.values.T, strict=False):
            if not (field.has_levels and len(new := np.flatnonzero(codes == UNSEEN))):
                continue
            if field.name in self._changes:
                self._unseen[field.name] = dict.fromkeys(new.tolist(), self._changes[field.name])
            elif frame:
                labels = frame.cells(field.name, rows[new])
                self._unseen[field.name] = dict(zip(new.tolist(), labels, strict=True))

    @cached_property
    def neighbors(self) -> Any:
        """A line per query and neighbour, nearest first.

        An amount, or a rate, is the sum of `weight` × `adjusted`.

        - `query`, `rank`: the row of X, and the line's place among its neighbours, from 1.
        - `row`, `id`, `count`: the training row, its ID, and how many rows the line stands for.
        - `distance`: in the model's space. It is the sum of the predictors' `part_NAME`.
        - `weight`: the share of the prediction. None is negative, and a query's add up to 1. A
          median gives all to the middle outcome, and other robust summaries less to far ones.
        - `outcome`: the response or the label.
        - `exposure`, `rate`: the row's exposure or offset, and its `outcome` divided by that.
        - `capped`: what it votes for, under a cap or as an outlier whose vote is limited.
        - `adjusted`: its `outcome`, or `rate`, plus its lines in `adjustments`.
        - `suspect`: whether the audit flags its outcome.
        - Each predictor's value, as `value_NAME` if its name is taken, and `km` for a place.

        Rows past `max_listed` share a line, or one per class, which has no `row`. It holds their
        total weight and their means, so the sums hold. Over 250 million cells are refused.
        """
        return self._table(self._neighbors(self._routes(), self._most))

    @cached_property
    def adjustments(self) -> Any:
        """A line per neighbour and adjustment: `query`, `row`, `item` and `amount`.

        An `item` is a predictor in which the neighbour differs from the query, or one of these.
        It is numbered, as in `cap_2`, if a predictor has its name.

        - `outlier limit`: limiting an outlier's vote.
        - `cap`, `cap loading`: cutting the outcome at the cap, and spreading the excess.
        - `lookalike averaging`: rows that the distance cannot tell apart share their mean trend.
        - `trend limit`: cutting a trend that multiplies at its largest in training.
        - `slope limit`: keeping a local fit near the neighbours' outcomes.
        - `credibility`: shrinking toward the trend's own estimate, or the overall figure.
        - `balance`: keeping the total of the estimates.
        - `range limit`: keeping the estimate within the range of the training outcomes.

        Effects that multiply are divided in proportion to their logarithms, so no order matters.
        Rates also have a `factor`. For classes the lines have no `row`, and lead from the predicted
        class's share of the vote to its probability: `credibility`, `calibration`, each predictor,
        `label noise` and `exact match`.
        """
        return self._table(adjustment_columns(self._fits, self._routes(), self._most, self._first))

    @cached_property
    def checks(self) -> Any:
        """A line per query. For classes, the figures are about the predicted class.

        - `prediction`, `probability`: as `predict` and `predict_proba` give them.
        - `far_from_data`, `suspect_outcome`, `dominated`: the three flags.
        - `neighbors`, `effective_neighbors`: the rows that vote, and 1 / Σ w² over their shares.
        - `neighborhood`, `correction`: their unadjusted mean or vote, and the prediction less that.
        - `standard_error`: of their weighted mean, or of the rate.
        - `credibility`: the share of an amount's estimate that comes from the neighbours.
        - `suspect_weight`: the share of the vote of those that the audit flags.
        - `distant`, `distance`, `distance_limit`: whether the fifth nearest row (the k-th, if k is
          smaller) lies past the limit, and both figures.
        - `outside`: the first column whose value is out of range or unseen.
        - `influential_row`, `influential_id`, `influential_weight`: the neighbour whose removal
          moves the prediction most.
        - `prediction_without`, `probability_without`: the result when the next row takes its place.
          The distance and trend stay as they are, so a refit without it can move further.
        - `claims`, `exposure`, `rate`: the neighbours' totals. Under unequal weights, those of
          equal votes that would be as steady.
        """
        return self._table(self._checks)

    @cached_property
    def what_if(self) -> Any:
        """A line per query and `rule`, with `k`, `prediction` and, for classes, `probability`.

        The rules are the `model`; the same neighbours' unadjusted `mean` or `vote`, `1/d` and
        `median`; and the model's own rule at `k=1`, 3, 5, half its k and twice its k.
        """
        return self._table(what_if_columns(self._routes()))

    def sentences(self, position: int = 0) -> list[str]:
        """Put one of the explained rows in words.

        Parameters
        ----------
        position : int, default 0
            The row's place among those explained.

        Returns
        -------
        list of str
            A headline, then a line for each thing worth knowing.
        """
        return sentences(self.case(position))

    def neighbor_grid(self, position: int = 0) -> NeighborGrid:
        """Set one of the explained rows above its nearest neighbours.

        Parameters
        ----------
        position : int, default 0
            The row's place among those explained.

        Returns
        -------
        NeighborGrid
            A `header` and `lines`, all as text.
        """
        one, route, unseen = self._one(position)
        outcome = self._outcome(one, route)
        found = self._neighbors([route], self._most or NEIGHBORS_SHOWN, suspects=False)
        return grid_of(route.explainer, route.queries.values[0], unseen, outcome, found)

    def sheet(self, position: int = 0, level: float = 0.9, labels: Any = None) -> dict[str, Any]:
        """All that a sheet says of the query at this position, with a range of this level."""
        level, case, (one, route, _) = check_level(level), self.case(position), self._one(position)
        schema, spread = self._fits.schema, self._spread(one, route, level)
        cells = {name: column[position] for name, column in self._labels.items()} | self._changes
        names = [cells.get(name) for name in schema.naming]
        if self._own is not None and "id" in schema.roles:
            names = list(row_names(self._fits, self._own[one])["id"])
        name = next((each for each in names if each is not None and each == each), None)
        texts = {f.name: cells.get(f.name) for f in schema.fields if f.kind == "text"}
        return sheet_of(case, name, texts, self._outcome(one, route), spread[0], labels)

    def case(self, position: int) -> Case:
        """All that is known of the query at this position, for drawing or wording it."""
        one, route, unseen = self._one(position)
        unchanged = None
        if self._unchanged is not None:
            [before] = self._routes(one, self._unchanged)
            found = model_outputs(before.explainer.fit.knn, before.queries, [], before.exclusion)
            unchanged = self._response.restore(self._response.decide(found["estimate"]))[0]
        checks = {name: column[position] for name, column in self._checks.items()}
        own = None if self._own is None else self._own[one]
        return Case(
            self._fits,
            route.explainer,
            route.queries,
            self._own is not None,
            unseen,
            checks | {"query": self._numbers[position]},
            self._neighbors([route], None),
            adjustment_columns(self._fits, [route], None, self._first, numbered=True),
            what_if_columns([route]),
            self._changes,
            unchanged,
            route.explainer.struck_in_vain(route.queries.values, own),
            route.learned_from,
            self._first,
        )

    def __len__(self) -> int:
        return len(self._numbers)

    def __repr__(self) -> str:
        paragraphs = ["\n  ".join(self.sentences(i)) for i in range(min(len(self), PRINTED))]
        return "\n\n".join([*paragraphs, *self._overview()])

    def _repr_html_(self) -> str:
        html = ""
        for position in range(min(len(self), PRINTED)):
            (headline, *lines), grid = self.sentences(position), self.neighbor_grid(position)
            body = "".join(f"<tr>{_each('td', line)}</tr>" for line in grid.lines)
            html += (
                f"<p>{_each('strong', [headline])}</p><ul>{_each('li', lines)}</ul><table>"
                f"<thead><tr>{_each('th', grid.header)}</tr></thead><tbody>{body}</tbody></table>"
            )
        html += _each("p", self._overview())
        # The classes keep a notebook from reading a pair of dollar signs as a formula.
        return f'<div class="nearwise tex2jax_ignore mathjax_ignore">{html}</div>'

    @cached_property
    def _checks(self) -> Columns:
        return check_columns(self._fits, self._response, self._routes(), self._first)

    def _neighbors(self, routes: list[Route], most: int | None, suspects: bool = True) -> Columns:
        columns = neighbor_columns(self._fits, routes, most, self._first, suspects)
        return columns | {"query": columns["query"] - self._first}

    def _routes(self, part: slice = slice(None), queries: Queries | None = None) -> list[Route]:
        queries = (queries or self._queries).take(part)
        if self._left_out is None or self._own is None:
            return self._explainers.routes(self._response, queries)
        return self._left_out.routes(queries, self._own[part])

    def _spread(self, one: slice, route: Route, level: float) -> np.ndarray:
        """(1, classes) probabilities, or a (1, 2) interval as `predict_interval` calibrates it."""
        explainer, queries = route.explainer, route.queries
        estimates = explainer.fit.knn.estimate(queries.values, route.exclusion)
        if self._response.classes:
            return estimates
        # The calibration is in the final model's units, so that one measures the width.
        fit = (explainer.final or explainer).fit
        [(whole, _)] = self._fits.route(self._response, queries, calibrated=True)
        calibrated = replace(fit, calibration=self._fits.calibrator(whole).calibration(whole))
        calibrated.knn = fit.knn
        readout = intervals(self._fits, level)(calibrated)
        around = readout._replace(read=lambda batch, _, size: readout.read(batch, estimates, size))
        excluded = None if self._own is None else excluded_for(fit, self._own[one])
        return model_outputs(fit.knn, queries, [around], excluded)["interval"]

    def _one(self, position: int) -> tuple[slice, Route, dict[str, Any]]:
        """A query's place, its route, and its labels that training lacked."""
        if not (is_whole(position) and -len(self) <= position < len(self)):
            raise invalid("position", position, f"a place among the {len(self):,} rows explained")
        position %= len(self)
        one = slice(position, position + 1)
        unseen = {name: new[position] for name, new in self._unseen.items() if position in new}
        return one, self._routes(one)[0], unseen

    @cached_property
    def _labels(self) -> dict[str, np.ndarray]:
        """The queries' names and free texts as the user's table has them; None where blank."""
        if (frame := self._frame) is None:
            return {}
        schema = self._fits.schema
        names = [*schema.naming, *(field.name for field in schema.fields if field.kind == "text")]
        columns = {n: frame.column(n, as_levels=True) for n in names if n in frame.names}
        return {n: field.restore(codes[self._frame_rows]) for n, (field, codes) in columns.items()}

    def _outcome(self, one: slice, route: Route) -> Any:
        """That of a training row as it stands, or else None."""
        data = route.explainer.fit.data
        if self._own is None or self._changes:
            return None
        known = np.flatnonzero(data.rows == self._own[one])
        return self._response.restore(data.outcomes[known])[0] if len(known) else None

    def _table(self, columns: Columns) -> Any:
        """The user's dataframe, with each query numbered as the row that it is."""
        return result_table(columns | {"query": self._numbers[columns["query"]]}, self._library)

    def _overview(self) -> list[str]:
        if 0 < len(self) <= PRINTED:
            return []
        counts = ", ".join(f"{flag} on {self._checks[flag].sum():,}" for flag in FLAGS)
        return [f"Of all {len(self):,} rows, .checks has {counts}."]


def chosen_rows(name: str, given: Any, count: int, first: int = 0) -> np.ndarray:
    """Positions from one row number, several, or a mask. `first` is the first row's number."""
    rows = np.atleast_1d(given)
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    wanted = f"a row number from {first} to {count - 1 + first:,}"
    if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu"):
        raise invalid(name, given, f"{wanted}, or a list of them")
    if len(bad := rows[(rows < first) | (rows >= count + first)]):
        raise invalid(name, int(bad[0]), wanted)
    return rows.astype(np.int64) - first


def _each(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)
