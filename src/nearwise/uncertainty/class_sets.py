"""Scoring classes, so that one threshold on the scores makes every row's set."""

import numpy as np

from nearwise.model.model import QueryBatch

_NUDGE = 1e-6  # of a probability: enough to break ties, and too little to reorder anything else


def nearest_distances(batch: QueryBatch) -> np.ndarray:
    """(m,) how far each query's nearest voter is; 0 where there is none."""
    voters = batch.voters
    if not len(voters.distances):
        return np.zeros(len(voters.queries))
    return voters.distances.take(voters.offsets[:-1], mode="clip")


def class_scores(
    probabilities: np.ndarray, distances: np.ndarray, reach: float, prior: np.ndarray
) -> np.ndarray:
    """(m, classes) probabilities, moved a trifle toward the prior, and more so for remote rows.

    A few neighbours give few distinct probabilities. Left tied, a class with no vote could only
    join the sets of all rows or of none.
    """
    doubt = (_NUDGE * (2 - reach / (reach + distances)))[:, None]
    return probabilities + doubt * (prior - probabilities)


def same_rank(scores: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The scores that rank among `theirs` as these do among `ours`, or just lower.

    One model's 0.999 may be another's 0.97, and a threshold carried across as it is could empty
    every set. Its rank, which is the average size of the sets, carries across safely.
    """
    ours, theirs = np.sort(ours, axis=None), np.sort(theirs, axis=None)
    first, past = (np.searchsorted(ours, scores, side) for side in ("left", "right"))
    return np.append(0.0, theirs)[first + (past > first)]


def sets_at(threshold: float, scores: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """(m, classes) sets. Any that is not empty holds the most probable class, even in a tie."""
    chosen = scores >= threshold
    chosen[np.arange(len(chosen)), probabilities.argmax(axis=1)] = chosen.any(axis=1)
    return chosen
