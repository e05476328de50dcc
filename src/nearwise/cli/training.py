"""From a training file and the options' text to a fitted model."""

from collections.abc import Callable, Collection, Container, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nearwise.cli import console
from nearwise.cli.options import (
    DistanceOptions,
    MachineOptions,
    ModelOptions,
    spellings,
    split_names,
)
from nearwise.errors import InputError, listed, option
from nearwise.io import Reading, ReadOptions
from nearwise.io.notes import notify_all
from nearwise.io.several import read_files
from nearwise.model import TableModel, as_frame
from nearwise.params import TASK_ONLY, Params, invalid

if TYPE_CHECKING:
    from nearwise.io.review import ReviewDecision


@dataclass(frozen=True)
class Training:
    """A file, and what the options ask to be fitted on it."""

    reading: Reading
    targets: list[str]
    params: Params
    partitions: Any = None  # on a cluster, where the reading is only of a sample
    decisions: Sequence["ReviewDecision"] = ()  # of the review list that was applied

    def corrected(self, review: Path | None) -> "Training":
        """Apply a review list, if any, and say what it changed, now and in the model's notes."""
        if review is None:
            return self
        from nearwise.io.review import apply_corrections

        reading, notes, decisions = apply_corrections(self.reading, review, self.targets)
        notify_all(notes)
        reading = replace(reading, notes=[*reading.notes, *notes])
        return replace(self, reading=reading, decisions=decisions)

    def keeping(self, names: Collection[str]) -> "Training":
        return replace(self, reading=self.reading.keeping(names))

    def prepared(self) -> Callable[[], TableModel]:
        corrected = {d.row for d in self.decisions if d.action in ("correct", "blank")}
        command = console.command_line.get()
        return TableModel.prepare_file(
            self.reading, self.targets, self.params, command, corrected, self.partitions
        )


def prepare(
    data: str | Path,
    model: ModelOptions,
    distance: DistanceOptions,
    machine: MachineOptions,
    options: ReadOptions,
    also: Sequence[str] = (),
    on_cluster: bool = False,
    more: Sequence[Path] = (),
) -> Training:
    """Read the file and any `more`, and interpret the options. `also` must be typed too."""
    named, partitions = [*model.columns, *also], None
    if on_cluster:
        needed = _needed(distance, named)
        partitions, reading = TableModel.read_on_cluster(
            str(data), model.random_state, options, needed
        )
        notify_all(reading.notes)
    else:
        reading = read_training(Path(data), options, distance, named, more)
    shared = shared_settings(reading.table.columns, distance, machine, options)
    return Training(reading, *interpret(reading, model, shared), partitions)


def read_training(
    data: Path,
    options: ReadOptions,
    distance: DistanceOptions,
    named: Sequence[str] = (),
    more: Sequence[Path] = (),
) -> Reading:
    """Read training files, in which trouble in a column that will not be used stops nothing."""
    if folder := next(filter(Path.is_dir, [data, *more]), None):
        raise InputError(
            f"{folder} is a folder. Name one file in it, or several. Only predict, explain, "
            "evaluate and fit --scheduler read a folder, of Parquet files."
        )
    reading = read_files([data, *more], options, needed=_needed(distance, named))
    notify_all(reading.notes)
    return reading


def _needed(distance: DistanceOptions, named: Sequence[str]) -> Callable[[str], bool]:
    wanted = spellings([*distance.features, *distance.location, *named])
    unwanted = spellings(distance.exclude)

    def needed(name: str) -> bool:
        return name in wanted or not (distance.features or name in unwanted or name == distance.id)

    return needed


def interpret(
    source: Reading, model: ModelOptions, shared: dict[str, Any]
) -> tuple[list[str], Params]:
    """The targets and the settings, matched to the table. `shared` is from `shared_settings`."""
    frame, given = as_frame(source.table, source.place), asdict(model)
    targets = list(dict.fromkeys(map(frame.resolve, split_names(given.pop("target"), frame.names))))
    task, automatic = given.pop("task"), not given.pop("textbook")
    given["validation"] = _number_or_text(model.validation)
    given["costs"] = {_pair(key): cost for key, cost in assignments("costs", model.costs).items()}
    given["order"] = split_names(model.order, ()) if len(model.order) == 1 else model.order
    given["within"] = {"km": given.pop("within_km"), "days": given.pop("within_days")}
    rising, falling = (split_names(given.pop(n), frame.names) for n in ("increasing", "decreasing"))
    if both := [name for name in rising if name in falling]:
        raise InputError(f"A prediction cannot both rise and fall with {listed(both)}. Choose one.")
    given["monotonic_cst"] = dict.fromkeys(rising, 1) | dict.fromkeys(falling, -1)
    given["class_weight"] = "balanced"
    if model.class_weight != ("balanced",):
        given["class_weight"] = assignments("class_weight", model.class_weight)
    given = shared | _only_given(given)
    task = task or TableModel.task_of(frame, targets, given)
    other = "classification" if task == "regression" else "regression"
    for name in TASK_ONLY[other]:
        if name in given:
            raise InputError(
                f"{option(name)} does not apply to {task}. Drop it or, if it suits the target, "
                f"pass {option('task', other)}."
            )
    return targets, Params.given(task, automatic, given)


def shared_settings(
    known: Container[str], distance: DistanceOptions, machine: MachineOptions, reading: ReadOptions
) -> dict[str, Any]:
    """The settings that need no target. `known` are the table's columns."""
    given = asdict(distance) | asdict(machine) | {"as_number": reading.as_number}
    for name in ("features", "exclude", "categorical", "free_text", "location"):
        given[name] = split_names(given[name], known)
    given["feature_weights"] = assignments("feature_weights", distance.feature_weights)
    return _only_given(given | {name: reading.numbers(name) for name in ("missing", "not_missing")})


def _only_given(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, (), [], {})}


def _number_or_text(given: str | None) -> Any:
    if given is not None:
        with suppress(ValueError):
            return int(given) if given.isdecimal() else float(given)
    return given


def assignments(name: str, items: Sequence[str]) -> dict[str, float]:
    """NAME=NUMBER items, given one by one or with commas between."""
    parts = [
        part for item in items for part in (item.split(",") if item.count("=") > 1 else [item])
    ]
    try:
        return {key: float(number) for key, number in (part.rsplit("=", 1) for part in parts)}
    except ValueError:
        raise invalid(name, " ".join(items), "a list of NAME=NUMBER") from None


def _pair(key: str) -> tuple[str, str]:
    if key.count(":") != 1:
        raise invalid("costs", key, "a list of ACTUAL:PREDICTED=COST")
    actual, predicted = key.split(":")
    return actual, predicted
