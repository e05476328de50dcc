"""What all figures share: their look, their axes, and their way onto a page as inline SVG.

A user's text stays the text that it is, and the page can move a figure's dots.
"""

import base64
import io
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import accumulate, count
from typing import Any, NamedTuple

import matplotlib as mpl
import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib import dates, font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.text import Text
from rich.cells import cell_len, set_cell_size

from nearwise.io.text import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart. Lines differ in shape too.
BLUE, ORANGE, GREEN, AMBER = "#0072b2", "#d55e00", "#009e73", "#e69f00"
# Blue and amber mean right and wrong, so no class has them. Tol's muted colours fill the gap.
CLASS_COLOURS = ("#5e3c99", GREEN, ORANGE, "#cc79a7", "#999933", "#882255", "#8c8c8c")
MARKERS = "os^DvP"
DASHES: tuple[Any, ...] = ("-", "--", "-.", ":", (0, (6, 1)), (0, (3, 1, 1, 1, 1, 1)))
INK, GREY, RULE, WASH = "#1c2733", "#5c6875", "#e4e8ec", "#e6f1f8"
PALE = "#b4bdc6"
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.9, "linestyle": (0, (4, 3))}
DOTS = "dots"  # the gid of dots that the page draws itself, so that it can move them
_LEGEND_WIDTH = 58  # letters
SIZE = (5.0, 3.4)  # inches: 10-point text is then legible on a phone and in half a page
_ROUNDING = 1e-11  # of a value: ticks closer than this would read the same
_MIN_SHARE_SPAN, _FLAT_SPAN = 1e-6, 0.05
_STEPS = 10  # of a stored position, in a point; page.js divides by as much
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.family": "DejaVu Sans",  # for layout only: it is wider than the page's own fonts
    "text.color": INK,
    "axes.labelcolor": INK,
    "figure.dpi": 72,  # so that display coordinates are the SVG's
}


class Picture(Figure):
    """A figure that a notebook shows although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def with_arrays(value: Any) -> Any:
    """Plain values with each list of numbers, at any depth, as an array in which None is NaN."""
    if isinstance(value, dict):
        return {name: with_arrays(item) for name, item in value.items()}
    if not isinstance(value, list):
        return value
    if value and isinstance(value[0], dict):
        return [with_arrays(item) for item in value]
    array = np.array(value, dtype=object)
    if not array.size or any(isinstance(item, str | list) for item in array.flat):
        return value
    return array.astype(float) if None in array else np.array(value)


def draw(drawing: Callable[..., None], *numbers: Any, ax: Axes | None = None) -> Figure:
    """Call ``drawing(ax, *numbers)``, on new axes unless some are given."""
    if ax is None:
        ax = Picture(figsize=SIZE, layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(PALE)
    ax.tick_params(length=0, pad=5, labelsize=9.5, labelcolor=GREY)
    ax.grid(color=RULE, linewidth=0.7)
    ax.set_axisbelow(True)
    drawing(ax, *numbers)
    as_written(ax.findobj(Text))
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def as_written(texts: Iterable[Text]) -> None:
    """Have users' words drawn as they are, in fonts that have their letters."""
    for text in texts:
        fallbacks = {_font_with(letter) for letter in text.get_text() if not letter.isascii()}
        families = [*text.get_fontfamily(), *sorted(filter(None, fallbacks))]
        text.set(parse_math=False, usetex=False, fontfamily=families)


def fit_height(ax: Axes, inches: float) -> None:
    """Resize a figure that `draw` made. A caller's own keeps its size."""
    if isinstance(ax.figure, Picture):
        ax.figure.set_figheight(inches)


def legend(ax: Axes, handles: list[Any], labels: list[str]) -> None:
    """A legend above the axes, where it hides nothing, in as many columns as fit."""
    widths = sorted((cell_len(label) + 5 for label in labels), reverse=True)
    columns = max(1, sum(total <= _LEGEND_WIDTH for total in accumulate(widths)))
    ax.legend(
        handles,
        labels,
        loc="lower right",  # from there it has the width of the y labels too
        bbox_to_anchor=(1, 1),
        ncols=columns,
        frameon=False,
        fontsize=9,
        borderaxespad=0,
        columnspacing=1.2,
        handlelength=1.8,
        handletextpad=0.5,
    )


def short(text: object, most: int = 26) -> str:
    """Text of at most `most` columns. The end stays, as long names often differ only there.

    >>> short("temperature of the reactor at inlet 2", 16)
    'temperatur…let 2'
    """
    text = printable(text)
    if (width := cell_len(text)) <= most:
        return text
    keep = max(3, len(text) * most // width - 1)
    return f"{text[: keep - keep // 3]}…{text[-(keep // 3) :]}"


def short_apart(texts: Iterable[str], most: int = 26) -> dict[str, str]:
    """Each text's `short` form, or what tells it from the others if they would read the same.

    >>> pumps = [f"pump number {n} of the east hall" for n in (1, 2)]
    >>> list(short_apart(pumps, 12).values())
    ['…1 of the e…', '…2 of the e…']
    """
    shown = {text: short(text, most) for text in texts}
    alike = defaultdict(list)
    for text, cut in shown.items():
        alike[cut].append(text)
    for group in (group for group in alike.values() if len(group) > 1):
        for text in group:
            shown[text] = _telling_part(text, group, most)
    # Some differ in several distant places, or only in what cannot be printed.
    counts, numbers = Counter(shown.values()), count(1)
    for text in sorted(shown):
        if counts[shown[text]] > 1:
            shown[text] = f"{short(shown[text], most - 4)} #{next(numbers)}"
    return shown


def _telling_part(text: str, group: list[str], most: int) -> str:
    """The text from the word in which those of its group first differ."""
    alike = [len(set(letters)) == 1 for letters in zip(*group, strict=False)]
    start = [*alike, False].index(False)
    word = re.search(rf"[^\W_]{{0,{most // 3}}}$", text[:start])
    rest = "…" + printable(text[word.start() if word else start :])
    return rest if cell_len(rest) <= most else set_cell_size(rest, most - 1).rstrip() + "…"


def class_colour(label: str, among: list[str]) -> str:
    """One colour a class on every chart. Of too many, none has a colour, and shapes must do."""
    return CLASS_COLOURS[among.index(label)] if len(among) <= len(CLASS_COLOURS) else INK


@cache
def _font_with(letter: str) -> str | None:
    """An installed family that has this letter: matplotlib tries only those that it is given."""
    fonts = [
        font
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400) and "Last Resort" not in font.name
    ]
    fonts.sort(key=lambda font: (font.name != "DejaVu Sans", "Sans" not in font.name, font.name))
    return next((font.name for font in fonts if ord(letter) in _letters(font.fname)), None)


@cache
def _letters(path: str) -> frozenset[int]:
    try:
        font = FT2Font(path)
    except (OSError, RuntimeError):  # uninstalled since matplotlib listed it
        return frozenset()
    return frozenset(font.get_charmap() if font.scalable else ())


# Axes


def amount_axis(ax: Axes, which: str, values: np.ndarray, label: str, stretch: bool = True) -> None:
    """Scale the "x" or "y" axis to hold the values.

    Where a few huge ones would squeeze the rest into a corner, the scale is asinh: linear near
    zero and logarithmic beyond.
    """
    values = np.ravel(values)
    values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
    axis = getattr(ax, f"{which}axis")
    low, high = values.min(), values.max()
    if high - low < _ROUNDING * abs(high):
        low = high
    if stretch and (unit := _tail_unit(values)):
        getattr(ax, f"set_{which}scale")("asinh", linear_width=unit)
        axis.set_major_locator(ticker.FixedLocator(_stretched_ticks(low, high, unit)))
        axis.set_minor_locator(ticker.NullLocator())
        label += " (log-like scale)"
    else:
        whole = bool(high > low and (values == np.rint(values)).all())
        axis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
    scale = axis.get_transform()
    ends = scale.transform(np.array([low, high]))
    margin = 0.04 * np.ptp(ends) or 0.05 * abs(ends[0]) or 1.0
    limits = scale.inverted().transform(ends + np.array([-margin, margin]))
    ax.set(**{f"{which}lim": limits, f"{which}label": label})
    axis.set_major_formatter(ticker.FuncFormatter(tick_text))
    if which == "x" and max(len(tick_text(tick)) for tick in axis.get_majorticklocs()) > 8:
        axis.set_major_locator(ticker.MaxNLocator(2))


def share_axis(ax: Axes, which: str, label: str, high: float = 1.0, low: float = 0.0) -> None:
    if high - low < _MIN_SHARE_SPAN:  # a flat line, which still needs a scale
        low, high = (low, low + _FLAT_SPAN) if low + _FLAT_SPAN <= 1 else (high - _FLAT_SPAN, high)
    amount_axis(ax, which, np.array([low, high]) + 1e-12, label, stretch=False)
    percent = ticker.FuncFormatter(lambda share, _: f"{tick_text(100 * share)}%")
    getattr(ax, f"{which}axis").set_major_formatter(percent)


def column_axis(ax: Axes, kind: str, values: np.ndarray, label: str) -> np.ndarray:
    """Scale the x axis for numbers, or dates as seconds, and return the values' places on it."""
    if kind != "date":
        amount_axis(ax, "x", values, label)
        return values
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    ax.xaxis.set(major_locator=locator, major_formatter=dates.ConciseDateFormatter(locator))
    ax.set_xlabel(label)
    return dates.date2num(np.round(values * 1e6).astype("datetime64[us]"))


def tick_text(value: float, _: Any = None) -> str:
    """A tick's value, in full but short.

    >>> tick_text(2500), tick_text(-20_000), tick_text(1.5e6), tick_text(0.1 + 0.2)
    ('2500', '−20k', '1.5M', '0.3')
    """
    text = f"{value + 0:.12g}"
    for size, mark in ((1e3, "k"), (1e6, "M"), (1e9, "bn")):
        if max(size, 10_000) <= abs(value) < 1000 * size:
            text = f"{value / size:.12g}{mark}"
    return text.replace("-", "−")


def _tail_unit(values: np.ndarray) -> float:
    """The size up to which a heavy-tailed axis is linear; 0 for any other axis."""
    sizes = np.abs(values[values != 0])
    if len(sizes) < 10 or sizes.max() < 10 * np.median(sizes):
        return 0.0
    if np.ptp(np.quantile(values, [0.1, 0.9])) > 0.2 * np.ptp(values):
        return 0.0
    # Residuals gather around zero, and a narrow linear part would leave a hole there.
    return float(np.quantile(sizes, 0.8 if values.min() < 0 else 0.15))


def _stretched_ticks(low: float, high: float, unit: float) -> list[float]:
    """Round values that stay apart on an asinh axis, the roundest first."""
    exponents = np.arange(np.ceil(np.log10(max(high, -low))), np.log10(unit) - 1, -1)
    rounds = [sign * m * 10.0**e for m in (1, 5, 2) for e in exponents for sign in (1, -1)]
    gap = np.ptp(np.arcsinh(np.array([low, high]) / unit)) / 9
    ticks: list[float] = [0.0] if low <= 0 else []
    for tick in (tick for tick in rounds if low <= tick <= high):
        if all(abs(np.arcsinh(tick / unit) - np.arcsinh(other / unit)) > gap for other in ticks):
            ticks.append(tick)
    return sorted(ticks)


# Inline SVG


class Moves(NamedTuple):
    """Where a figure's dots go at each stop of the k control. Both arrays are (stops, dots)."""

    x: np.ndarray
    y: np.ndarray


class SvgWriter:
    """Draws the figures of one page, with ids that differ between them."""

    def __init__(self) -> None:
        self._numbers = count()

    def svg(
        self, drawing: Callable[..., None], *numbers: Any, moves: Moves | None = None
    ) -> Markup:
        text = io.StringIO()
        with _page_style(str(next(self._numbers))):
            figure = draw(drawing, *numbers)
            ax = figure.axes[0]
            cloud = next((line for line in ax.lines if line.get_gid() == DOTS), None)
            if cloud is not None:
                # The emptied line keeps the dots' place among the layers.
                dots = np.transpose(cloud.get_xydata())
                cloud.set_data([np.nan], [np.nan])
            # Left to savefig, the layout would cost a whole drawing of its own.
            FigureCanvasSVG(figure)
            ConstrainedLayoutEngine().execute(figure)
            figure.set_layout_engine(None)
            figure.savefig(text, format="svg", transparent=True, metadata={"Date": None})
        markup = text.getvalue()
        if cloud is not None:
            markup = markup.replace(f'<g id="{DOTS}"', _circles(ax, cloud, dots, moves) + "<g")
        # A "<" in a user's text is escaped, so these patterns meet only matplotlib's own tags.
        box = re.findall(r'<svg[^>]* (viewBox="[^"]+")', markup)[0]
        body = re.sub(r'<g id="[^"]*"', "<g", markup.split("</metadata>", 1)[1])
        body = re.sub(r"<style.*?</style>|\n *(?=<)", "", body)
        return Markup(f'<svg {box} aria-hidden="true">{body}')


@contextmanager
def _page_style(salt: str) -> Iterator[None]:
    """The same look whatever the user's matplotlib settings."""
    with mpl.style.context(["default", _STYLE | {"svg.hashsalt": salt}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the reader's browser draws them
        yield


def _circles(ax: Axes, cloud: Line2D, dots: np.ndarray, moves: Moves | None) -> str:
    data = ""
    if moves is not None:
        for name, places in zip("xy", _on_page(ax, *moves), strict=True):
            frames = places[:1] if (places == places[0]).all() else places
            packed = (frames * _STEPS).round().astype("<u2").tobytes()
            data += f' data-{name}="{base64.b64encode(packed).decode()}"'
    radius = cloud.get_markersize() / 2
    circles = [
        f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius:g}"/>'
        for x, y in zip(*_on_page(ax, *dots), strict=True)
    ]
    look = f'fill="{cloud.get_color()}" fill-opacity="{cloud.get_alpha()}"'
    return f'<g class="{DOTS}" {look}{data}>{"".join(circles)}</g>'


def _on_page(ax: Axes, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    places = ax.transData.transform(np.column_stack([x.ravel(), y.ravel()]))
    return places[:, 0].reshape(x.shape), (ax.figure.bbox.height - places[:, 1]).reshape(x.shape)
