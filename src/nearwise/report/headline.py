"""How well a model does, in the sentences and bars of the first screen.

A `result` is one target's or group's part of `TableModel.describe`. Scores are named and written
for a reader who knows no statistics.
"""

from typing import NamedTuple

import numpy as np

from nearwise.params import LOSSES, PRICING_SCORES
from nearwise.report.blocks import Bar, Bars, Highlight, TableBlock, Values
from nearwise.wording import counted, joined, number, percent


class Title(NamedTuple):
    name: str
    meaning: str
    higher_is_better: bool = False
    is_share: bool = False


_TITLES = {
    "rase": Title("Typical error (RASE)", "The root of the average squared error, or RMSE."),
    "median_percentage_error": Title(
        "Median % error", "Half of the predictions are this close to the true value.", False, True
    ),
    "within_10_percent": Title(
        "Within 10%", "The share of predictions within 10% of the true value.", True, True
    ),
    "mae": Title("Average miss (MAE)", "The average size of an error, whatever its sign."),
    "r2": Title("Explained (R²)", "The share of the variation that is explained.", True, True),
    "gini": Title("Gini", "How well the predictions rank the rows; 0 is chance.", True),
    "actual_over_expected": Title("Actual over expected", "The true total over the predicted."),
    "misclassification": Title(
        "Misclassified", "The share of rows given the wrong class.", False, True
    ),
    "brier": Title("Brier score", "The squared error of the probabilities."),
    "log_loss": Title("Log loss", "An error of the probabilities that punishes sure mistakes."),
    "balanced_accuracy": Title(
        "Balanced accuracy", "The share got right, averaged over the classes.", True, True
    ),
    "precision": Title("Precision", "Of the rows given a class, the share in it.", True, True),
    "recall": Title("Recall", "Of the rows in a class, the share given it.", True, True),
    "roc_auc": Title(
        "Ranking (ROC AUC)", "How often a row in a class outranks one outside it.", True
    ),
    "mean_cost": Title("Cost of mistakes", "The average cost of a row's prediction."),
    "mean_steps": Title("Steps off", "How many ordered classes away the average prediction is."),
}
MODELS = {
    "model": "This model",
    "textbook": "Textbook model",
    "current": "Current model",
    "baseline": "Baseline",
}
_MAX_CLASSES = 4  # that one sentence can hold
_MAX_AREA_DIGITS = 5
_APART = {
    "groups": " and predicted without its own group",
    "time": " and predicted only from earlier rows",
    "copies": " and predicted without its copies",
}


def title(score: str, loss: str) -> Title:
    if score == "loss":
        if loss in LOSSES["regression"]:
            name = LOSSES["regression"][loss][0]
        else:  # which has no named score only if some mistakes weigh more
            weighted = f"Weighted {LOSSES['classification'][loss][0]}"
            name = "Cost of mistakes" if loss == "error" else weighted
        return Title(name, "The error that the model was asked to make small.")
    plain = score.replace("_", " ").capitalize()
    return _TITLES.get(score, Title(plain, "An error that suits counts and skewed amounts."))


def score_text(score: str, value: float | None, digits: int = 4) -> str:
    if value is not None and score in _TITLES and _TITLES[score].is_share:
        return percent(value, digits - 2)
    return area_text(value, digits) if score == "roc_auc" else number(value, digits)


def area_text(area: float | None, digits: int = 3) -> str:
    """An AUC, with the digits that it takes to show that it is not perfect."""
    while area and area < round(area, digits) == 1 and digits < _MAX_AREA_DIGITS:
        digits += 1
    return f"{area:.{digits}f}" if area is not None and np.isfinite(area) else number(area)


def results_of(summary: Values) -> list[Values]:
    return summary.get("targets", [summary])


def scores_of(result: Values) -> dict[str, dict[str, float]]:
    """The scores of the "model", of the rivals that it can be set against, and the baseline's."""
    rivals = ["textbook", "current"] if result.get("comparable") else ["textbook"]
    models = {"model": result["scores"]}
    models |= {name: result[name] for name in (*rivals, "baseline") if name in result}
    return {
        model: {name: np.nan if score is None else score for name, score in scores.items()}
        for model, scores in models.items()
    }


def classes_in_words(result: Values) -> str:
    """The commonest classes, and how each fares: a share of all rows can hide a missed class."""
    counts = np.array(result["confusion"])
    sizes = counts.sum(axis=1)
    present = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    if len(present) == 1:
        return f"Every scored row is “{result['classes'][present[0]]}”."
    each = []
    for code in present[:_MAX_CLASSES]:
        missed = 1 - counts[code, code] / sizes[code]
        each.append(
            f"“{result['classes'][code]}” ({percent(sizes[code] / sizes.sum())} of rows, "
            f"{percent(missed) if missed else 'none'} of them missed)"
        )
    if len(present) > _MAX_CLASSES:
        return f"Of {len(present):,} classes, the most common are {joined(each)}."
    return f"The classes are {joined(each)}."


def method_in_words(result: Values) -> str:
    """Any classes, what the model does, and which rows the scores come from."""
    method, k, scored = result["method"], result["k"], result["scores"]["count"]
    similar = f"{k:,} most similar past rows, its neighbours" if k > 1 else "most similar past row"
    if method["group_models"]:
        similar = "most similar past rows of its group, its neighbours"
    if method["trend"] or method["shrinkage"]:  # which is toward the trend, if there is one
        wider = "a trend learned from all the rows" if method["trend"] else "the overall figure"
        similar += f", blended with {wider}"
    source = f"{counted(method['usable_rows'], 'row')}, each treated as new"
    if method["test_rows"]:
        source = f"{counted(scored, 'test row')}, each kept out of fitting"
    elif scored < method["usable_rows"]:
        source = f"{scored:,} of the {source}"
    source += _APART.get(result["separation"], "")
    if method["groups_in_time"]:
        source += " of other groups"
    text = f"Each prediction comes from the {similar}. The scores come from {source}."
    if "textbook" in result:
        text += " The textbook model is the same method without a learned measure of similarity."
    return f"{classes_in_words(result)} {text}" if "classes" in result else text


def main_scores(result: Values) -> list[str]:
    """The three that tell the most, led by the one that the model aims at."""
    own = result["method"]["loss_score"]
    if "aim" in result:
        second = "recall" if "positive" in result else "misclassification"
        names = [result["aim"]["score"], second, "roc_auc"]
    elif "classes" in result:
        names = ["misclassification", "roc_auc", own, "brier"]
    else:
        miss = "rase" if result["method"]["exposure"] else "mae"
        names = [own, *(["gini"] if result["method"]["priced"] else []), miss, "r2", "rase"]
    return [name for name in dict.fromkeys(names) if result["scores"].get(name) is not None][:3]


def cards(result: Values) -> list[Bars]:
    cards = []
    for score in main_scores(result):
        name, meaning, higher, _ = title(score, result["loss"])
        values = {model: scores.get(score, np.nan) for model, scores in scores_of(result).items()}
        lengths = np.nan_to_num(list(values.values())).clip(0)
        lengths /= 1.0 if higher else lengths.max() or 1.0
        bars = [
            Bar(MODELS[model], length, score_text(score, value, 3), model == "model")
            for (model, value), length in zip(values.items(), lengths, strict=True)
        ]
        cards.append(Bars(name, f"{meaning} {'Higher' if higher else 'Lower'} is better.", bars))
    return cards


def all_scores(result: Values) -> TableBlock:
    method, own, models = result["method"], result["scores"], scores_of(result)
    hidden = {"count", *(() if method["priced"] else PRICING_SCORES)}
    if method["loss_score"] != "loss" or own["loss"] == own.get("mean_cost"):
        hidden.add("loss")
    rows, caption = {}, ""
    for score in (score for score in own if score not in hidden):
        name, meaning, *_ = title(score, result["loss"])
        rows[name] = [name, meaning, *(score_text(score, s.get(score)) for s in models.values())]
    if "positive" in result:
        caption = f"Precision, recall and ranking are for the class “{result['positive']}”."
    elif "classes" in result:
        caption = "Precision, recall and ranking are averaged over the classes."
    header = ["Score", "Meaning", *(MODELS[model] for model in models)]
    return TableBlock(header, list(rows.values()), caption=caption, words=2, folds=True)


def findings(result: Values, table_rows: int) -> list[Highlight]:
    found = [Highlight(remark["message"], remark["serious"]) for remark in result["remarks"]]
    if "group" not in result and (absent := table_rows - result["method"]["usable_rows"]):
        text = f"Left out for want of an outcome or weight: {counted(absent, 'row')}."
        found.append(Highlight(text))
    return found
