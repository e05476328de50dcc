"""The same queries under other rules, from one search."""

import numpy as np
from msgspec.structs import replace

from nearwise.diagnostics.explain.routes import Columns, Route, in_order, routes
from nearwise.model.cases import Response
from nearwise.model.fit import Fit
from nearwise.model.fitset import FitSet, Queries
from nearwise.model.model import QueryBatch
from nearwise.model.readout import Readout, Results, read_model
from nearwise.rules.rule import Rule, estimates

_PLAIN = ("mean", "vote", "1/d", "median")  # of the outcomes as they are, with no correction


def what_if_columns(
    fits: FitSet, response: Response, queries: Queries, own: np.ndarray | None
) -> Columns:
    """A line per query and rule, the model's own first. `own` is as in `routes`."""
    return in_order([_try_rules(route) for route in routes(fits, response, queries, own)])


def _other_rules(fit: Fit) -> dict[str, Rule]:
    """The plain rules at the model's k, then the model's rule at other values of k."""
    rule = fit.recipe.rule
    rules = {
        "model": rule,
        "mean": Rule(rule.k, "uniform", "mean", rule.ties),
        "1/d": Rule(rule.k, "distance", "mean", rule.ties),
        "median": Rule(rule.k, "uniform", "median", rule.ties),
    }
    if fit.cases.response.classes:
        rules = {"model": rule, "vote": rules["mean"], "1/d": rules["1/d"]}
    ks = {min(k, len(fit.pool)) for k in (1, 3, 5, rule.k // 2, 2 * rule.k)} - {0, rule.k}
    return rules | {f"k={k}": replace(rule, k=k) for k in sorted(ks)}


def _try_rules(route: Route) -> Columns:
    model, response = route.fit.model, route.fit.cases.response
    named = _other_rules(route.fit)
    rules = list(named.values())

    def estimate(name: str, batch: QueryBatch) -> np.ndarray:
        if name in _PLAIN:
            return next(estimates([named[name]], batch.voters, model.training, batch.matrix))
        return next(model.estimates([named[name]], batch))

    def read(batch: QueryBatch, own: np.ndarray, exposures: np.ndarray | None) -> Results:
        tried = [estimate(name, batch) for name in named]
        predictions = np.column_stack([response.decide(each) for each in tried])
        if not response.classes:
            return {"prediction": predictions * (1 if exposures is None else exposures[:, None])}
        chosen = np.arange(len(own)), response.decide(own)
        probabilities = np.column_stack([each[chosen] for each in tried])
        return {"prediction": predictions, "probability": probabilities}

    found = read_model(model, route.queries, [Readout(read, rules)], route.exclusion)
    count = len(route.positions)
    columns = {
        "query": np.repeat(route.positions, len(rules)),
        "rule": np.tile(list(named), count),
        "k": np.tile([rule.k for rule in rules], count),
        "prediction": response.restore(found["prediction"].ravel()),
    }
    return columns | ({"probability": found["probability"].ravel()} if response.classes else {})
