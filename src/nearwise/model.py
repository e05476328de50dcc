"""`TableModel`: all that can be asked of a fitted table, by Python, the commands or the report.

Each method imports what it needs when it is called, so that a plain prediction starts quickly.
The estimators document the arguments that they pass on.
"""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from msgspec.structs import replace
from narwhals.dependencies import is_dask_dataframe

from nearwise import model_file
from nearwise.data import arguments
from nearwise.data.dataset import Response, join_rows
from nearwise.data.frame import Frame, result_table
from nearwise.data.predictors import no_usable_predictor
from nearwise.data.schema import Queries, Schema
from nearwise.diagnostics.extent import Extent, Unfamiliar
from nearwise.diagnostics.widening import notify_if_widened
from nearwise.errors import InputError, notify
from nearwise.io.files import PathLike
from nearwise.learn.fitset import FitSet, Origin, fit_outputs, nearest_rows
from nearwise.params import Params, Task

if TYPE_CHECKING:
    from nearwise.diagnostics.audit.result import Audit
    from nearwise.diagnostics.explain.explainer import Explainers
    from nearwise.diagnostics.explain.explanation import Explanation
    from nearwise.diagnostics.explain.far import FarCheck
    from nearwise.diagnostics.leaks import Finding
    from nearwise.diagnostics.monitoring import DriftReport
    from nearwise.diagnostics.per_fit import PerFit
    from nearwise.diagnostics.predictions import BatchPredictor
    from nearwise.diagnostics.profile.curves import Curves
    from nearwise.distributed.excerpts import TableExplainer
    from nearwise.distributed.partitioned import Partitioned
    from nearwise.evaluate.experience import Comparison
    from nearwise.evaluate.new_rows import Scored, ToScore
    from nearwise.io import Reading, ReadOptions

Columns = dict[str, Any]
Segments = Sequence[tuple[str, Any]]  # each a name, values or a table, after what to call it


class PartitionedError(InputError, AttributeError):
    """Also an AttributeError, since notebooks look at every attribute of an estimator."""


class TableModel:
    """A model of each target of one table.

    Parameters
    ----------
    fits : FitSet
    library : str
        The dataframe library of the result tables.
    partitioned : Partitioned, optional
        Where the rows are, if they are on a cluster. The fits then hold only a sample of them.
    """

    def __init__(
        self, fits: FitSet, library: str = "polars", partitioned: "Partitioned | None" = None
    ) -> None:
        self._fits, self._library, self._partitioned = fits, library, partitioned

    # Making, saving and opening

    @classmethod
    def fit(cls, X: Any, y: Any, params: Params) -> "TableModel":
        """Learn `y`, which is values or names, from a table of any library."""
        if is_dask_dataframe(X):
            from nearwise.distributed.fitting import fit_dataframe

            partitioned = fit_dataframe(X, y, params)
            return cls(partitioned.fits, "pandas", partitioned)
        from nearwise.learn.cross_validation import splits_from_splitter
        from nearwise.learn.fitting import fit_table

        frame = as_frame(X)
        targets, flat = arguments.targets(frame, y)
        validation = splits_from_splitter(params.validation, frame, X, y, params.group)
        fits = fit_table(frame, targets, replace(params, validation=validation))
        # scikit-learn's classifiers flatten a single column.
        flat |= params.task == "classification" and len(targets) == 1
        return cls(replace(fits, schema=replace(fits.schema, flat=flat)), frame.library)

    @classmethod
    def prepare_file(
        cls,
        reading: "Reading",
        targets: list[str],
        params: Params,
        command: str = "",
        corrected_rows: Iterable[int] = (),
        partitions: Any = None,
    ) -> Callable[[], "TableModel"]:
        """A function that learns from a file. It does not hold the reading, which can be freed.

        The model remembers how the file was read, so that later files are read alike.
        With `partitions`, from `read_on_cluster`, the reading is only of a sample.
        """
        from nearwise.learn.fitting import prepare_fit, varying_columns

        notes, corrected = tuple(reading.notes), tuple(sorted(corrected_rows))
        origin = Origin(Path(reading.name).name, command, notes, reading.formats, corrected)
        if partitions is None:
            frame = as_frame(reading.table, reading.keeping(()).place)
            learn_targets = prepare_fit(frame, [(frame, name) for name in targets], params)

        def fit() -> "TableModel":
            if partitions is None:
                fits, partitioned = learn_targets(), None
                if not any(varying_columns(fit).any() for fit in fits.overall):
                    raise no_usable_predictor()
            else:
                from nearwise.distributed.fitting import fit_partitions

                partitioned = fit_partitions(partitions, targets, params)
                fits = partitioned.fits
            # The model then names no other column of the file.
            used = {*fits.schema.needed, *fits.extras.names}
            inputs = tuple(name for name in fits.schema.inputs if name in used)
            fits.schema = replace(fits.schema, inputs=inputs, flat=len(targets) == 1)
            formats = {n: form for n, form in origin.formats.items() if n in used or n in targets}
            fits.origin = replace(origin, formats=formats)
            return cls(fits, "polars", partitioned)

        return fit

    def add_rows(
        self,
        X: Any,
        y: Any = None,
        weight: Any = None,
        group: Any = None,
        repeats: bool = False,
        command: str = "",
    ) -> "TableModel":
        """Another model, which has these rows as neighbours too. This one is unchanged."""
        from nearwise.diagnostics.staleness import notify_if_refit_is_due
        from nearwise.learn.updating import add_rows

        old, frame = self._whole, as_frame(X).match(self.schema.inputs, self.schema.named)
        targets = arguments.true_outcomes(frame, y, self.responses)
        given = {role: v for role, v in {"weight": weight, "group": group}.items() if v is not None}
        if not frame.height or (fits := add_rows(old, frame, targets, given, repeats)) is old:
            return self
        if command and self.origin.command:
            fits.origin = replace(self.origin, command=f"{self.origin.command} && {command}")
        Unfamiliar(self._extent).add(fits.table.values[self.n_rows :]).notify(of_gaps=False)
        notify_if_refit_is_due(fits)
        return TableModel(fits, self._library)

    def refit_reasons(self) -> list[str]:
        """Why the rows that were added call for a refit, if they do."""
        from nearwise.diagnostics.staleness import refit_reasons

        return refit_reasons(self._fits)

    @classmethod
    def load(cls, path: PathLike, n_jobs: int | None = None, device: str = "cpu") -> "TableModel":
        """Open a model file, or the folder of a model that was fitted on a cluster."""
        if not Path(path).is_dir():
            return cls(model_file.load(path).with_params(n_jobs=n_jobs, device=device))
        from nearwise.distributed import folder

        partitioned = folder.load(path, n_jobs, device)
        return cls(partitioned.fits, "polars", partitioned)

    def save(self, path: PathLike) -> None:
        """Write the model, with its intervals or sets calibrated so that they are quick to use."""
        if self._partitioned:
            from nearwise.distributed import folder

            folder.save(self._partitioned, path)
            return
        from nearwise.evaluate.outcome_check import track_record
        from nearwise.evaluate.uncertainty import calibrate

        model_file.refuse_functions(self.params)
        calibrate(self._fits)
        for response in self.responses:
            track_record(self._fits, response)
        model_file.save(self._fits, path)

    def dumps(self) -> dict[str, Any]:
        """Plain values for a pickle: the model file's bytes, and what a file cannot hold."""
        if self._partitioned:
            raise InputError(
                "A model fitted on a Dask dataframe cannot be pickled or copied, because its rows "
                "are on the workers. Save it to a folder and load that."
            )
        self._fits.inherit_calibrations()
        for name in list(self._fits.record_sources):
            from nearwise.evaluate.outcome_check import track_record

            track_record(self._fits, self._fits.response(name))
        fits, params, file = self._fits, self.params, io.BytesIO()
        unsaved = {"n_jobs": params.n_jobs, "device": params.device}
        if callable(params.weights):
            fits, unsaved["weights"] = fits.with_params(weights="uniform"), params.weights
        model_file.write(fits, file, "The pickle")
        return {"file": file.getvalue(), "library": self._library, "settings": unsaved}

    @classmethod
    def loads(cls, state: Mapping[str, Any]) -> "TableModel":
        """The model that `dumps` gave this state of, in this release or an earlier one."""
        fits = model_file.read(io.BytesIO(state["file"]), "The pickle")
        return cls(fits.with_params(**state["settings"]), state["library"])

    # What was fitted

    @property
    def params(self) -> Params:
        return self._fits.params

    @property
    def schema(self) -> Schema:
        return self._fits.schema

    @property
    def origin(self) -> Origin:
        return self._fits.origin

    @property
    def formats(self) -> dict[str, Any]:
        """How training typed each column. A model fitted in Python knows only their kinds."""
        schema = self.schema
        fields = [*(f for f in schema.fields if not f.sources), *filter(None, [schema.by])]
        kinds = {name: {"type": "number"} for name in schema.needed}  # as exposures and offsets are
        kinds |= {f.name: {"type": "text" if f.has_levels or f.width else f.kind} for f in fields}
        return (kinds if schema.named else {}) | self.origin.formats

    @property
    def responses(self) -> list[Response]:
        return self._fits.responses

    @property
    def n_inputs(self) -> int:
        return len(self.schema.inputs)

    @property
    def input_names(self) -> tuple[str, ...] | None:
        return self.schema.inputs if self.schema.named else None

    @property
    def n_rows(self) -> int:
        """The number of training rows that are held here."""
        return len(self._fits.table)

    @property
    def n_table_rows(self) -> int:
        """The same, with any that are on a cluster."""
        return self._partitioned.totals.table_rows if self._partitioned else self.n_rows

    @property
    def is_partitioned(self) -> bool:
        return self._partitioned is not None

    @property
    def n_neighbors(self) -> list[int]:
        """By response, the k in use."""
        return [int(fit.learned.rule.k) for fit in self._fits.overall]

    def describe(
        self,
        current: Any = None,
        segments: Segments = (),
        X: Any = None,
        detail: Literal["method", "scores", "charts"] = "scores",
        rows: bool = True,
    ) -> Columns:
        """What was done with each column and how well each target is predicted, in plain values.

        `current` and `segments` may name columns of X, the training table, that the model lacks.
        Each `detail` adds to the one before: "method" predicts nothing, and "charts" has all that
        the report shows. Without `rows`, no chart or remark shows a single row.
        """
        from nearwise.diagnostics import description

        if self._partitioned and detail == "scores":
            return description.describe_sample(self._fits, *self._partitioned.summary())
        subjects = description.target_subjects(self._whole, self._comparison(X, current, segments))
        if detail != "charts":
            return description.describe(subjects, self._leaks if detail == "scores" else None, rows)
        from nearwise.diagnostics.charts import describe_with_charts

        return describe_with_charts(subjects, self._leaks, rows)

    def chart(self, name: str, target: str | None = None, **options: Any) -> Any:
        """The plain values of one of `diagnostics.charts.CHARTS`, without paying for the rest."""
        from nearwise.diagnostics.charts import chart

        return chart(self._whole, self._fits.response(target), name, **options)

    @staticmethod
    def neighborhood_chart(explanation: "Explanation", position: int) -> Columns:
        """The plain values of one explained row's prediction and neighbours."""
        from nearwise.diagnostics.charts import neighborhood

        return neighborhood(explanation, position)

    def distance_shares(self) -> np.ndarray:
        """(inputs,) each column's share of the learned distance, averaged over the responses."""
        from nearwise.learn.automatic import importances

        fits = self._fits
        shares = [importances(fit.learned.encoder, fit.knn.data.table) for fit in fits.overall]
        pairs = zip(fits.table.fields, np.mean(shares, axis=0), strict=True)
        by_name = {name: share / len(f.inputs) for f, share in pairs for name in f.inputs}
        return np.array([by_name.get(name, 0.0) for name in self.schema.inputs])

    # Predicting

    def predict(self, X: Any) -> Any:
        """(rows,) or (rows, responses) amounts or labels; lazily for a Dask dataframe."""
        if is_dask_dataframe(X):
            from nearwise.distributed.predicting import predict

            return predict(self._partitioned or self._fits, X)
        queries = self._queries(X)
        return self._side_by_side([self._fits.predict(r, queries) for r in self.responses])

    def predict_proba(self, X: Any) -> list[Any]:
        """By response, (rows, classes) probabilities."""
        if is_dask_dataframe(X):
            from nearwise.distributed.predicting import predict_proba

            return predict_proba(self._partitioned or self._fits, X)
        queries = self._queries(X)
        return [self._fits.estimate(response, queries) for response in self.responses]

    def predict_interval(self, X: Any, level: float) -> np.ndarray:
        from nearwise.evaluate.uncertainty import intervals

        return self._stacked(self._read(X, intervals(self._fits, level), "interval"))

    def predict_quantile(self, X: Any, q: Any) -> np.ndarray:
        from nearwise.evaluate.uncertainty import quantiles

        shares = list(q) if np.ndim(q) else [q]
        found = self._stacked(self._read(X, quantiles(self._fits, shares), "quantiles"))
        return found if np.ndim(q) else found[..., 0]

    def predict_out_of_spec(self, X: Any, lower: float | None, upper: float | None) -> np.ndarray:
        from nearwise.evaluate.uncertainty import out_of_spec

        return self._stacked(self._read(X, out_of_spec(self._fits, lower, upper), "out_of_spec"))

    def predict_set(self, X: Any, level: float) -> list[np.ndarray]:
        from nearwise.evaluate.uncertainty import sets

        return self._read(X, sets(self._fits, level), "set")

    def batch_predictor(self, **wanted: Any) -> "BatchPredictor":
        """For a long table: predictions and all that is `wanted` beside them, from one search."""
        from nearwise.diagnostics.predictions import BatchPredictor

        checks = self._explainers if wanted.get("checks") else self._far_checks
        return BatchPredictor(self._fits, self._extent, lambda fit: checks(fit).readout(), **wanted)

    def training_predictions(self) -> np.ndarray:
        """Each training row predicted out of fold."""
        columns = self.training_prediction_columns().values()
        return self._side_by_side([each["prediction"] for each in columns])

    def training_prediction_columns(self) -> dict[str, Columns]:
        """By response, those predictions with their rates or probabilities."""
        from nearwise.diagnostics.predictions import out_of_fold_columns

        return out_of_fold_columns(self._whole)

    def kneighbors(
        self, X: Any, n_neighbors: int | None, target: str | None
    ) -> tuple[np.ndarray, np.ndarray]:
        response = self._fits.response(target)
        queries = None if X is None else self.schema.search_queries(as_frame(X))
        if self._partitioned and queries is not None:
            from nearwise.distributed.excerpts import kneighbors

            return kneighbors(self._partitioned, queries, n_neighbors)
        return nearest_rows(self._whole, response, queries, n_neighbors)

    def transform(self, X: Any, target: str | None) -> np.ndarray:
        """(rows, coordinates) under the distance of a response's fit on all rows."""
        encoder = self._fits.overall_fit(self._fits.response(target)).learned.encoder
        frame = as_frame(X).match(self.schema.inputs, self.schema.named)
        return encoder.encode(frame.conform(self.schema.fields))

    @property
    def n_coordinates(self) -> int:
        return len(self._fits.overall[0].learned.encoder.owners)

    def is_training_table(self, X: Any) -> bool:
        """Whether X has the training table's rows, in any order."""
        from nearwise.evaluate.new_rows import training_rows

        return training_rows(self._fits, as_frame(X)) is not None

    # Scoring

    def evaluate(self, X: Any = None, y: Any = None, weight: Any = None) -> dict[str, Columns]:
        """By response, every score: of X, or else out of fold."""
        from nearwise.evaluate.metrics import measure
        from nearwise.evaluate.out_of_fold import scored_predictions
        from nearwise.evaluate.outcome_check import OutcomeCheck, as_scores

        fits, checks = self._fits, {r.name: OutcomeCheck(self._fits, r) for r in self.responses}
        if (table := self._to_score(X, y, weight)) is not None:
            scored = list(self._score([table], table, checked=True))
            for part in () if self._partitioned else scored:
                checks[part.response.name].add(part)
            found = [
                join_rows([p.predicted for p in scored if p.response is r]) for r in self.responses
            ]
        elif self._partitioned:
            found = [self._partitioned.held_out]
        else:
            found = [scored_predictions(fits, response) for response in self.responses]
        return {
            name: measure(rows, fit) | as_scores(check.result())
            for (name, check), rows, fit in zip(checks.items(), found, fits.overall, strict=True)
        }

    def scorecards(
        self,
        batches: Iterable[Any],
        y: Any = None,
        weight: Any = None,
        current: Any = None,
        segments: Segments = (),
        whole: Any = None,
        expected: bool = True,
    ) -> list[Columns]:
        """By response, a table's scores beside the baseline's, and the remarks on them.

        `whole` is all the batches as one, if they may be the training table. With `expected`, new
        rows' "outcomes" are set beside the model's track record, which needs its rows to be here.
        """
        from nearwise.diagnostics.description import Scorecard
        from nearwise.evaluate.outcome_check import OutcomeCheck, as_scores

        def to_score(X: Any) -> Any:
            table = self._to_score(X, y, weight)
            return table and table._replace(comparison=self._comparison(X, current, segments))

        compares = current is not None or bool(segments)
        cards = {r.name: Scorecard(self._fits, r, compares) for r in self.responses}
        checks = {r.name: OutcomeCheck(self._fits, r) for r in self.responses}
        for part in self._score(map(to_score, batches), whole and to_score(whole), expected):
            cards[part.response.name].add_batch(part)
            if expected and not self._partitioned:
                checks[part.response.name].add(part)
        results = [card.result() for card in cards.values()]
        for result, check in zip(results, checks.values(), strict=True):
            result["outcomes"] = check.result()
            result["scores"] |= as_scores(result["outcomes"])
        return results

    def truths_and_predictions(self, X: Any, y: Any, weight: Any) -> list[np.ndarray]:
        """Of the rows that can be scored, (rows, responses) amounts or class codes, and weights.

        Training rows are predicted as any others are, which is what scikit-learn's `score` does.
        """
        from nearwise.evaluate.new_rows import read_actual

        frame, responses = as_frame(X), self.responses
        targets = zip(arguments.true_outcomes(frame, y, responses), responses, strict=True)
        actual = np.column_stack([read_actual(*target, response) for target, response in targets])
        weights = (
            np.ones(frame.height)
            if weight is None
            else arguments.weights(frame, weight, self.schema.missing)
        )
        if not (known := ~np.isnan(actual).any(axis=1) & (weights > 0)).any():
            raise InputError(
                "No row has both an outcome and a weight, so there is nothing to score."
            )
        queries = self.schema.queries(frame)
        predicted = np.column_stack([self._fits.decide(each, queries) for each in responses])
        return [actual[known], predicted[known], weights[known]]

    def scores_by_k(self) -> Any:
        from nearwise.evaluate.by_k import score_table

        partitioned = self._partitioned
        return self._table(partitioned.score_table() if partitioned else score_table(self._fits))

    def actual_over_expected(self, X: Any, y: Any, weight: Any, by: Any, target: str | None) -> Any:
        comparison = self._comparison(X, None, [] if by is None else [("by", by)])
        if len(comparison.segments) > 1:
            raise InputError("by must be one column. Ask for a table by each in turn.")
        experience = self._scorecard(X, y, weight, target, comparison).experience
        return self._table(experience.lift() if by is None else experience.segments().popitem()[1])

    def compare(
        self, current: Any, X: Any, y: Any, weight: Any, target: str | None
    ) -> tuple[dict[str, float], Any]:
        from nearwise.evaluate.experience import no_verdict_message

        card = self._scorecard(X, y, weight, target, self._comparison(X, current))
        if not card.assessment.is_comparable:
            notify("not_comparable", no_verdict_message())
        return card.experience.current.scores(), self._table(card.experience.double_lift())

    # Diagnosing

    def leaks(self) -> Any:
        """A table of the reasons to doubt the scores, each with its remedy."""
        from nearwise.diagnostics.leaks import leak_table

        return self._table(leak_table(self._leaks))

    def explain(
        self,
        X: Any = None,
        rows: Any = None,
        target: str | None = None,
        max_listed: int | None = None,
        first: int = 0,
        leave_out: bool = False,
        without: Any = None,
        changes: Mapping[str, Any] | None = None,
    ) -> "Explanation":
        """Explain X, or else the training rows, with rows counted from `first`.

        If X is the training table, its rows are their own neighbours unless `leave_out`.
        """
        from nearwise.diagnostics.explain.changes import with_changes
        from nearwise.diagnostics.explain.explanation import Explanation, chosen_rows
        from nearwise.evaluate.new_rows import training_rows

        fits = self._whole if X is None else self._fits
        response, frame = fits.response(target), None if X is None else as_frame(X)
        queries, own = fits.training_queries(), np.arange(self.n_rows)
        if frame is not None:
            given = self.schema.queries(frame)
            outcomes = {response.name: response.name} if response.name in frame.names else {}
            found = None if self._partitioned else training_rows(fits, frame, outcomes)
            if found is not None and leave_out:
                notify(
                    "training_rows",
                    "This is the training table, so each row is left out of its own prediction.",
                )
                queries, own = queries.take(found), found  # with any corrections
            else:
                queries, own = given, None  # type: ignore[assignment]
            if found is not None and not leave_out:
                notify(
                    "training_rows",
                    "X is the training table, so each row is its own nearest neighbour, as in "
                    "predict(X). Call explain() without X to leave each row out.",
                )
        if rows is not None:
            rows = chosen_rows("row" if first else "rows", rows, len(queries.values), first)
        library = frame.library if frame and frame.named else self._library
        if self._partitioned and frame:
            cases = [queries, with_changes(fits, queries, changes, frame)] if changes else [queries]
            values = np.vstack(
                [each.values if rows is None else each.values[rows] for each in cases]
            )
            explainers = self._table_explainer.explainers(values, without, first)
        else:
            explainers = self._explainers.without(without, first)
        return Explanation(
            explainers.fits,
            response,
            queries,
            own,
            first,
            rows=rows,
            most=max_listed,
            frame=frame,
            library=library,
            explainers=explainers,
            changes=changes,
        )

    def neighbor_columns(self, batches: Iterable[Any], target: str, max_listed: int) -> Columns:
        """The neighbours that `explain` lists, with queries and rows counted from 1."""
        from nearwise.diagnostics.explain.neighbors import neighbor_columns

        fits, queries = self._whole, join_rows([self.schema.queries(as_frame(X)) for X in batches])
        routes = self._explainers.routes(fits.response(target), queries)
        return neighbor_columns(fits, routes, max_listed, first=1)

    def audit(self, target: str | None = None, first: int = 0) -> "Audit":
        from nearwise.diagnostics.audit.result import Audit

        return Audit(self._whole, self._fits.response(target), self._library, first)

    def drift(
        self, batches: Iterable[Any], y: Any, target: str | None, ignore: Sequence[str]
    ) -> "DriftReport":
        """How a table differs from the training rows. Without y, any outcomes in it are used."""
        from nearwise.diagnostics.monitoring import drift_report

        return drift_report(self._whole, target, map(as_frame, batches), y, ignore, self._library)

    def data_value(
        self,
        X: Any = None,
        y: Any = None,
        weight: Any = None,
        target: str | None = None,
        depth: int | str = "auto",
    ) -> Any:
        from nearwise.diagnostics.shapley import data_value

        response = self._whole.response(target)
        rows = self._to_score(X, y, weight)
        return self._table(data_value(self._fits, response, rows, depth))

    def relativities(self, target: str | None = None) -> Any:
        from nearwise.diagnostics.relativities import relativities

        return self._table(relativities(self._whole, self._fits.response(target)))

    def permutation_importance(
        self,
        X: Any = None,
        y: Any = None,
        weight: Any = None,
        target: str | None = None,
        **sampling: Any,
    ) -> Any:
        from nearwise.diagnostics.importance import permutation_importance

        response = self._whole.response(target)
        rows = self._to_score(X, y, weight)
        return self._table(permutation_importance(self._fits, response, rows, **sampling))

    def stress_test(self, target: str | None = None, best: bool = False, **plan: Any) -> Any:
        """Every rule's scores, or only those of the `best` at each level of each problem."""
        from nearwise.diagnostics.stress import best_rules, stress_test

        results = stress_test(self._whole, self._fits.response(target), **plan)
        return self._table(best_rules(results) if best else results)

    # Trying other settings

    def profile(self, case: Any = None, target: str | None = None, level: float = 0.9) -> Any:
        """A table of the case's prediction as each column moves in turn."""
        curves = self._curves(target)
        return self._table(curves.table(curves.profiler.case(case), level))

    def profile_view(
        self,
        case: Any = None,
        target: str | None = None,
        level: float = 0.9,
        nearest: int = 5,
        first: int = 0,
    ) -> Columns:
        """The same in plain values: the whole `case`, its `prediction`, `panels` and `nearest`."""
        from nearwise.wording import plain

        curves = self._curves(target)
        return plain(curves.view(curves.profiler.case(case), level, nearest, first))

    def typical_case(self) -> Columns:
        """By column, the value that a case has unless it is given one."""
        from nearwise.diagnostics.profile.curves import case_values

        profiler = self._curves(None).profiler
        return case_values(profiler, profiler.case(None))

    def optimize(
        self,
        goal: Any = None,
        fixed: Any = None,
        *,
        lower: float | None = None,
        upper: float | None = None,
        of: Any = None,
        target: str | None = None,
        count: int = 5,
        level: float = 0.9,
    ) -> Any:
        """A table of the best settings that the data support."""
        from nearwise.diagnostics.profile.optimum import best_settings

        profiler = self._curves(target).profiler
        wanted = self.goal(goal, of, lower, upper, target)
        case = profiler.case(fixed, strict=True)
        return self._table(best_settings(profiler, wanted, case, count, level))

    def goal(self, goal: Any, of: Any, lower: Any, upper: Any, target: str | None) -> Any:
        """What `optimize` takes these to ask for: its `aim`, a class's `code`, and `limits`."""
        from nearwise.diagnostics.profile.optimum import read_goal

        return read_goal(self._whole.response(target), goal, of, lower, upper)

    def _curves(self, target: str | None) -> "Curves":
        return self._curves_of(self._whole.response(target).name)

    # Costly results, each worked out once

    @cached_property
    def _extent(self) -> Extent:
        if self._partitioned:
            return self._partitioned.extent
        fit = self._fits.overall[0]
        return Extent(fit.data.table, self.params, added=fit.added)

    @cached_property
    def _explainers(self) -> "Explainers":
        from nearwise.diagnostics.explain.explainer import Explainers

        return Explainers(self._whole)

    @cached_property
    def _table_explainer(self) -> "TableExplainer":
        from nearwise.distributed.excerpts import TableExplainer

        assert self._partitioned
        return TableExplainer(self._partitioned)

    @cached_property
    def _far_checks(self) -> "PerFit[FarCheck]":
        """Apart from the explainers, whose imports a plain prediction should not wait for."""
        from nearwise.diagnostics.explain.far import FarCheck
        from nearwise.diagnostics.per_fit import PerFit

        partitioned = self._partitioned
        return PerFit(self._fits, (lambda _: partitioned.far_check) if partitioned else FarCheck)

    @cached_property
    def _curves_of(self) -> Callable[[str], "Curves"]:
        from nearwise.diagnostics.profile.curves import Curves
        from nearwise.diagnostics.profile.profiler import Profiler

        fits, far = self._fits, self._far_checks
        return cache(lambda name: Curves(Profiler(fits, fits.response(name), far)))

    @cached_property
    def _leaks(self) -> dict[str, list["Finding"]]:
        from nearwise.diagnostics.leaks import find_leaks

        return {response.name: find_leaks(self._whole, response) for response in self.responses}

    # Helpers

    @property
    def _whole(self) -> FitSet:
        """The fits, for whatever needs all the training rows."""
        if self._partitioned:
            raise PartitionedError(
                "This needs all the training rows on one machine, but the model was fitted on a "
                "Dask dataframe. It can be scored and saved, and gives the predictions, intervals, "
                "neighbours and explanations of rows that you pass. For anything else, fit on a "
                "sample: X.sample(frac=0.01).compute()."
            )
        return self._fits

    def _queries(self, X: Any) -> Queries:
        queries = self.schema.queries(as_frame(X))
        Unfamiliar(self._extent).add(queries.values).notify()
        notify_if_widened(self._fits, queries)
        return queries

    def _read(self, X: Any, readout: Any, name: str) -> list[np.ndarray]:
        queries = self._queries(X)
        return [fit_outputs(self._fits, r, queries, [readout])[name] for r in self.responses]

    def _to_score(self, X: Any, y: Any, weight: Any) -> "ToScore | None":
        from nearwise.evaluate.new_rows import ToScore

        if X is None:
            if y is not None or weight is not None:
                raise InputError("y and sample_weight describe the rows of X. Pass X as well.")
            return None
        frame = as_frame(X)
        weights = None if weight is None else arguments.weights(frame, weight, self.schema.missing)
        return ToScore(frame, arguments.true_outcomes(frame, y, self.responses), weights)

    def _score(
        self, batches: Iterable["ToScore"], whole: "ToScore | None", checked: bool = False
    ) -> Iterable["Scored"]:
        """If they are to be `checked`, new rows come with their intervals or sets."""
        from nearwise.evaluate.new_rows import as_training_table, score_batches
        from nearwise.evaluate.outcome_check import ranges_to_check

        out_of_fold = as_training_table(self._fits, whole) if whole else None
        ranges = partial(ranges_to_check, self._fits) if checked and not self._partitioned else None
        return out_of_fold or score_batches(self._fits, batches, self.is_partitioned, ranges=ranges)

    def _scorecard(
        self, X: Any, y: Any, weight: Any, target: str | None, comparison: "Comparison"
    ) -> Any:
        from nearwise.diagnostics.description import Scorecard
        from nearwise.evaluate.out_of_fold import scored_predictions

        response = self._whole.response(target)
        card = Scorecard(self._fits, response, compares=True)
        if (table := self._to_score(X, y, weight)) is None:
            return card.add(scored_predictions(self._fits, response), comparison)
        table = table._replace(comparison=comparison)
        for part in self._score([table], table):
            if part.response is response:
                card.add_batch(part)
        return card

    def _comparison(self, X: Any, current: Any, segments: Segments = ()) -> "Comparison":
        from nearwise.evaluate.experience import read_comparison

        if isinstance(X, str):
            raise InputError(
                f"X must be a table, but it is {X!r}. Name a column as in "
                f"actual_over_expected(X, by={X!r}) or compare({X!r}, X)."
            )
        return read_comparison(self._fits, None if X is None else as_frame(X), current, segments)

    def _side_by_side(self, columns: list[np.ndarray]) -> np.ndarray:
        if self.schema.flat:
            return columns[0]
        mixed = len({column.dtype.kind for column in columns}) > 1
        return np.column_stack([column.astype(object) if mixed else column for column in columns])

    def _stacked(self, results: list[np.ndarray]) -> np.ndarray:
        return results[0] if self.schema.flat else np.stack(results, axis=1)

    def _table(self, content: Columns) -> Any:
        return result_table(content, self._library)

    # Before there is a model

    @staticmethod
    def task_of(X: Any, targets: Sequence[str], given: Mapping[str, Any]) -> Task:
        """Whether these columns are classes or amounts, by their values and `given` settings."""
        from nearwise.data.responses import task_of

        return task_of(as_frame(X), targets, given)

    @staticmethod
    def column_roles(X: Any, params: Params) -> tuple[dict[str, str], dict[str, np.ndarray]]:
        """What a model would make of each column, and the blank rows of any that holds codes."""
        from nearwise.diagnostics.description import roles_before_fitting

        return roles_before_fitting(as_frame(X), params)

    @staticmethod
    def similar_rows(
        X: Any, params: Params, k: int, read_queries: Callable[[list[str]], Any] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Distances and rows of the k nearest in X, with no target: of its own rows by default.

        `read_queries` is given the predictors' names, and returns other rows to search for.
        """
        from nearwise.learn.fitting import similar_rows

        return similar_rows(as_frame(X), params, k, read_queries)

    # On a cluster

    @classmethod
    @contextmanager
    def opened(
        cls, path: PathLike, n_jobs: int | None, device: str, scheduler: str | None
    ) -> Iterator["TableModel"]:
        """A saved model, whose estimates are made at the Dask scheduler if one is given."""
        if scheduler is None:
            yield cls.load(path, n_jobs, device)
            return
        from nearwise.distributed.predicting import replicate

        with cls.cluster(scheduler):
            model = cls.load(path, n_jobs, device)
            yield model if model.is_partitioned else cls(replicate(model._fits))

    @staticmethod
    def cluster(scheduler: str, folder: PathLike | None = None) -> Any:
        """A block in which work runs at this address. Any `folder` to save to is checked first."""
        from nearwise.distributed.folder import check_folder
        from nearwise.distributed.tasks import connected

        if folder is not None:
            check_folder(folder)
        return connected(scheduler)

    @staticmethod
    def read_on_cluster(
        location: str,
        seed: int,
        options: "ReadOptions",
        needed: Callable[[str], bool],
        id: str | None,
    ) -> tuple[Any, "Reading"]:
        """The partitions of a Parquet table to fit, and the reading of a sample of them."""
        from nearwise.distributed.parquet import read_parquet

        return read_parquet(location, seed, options, needed, id)

    @staticmethod
    def read_batches_on_cluster(*arguments: Any) -> Iterator["Reading"]:
        """As `io.read_batches`, for Parquet that only the workers can reach."""
        from nearwise.distributed.parquet import read_partitions

        return read_partitions(*arguments)


def as_frame(X: Any, place: Callable[[int], str] | None = None) -> Frame:
    """Any table. `place` names its rows in messages, as by a file's lines."""
    if isinstance(X, Frame):
        return X
    return Frame(X) if place is None else Frame(X, place)


def as_table(columns: Mapping[str, Any]) -> Any:
    """Result columns as a polars frame, in which NaN and None are missing."""
    return result_table(columns, "polars")
