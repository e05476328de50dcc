"""``nearwise evaluate``."""

from pathlib import Path

from nearwise.cli.inputs.options import (
    ComparisonOptions,
    Data,
    Flag,
    MachineOptions,
    ReadingOptions,
    Scheduler,
)
from nearwise.cli.outputs import console
from nearwise.errors import notify
from nearwise.tables.options import ReadOptions


def evaluate(
    model: Path,
    data: Data,
    /,
    *,
    target: tuple[str, ...] = (),
    weight: str | None = None,
    json: Flag = False,
    comparing: ComparisonOptions = ComparisonOptions(),
    machine: MachineOptions = MachineOptions(),
    scheduler: Scheduler = None,
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Score a model on a table that has the true outcomes.

    Parameters
    ----------
    model
        A file saved by fit --model.
    data
        The rows to score: a file of any length, a folder of Parquet files, or - for standard input.
    target
        The column of true outcomes, if its name is not the one in training.
    weight
        A column of case weights. By default the one used in training, if the table has it.
    json
        Print the results as JSON.
    """
    from nearwise.cli.inputs.distributed import opened
    from nearwise.cli.inputs.queries import stream_for
    from nearwise.cli.outputs.judging import score_batches, score_training_table
    from nearwise.cli.outputs.scorecard import print_scoring
    from nearwise.model.settings import invalid

    with opened(model, machine, scheduler) as fits:
        targets = list(target) or [response.name for response in fits.responses]
        if len(targets) != len(fits.responses):
            raise invalid("target", targets, f"{len(fits.responses)} of the table's columns")
        also = [*targets, weight or fits.roles.get("weight", ""), *comparing.columns]
        batches, training = stream_for(fits, data, reading, also)
        with console.progress("Scoring"):
            cards = training and score_training_table(fits, training, targets, weight, comparing)
        if cards:
            notify("This is the training table, so each row is left out of its own prediction.")
        else:
            frames = (frame for _, frame in console.tracked(batches, "Scoring"))
            cards = score_batches(fits, frames, targets, weight, comparing)
    results = [card.result() for card in cards]
    if json:
        console.say_json(results[0] if len(results) == 1 else {"targets": results})
        return
    for result in results:
        console.say(f"{result['target']}: {result['scores']['count']:,} rows scored")
        print_scoring(result)
