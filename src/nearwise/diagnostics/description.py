"""A fit in plain values, which `fit --json` prints and the report and notebooks show.

A `Subject` is a target, or one `by` group of it, with its out-of-fold predictions. A `Scorecard`
sets predictions against the baseline's. `charts` adds the costlier numbers that figures need.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec.structs import asdict, replace

from nearwise import __version__
from nearwise.data.dataset import TEST, Response
from nearwise.data.frame import Frame
from nearwise.data.missing_codes import find_missing_codes
from nearwise.data.places import found_pairs
from nearwise.data.predictors import LEFT_OUT, column_roles, notify_of_roles
from nearwise.data.roles import looks_like_codes
from nearwise.data.sampling import sample_rows
from nearwise.data.table import Column, Field, label_of
from nearwise.data.text import looks_like_text
from nearwise.diagnostics.leaks import Finding
from nearwise.diagnostics.remarks import (
    Assessment,
    ScoredBatch,
    aim_in_words,
    answer_in_words,
    baseline_in_words,
    remarks,
)
from nearwise.diagnostics.times import time_use
from nearwise.errors import InputError, listed, notify, option
from nearwise.evaluate.by_k import as_good_ks, best_k, reported_splits, split_scores
from nearwise.evaluate.experience import Comparison, Experience
from nearwise.evaluate.metrics import aimed_score, is_priced, measure, measure_groups
from nearwise.evaluate.new_rows import Scored
from nearwise.evaluate.out_of_fold import scored_predictions
from nearwise.knn.curves import LearnedEncoder
from nearwise.knn.rule import Rule
from nearwise.learn.cross_validation import sample
from nearwise.learn.fit import OVERALL, Fit
from nearwise.learn.fitset import FitSet
from nearwise.learn.fitting import textbook_twin, varying_columns
from nearwise.learn.losses import loss_name
from nearwise.learn.nested_cv import OuterFold, Predictions
from nearwise.learn.notices import crowded_columns
from nearwise.learn.textbook import candidate_rules, scaled_model, sweep
from nearwise.model_file import attributes
from nearwise.params import LOSSES, Params
from nearwise.wording import plain

Values = dict[str, Any]
Leaks = Mapping[str, Sequence[Finding]]  # by target

# From this size, what is set beside an automatic model's scores would take longer than its fit. So
# a sample is scored at each k, and the textbook model chooses its k once, on few rows.
LARGE_ROWS = 250_000
ROWS_AT_EACH_K, _ROWS_CHOOSING_K = 5_000, 2_000
_MACHINE_SETTINGS = ("n_jobs", "device")  # they change no result
_ROLE_USES = {
    "id": "names the rows",
    "by": "a model for each value",
    "weight": "case weight",
    "group": "group, kept together in validation",
    "time": "time order for validation",
    "split": "marks training, validation and test rows",
    "exposure": "exposure",
    "offset": "offset",
}
_SCALINGS = {
    "standard": ", standardised",
    "robust": ", scaled by its quartiles",
    "range": ", scaled to 0-1",
    "rank": ", ranked",
    "none": ", unscaled",
}
_SUMMARIES = {"trimmed": "trimmed mean", "huber": "Huber mean", "linear": "local linear fit"}


@dataclass
class Subject:
    """A target on all rows, or one `by` group of it, whose `whole` is then the former."""

    fits: FitSet
    fit: Fit
    comparison: Comparison = Comparison()  # noqa: RUF009 - a tuple
    whole: "Subject | None" = None

    @property
    def response(self) -> Response:
        return self.fit.data.response

    @cached_property
    def groups(self) -> list["Subject"]:
        """The groups that have a model of their own, the largest first."""
        if self.whole:
            return []
        groups = [
            Subject(self.fits, fit, self.comparison, self)
            for fit in self.fits.fits
            if fit.group != OVERALL and fit.data.response.name == self.response.name
        ]
        return sorted(groups, key=lambda group: -len(group.fit.data))

    @cached_property
    def predicted(self) -> Predictions:
        """The rows of the headline scores."""
        if self.whole:
            return self._own_rows(self.whole.predicted)
        return scored_predictions(self.fits, self.response)

    @cached_property
    def textbook(self) -> Predictions | None:
        """The default textbook model's predictions, if this is an automatic one."""
        if self.whole:
            return self.whole.textbook and self._own_rows(self.whole.textbook)
        if not self.fit.params.automatic:
            return None
        if len((fits := self.fits).table) >= LARGE_ROWS:
            twins = tuple(_quick_twin(each.fit) for each in (self, *self.groups))
            predicted = scored_predictions(replace(fits, fits=twins), self.response)
            for twin in twins:
                del twin.out_of_fold  # a cycle, which would keep the index in memory
            return predicted
        return scored_predictions(textbook_twin(fits), self.response)

    @cached_property
    def fit_for_k(self) -> Fit:
        """The fit whose held-out rows are scored at each k."""
        if self.fit.params.automatic and len(self.fits.table) >= LARGE_ROWS:
            return with_smaller_folds(self.fit, ROWS_AT_EACH_K / len(self.fits.table))
        return self.fit

    def _own_rows(self, predicted: Predictions) -> Predictions:
        places, is_there = predicted.locate(self.fit.data.rows)
        return predicted.take(places[is_there])


def with_smaller_folds(fit: Fit, share: float) -> Fit:
    """The same models, not yet calibrated, with about this share of the rows to be tried on."""
    data, folds, smaller = fit.data, fit.out_of_fold.folds, replace(fit, calibration=None)
    size = math.ceil(share * len(data) / max(1, len(folds)))

    def fewer(test: np.ndarray) -> np.ndarray:
        return test[sample_rows(size, data.table.values[test], data.outcomes[test])]

    smaller.knn = fit.knn
    smaller.out_of_fold.folds = [fold._replace(test=fewer(fold.test)) for fold in folds]
    return smaller


def _quick_twin(fit: Fit) -> Fit:
    """The textbook model, for the same folds. Its k is chosen once, on few other rows."""
    params, data, folds = fit.params.as_textbook(), fit.data, fit.out_of_fold.folds
    rules = candidate_rules(data, fit.splits, params)
    knn = scaled_model(data.take(fit.pool), rules[0], params)
    few = sample(knn.data, _ROWS_CHOOSING_K, params.random_state)
    scored = np.concatenate([data.rows[:0], *(data.rows[fold.test] for fold in folds)])
    others = np.flatnonzero(~np.isin(few.rows, scored))
    knn = knn.with_rule(sweep([(knn, few.take(others) if len(others) else few)], rules).best())
    twin = Fit(params, data, fit.splits, knn.learned, fit.group)
    twin.knn = knn
    twin.out_of_fold.folds = [OuterFold(knn.learned, fold.test) for fold in folds]
    return twin


class Scorecard:
    """One response's scores beside the baseline's, added up batch by batch.

    It has tables of actual over expected if it `compares`, or if the whole model is of prices.
    """

    def __init__(
        self, fits: FitSet, response: Response, compares: bool, group: Fit | None = None
    ) -> None:
        overall = fits.overall_fit(response)
        self._fit = group or overall
        self.assessment = Assessment(fits, self._fit)
        self._is_priced = compares or (is_priced(fits) and group is None)
        if self._is_priced:
            self.experience = Experience(overall)

    def add(
        self, predicted: Predictions, comparison: Comparison, source: ScoredBatch | None = None
    ) -> Self:
        self.assessment.add(predicted, source)
        if self._is_priced and len(predicted.rows):
            self.experience.add(predicted, comparison)
        return self

    def add_batch(self, part: Scored) -> Self:
        source = ScoredBatch(part.table.frame, part.start, is_new=part.training_rows is None)
        return self.add(part.predicted, part.table.comparison, source)

    def result(
        self,
        textbook: dict[str, float] | None = None,
        leaks: Sequence[Finding] = (),
        rows: bool = True,
    ) -> Values:
        """Plain values. Without `rows`, the remarks name no row."""
        assessed, response, params = self.assessment, self._fit.data.response, self._fit.params
        rivals = {"textbook": textbook} if textbook else {}
        result: Values = {
            "target": response.name,
            "model": "automatic" if params.automatic else "textbook",
            "scores": assessed.model.scores(),
            "baseline": assessed.baseline.scores(),
            "beats_baseline": assessed.model.beats_baseline(),
        }
        if score := aimed_score(assessed.fits, self._fit):
            result["aim"] = {"score": score, "message": aim_in_words(assessed)}
        if response.classes:
            order = response.order
            result["classes"] = [response.classes[code] for code in order]
            result["confusion"] = assessed.model.confusion[np.ix_(order, order)]
            result["weighs_mistakes"] = "aim" in result
        if len(response.classes) == 2:
            result["positive"] = response.classes[response.positive]
        if self._is_priced:
            experience = self.experience
            result |= {"lift": experience.lift(), "segments": experience.segments()}
            if experience.current.count:
                rivals["current"] = experience.current.scores()
                result["comparable"] = assessed.is_comparable
                result["double_lift"] = experience.double_lift()
        result["answer"] = answer_in_words(assessed, result.get("lift"))
        said = [asdict(remark) for remark in remarks(assessed, rivals, leaks, rows)]
        return plain(result | rivals | {"remarks": said})


def describe(subjects: Sequence[Subject], leaks: Leaks | None, rows: bool = True) -> Values:
    """The columns' uses and one target's results or, under "targets", a list of several's.

    Without `leaks`, there are no scores either, and nothing is predicted.
    Without `rows`, no row is named.
    """
    fits, current = subjects[0].fits, subjects[0].comparison.current
    if codes := [name for name in fits.table.names if looks_like_codes(fits.table.column(name))]:
        notify(
            "possible_codes",
            f"{listed(codes)} may hold codes, which count as quantities unless you pass "
            f"{option('categorical', codes[:8])}.",
            columns=codes,
        )
    uses = column_uses(fits)
    if current:
        uses.setdefault(current.field.name, "the current model, to compare with")
    merged = {name: field.name for field in fits.table.fields for name in field.sources}
    inputs = [merged.get(name, name) for name in fits.schema.inputs]
    names = [*inputs, *uses, *(fits.params.exclude or ())]
    head = {
        "file": fits.origin.name,
        "rows": len(fits.table),
        "predictors": len(fits.table.fields),
        "columns": {name: uses.get(name, "left out as asked") for name in names},
    }
    targets = [_method(subject) for subject in subjects]
    if leaks is not None:
        for target, subject in zip(targets, subjects, strict=True):
            target |= _results(subject, leaks[subject.response.name], rows)
    return plain(head | (targets[0] if len(targets) == 1 else {"targets": targets}))


def target_subjects(fits: FitSet, comparison: Comparison) -> list[Subject]:
    return [Subject(fits, fit, comparison) for fit in fits.overall]


def describe_group(subject: Subject, rows: bool) -> Values:
    """As for a target, less the leaks and scores by k. A group may have no scores at all."""
    name = subject.fits.role_field("by").levels[subject.fit.group]
    card = _scorecard(subject, (), rows) if len(subject.predicted.rows) else {}
    return {"group": name} | _method(subject) | card


def _method(subject: Subject) -> Values:
    """How a subject is predicted and validated."""
    fits, fit, response = subject.fits, subject.fit, subject.response
    in_use = [each.fit.learned for each in subject.groups or [subject]]
    result = {
        "target": response.name,
        "task": fit.params.task,
        "model": "automatic" if fit.params.automatic else "textbook",
        "k": fit.learned.rule.k,
        "rule": {
            key: getattr(fit.learned.rule, name)
            for key, name in attributes(Rule).items()
            if key != "k"
        },
        "in_words": rule_in_words(fit),
        "loss": loss_name(response, fit.params),
        "validation": fit.splits.description,
        "separation": fit.data.separation,
        "method": {
            "usable_rows": len(fit.data),
            "training_rows": len(fit.pool),
            "added_rows": fit.added,
            "within": fit.params.within,
            "group_models": len(subject.groups),
            "trend": any(each.correction and each.correction.strength for each in in_use),
            "shrinkage": any(each.rule.credibility for each in in_use),
            "k_was_given": fit.params.n_neighbors != "auto",
            "nested_folds": fit.params.automatic and fit.splits.leaves_one_out,
            "test_rows": len(fits.overall_fit(response).splits.rows(TEST)),
            "groups_in_time": fit.data.has_groups_in_time,
            "priced": any(subject.comparison) or is_priced(fits),
            "exposure": fits.schema.roles.get("exposure", ""),
            "loss_score": loss_score(fit),
            "baseline": baseline_in_words(fits, fit),
        },
    }
    return result | ({"by": fits.schema.roles["by"]} if "by" in fits.schema.roles else {})


def _results(subject: Subject, leaks: Sequence[Finding], rows: bool) -> Values:
    fits, fit = subject.fits, subject.fit
    card = _scorecard(subject, leaks, rows)  # first, so that two large indexes are not held at once
    result = scores_by_k(subject) | card
    said = {remark["kind"] for remark in result["remarks"]}
    result["findings"] = [leak.as_dict() for leak in leaks if leak.kind in said]
    if "by" in fits.schema.roles:
        result["groups"] = measure_groups(fits, fit, subject.predicted)
    return result


def _scorecard(subject: Subject, leaks: Sequence[Finding], rows: bool) -> Values:
    fits, response, comparison = subject.fits, subject.response, subject.comparison
    card = Scorecard(fits, response, any(comparison), subject.fit if subject.whole else None)
    textbook = None
    if subject.textbook and len(subject.textbook.rows):
        textbook = measure(subject.textbook, fits.overall_fit(response))
    return card.add(subject.predicted, comparison).result(textbook, leaks, rows)


def scores_by_k(subject: Subject) -> Values:
    fit = subject.fit_for_k
    by_k = {split: split_scores(fit, split) for split in reported_splits(fit)}
    return {"best_k": best_k(fit), "as_good_k": as_good_ks(fit), "by_k": by_k}


def loss_score(fit: Fit) -> str:
    """The named score that the fit's loss amounts to, or else "loss"."""
    loss = loss_name(fit.data.response, fit.params)
    if fit.params.class_weight or (loss == "error" and fit.data.response.costs is not None):
        return "loss"
    return LOSSES[fit.params.task][loss][1]


def describe_sample(fits: FitSet, rows: int, partitions: int, predicted: Predictions) -> Values:
    """Of a model on a cluster, from the out-of-fold predictions of a sample of its rows."""
    [fit] = fits.fits
    card = Scorecard(fits, fit.data.response, False).add(predicted, Comparison())
    return {
        "file": fits.origin.name,
        "rows": rows,
        "partitions": partitions,
        "k": fit.learned.rule.k,
        "in_words": rule_in_words(fit),
        **card.result(rows=False),  # its rows are numbered within the sample
    }


def roles_before_fitting(
    frame: Frame, params: Params
) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    """Each column's role in words and, if it holds codes for missing, its blank rows."""
    columns = {}
    for name in frame.names:
        with suppress(InputError):
            columns[name] = frame.predictor(name)
    rows = np.arange(frame.height)
    texts = [name for name, column in columns.items() if looks_like_text(column)]
    settled = [*texts, *(params.as_number or ())]
    roles = column_roles(frame, list(columns.values()), [], rows, settled)
    # The words say why a column is left out, so only the codes need a note.
    notify_of_roles({}, [name for name, role in roles.items() if role == "code"])
    words = dict.fromkeys(frame.names, "unusable")
    for name, role in roles.items():
        if role != "as typed" and not np.isnan(columns[name].values).all():
            del columns[name]
            reason = LEFT_OUT.get(role, "").removeprefix("it ")
            words[name] = f"left out: {reason}" if reason else "category"
    codes, blanks = find_missing_codes(list(columns.values()), params.not_missing or ()), {}
    for name, column in columns.items():
        columns[name] = column = column.with_missing(codes.get(name, ()))
        words[name] = "free text" if name in texts else _likely_use(column)
        if name in codes:
            blanks[name] = np.flatnonzero(np.isnan(column.values))
    for north, east in found_pairs(columns, rows, params.as_number or ()):
        words[north], words[east] = f"place, with {east}", f"part of the place, with {north}"
    return words, blanks


def _likely_use(column: Column) -> str:
    field, values = column
    if (blank := np.isnan(values)).all():
        return "adds nothing: empty"
    if field.width:
        return f"vector of {field.width:,} numbers"
    if np.nanmin(values) == np.nanmax(values) and not (field.has_levels and blank.any()):
        return "adds nothing: constant"
    if looks_like_codes(column):
        return "quantity, or --categorical if codes"
    roles = {"number": "quantity", "date": "elapsed time", "ordered": "ordered category"}
    return roles.get(field.kind, "category")


def column_uses(fits: FitSet) -> dict[str, str]:
    """What was done with each column, by the model of any target or group."""
    uses = {name: f"left out: {reason}" for name, reason in fits.schema.left_out.items()}
    uses |= {name: _ROLE_USES[role] for role, name in fits.schema.roles.items()}
    gaps = np.isnan(fits.table.heads).sum(axis=0)
    crowded = (pair for fit in fits.overall for pair in crowded_columns(fit).items())
    pooled = {name for name, (_, count) in crowded if count > 1}
    varies = np.any([varying_columns(fit) for fit in fits.overall], axis=0)
    for position, (field, missing) in enumerate(zip(fits.table.fields, gaps, strict=True)):
        if not varies[position]:
            use = "adds nothing: it is " + ("empty" if missing == len(fits.table) else "constant")
        else:
            use = _predictor_use(field, fits.params, missing, field.name in pooled)
            if field.terms and not any(fit.learned.encoder.reads(position) for fit in fits.fits):
                use += "; its words are not used"
            if field.is_quantity:
                use += time_use(fits.fits, position)
        if field.name == fits.schema.roles.get("time"):
            use += f"; also the {_ROLE_USES['time']}"
        uses[field.name] = use
    for response in fits.responses:
        classes = f", {len(response.classes):,} classes" if response.classes else ""
        uses[response.name] = "target" + classes
    return uses


def _predictor_use(field: Field, params: Params, missing: int, is_pooled: bool) -> str:
    if field.has_levels:
        kind = "ordered category" if field.kind == "ordered" else "category"
        use, gaps = f"{kind}, {len(field.levels):,} levels", ""
        if is_pooled:
            use += ", the rarest pooled"
    elif field.width:
        use, gaps = "free text" if field.terms else f"vector of {field.width:,} numbers", ""
    else:
        use = {"date": "date, as elapsed time", "place": "place"}.get(field.kind, "number")
        gaps = "" if params.automatic else ", set to the centre"
        if field.is_quantity and not params.automatic:
            use += _SCALINGS[params.scale]
    return f"{use}; {missing:,} missing{gaps}" if missing else use


def rule_in_words(fit: Fit) -> str:
    """Such as "the median of the 7 nearest rows, with distance weights"."""
    rule = fit.learned.rule
    summary = _SUMMARIES.get(rule.summary, rule.summary)
    if rule.summary == "mean" and fit.data.response.classes:
        summary = "vote"
    words = f"the {summary} of the {rule.k:,} nearest rows" if rule.k > 1 else "the nearest row"
    if rule.weights != "uniform":
        words += f", with {'custom' if callable(rule.weights) else rule.weights} weights"
    if isinstance(fit.learned.encoder, LearnedEncoder):
        words += ", under a learned distance"
    if (correction := fit.learned.correction) is not None and correction.strength:
        words += ", corrected by a trend"
    toward = "the overall figure" if getattr(correction, "level", None) is None else "that trend"
    return f"{words}, shrunk toward {toward}" if rule.credibility else words


def provenance(fits: FitSet, rows: bool) -> Values:
    """How the file was read, and how to make the model again.

    The reader's notes quote cells, which may be a row's or those of a column that has no role.
    """
    used = {*fits.schema.needed, *fits.extras.names, *(each.name for each in fits.responses)}
    notes, withheld = fits.origin.shareable_notes(rows, used)
    command, beside = fits.origin.command, set(fits.schema.roles.values()) - {*fits.schema.inputs}
    return {
        "version": __version__,
        "notes": notes,
        "notes_withheld": withheld,
        "command": command or python_call(fits),
        "omits_values": bool(beside) and not command,
        "settings": {
            name: _as_code(value)
            for name, value in asdict(fits.params).items()
            if value is not None and name not in _MACHINE_SETTINGS
        },
    }


def python_call(fits: FitSet) -> str:
    """The estimator, with the settings that differ from its defaults, and its `fit`."""
    params, splits = fits.params, fits.overall[0].splits
    unsaid = (*_MACHINE_SETTINGS, "validation", "weight", "group")
    given = {name: _as_code(v) for name, v in params.changed().items() if name not in unsaid}
    roles = {
        role: repr(name) if name in fits.schema.inputs else "..."
        for role, name in fits.schema.roles.items()
    }
    passed = {"sample_weight": roles.pop("weight", None), "groups": roles.pop("group", None)}
    if splits.setting or not splits.leaves_one_out or "split" in roles:
        given["validation"] = roles.pop("split", str(splits.setting or "..."))
    family = "AutoKNN" if params.automatic else "KNN"
    kind = "Classifier" if params.task == "classification" else "Regressor"
    arguments = ", ".join(f"{name}={value}" for name, value in (roles | given).items())
    extras = "".join(f", {name}={value}" for name, value in passed.items() if value)
    return f"nearwise.{family}{kind}({arguments}).fit(X, y{extras})"


def _as_code(value: Any) -> str:
    if isinstance(value, float):
        return label_of(value)
    return getattr(value, "__name__", "a function") if callable(value) else repr(value)
