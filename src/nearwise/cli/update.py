"""``nearwise update``."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from nearwise.cli import console
from nearwise.cli.options import Data, Flag, Json, MachineOptions, ReadingOptions, SavedModel
from nearwise.io.files import check_outputs
from nearwise.io.options import ReadOptions
from nearwise.wording import counted


def update(
    model: SavedModel,
    data: Data,
    /,
    *more: Path,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    repeats: Flag = False,
    json: Json = False,
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Add rows to a saved model without learning again, and say if a refit is due.

    Parameters
    ----------
    data
        The new rows with their outcomes: a file like the training file, or - for standard input.
    more
        Further files of new rows.
    output
        Save the updated model here. By default it replaces MODEL, which is kept as a numbered copy.
    repeats
        Add even those rows that the model already holds.
    """
    from nearwise.cli.queries import open_here, read_queries
    from nearwise.io.backups import keeping_copy
    from nearwise.io.several import read_files

    old = open_here(model, MachineOptions())
    check_outputs([output or model], [data, *more, output and model])

    def read(_: Path, *rules: Any) -> Any:
        return [read_files([data, *more], *rules)]

    also = [*(response.name for response in old.responses), *old.schema.roles.values()]
    [batch] = read_queries(old, data, reading, also=also, read=read)
    new = old.add_rows(batch.frame(), repeats=repeats, command=console.command_line.get())
    added, copy = new.n_rows - old.n_rows, None
    if output:
        new.save(output)
    elif added:
        with keeping_copy(model) as copy:
            new.save(model)
    if json:
        files = {"model": str(output or model), "old_model": str(copy or model)}
        console.say_json({"added": added, "rows": new.n_rows, "refit": new.refit_reasons()} | files)
        return
    due = "A refit is due." if new.refit_reasons() else "No refit is due."
    console.say(f"Added {counted(added, 'row')}. The model has {new.n_rows:,}. {due}")
    if copy or output:
        console.tell(f"Saved the model to {output or model}. The old one is {copy or model}.")
