"""The three questions about a prediction: as flags beside it, or as a table with the reasons."""

import numpy as np

from nearwise.diagnostics.explain.evidence import evidence_of
from nearwise.diagnostics.explain.far import far_readout
from nearwise.diagnostics.explain.influence import influence_of
from nearwise.diagnostics.explain.routes import Columns, Route, in_order, routes, row_names
from nearwise.diagnostics.explain.suspects import all_suspects, suspects_near
from nearwise.diagnostics.explain.votes import vote_of
from nearwise.model.cases import Response
from nearwise.model.fit import Fit
from nearwise.model.fitset import FitSet, Queries
from nearwise.model.model import QueryBatch
from nearwise.model.readout import Readout, Results, read_model
from nearwise.rules.voters import Detail

FLAGS = ("suspect_outcome", "far_from_data", "dominated")
_EVIDENCE = ("claims", "exposure", "rate", "standard_error", "credibility")


def flags_readout(fit: Fit) -> Readout:
    """Gives the three FLAGS. The first call for a fit judges every training outcome."""
    suspects, influence, far = all_suspects(fit), influence_of(fit), far_readout(fit)

    def read(batch: QueryBatch, estimates: np.ndarray, exposures: np.ndarray | None) -> Results:
        vote = vote_of(fit.model, batch)
        found = suspects.read(vote) | far.read(batch, estimates, exposures)
        found["dominated"] = influence.dominated(batch, vote, estimates)
        return {flag: found[flag] for flag in FLAGS}

    return Readout(read, [influence.wider], Detail.RUNS)


def check_columns(
    fits: FitSet, response: Response, queries: Queries, own: np.ndarray | None, first: int
) -> Columns:
    """A line per query. docs/explain.md describes the columns; `own` is as in `routes`."""
    found = in_order([_read_checks(route) for route in routes(fits, response, queries, own)])
    estimates, without, plain = found["estimate"], found["without"], found["neighborhood"]
    if queries.exposures is not None:
        without, plain = without * queries.exposures, plain * queries.exposures
    predicted = response.decide(estimates)
    columns = {"query": found["query"], "prediction": response.restore(predicted)}
    removed = {"prediction_without": response.restore(response.decide(without))}
    if response.classes:  # from here on, all three are about the predicted class
        estimates, without, plain = (
            shares[found["query"], predicted] for shares in (estimates, without, plain)
        )
        columns["probability"], removed["probability_without"] = estimates, without
    corrections = estimates - plain
    corrections[np.abs(corrections) <= 1e-12 * np.abs(plain)] = 0
    return (
        columns
        | {name: found[name] for name in (*FLAGS, "neighbors", "effective_neighbors")}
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
    fit = route.fit
    suspects, influence, evidence = suspects_near(route), influence_of(fit), evidence_of(fit)

    def read(batch: QueryBatch, estimates: np.ndarray, _: object) -> Results:
        vote = vote_of(fit.model, batch)
        found = suspects.read(vote) | influence.read(batch, vote, estimates)
        return found | evidence.read(batch, vote)

    far = far_readout(fit, leaving_out=route.exclusion is not None)
    readouts = [Readout(read, [influence.wider], Detail.RUNS), far]
    return read_model(fit.model, route.queries, readouts, route.exclusion) | {
        "query": route.positions
    }
