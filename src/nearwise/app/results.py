"""Results as the page shows them, with scores in the report's own words, and tables by the page."""

from collections.abc import Callable, Mapping
from pathlib import Path

import polars as pl

from nearwise.app.worker import Outcome
from nearwise.errors import InputError, at_command_line
from nearwise.io import ReadOptions, read, read_batches, write_table
from nearwise.model import TableModel
from nearwise.params import PRICING_SCORES
from nearwise.report import headline
from nearwise.report.blocks import Values
from nearwise.wording import plain

_AS_WRITTEN = ReadOptions(header=True, skip_top=0, skip_bottom=0)  # by a command, so not guessed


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


def table_page(path: Path, start: int, count: int) -> Values:
    """Some rows of a table that a command wrote, and whether more follow."""
    parts, seen, names = [], 0, []
    for batch in read_batches(path, _AS_WRITTEN, {}, ()):
        # Beside its typed numbers, which are rounded for show, a cell appears as it was written.
        is_computed = {c.name for c in batch.table if c.dtype.is_float()}
        shown = batch.cells.with_columns(batch.table[name] for name in is_computed)
        first, names = max(0, start - seen), shown.columns
        parts += plain(shown.slice(first, max(0, start + count + 1 - seen - first)))
        if (seen := seen + len(shown)) > start + count:
            break
    rows = [list(row.values()) for row in parts[:count]]
    return {"columns": names, "rows": rows, "more": len(parts) > count}


def write_decisions(review: Path, decisions: Mapping[int, tuple[str, str]], path: Path) -> None:
    """A review list, with the action and the new value filled in on these lines."""
    lines = read(review, _AS_WRITTEN, needed=()).cells
    if not {"action", "new_value"} <= set(lines.columns):
        raise InputError(f"{review.name} is not a review list. Look for doubtful rows again.")
    if outside := [line for line in decisions if not 0 <= line < len(lines)]:
        raise InputError(f"{review.name} has no line {outside[0]}. Look for doubtful rows again.")
    for position, name in enumerate(("action", "new_value")):
        cells = lines[name].cast(pl.String).to_list()
        for line, decision in decisions.items():
            cells[line] = decision[position] or None
        lines = lines.with_columns(pl.Series(name, cells, pl.String))
    write_table(lines, path)
