"""``nearwise profile`` and ``nearwise optimize``."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from nearwise.cli import console
from nearwise.cli.options import Json, MachineOptions, Output, ReadingOptions, SavedModel
from nearwise.errors import InputError
from nearwise.io.files import check_outputs, replacing
from nearwise.io.options import ReadOptions
from nearwise.wording import as_given

if TYPE_CHECKING:
    from nearwise.model import TableModel

_PICTURES = (".png", ".svg", ".pdf")
Target = Annotated[
    str | None, Parameter(alias="-t", help="With several targets, which one. By default the first.")
]
Level = Annotated[
    float, Parameter(help="The share of outcomes that the range holds. Default: 0.9.")
]


def profile(
    model: SavedModel,
    /,
    *,
    typed: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
    target: Target = None,
    interval: Level = 0.9,
    output: Output = None,
    plot: Path | None = None,
    json: Json = False,
    machine: MachineOptions = MachineOptions(),
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Show how one case's prediction moves with each column.

    Parameters
    ----------
    typed
        COLUMN=VALUE, repeated. Any other column gets its median or its commonest value.
    output
        A .csv, .parquet or .xlsx file to write. By default CSV goes to standard output.
    plot
        A .png, .svg or .pdf file to draw the profile in.
    """
    fitted, case = _opened(model, machine, typed, reading, output, plot)
    from nearwise.io import write_table

    if output or not (json or plot):
        write_table(fitted.profile(case, target, interval), output)
    if json:
        console.say_json(fitted.profile_view(case, target, interval, first=1))
    if plot:
        _draw(fitted.profile_view(case, target, interval, nearest=0), plot)


def optimize(
    model: SavedModel,
    /,
    goal: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None,
    *,
    fixed: Annotated[tuple[str, ...], Parameter(alias="--set")] = (),
    lower: float | None = None,
    upper: float | None = None,
    of: str | None = None,
    target: Target = None,
    count: int = 5,
    interval: Level = 0.9,
    output: Output = None,
    plot: Path | None = None,
    json: Json = False,
    machine: MachineOptions = MachineOptions(),
    reading: ReadingOptions = ReadOptions(),
) -> None:
    """Find the best settings, among those that the data support.

    Parameters
    ----------
    goal
        max (the default), min, a wanted value, or the class to make likeliest.
    fixed
        COLUMN=VALUE, repeated: a column that may not move.
    lower
        In place of a goal, a lower limit to have the least chance of missing.
    upper
        Likewise an upper limit.
    of
        The class whose probability the goal is about.
    count
        The most answers to give. Default: 5.
    output
        A .csv, .parquet or .xlsx file to write the answers to, or a page to hand on: FILE.html.
    plot
        A .png, .svg or .pdf file to draw the best answer's profile in.
    """
    page = output if output and output.suffix.lower() == ".html" else None
    check_outputs([page], [model])
    fitted, case = _opened(model, machine, fixed, reading, None if page else output, plot)
    from nearwise.io import write_table

    wanted: Any = goal
    if goal is not None and (of is not None or fitted.params.task == "regression"):
        with suppress(ValueError):
            wanted = float(goal)
    asked = {"goal": wanted, "fixed": case, "lower": lower, "upper": upper, "of": of}
    asked |= {"target": target, "count": count, "level": interval}
    best = fitted.optimize(**asked)
    if page:
        from nearwise.report.settings import write_settings

        write_settings(fitted, best, asked, page)
    elif output:
        write_table(best, output)
    if json:
        console.say_json({"settings": best})
    elif str(output) != "-":
        _print(best.drop(best.columns[-1]), fitted.schema.needed)  # all are supported
    if plot:
        found = best.row(0, named=True)
        found = {name: found[name] for name in fitted.schema.needed if name in found}
        _draw(fitted.profile_view(case | found, target, interval, nearest=0), plot)


def _opened(
    model: Path,
    machine: MachineOptions,
    typed: tuple[str, ...],
    reading: ReadOptions,
    output: Path | None,
    plot: Path | None,
) -> tuple["TableModel", dict[str, Any]]:
    check_outputs([output, plot], [model])
    if plot and plot.suffix.lower() not in _PICTURES:
        raise InputError(f"Cannot draw {plot}. End its name in .png, .svg or .pdf.")
    from nearwise.cli.queries import open_here, read_settings
    from nearwise.io import check_destination

    check_destination(output)
    fitted = open_here(model, machine)
    return fitted, read_settings(fitted, typed, reading)


def _print(best: Any, settings: list[str]) -> None:
    """An answer to a column, which suits any number of settings."""
    lines = [
        [column.name, *(map(_setting, column) if column.name in settings else column)]
        for column in best
    ]
    console.say_table(["", "best", *range(2, len(best) + 1)], lines)


def _setting(value: Any) -> str:
    return as_given(value).removesuffix(" 00:00:00")


def _draw(view: dict[str, Any], path: Path) -> None:
    from nearwise.report.profile import draw_profile

    figure = draw_profile(view)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
