"""A fitted model in a few lines, for Jupyter."""

import warnings
from contextlib import suppress

from nearwise.errors import InputError, Notice
from nearwise.model import TableModel
from nearwise.report import headline
from nearwise.report.blocks import Values, fill

MAX_TARGETS = 5
# Scoring learns again without each fold. Merely showing a model must not keep its user waiting.
_QUICK_CELLS = 50_000


def display(model: TableModel, name: str) -> str:
    """HTML with inline styles only, which follows the notebook's light or dark theme."""
    cells = model.n_rows * len(model.schema.fields) * len(model.responses)
    with warnings.catch_warnings(action="ignore", category=Notice):
        summary = model.describe(detail="method")
        if not model.params.automatic and cells <= _QUICK_CELLS:
            with suppress(InputError):  # too few rows to score
                summary = model.describe()
    results = headline.results_of(summary)
    targets = [_target(result) for result in results[:MAX_TARGETS]]
    more = len(results) - len(targets)
    return fill("notebook.html", name=name, summary=summary, targets=targets, more=more)


def _target(result: Values) -> Values:
    is_split = result["method"]["group_models"]
    rule = f"a model for each {result['by']}" if is_split else result["in_words"]
    sentences, cards = [], []
    if "scores" in result:
        serious = [remark["message"] for remark in result["remarks"] if remark["serious"]]
        sentences, cards = [result["answer"], *serious], headline.cards(result)
    return {"name": result["target"], "rule": rule, "verdict": " ".join(sentences), "cards": cards}
