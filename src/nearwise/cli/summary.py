"""What `fit` and `evaluate` print: the answer, what to look into, the scores, then the method."""

import re
import textwrap
from collections import defaultdict
from typing import Any

import numpy as np

from nearwise.cli.console import say, say_columns, say_table
from nearwise.params import PRICING_SCORES
from nearwise.wording import counted, limits_in_words, percent, ranges_in_words

TITLES = {
    "rase": "RMSE (RASE)",
    "r2": "R²",
    "mae": "average miss (MAE)",
    "median_percentage_error": "median % error",
    "within_10_percent": "within 10%",
    "brier": "Brier",
    "roc_auc": "ROC AUC",
    "mean_steps": "mean steps off",
    "gini": "Gini",
    "poisson_deviance": "Poisson deviance",
    "tweedie_deviance": "Tweedie deviance",
    "actual_over_expected": "actual/expected",
    "actual_over_current": "actual/current",
}
_SHARES = {
    "median_percentage_error",
    "within_10_percent",
    "misclassification",
    "balanced_accuracy",
    "precision",
    "recall",
}
_MAIN_SCORES: dict[str, tuple[str, ...]] = {
    "regression": ("rase", "r2", "mae"),
    "classification": ("misclassification", "brier", "log_loss"),
}
_APART = {
    "groups": "without its own group",
    "time": "from earlier rows only",
    "copies": "without its copies",
}
_WIDEST_MATRIX = 30  # classes; with more, only the commonest mistakes are listed
_MAX_COLUMNS = 30  # with a line for each of more, the answer would scroll off the screen


def print_summary(summary: dict[str, Any]) -> None:
    size = f"{summary['file']}: {counted(summary['rows'], 'row')}"
    if "partitions" in summary:
        say(f"{size} in {counted(summary['partitions'], 'partition')}", "")
        count = counted(summary["scores"]["count"], "row")
        print_scorecard(summary, f"Scores on {count}, each predicted from all the others")
        say("", f"Each prediction is {summary['in_words']}.")
        return
    say(size)
    results = summary.get("targets", [summary])
    for result in results:
        say()
        print_scorecard(result, _scored_rows(result))
        if "groups" in result:
            _print_groups(result)
    say("", "Columns")
    _print_columns(summary["columns"])
    for result in results:
        say()
        _print_wrapped(f"Each prediction of {result['target']!r} is {_basis(result)}.")
        if within := result["method"]["within"]:
            _print_wrapped(
                f"Only rows {limits_in_words(within)} are used. If too few qualify, the limits are "
                "widened, and predict marks the row as 'widened'."
            )
        if result["model"] == "textbook":  # where k is all that was chosen
            say()
            _print_by_k(result)


def _scored_rows(result: dict[str, Any]) -> str:
    count = result["scores"]["count"]
    if "test" in result["by_k"]:
        return f"Scores on {counted(count, 'test row')}"
    how = _APART.get(result["separation"], "as if it were new")
    return f"Scores on {counted(count, 'row')}, each predicted {how}"


def _basis(result: dict[str, Any]) -> str:
    method, k = result["method"], result["k"]
    if method["group_models"]:
        words = f"based on similar rows with the same {result['by']!r}"
    elif result["model"] == "textbook":
        return result["in_words"]
    else:
        words = f"based on {counted(k, 'similar row')}"
    return f"{words}, each adjusted for how it differs" if method["trend"] else words


def _print_columns(uses: dict[str, str]) -> None:
    if len(uses) <= _MAX_COLUMNS:
        say_table(["name", "use"], uses.items())
        return
    by_use = defaultdict(list)
    for name, use in uses.items():
        by_use[use].append(name)
    for use, names in sorted(by_use.items()):
        more = f" and {len(names) - _MAX_COLUMNS:,} more" if len(names) > _MAX_COLUMNS else ""
        _print_wrapped(f"{use}: {', '.join(names[:_MAX_COLUMNS])}{more}", "  ", hanging="    ")


def _print_groups(result: dict[str, Any]) -> None:
    names = _MAIN_SCORES[result["task"]]
    if "aim" in result:
        names = (result["aim"]["score"], *names)
    say("", f"A model for each {result['by']}")
    rows = [[g["group"], g["rows"], g["k"], *map(g["scores"].get, names)] for g in result["groups"]]
    say_table([result["by"], "rows", "k", *map(title, names)], rows)


def _print_by_k(result: dict[str, Any]) -> None:
    """One split shows all its scores; several show the main one each."""
    scope = " on all groups together" if "by" in result else ""
    splits = result["by_k"]
    first = next(iter(splits.values()))
    names = _MAIN_SCORES[result["task"]]
    # Whether one of those scores already shows the loss.
    plain = result["loss"] == "brier" or np.allclose(
        np.array(first["loss"], float),
        np.array(first[names[0]], float) ** (2 if "rase" in first else 1),
        equal_nan=True,
    )
    if len(splits) == 1:
        columns = {title(name): first[name] for name in names}
        if not plain:
            is_cost = "aim" in result and result["loss"] == "error"
            columns["mean cost" if is_cost else f"loss ({result['loss']})"] = first["loss"]
    else:
        name = names[0] if plain else "loss"
        columns = {f"{split} {title(name)}": s[name] for split, s in splits.items()}
    apart = {"groups": ", groups apart", "time": ", from earlier rows", "copies": ", copies apart"}
    scheme = result["validation"] + apart.get(result["separation"], "")
    say(f"{result['target']} by k{scope} ({scheme})")
    is_best = result["k"] == result["best_k"]
    marks = np.where(np.array(first["k"]) == result["k"], "<- best" if is_best else "<- in use", "")
    say_table(["k", *columns, ""], zip(first["k"], *columns.values(), marks.tolist(), strict=True))
    as_good = ranges_in_words(result["as_good_k"], first["k"])
    say(f"  As good as the best, within noise: k = {as_good}.")


def title(name: str) -> str:
    return TITLES.get(name, name.replace("_", " "))


def _shown(name: str, score: float | None) -> object:
    return percent(score, 1) if name in _SHARES and score is not None else score


def print_scorecard(result: dict[str, Any], heading: str = "Scores") -> None:
    """Print a scorecard's result: the answer, the remarks on it, and then the tables."""
    _print_wrapped(result["answer"])
    if outcomes := result.get("outcomes"):
        say(*(f"  {line}" for line in outcomes["sentences"]))
    for remark in result["remarks"]:
        say()
        _print_wrapped(f"Look: {remark['message']}")
    rivals = ["textbook", "current"] if result.get("comparable") else ["textbook"]
    models = {result["model"]: result["scores"]}
    models |= {name: result[name] for name in (*rivals, "baseline") if name in result}
    hidden = {"count", "loss", "mean_cost", *(() if "lift" in result else PRICING_SCORES)}
    names = [name for name in result["scores"] if name not in hidden]
    if aim := result.get("aim"):
        names = list(dict.fromkeys([aim["score"], *names]))
    say("", heading)
    rows = [[title(n), *(_shown(n, scores.get(n)) for scores in models.values())] for n in names]
    say_table(["", *models], rows)
    textbook = "The textbook model is plain nearest neighbours. " if "textbook" in result else ""
    say(f"  {textbook}The baseline ignores the predictors.")
    if "positive" in result:
        say(f"  Precision and recall are of the class {result['positive']!r}.")
    elif "classes" in result:
        say("  Precision and recall are means over the classes.")
    if "confusion" in result:
        say()
        _print_confusion(np.array(result["confusion"]), list(map(str, result["classes"])))
    if "lift" in result:
        _print_rows("Actual over expected, by decile of the predicted rate", result["lift"])
    for name, rows in result.get("segments", {}).items():
        _print_rows(f"Actual over expected, by {name}", rows)
    if result.get("comparable"):
        _print_rows("Double lift, by decile of expected over current", result["double_lift"])


def _print_wrapped(text: str, indent: str = "", hanging: str = "") -> None:
    # An option stays on one line with its value, so that it can be copied.
    text = re.sub(r"(--[a-z-]+) ", "\\1\0", text)
    wrapper = textwrap.TextWrapper(100, indent, hanging)
    wrapper.break_on_hyphens = wrapper.break_long_words = False
    say(*(line.replace("\0", " ") for line in wrapper.wrap(text)))


def _print_rows(heading: str, rows: dict[str, list[Any]]) -> None:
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
