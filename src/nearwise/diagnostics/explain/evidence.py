"""How far a vote can be relied on: the weight of its suspect outcomes, its size and its scatter."""

import numpy as np
from msgspec.structs import replace

from nearwise.diagnostics.explain.votes import Vote, detrended_batch
from nearwise.diagnostics.run_sums import RunSums
from nearwise.knn import summaries
from nearwise.knn.model import KNN, QueryBatch
from nearwise.knn.rule import credibility_of, estimates
from nearwise.learn.fit import Fit
from nearwise.learn.fitset import Results
from nearwise.params import ROBUST
from nearwise.stats import at_most

_MIN_SUSPECT_WEIGHT = 0.1  # one of ten equal neighbours


class Suspects:
    """The training rows whose outcome the audit flags, as voters. `flags` is (n,) by row.

    A small weight counts too, if the outcomes are so extreme that they move a mean by `far_move`.
    """

    def __init__(self, model: KNN, flags: np.ndarray, far_move: float) -> None:
        self.flags, outcomes = flags, model.training.outcomes
        self._weights = RunSums(outcomes.sample_weights * flags[outcomes.rows], model)
        # An outlier is judged by how far it would move the mean if its vote were not limited.
        values, full = replace(model.data, outliers=None).votes(model.params)
        self._moments = RunSums((flags * full * values)[outcomes.rows], model)
        resists = model.training.n_classes or model.learned.rule.summary in ROBUST
        self._far_move = np.inf if resists else far_move

    def read(self, vote: Vote) -> Results:
        weights = vote.total(vote.factors * self._weights(vote.starts, vote.counts))
        moments = vote.total(vote.factors * self._moments(vote.starts, vote.counts))
        with np.errstate(invalid="ignore", divide="ignore"):  # where they hold all the weight
            moves = (moments - weights * vote.total(vote.weights * vote.values)) / (1 - weights)
        flags = at_most(_MIN_SUSPECT_WEIGHT, weights) | (np.abs(moves) > self._far_move)
        return {"suspect_outcome": flags, "suspect_weight": weights}


class Evidence:
    """Reads the size and the summary of each query's vote.

    The `variance` and the mean `exposure` are those of the fit's rows, unless they are given.
    """

    def __init__(self, fit: Fit, variance: float = 0.0, exposure: float = 0.0) -> None:
        self._fit, model = fit, fit.knn
        outcomes, data = model.training.outcomes, model.data
        self._centre = np.average(outcomes.values, weights=outcomes.sample_weights)
        centred = outcomes.values - self._centre
        self._moments = [RunSums(outcomes.sample_weights**2 * centred**p, model) for p in range(3)]
        self._variance = variance or np.mean(outcomes.sample_weights * centred**2)
        self._unit_exposure = None  # of a row of weight 1, as the variance is
        if data.exposures is not None:
            self._unit_exposure = exposure or np.average(data.exposures, weights=data.weights)

    def read(self, batch: QueryBatch, vote: Vote) -> Results:
        """The summary, "neighborhood", is per unit of exposure, or (m, classes) shares."""
        squares = [vote.factors**2 * sums(vote.starts, vote.counts) for sums in self._moments]
        concentration = vote.total(squares[0])
        results = {
            "neighborhood": self._summary(batch),
            "neighbors": vote.total(vote.counts).astype(np.int64),
            "effective_neighbors": 1 / np.where(concentration > 0, concentration, np.inf),
        }
        if self._fit.knn.training.n_classes:
            return results
        means = vote.total(vote.weights * vote.values)
        shifts = (means - self._centre)[vote.queries]
        scatter = vote.total(squares[2] - 2 * shifts * squares[1] + shifts**2 * squares[0])
        several = (concentration > 0) & (concentration < 1 - 1e-12)
        errors = np.sqrt(scatter.clip(0) / np.where(several, 1 - concentration, np.nan))
        support = summaries.support(batch.voters, vote.weighting)
        voters = detrended_batch(self._fit, batch).voters
        credibility = credibility_of(self._fit.learned.rule, voters, vote.weighting) * (support > 0)
        if self._unit_exposure is None:
            return results | {"standard_error": errors, "credibility": credibility}
        exposures = support * self._unit_exposure
        with np.errstate(divide="ignore", invalid="ignore"):  # no row may be used
            # Neighbours without a claim agree exactly, and yet their rate is not certain.
            errors = np.where((means != 0) & several, errors, np.sqrt(self._variance / support))
        return results | {
            "claims": means * exposures,
            "exposure": exposures,
            "rate": np.where(support > 0, means, np.nan),
            "standard_error": np.where(support > 0, errors, np.nan),
            "credibility": credibility,
        }

    def _summary(self, batch: QueryBatch) -> np.ndarray:
        """Under the model's own weights, but with no trend, local fit or shrinkage."""
        rule, training = self._fit.learned.rule, self._fit.knn.training
        plain = replace(
            rule, summary=rule.summary if rule.summary in ROBUST else "mean", credibility=0.0
        )
        return next(estimates([plain], batch.voters, training, batch.matrix))
