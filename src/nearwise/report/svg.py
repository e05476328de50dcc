"""Figures as inline SVG whose text stays text, and whose dots the page can move."""

import base64
import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import matplotlib as mpl
import matplotlib.style
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D

from nearwise.report.figures.canvas import DOTS, INK, draw

_STEPS = 10  # of a stored position, in a point; page.js divides by as much
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "font.family": "DejaVu Sans",  # for layout only: it is wider than the page's own fonts
    "text.color": INK,
    "axes.labelcolor": INK,
    "figure.dpi": 72,  # so that display coordinates are the SVG's
}


class Moves(NamedTuple):
    """Where a figure's dots go at each stop of the k control. Both arrays are (stops, dots)."""

    x: np.ndarray
    y: np.ndarray


class Easel:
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
