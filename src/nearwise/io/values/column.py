"""One column on its way from text to a type, and what the rest of its file says."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from nearwise.errors import InputError, option
from nearwise.io.grid import Body
from nearwise.io.notes import Note
from nearwise.io.options import ReadOptions
from nearwise.io.text import quoted
from nearwise.io.values.missing import MISSING_NUMBERS

Format = dict[str, str | None]
FEW_LEVELS = 12  # So few distinct values may well be labels, however they look.


class Undecided(Exception):
    """The column can be read in two ways, and must wait for the evidence of the others."""


def share(mask: pl.Series) -> float:
    """The share of true among the values that are not null; 0 if there are none."""
    return mask.sum() / max(1, mask.count())  # type: ignore[return-value]


@dataclass
class Context:
    """What all columns of a file share. `decimals` and `orders` gather what columns prove."""

    body: Body
    options: ReadOptions
    decimals: set[str] = field(default_factory=set)
    orders: set[str] = field(default_factory=set)
    all_seen: bool = False

    @property
    def dialect(self) -> Mapping[str, str]:
        return self.body.grid.dialect


@dataclass
class TextColumn:
    """Cells to be typed.

    `expected` is the format that a model remembers, and `wanted` the type that it or an option
    asks for. Whoever converts the column records how in `format`, and any guess in `notes`.
    """

    cells: pl.Series
    context: Context
    expected: Mapping[str, str | None]
    wanted: str | None
    format: Format = field(default_factory=dict)
    notes: list[Note] = field(default_factory=list)
    merge: str = ""  # An example of labels that were merged.
    stray_row: int | None = None  # The first row whose cell does not fit the column's type.

    @property
    def name(self) -> str:
        return self.cells.name

    @property
    def fitted_size(self) -> float:
        """The typical size of the numbers that the model was fitted on; 0 if it is not known."""
        try:
            size = float(self.expected.get("size") or 0)
        except ValueError:
            return 0.0
        return size if 0 < size < math.inf else 0.0

    def note(self, kind: str, finding: str, remedy: str = "", quotes_cells: bool = True) -> None:
        discreet = "" if quotes_cells else finding
        self.notes.append(Note(kind, finding, (self.name,), remedy, discreet))

    def markers(self, option: str) -> set[str]:
        """The values given as `missing` or `not_missing`, now or when the model was fitted."""
        remembered = (self.expected.get(option) or "").split("\n")
        return {*getattr(self.context.options, option), *remembered} - {""}

    def cleaned(self, cells: pl.Series, usual: frozenset[str] = MISSING_NUMBERS) -> pl.Series:
        """Trim cells, and make null those that mean missing."""
        if cells.str.contains(r"^\s|\s$").any():
            cells = cells.str.strip_chars()
        absent = cells.is_in([*(usual - self.markers("not_missing") | self.markers("missing")), ""])
        return cells.set(absent.fill_null(False), None) if absent.any() else cells

    @cached_property
    def values(self) -> pl.Series:
        """The cells as a number or date column sees them: trimmed, and null where missing."""
        return self.cleaned(self.cells)

    @cached_property
    def sample(self) -> pl.Series:
        """About a thousand `values` at most, none missing, from all parts of the column."""
        step = len(self.cells) // 1000 | 1
        if step > 1 and (sample := self.cleaned(self.cells.gather_every(step))).count() > 100:
            return sample.drop_nulls()
        present = self.values.drop_nulls()
        return present.gather_every(len(present) // 1000 | 1)

    def all_match(self, pattern: str) -> bool:
        """Whether all `values` match. The sample mostly spares the pass over them."""
        return self.sample.str.contains(pattern).all() and self.values.str.contains(pattern).all()

    def has_only(self, fitting: pl.Series) -> bool:
        """Whether all cells but the `fitting` are missing, which spares cleaning the others."""
        if self.markers("missing"):
            return False
        unfit = ~fitting.fill_null(True) & self.cells.is_not_null()
        if not unfit.any():
            self.values = self.cells
        elif self.cleaned(self.cells.filter(unfit)).count():
            return False
        else:
            self.values = self.cells.set(unfit, None)
        return True

    def replace(self, cells: pl.Series) -> None:
        """Go on with these cells in place of the column's."""
        self.cells = cells
        self.__dict__.pop("values", None)
        self.__dict__.pop("sample", None)

    def prove_mark(self, mark: str) -> None:
        self.format["decimal"] = mark
        if self.name not in self.context.body.stored_numbers:
            self.context.decimals.add(mark)

    def codes_hint(self) -> str:
        """A sentence for messages about words that are the value labels of a statistical file."""
        if self.name not in self.context.body.labelled:
            return ""
        return f" For the numbers behind its value labels, pass {option('as_number', self.name)}."

    def refuse(self, row: int, problem: str) -> InputError:
        """The error for one cell; `problem` continues a sentence."""
        place, value = self.context.body.place(row), quoted(self.cells[row].strip())
        return InputError(f"{place}: {quoted(self.name)} holds {value}, {problem}")

    def refuse_strays(self, stray: pl.Series, kind: str) -> InputError:
        """The error for the cells marked in `stray`, which are not of the column's `kind`."""
        row, body = stray.arg_true()[0], self.context.body
        self.stray_row = row
        words = self.values.filter(stray).unique(maintain_order=True)
        reason = "its other values are"
        if self.wanted:
            reason = "the model expects" if self.expected else "it is to hold"
        flags = option("missing", [word[:200] for word in words[:5]])
        problem = f"but {reason} {kind}. Correct it or pass {flags}."
        if stray.sum() > 1:
            problem += f" In all, {stray.sum():,} cells are not {kind}."
        if not self.wanted:
            problem += f" If the column holds labels, pass {option('as_text', self.name)}."
        problem += self.codes_hint()
        if row in (0, len(stray) - 1) and body.grid.dialect["format"] in ("text", "workbook"):
            problem += (
                f" If the {body.grid.unit} is not data, pass {option('skip_line', body.line(row))}."
            )
        return self.refuse(row, problem)
