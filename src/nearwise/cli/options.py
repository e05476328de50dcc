"""The options that several commands share, and the lists of names that are typed in them."""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from cyclopts import Group, Parameter

from nearwise.docstrings import Entry, completed, entries
from nearwise.io.options import ReadOptions
from nearwise.params import Params

_GROUPS = ("Model", "Distance", "More results", "Pricing tables", "Reading the file", "Machine")
MODEL, DISTANCE, RESULTS, PRICING, READING, MACHINE = (
    Group(name, sort_key=position) for position, name in enumerate(_GROUPS)
)


DEFAULTS = Params.defaults("regression", automatic=True)
Options = TypeVar("Options", bound=type)


def _described(options: Options) -> Options:
    """Take the help of each setting that has none here from `Params`, with any default."""
    shared = {}
    for name, (_, text) in entries(Params.__doc__).items():
        default = getattr(DEFAULTS, name)
        is_fixed = default == getattr(DEFAULTS.as_textbook(), name) and name != "loss"
        shown = is_fixed and default not in (None, {}, "auto") and not isinstance(default, bool)
        shared[name] = Entry("", text.split("\n\n")[0] + (f" Default: {default}." if shown else ""))
    options.__doc__ = completed(options.__doc__, options.__annotations__, shared)
    return options


def _not_a_model(_: object, path: Path | str | None) -> None:
    if path and Path(path).suffix == ".nearwise":
        raise ValueError("That is a model, and a table belongs here. See --help for the order.")


# "-" is standard input or output.
Data = Annotated[Path, Parameter(allow_leading_hyphen=True, validator=_not_a_model)]
# Text, because a Path would drop a slash from the URLs that --scheduler takes.
DataOrUrl = Annotated[str, Parameter(allow_leading_hyphen=True, validator=_not_a_model)]
Output = Annotated[Data | None, Parameter(alias="-o")]
Targets = Annotated[tuple[str, ...], Parameter(alias="-t")]
Typed = Annotated[
    tuple[str, ...],
    Parameter(
        name="--set",
        help="COLUMN=VALUE, repeated: one case without a file, or a column that the file lacks.",
    ),
]
Many = Annotated[tuple[str, ...], Parameter(consume_multiple=True)]
Flag = Annotated[bool, Parameter(negative=())]
Json = Annotated[Flag, Parameter(help="Print the results as JSON.")]
SavedModel = Annotated[Path, Parameter(help="A file saved by fit --model.")]
Records = Annotated[
    bool, Parameter(help="Whether the report shows individual records, as it does by default.")
]
Scheduler = Annotated[
    str | None,
    Parameter(group=MACHINE, help="Work on the Dask cluster at this address, as tcp://HOST:8786."),
]
ReadingOptions = Annotated[ReadOptions, Parameter(name="*", group=READING)]


@Parameter(name="*", group=MACHINE)
@_described
@dataclass(frozen=True, kw_only=True)
class MachineOptions:
    """Where the search runs."""

    n_jobs: Annotated[int | None, Parameter(alias="--jobs")] = None
    device: str = DEFAULTS.device


@Parameter(name="*", group=RESULTS)
@dataclass(frozen=True, kw_only=True)
class ResultOptions:
    """What to add beside each prediction.

    Parameters
    ----------
    probabilities
        Each class's probability.
    interval
        A level such as 0.9: the range, or the set of classes, that holds the truth that often.
    lower
        A lower specification limit, for the probability of being out of specification.
    upper
        An upper specification limit.
    checks
        The flags suspect_outcome, far_from_data and dominated.
    """

    probabilities: Flag = False
    interval: float | None = None
    lower: float | None = None
    upper: float | None = None
    checks: Flag = False


@Parameter(name="*", group=PRICING)
@dataclass(frozen=True, kw_only=True)
class ComparisonOptions:
    """What to judge predicted amounts by.

    Parameters
    ----------
    compare
        A column with your current model's predictions, to score beside this one's on rows that
        are new to both: test rows, or those of evaluate. With an exposure, they may be amounts
        or rates.
    segment
        A column, predictor or not, to show actual over expected by. May be repeated.
    """

    compare: str | None = None
    segment: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        return [*self.segment, *filter(None, [self.compare])]

    def segments(self, known: Container[str]) -> list[tuple[str, str]]:
        return [(name, name) for name in split_names(self.segment, known)]


@Parameter(name="*", group=DISTANCE)
@_described
@dataclass(frozen=True, kw_only=True)
class DistanceOptions:
    """What makes rows similar.

    Parameters
    ----------
    feature_weights
        COLUMN=WEIGHT, to multiply a column after scaling.
    """

    features: Many = ()
    exclude: Many = ()
    categorical: Many = ()
    location: Many = ()
    free_text: Many = ()
    id: str | None = None
    scale: str | None = None
    metric: str | None = None
    p: float | None = None
    feature_weights: Many = ()


@Parameter(name="*", group=MODEL)
@_described
@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """What to predict, and how.

    Parameters
    ----------
    target
        The column to predict. Repeat it for several.
    task
        Needed when the target is whole numbers with 3 to 12 values.
    textbook
        Use plain scaled distance, and choose only k. The default learns the distance too.
    class_weight
        balanced, or CLASS=WEIGHT, to multiply a class's votes and its part in the loss.
    costs
        ACTUAL:PREDICTED=COST, to predict the cheapest class. Other mistakes cost 1.
    increasing
        Columns with which a prediction may only rise; for two classes, the positive one's chance.
    decreasing
        Columns with which it may only fall.
    within_km
        Compare a row only with those this near its place. Where too few qualify, the limits are
        widened and the row is flagged.
    within_days
        Compare a row only with those up to this many days before its date.
    """

    target: Targets
    task: Literal["regression", "classification"] | None = None
    textbook: Flag = False
    by: str | None = None
    n_neighbors: Annotated[int | Literal["auto"] | None, Parameter(alias=("-k", "--k"))] = None
    max_neighbors: int | None = None
    weights: str | None = None
    summary: str | None = None
    ties: str | None = None
    loss: str | None = None
    power: float | None = None
    weight: str | None = None
    validation: str | None = None
    refit: Flag = False
    group: str | None = None
    time: str | None = None
    increasing: Many = ()
    decreasing: Many = ()
    within_km: float | None = None
    within_days: float | None = None
    copies: str | None = None
    random_state: Annotated[int, Parameter(alias="--seed")] = DEFAULTS.random_state
    class_weight: Many = ()
    costs: Many = ()
    threshold: float | None = None
    positive: str | None = None
    order: Many = ()
    exposure: str | None = None
    offset: str | None = None
    credibility: float | None = None
    cap: float | None = None

    @property
    def columns(self) -> list[str]:
        """Every name that the options may give a role."""
        named = (self.by, self.weight, self.group, self.time, self.exposure, self.offset)
        return [*self.target, *filter(None, (*named, self.validation))]


def split_names(items: Sequence[str], known: Container[str]) -> list[str]:
    """Names given one by one or with commas between. A column's own name may hold a comma."""
    parts = ([item] if item in known else item.split(",") for item in items)
    return [name if name in known else name.strip() for part in parts for name in part if name]


def spellings(items: Sequence[str]) -> set[str]:
    """Every name that the items may stand for, before the table's columns are known."""
    return {*items, *split_names(items, ())}
