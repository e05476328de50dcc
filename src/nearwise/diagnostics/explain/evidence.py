"""How much a neighbourhood amounts to, and what it says before any correction."""

import numpy as np

from nearwise.diagnostics.explain.trend import detrended_batch
from nearwise.diagnostics.explain.votes import Vote
from nearwise.diagnostics.run_sums import RunSums
from nearwise.model.fit import Fit, once_per_fit
from nearwise.model.model import QueryBatch
from nearwise.model.readout import Results
from nearwise.rules import robust, summaries
from nearwise.rules.rule import credibility_of


class Evidence:
    """Reads the size and the summary of each query's vote."""

    def __init__(self, fit: Fit) -> None:
        self._fit, model = fit, fit.model
        outcomes, cases = model.training.outcomes, model.cases
        self._centre = np.average(outcomes.values, weights=outcomes.masses)
        centred = outcomes.values - self._centre
        self._moments = [RunSums(outcomes.masses**2 * centred**p, model) for p in range(3)]
        self._variance = np.mean(outcomes.masses * centred**2)  # of a row of mass 1
        self._unit_exposure = None  # of such a row
        if cases.exposures is not None:
            self._unit_exposure = np.average(cases.exposures, weights=cases.weights)

    def read(self, batch: QueryBatch, vote: Vote) -> Results:
        """The summary, "neighborhood", is per unit of exposure, or (m, classes) shares."""
        squares = [vote.factors**2 * sums(vote.starts, vote.counts) for sums in self._moments]
        concentration = vote.total(squares[0])
        results = {
            "neighborhood": self._summary(batch, vote),
            "neighbors": vote.total(vote.counts).astype(np.int64),
            "effective_neighbors": 1 / np.where(concentration > 0, concentration, np.inf),
        }
        if self._fit.model.training.n_classes:
            return results
        means = vote.total(vote.weights * vote.values)
        shifts = (means - self._centre)[vote.queries]
        scatter = vote.total(squares[2] - 2 * shifts * squares[1] + shifts**2 * squares[0])
        several = (concentration > 0) & (concentration < 1 - 1e-12)
        errors = np.sqrt(scatter.clip(0) / np.where(several, 1 - concentration, np.nan))
        if self._unit_exposure is None:
            return results | {"standard_error": errors}
        support = summaries.support(batch.voters, vote.weighting)
        exposures = support * self._unit_exposure
        with np.errstate(divide="ignore", invalid="ignore"):  # no row may be used
            # Neighbours without a claim agree exactly, and yet their rate is not certain.
            errors = np.where((means != 0) & several, errors, np.sqrt(self._variance / support))
            counted = summaries.support(detrended_batch(self._fit, batch).voters, vote.weighting)
            credibility = np.nan_to_num(credibility_of(counted, self._fit.recipe.rule))
        return results | {
            "claims": means * exposures,
            "exposure": exposures,
            "rate": np.where(support > 0, means, np.nan),
            "standard_error": np.where(support > 0, errors, np.nan),
            "credibility": credibility,
        }

    def _summary(self, batch: QueryBatch, vote: Vote) -> np.ndarray:
        training, name = self._fit.model.training, self._fit.model.recipe.rule.summary
        voters, prior = batch.voters, training.prior
        if training.n_classes:
            return summaries.vote(voters, vote.weighting, prior)
        if name in robust.ROBUST:
            kind = robust.ROBUST.index(name)
            return robust.summarise(voters, vote.weighting, training.outcomes, kind, prior[0])
        return summaries.mean(voters, vote.weighting, prior[0])


evidence_of = once_per_fit(Evidence)
