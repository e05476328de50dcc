"""How the benchmarks show results: Markdown on standard output, progress on standard error."""

import sys
from collections.abc import Iterable, Sequence


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], text: int = 1) -> None:
    """Print each row as it comes. The first `text` columns are set left, and the others right."""
    print_row(headings)
    print("|" + "---|" * text + "--:|" * (len(headings) - text))
    for row in rows:
        print_row(row)
    print()


def print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def progress(*words: object) -> None:
    print(*(f"{w:.3f}" if isinstance(w, float) else w for w in words), file=sys.stderr, flush=True)
