"""``nearwise audit``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from nearwise.cli import console
from nearwise.cli.options import (
    Data,
    DistanceOptions,
    Flag,
    Json,
    MachineOptions,
    ModelOptions,
    Output,
    ReadingOptions,
)
from nearwise.errors import InputError
from nearwise.io.files import check_outputs
from nearwise.io.options import ReadOptions

if TYPE_CHECKING:
    from nearwise.model import Audit

_LEAST_VALUABLE = 10
_TITLES = {
    "data_value": "The rows that help predictions least. Check any below 0, which harm them",
    "importance": "Which columns matter: how much worse predictions get when a column is shuffled",
    "stress": "The model and the best rule as each problem is added to the table",
}


def audit(
    data: Data,
    /,
    *,
    options: ModelOptions,
    output: Output = None,
    review: Data | None = None,
    corrections: Path | None = None,
    data_value: Flag = False,
    depth: int | Literal["auto", "all"] = "auto",
    importance: Flag = False,
    stress: Flag = False,
    json: Json = False,
    distance: DistanceOptions = DistanceOptions(),
    machine: MachineOptions = MachineOptions(),
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Look through a table for wrong labels, extreme responses and predictor outliers.

    The table is never changed. In either output, fill in the column "action" (correct, accept,
    blank, drop or checked) and "new_value", then pass the file to fit --corrections.

    Parameters
    ----------
    data
        The table: CSV, a workbook, Parquet and more, or - for standard input.
    output
        Save every row with its scores, flag and reason, in the table's order.
    review
        Save the review list: the flagged rows only, with labels grouped by pair of classes.
    corrections
        Apply an earlier review list first. Its decisions carry over to the new one.
    data_value
        Also work out how much each row helps predictions (its KNN-Shapley value).
    depth
        How many of each row's nearest rows --data-value values. all is exact, as is the default
        up to 5,000 rows.
    importance
        Also measure each column's importance, by shuffling it.
    stress
        Also test how the model and textbook rules stand up to added label noise and outliers.
    """
    check_outputs([output, review], [data, corrections])
    from nearwise.cli.training import prepare
    from nearwise.io import check_destination, write_table
    from nearwise.io.review import all_rows, holds_decisions, review_list

    files = [path for path in (output, review) if path]
    piped = [str(path) for path in files].count("-")
    if piped + json > 1:
        raise InputError("Only one of --output, --review and --json can use standard output.")
    for path in files:
        check_destination(path)
        if holds_decisions(path):
            raise InputError(f"{path} holds decisions, which would be lost. Choose another name.")
    training = prepare(data, options, distance, machine, reading).corrected(corrections)
    with console.progress("Auditing"):
        fitted, audits, extras = training.prepared()(), [], []
        for name in training.targets:
            audits.append(fitted.audit(name, first=1))
            extra: dict[str, Any] = {}
            extras.append(extra)
            if data_value:
                values = fitted.data_value(target=name, depth=depth)
                extra["data_value"] = values.with_columns(row=values["row"] + 1)
            if importance:
                extra["importance"] = fitted.permutation_importance(target=name)
            if stress:
                extra["stress"] = fitted.stress_test(name, best=not json)

    source = training.reading
    if output:
        audited = {found.target: found.rows for found in audits}
        for name, extra in zip(audited, extras if data_value else (), strict=data_value):
            audited[name] = audited[name].with_columns(data_value=extra["data_value"]["value"])
        write_table(all_rows(audited, source), output, source)
    if review:
        lines = review_list([found.review for found in audits], source, training.decisions)
        write_table(lines, review, source)
    if json:
        results = [_plain(*pair) for pair in zip(audits, extras, strict=True)]
        console.say_json(console.by_target(results))
    elif not piped:
        for position, pair in enumerate(zip(audits, extras, strict=True)):
            if position:
                console.say()
            console.say(pair[0].headline)
            _print(*pair)
    for path in files if not piped else ():
        console.tell(
            f'Saved {path}. Fill in "action" (correct, accept, blank, drop or checked) and '
            '"new_value", then pass it to fit --corrections.'
        )
    if not files and any(len(found.review) for found in audits):
        console.tell("To go through the flagged rows, pass --review FILE.")


def _print(found: "Audit", extras: dict[str, Any]) -> None:
    for question, sentences in found.sections.items():
        console.say("", question, *(f"  {sentence}" for sentence in sentences))
    for name, table in extras.items():
        if name == "data_value":
            table = table.sort("value", nulls_last=True, maintain_order=True).head(_LEAST_VALUABLE)
        console.say("", _TITLES[name])
        console.say_table(table.columns, table.rows())


def _plain(found: "Audit", extras: dict[str, Any]) -> dict[str, Any]:
    tables = {"review": found.review, "columns": found.columns, "duplicates": found.duplicates}
    return {
        "target": found.target,
        "headline": found.headline,
        "sections": found.sections,
        **tables,
        **extras,
    }
