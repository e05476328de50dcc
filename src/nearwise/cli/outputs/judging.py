"""Scoring a saved model on a file: batch by batch, or honestly if it is the training table."""

from collections.abc import Iterable, Sequence

from nearwise.cli.inputs.options import ComparisonOptions
from nearwise.cli.outputs.scorecard import Scorecard
from nearwise.model.fitset import FitSet
from nearwise.scoring import evaluation
from nearwise.scoring.experience import read_comparison
from nearwise.scoring.new_rows import NewRows, holds_cases, read_actual, read_weights
from nearwise.space.frame import Frame


def score_batches(
    fits: FitSet,
    frames: Iterable[Frame],
    targets: Sequence[str],
    weight: str | None,
    comparing: ComparisonOptions,
) -> list[Scorecard]:
    """A scorecard for each response, whose true values are in the column of `targets`."""
    cards = [Scorecard(fits, response, bool(comparing.columns)) for response in fits.responses]
    new_rows = NewRows(fits)
    for frame in frames:
        comparison = read_comparison(frame, comparing.compare, comparing.segment)
        columns = [(frame, frame.resolve(name)) for name in targets]
        results = new_rows.predict(frame, columns, read_weights(fits, frame, weight))
        for card, predicted in zip(cards, results, strict=True):
            card.add(predicted, comparison)
    new_rows.finish()
    return cards


def score_training_table(
    fits: FitSet,
    frame: Frame,
    targets: Sequence[str],
    weight: str | None,
    comparing: ComparisonOptions,
) -> list[Scorecard] | None:
    """The honest scorecards, or None if the training rows come with other outcomes."""
    values = fits.queries(frame).values
    for fit, name in zip(fits.overall, targets, strict=True):
        actual = read_actual(frame, frame.resolve(name), fit.cases.response)
        if not holds_cases(fit.cases, values, actual):
            return None
    comparison = read_comparison(frame, comparing.compare, comparing.segment)
    cards = []
    for response in fits.responses:
        predicted = evaluation.honest(fits, response)
        if weight is not None:
            predicted = predicted._replace(
                weights=read_weights(fits, frame, weight)[predicted.rows]
            )
            predicted = predicted.take(predicted.weights > 0)
        cards.append(Scorecard(fits, response, bool(comparing.columns)).add(predicted, comparison))
    return cards
