"""``nearwise evaluate``."""

from itertools import chain

from nearwise.cli import console
from nearwise.cli.options import (
    ComparisonOptions,
    DataOrUrl,
    Json,
    MachineOptions,
    ReadingOptions,
    SavedModel,
    Scheduler,
    Targets,
)
from nearwise.io.options import ReadOptions


def evaluate(
    model: SavedModel,
    data: DataOrUrl,
    /,
    *,
    target: Targets = (),
    weight: str | None = None,
    json: Json = False,
    comparing: ComparisonOptions = ComparisonOptions(),
    machine: MachineOptions = MachineOptions(),
    scheduler: Scheduler = None,
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Score a model on a table that has the true outcomes.

    New rows also get their bias, their intervals' coverage, and the score that was expected.

    Parameters
    ----------
    data
        The rows to score: a file of any length, a folder of Parquet files, or - for standard input.
    target
        The column of true outcomes, if its name is not the one in training.
    weight
        A column of case weights. By default the one used in training, if the table has it.
    """
    from nearwise.cli.options import spellings, split_names
    from nearwise.cli.queries import batch_reader, look_ahead, read_queries, tracked
    from nearwise.cli.summary import print_scorecard
    from nearwise.model import TableModel
    from nearwise.params import invalid

    with TableModel.opened(model, machine.n_jobs, machine.device, scheduler) as fitted:
        names = [response.name for response in fitted.responses]
        targets = list(target) if len(target) == len(names) else split_names(target, names)
        if set(targets) in (set(), set(names)):  # their own names need no order
            targets = names
        if len(targets) != len(names):
            raise invalid("target", targets, f"{len(names)} of the table's columns")
        also = [
            *targets,
            weight or fitted.schema.roles.get("weight", ""),
            *spellings(comparing.columns),
        ]
        batches = read_queries(fitted, data, reading, also=also, read=batch_reader(data, scheduler))
        batches, whole = look_ahead(fitted, batches)
        first = next(batches)
        for name in targets:
            first.frame().resolve(name)
        frames = (batch.frame() for batch in tracked(chain([first], batches), "Scoring"))
        segments = comparing.segments(first.table.columns)
        with console.progress("Scoring"):
            results = fitted.scorecards(
                frames,
                targets,
                weight,
                comparing.compare,
                segments,
                whole and whole.frame(),
                expected=scheduler is None,
            )
    if json:
        console.say_json(console.by_target(results))
        return
    for result in results:
        console.say(f"{result['target']}: {result['scores']['count']:,} rows scored")
        # The table is of the scores that the baseline has too.
        tabled = {name: x for name, x in result["scores"].items() if name in result["baseline"]}
        print_scorecard(result | {"scores": tabled})
