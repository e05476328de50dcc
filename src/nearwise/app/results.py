"""Results as the page shows them, with scores in the report's own words, and tables by the page."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from nearwise.app.worker import Outcome
from nearwise.errors import InputError, at_command_line
from nearwise.io import ReadOptions, read, read_batches
from nearwise.model import TableModel
from nearwise.params import PRICING_SCORES
from nearwise.report import headline
from nearwise.report.blocks import Values
from nearwise.wording import plain

_AS_WRITTEN = ReadOptions(header=True, skip_top=0, skip_bottom=0)  # by a command, so not guessed
_MAX_LEVELS = 1_000  # in a list to choose from; any other is typed


def of_command(
    run_command: Callable[..., Outcome], words: list[str], progress: Callable[..., None]
) -> Outcome:
    outcome = run_command(words, progress)
    if (word := {"fit": _word_fit, "evaluate": _word_scores}.get(words[0])) and outcome["result"]:
        for result in headline.results_of(outcome["result"]):
            word(result)
    return outcome


def of_model(name: str, _: Callable[..., None]) -> Outcome:
    """What `fit` would have said of a saved model."""
    at_command_line.set(True)  # so that remedies name the page's settings
    try:
        summary = plain(TableModel.load(name).describe())
    except InputError as error:
        return {"error": str(error)}
    for result in headline.results_of(summary):
        _word_fit(result)
    return {"result": summary}


def _word_fit(result: Values) -> None:
    result["page"] = plain(
        {
            "method": headline.method_in_words(result),
            "cards": [
                card._asdict() | {"bars": [bar._asdict() for bar in card.bars]}
                for card in headline.cards(result)
            ],
            "scores": headline.all_scores(result)._asdict(),
        }
    )


def _word_scores(result: Values) -> None:
    models, hidden = headline.scores_of(result), {"count", "loss"}
    hidden |= set(() if "lift" in result else PRICING_SCORES)
    rows = [
        [
            headline.title(name, "").name,
            *(headline.score_text(name, scores.get(name)) for scores in models.values()),
        ]
        for name in result["baseline"]
        if name not in hidden
    ]
    header = ["Score", *map(headline.MODELS.get, models)]
    result["page"] = {"scores": {"header": header, "rows": rows}}


def profiler_controls(model: TableModel, target: str) -> Values:
    """What the profiler's controls must know of the columns, besides their curves."""
    fields = [*model.schema.fields, *filter(None, [model.schema.by])]
    [response] = [each for each in model.responses if each.name == target]
    return {
        "roles": model.schema.roles,
        "levels": {f.name: f.levels for f in fields if 0 < len(f.levels) <= _MAX_LEVELS},
        "texts": [field.name for field in fields if field.kind == "text"],
        "places": [field.sources for field in fields if field.kind == "place"],
        "positive": response.positive,
        # Also where the training file had only whole numbers, its separator suggests a comma.
        "decimal_comma": any(
            form.get("decimal") == "," or form.get("separator") == ";"
            for form in model.formats.values()
        ),
    }


def table_page(path: Path, start: int, count: int) -> Values:
    """Some rows of a table that a command wrote, also as `written`, and whether more follow."""
    rows, written, seen, names = [], [], 0, []
    for batch in read_batches(path, _AS_WRITTEN, {}, ()):
        # Beside its typed numbers, which are rounded for show, a cell appears as it was written.
        is_computed = {c.name for c in batch.table if c.dtype.is_float()}
        shown = batch.cells.with_columns(batch.table[name] for name in is_computed)
        first, names = max(0, start - seen), shown.columns
        wanted = first, max(0, start + count + 1 - seen - first)
        rows += [list(row.values()) for row in plain(shown.slice(*wanted))]
        written += [list(row.values()) for row in plain(batch.cells.slice(*wanted))]
        if (seen := seen + len(shown)) > start + count:
            break
    more = len(rows) > count
    return {"columns": names, "rows": rows[:count], "written": written[:count], "more": more}


def with_decisions(
    review: Path, decisions: Mapping[int, tuple[str, str]], read_value: Callable[[str, str], Any]
) -> pl.DataFrame:
    """A review list, with the action and the new value filled in on these lines.

    `read_value` has a column's name and what was typed. A workbook's numbers have a decimal point.
    """
    lines = read(review, _AS_WRITTEN, needed=()).cells
    if not {"row", "column", "action", "new_value"} <= set(lines.columns):
        raise InputError(f"{review.name} is not a review list. Look for doubtful rows again.")
    if outside := [line for line in decisions if not 0 <= line < len(lines)]:
        raise InputError(f"{review.name} has no line {outside[0]}. Look for doubtful rows again.")
    filled = {name: lines[name].cast(pl.String).to_list() for name in ("action", "new_value")}
    for line, (action, text) in decisions.items():
        try:
            value = read_value(lines["column"][line], text) if text else None
            if action == "correct" and value is None:
                raise InputError("Type its new value, or make it blank.")
        except InputError as error:
            raise InputError(f"Row {lines['row'][line]}: {error}") from None
        filled["action"][line] = action or None
        filled["new_value"][line] = None if value is None else str(value)
    return lines.with_columns(pl.Series(name, cells, pl.String) for name, cells in filled.items())
