"""What a page is made of, and the filling of its templates.

Each block has a macro in templates/blocks.html. Everything is escaped unless it is `Markup`.
"""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nearwise.io.text import printable

Values = dict[str, Any]  # `TableModel.describe`, or a part of it
_MAX_WORD = 10  # letters; a longer word of a folded table's header is broken


class Link(NamedTuple):
    text: str
    anchor: str


class Live(NamedTuple):
    """A cell with a text for each stop of the k control."""

    texts: list[str]
    stop: int


class Heading(NamedTuple):
    text: str


class Text(NamedTuple):
    text: str
    anchor: str = ""  # for a finding to link to


class Points(NamedTuple):
    texts: Sequence[str]
    anchor: str = ""


class Code(NamedTuple):
    text: str


class Chart(NamedTuple):
    title: str
    caption: str
    svg: Markup


class TableBlock(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str | Link | Live]]
    title: str = ""
    caption: str = ""
    words: int = 1  # how many columns lead with words; the rest hold numbers
    marked: int | None = None  # a row to pick out
    half: bool = False  # whether it may share a line with a chart
    folds: bool = False  # whether on a phone each row's figures go below its name

    @property
    def widest_figure(self) -> float:
        """In digits, of what follows the leading words. A header's words are set smaller."""
        words = " ".join(self.header[self.words :]).split()
        cells = (str(cell) for row in self.rows for cell in row[self.words :])
        return max([*map(len, cells), *(0.8 * min(len(word), _MAX_WORD) for word in words)])


class Bar(NamedTuple):
    label: str
    length: float  # from 0 to 1
    text: str
    strong: bool = True


class Bars(NamedTuple):
    title: str
    caption: str
    bars: Sequence[Bar]


class Matrix(NamedTuple):
    """A confusion matrix. `frames` is (stops, actual, predicted), of which one shows."""

    title: str
    caption: str
    labels: list[str]
    frames: list[list[list[float]]]
    stop: int = 0


class Dial(NamedTuple):
    """The k control. It moves whatever can move in its section."""

    ks: list[int]
    stop: int


class Details(NamedTuple):
    """Blocks that open on request."""

    title: str
    blocks: Sequence[Any]
    note: str = ""


class Highlight(NamedTuple):
    """A sentence for the first screen. A serious one puts the model's use in doubt."""

    text: str
    serious: bool = False
    anchor: str = ""  # of the block that says more


class Section(NamedTuple):
    slug: str
    label: str  # in the menu
    title: str
    blocks: Sequence[Any]
    findings: Sequence[Highlight] = ()


class Chapter(NamedTuple):
    """All about one response, or one group of it."""

    anchor: str
    title: str
    verdict: str
    method: str
    cards: list[Bars]
    scores: Details
    findings: list[Highlight]
    sections: list[Section]
    brief: bool


def fill(template: str, **content: Any) -> str:
    return _environment().get_template(template).render(content)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("nearwise.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "ensure_ascii": False}
    script = environment.get_template("page.js").render()
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    environment.globals.update(script=Markup(script), script_digest=digest)
    environment.filters["kind"] = lambda block: type(block).__name__.lower()
    return environment
