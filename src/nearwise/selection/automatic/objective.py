"""The loss that the distance is learned on: each row predicted from a softmax over the others.

A neighbour's weight is exp(-distance), as in the fitted model, so the loss is smooth in the
coordinates and its gradient is a few matrix products.
"""

from typing import NamedTuple

import numpy as np

from nearwise.selection.automatic.sample import Sample
from nearwise.selection.automatic.trend import Trend

_SOFTENING = 0.01  # added to squared distances, whose root has no slope at zero
_BARRED = 1e6
# The uncorrected error counts too, so that neighbours are alike in what matters to the outcome.
_PLAIN_SHARE = 0.1


class Slopes(NamedTuple):
    """The mean loss of a batch's queries, and its gradient."""

    loss: float
    coordinates: np.ndarray  # (batch, width)
    nuisance: float


class ClassLoss:
    """Log loss, where a label may have been drawn at random. The nuisance is its log odds."""

    first_nuisance, nuisance_prior, nuisance_rate = -3.0, 0.1, 2.0

    def __init__(self, sample: Sample) -> None:
        self.labels, self.chance = sample.outcomes.astype(np.int16), 1 / sample.n_classes

    def __call__(
        self, batch: np.ndarray, votes: np.ndarray, shares: np.ndarray, nuisance: float
    ) -> tuple[float, np.ndarray, float]:
        """The loss, and its slopes in the logarithms of the votes and in the nuisance.

        `votes` is (queries, batch), and `shares` is each query's part in the mean.
        """
        labels = self.labels[batch]
        agreeing = (labels[: len(votes), None] == labels).astype(np.float32)
        totals = votes.sum(axis=1)
        right = np.einsum("ij,ij->i", agreeing, votes) / totals
        noise = float(1 / (1 + np.exp(-nuisance)))
        likelihood = (1 - noise) * right + noise * self.chance
        pulls = shares * (1 - noise) / likelihood
        agreeing -= right[:, None]
        agreeing *= (-pulls / totals)[:, None]
        agreeing *= votes
        loss = -shares @ np.log(likelihood)
        return float(loss), agreeing, noise * float(pulls @ (right - self.chance))


class AmountLoss:
    """Half the log of the squared error. The nuisance is the strength of the correction."""

    first_nuisance, nuisance_prior, nuisance_rate = 0.5, 3.0, 0.5

    def __init__(self, sample: Sample, trend: Trend, corrects: bool) -> None:
        outcomes, expected = sample.outcomes, trend.expected(sample)
        self.precisions, self.robust = np.ones_like(outcomes), sample.kind == "robust"
        if sample.kind == "rates":
            self.precisions = (np.maximum(expected, 0.1) ** -sample.power).astype(np.float32)
        elif self.robust:
            # A gross error gives way to the trend, and a large one is cut down.
            errors = outcomes - expected
            limit = max(4 * np.quantile(np.abs(errors), 0.75), 0.1, sample.segment)
            outcomes = expected + np.clip(errors, -limit, limit) * (np.abs(errors) < 4 * limit)
        columns = [outcomes, expected * corrects, np.ones_like(expected)]
        self.columns = np.column_stack(columns).astype(np.float32)
        self.variances = np.zeros(2)  # running, of the corrected and the plain errors

    def __call__(
        self, batch: np.ndarray, votes: np.ndarray, shares: np.ndarray, nuisance: float
    ) -> tuple[float, np.ndarray, float]:
        """As for `ClassLoss`."""
        columns, count = self.columns[batch], len(votes)
        sums = votes @ columns
        means = sums[:, :2] / sums[:, 2:]
        plain, gaps = (means - columns[:count, :2]).T
        errors = np.array([plain - nuisance * gaps, plain])
        weighted = errors * shares * self.precisions[batch[:count]]
        if self.robust:  # large errors then pull as under an absolute loss
            sizes = np.abs(errors)
            weighted /= 1 + sizes / (sizes.mean(axis=1, keepdims=True) + 1e-9)
        variances = (weighted * errors).sum(axis=1) + 1e-8
        self.variances += (variances - self.variances) * (0.2 if self.variances[0] else 1)
        corrected, plain = weighted / self.variances[:, None]
        pulls = np.column_stack([corrected + _PLAIN_SHARE * plain, -nuisance * corrected])
        pulls = np.column_stack([pulls, -(pulls * means).sum(axis=1)]) / sums[:, 2:]
        slopes = pulls.astype(np.float32) @ columns.T
        slopes *= votes
        loss = np.log(variances) @ [0.5, 0.5 * _PLAIN_SHARE]
        return float(loss), slopes, -float(corrected @ gaps)


def batch_slopes(
    sample: Sample,
    loss: ClassLoss | AmountLoss,
    batch: np.ndarray,
    queries: int,
    coordinates: np.ndarray,
    nuisance: float,
) -> Slopes:
    """Predict the batch's first `queries` rows from those in it that they may use."""
    lengths = np.einsum("ij,ij->i", coordinates, coordinates)
    ones = np.ones_like(lengths)
    extended = np.column_stack([coordinates, lengths, ones])
    head = slice(queries)
    asking = np.column_stack([-2 * coordinates[head], ones[head], lengths[head] + _SOFTENING])
    distances = asking @ extended.T
    np.sqrt(np.maximum(distances, _SOFTENING / 2, out=distances), out=distances)
    np.fill_diagonal(distances, _BARRED)
    if (barred := sample.barred) is not None:
        np.putmask(distances, barred.among(batch).take(batch[head]).bars(), _BARRED)

    nearest = distances.min(axis=1, keepdims=True)
    votes = nearest - distances
    np.exp(np.maximum(votes, -30, out=votes), out=votes)  # the floor avoids slow subnormals
    masses = np.maximum(sample.masses[batch], 1e-6)
    if masses.min() < masses.max():
        votes *= masses
    shares = masses[head] * (nearest[:, 0] < _BARRED)
    value, slopes, in_nuisance = loss(batch, votes, shares / (shares.sum() or 1), nuisance)

    # A pair's log vote falls by the unit vector between them, for each step apart.
    slopes /= distances
    sums = slopes.T @ extended[head]
    gradient = sums[:, :-2] - sums[:, -1:] * coordinates
    sums = slopes @ extended
    gradient[head] += sums[:, :-2] - sums[:, -1:] * coordinates[head]
    return Slopes(value, gradient, in_nuisance)
