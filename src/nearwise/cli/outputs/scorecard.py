"""A model's scores beside the baseline's, as plain values and as text."""

from typing import Any, Self

import numpy as np

from nearwise.cli.console import say, say_columns, say_table
from nearwise.model.cases import Response
from nearwise.model.fitset import FitSet
from nearwise.scoring.evaluation import Predicted
from nearwise.scoring.experience import Comparison, Experience, Rows
from nearwise.scoring.metrics import NOTABLY_LESS, PRICING_SCORES, Tally, is_priced

TITLES = {
    "rase": "RASE",
    "r2": "R²",
    "mae": "MAE",
    "brier": "Brier",
    "roc_auc": "ROC AUC",
    "mean_steps": "mean steps off",
    "gini": "Gini",
    "poisson_deviance": "Poisson deviance",
    "tweedie_deviance": "Tweedie deviance",
    "actual_over_expected": "actual/expected",
    "actual_over_current": "actual/current",
}
_WIDEST_MATRIX = 30


class Scorecard:
    """What the commands report of one response, added up batch by batch."""

    def __init__(self, fits: FitSet, response: Response, compares: bool) -> None:
        self._fit = fit = fits.overall_fit(response)
        self._model, self._baseline = Tally(fit), Tally(fit)
        self._experience = Experience(fit) if compares or is_priced(fits) else None

    def add(self, predicted: Predicted, comparison: Comparison) -> Self:
        self._model.add(predicted)
        self._baseline.add(predicted.of_baseline())
        if self._experience and len(predicted.rows):
            self._experience.add(predicted, comparison)
        return self

    def result(self) -> dict[str, Any]:
        response, settings = self._fit.cases.response, self._fit.settings
        result: dict[str, Any] = {
            "target": response.name,
            "model": "automatic" if settings.automatic else "textbook",
            "scores": self._model.scores(),
            "baseline": self._baseline.scores(),
            "beats_baseline": self._model.beats_baseline(),
        }
        if response.classes:
            order = np.arange(len(response.classes))
            order = order if response.ranks is None else np.argsort(response.ranks)
            result["classes"] = [response.classes[code] for code in order]
            result["confusion"] = self._model.confusion[np.ix_(order, order)]
            result["weighs_mistakes"] = response.costs is not None or bool(settings.class_weight)
        if len(response.classes) == 2:
            result["positive"] = response.classes[response.positive]
        if experience := self._experience:
            result |= {"lift": experience.lift(), "segments": experience.segments()}
            if experience.current.count:
                result["current"] = experience.current.scores()
                result["double_lift"] = experience.double_lift()
        return result


def title(name: str) -> str:
    return TITLES.get(name, name.replace("_", " "))


def print_scorecard(result: dict[str, Any]) -> None:
    """Print a scorecard's result, with the "textbook" scores if they were added."""
    models = {result["model"]: result["scores"]}
    models |= {name: result[name] for name in ("textbook", "current", "baseline") if name in result}
    hidden = {"count", "loss", *(() if "lift" in result else PRICING_SCORES)}
    if result.get("weighs_mistakes"):
        hidden.remove("loss")
    names = [name for name in result["scores"] if name not in hidden]
    say_table(["", *models], [[title(n), *(s.get(n) for s in models.values())] for n in names])
    say("  The baseline ignores the predictors.")
    if "positive" in result:
        say(f"  Precision and recall are of the class {result['positive']!r}.")
    elif "classes" in result:
        say("  Precision and recall are means over the classes.")
    if not result["beats_baseline"]:
        say("  This model is no better than the baseline, within noise.")
    if result.get("textbook", {}).get("loss", np.inf) < NOTABLY_LESS * result["scores"]["loss"]:
        say("  The textbook model does better here. To use it, pass --textbook.")
    elif not result["beats_baseline"] and result["model"] == "automatic":
        say("  Any pattern in these predictors is too weak to show in this many rows.")
    if "confusion" in result:
        say()
        _print_confusion(result["confusion"], list(map(str, result["classes"])))
    if "lift" in result:
        _print_rows("Actual over expected, by decile of the predicted rate", result["lift"])
    for name, rows in result.get("segments", {}).items():
        _print_rows(f"Actual over expected, by {name}", rows)
    if "double_lift" in result:
        _print_rows("Double lift, by decile of expected over current", result["double_lift"])


def _print_rows(heading: str, rows: Rows) -> None:
    say("", heading)
    say_columns({title(name): column for name, column in rows.items()})


def _print_confusion(matrix: np.ndarray, labels: list[str]) -> None:
    if np.array_equal(matrix, np.rint(matrix)):
        matrix = matrix.astype(np.int64)
    if len(labels) <= _WIDEST_MATRIX:
        say("Confusion matrix (rows are actual, columns predicted)")
        say_table(["", *labels], [[label, *row] for label, row in zip(labels, matrix, strict=True)])
        return
    mistakes = matrix - np.diag(np.diag(matrix))
    worst = zip(*np.unravel_index(np.argsort(-mistakes, axis=None)[:15], matrix.shape), strict=True)
    say("Confusion matrix (the most common mistakes)")
    rows = [[labels[a], labels[p], mistakes[a, p]] for a, p in worst if mistakes[a, p]]
    say_table(["actual", "predicted", "rows"], rows)
