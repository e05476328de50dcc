"""Two tables about predictions: their flags with the reasons, and what other rules would give.

`Explanation.checks` and `Explanation.what_if` describe the columns.
"""

import numpy as np
from msgspec.structs import replace

from nearwise.data.dataset import Response, to_amounts
from nearwise.diagnostics.explain.explainer import FLAGS, Route, in_order
from nearwise.diagnostics.explain.votes import Columns, row_names, trend_correction, vote_of
from nearwise.diagnostics.widening import applied_limits
from nearwise.knn.model import QueryBatch
from nearwise.knn.rule import Rule, estimates
from nearwise.knn.voters import Detail
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import BatchOutput, FitSet, Results, model_outputs

_EVIDENCE = ("claims", "exposure", "rate", "standard_error", "credibility")
_PLAIN = ("mean", "vote", "1/d", "median")  # of the outcomes as they are, with no correction
_ROUNDING = 1e-12  # a relative difference that is no correction


def check_columns(fits: FitSet, response: Response, routes: list[Route], first: int) -> Columns:
    """A line per query. `first` is the number of the first training row."""
    found = in_order([_read_checks(route) for route in routes])
    estimates, without, plain = found["estimate"], found["without"], found["neighborhood"]
    predicted = response.decide(estimates)
    columns = {"query": found["query"], "prediction": response.restore(predicted)}
    removed = {"prediction_without": response.restore(response.decide(without))}
    if response.classes:  # from here on, all three are about the predicted class
        estimates, without, plain = (
            shares[found["query"], predicted] for shares in (estimates, without, plain)
        )
        columns["probability"], removed["probability_without"] = estimates, without
    corrections = estimates - plain
    corrections[np.abs(corrections) <= _ROUNDING * np.abs(plain)] = 0
    return (
        columns
        | {name: found[name] for name in (*FLAGS, "neighbors", "effective_neighbors")}
        | {name: found[name] for name in ("widened", "within_km", "within_days") if name in found}
        | {"neighborhood": plain, "correction": corrections}
        | {name: found[name] for name in _EVIDENCE if name in found}
        | {name: found[name] for name in ("suspect_weight", "distant", "distance")}
        | {"distance_limit": found["distance_limit"]}
        | {"outside": np.array([*fits.table.names, None], dtype=object)[found["outside"]]}
        | row_names(fits, found["influential_row"], first, "influential_")
        | {"influential_weight": found["influential_weight"]}
        | removed
    )


def _read_checks(route: Route) -> Columns:
    explainer, positions, queries, exclusion, _ = route
    model, influence, evidence = explainer.fit.knn, explainer.influence, explainer.evidence
    suspects = explainer.suspects_near(queries.values, exclusion)

    def read(batch: QueryBatch, estimates: np.ndarray, exposures: np.ndarray | None) -> Results:
        vote = vote_of(model, batch)
        found = suspects.read(vote) | influence.read(batch, vote, estimates)
        found |= evidence.read(batch, vote)
        if trend_correction(explainer.fit):  # which changes the weights
            means = explainer.shares.mean_votes(batch, vote)
            found["neighborhood"] = np.where(found["neighbors"], means, found["neighborhood"])
        if exposures is not None:
            found |= {name: found[name] * exposures for name in ("without", "neighborhood")}
        return found

    far = explainer.far.readout(leaving_out=exclusion is not None)
    readouts = [BatchOutput(read, [influence.wider], Detail.RUNS), far]
    limits = applied_limits(explainer.fit, queries, exclusion)
    return model_outputs(model, queries, readouts, exclusion) | limits | {"query": positions}


def what_if_columns(routes: list[Route]) -> Columns:
    """A line per query and rule, the model's own first."""
    return in_order([_try_rules(route) for route in routes])


def largest_k_tried(rule: Rule) -> int:
    """By any check of a prediction under this rule."""
    return max(_other_ks(rule))


def _other_ks(rule: Rule) -> tuple[int, ...]:
    return 1, 3, 5, rule.k // 2, 2 * rule.k


def _other_rules(fit: Fit) -> dict[str, Rule]:
    """The plain rules at the model's k, then the model's rule at other values of k."""
    rule = fit.learned.rule
    rules = {
        "model": rule,
        "mean": Rule(rule.k, "uniform", "mean", rule.ties),
        "1/d": Rule(rule.k, "distance", "mean", rule.ties),
        "median": Rule(rule.k, "uniform", "median", rule.ties),
    }
    if fit.data.response.classes:
        rules = {"model": rule, "vote": rules["mean"], "1/d": rules["1/d"]}
    ks = {min(k, len(fit.pool)) for k in _other_ks(rule)} - {0, rule.k}
    return rules | {f"k={k}": replace(rule, k=k) for k in sorted(ks)}


def _try_rules(route: Route) -> Columns:
    fit = route.explainer.fit
    model, response, named = fit.knn, fit.data.response, _other_rules(fit)
    rules = list(named.values())

    def estimate(name: str, batch: QueryBatch) -> np.ndarray:
        if name in _PLAIN:
            return next(estimates([named[name]], batch.voters, model.training, batch.matrix))
        return next(model.estimates([named[name]], batch))

    def read(batch: QueryBatch, own: np.ndarray, exposures: np.ndarray | None) -> Results:
        tried = [estimate(name, batch) for name in named]
        predictions = np.column_stack([response.decide(each) for each in tried])
        if not response.classes:
            return {"prediction": to_amounts(predictions, exposures)}
        chosen = np.arange(len(own)), response.decide(own)
        probabilities = np.column_stack([each[chosen] for each in tried])
        return {"prediction": predictions, "probability": probabilities}

    found = model_outputs(model, route.queries, [BatchOutput(read, rules)], route.exclusion)
    count = len(route.positions)
    columns = {
        "query": np.repeat(route.positions, len(rules)),
        "rule": np.tile(list(named), count),
        "k": np.tile([rule.k for rule in rules], count),
        "prediction": response.restore(found["prediction"].ravel()),
    }
    return columns | ({"probability": found["probability"].ravel()} if response.classes else {})
