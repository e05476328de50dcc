"""The words that a sheet shows in place of a table's column names and codes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nearwise.data.table import Field
from nearwise.errors import InputError, unknown_name
from nearwise.params import invalid
from nearwise.wording import as_given


class Labels(NamedTuple):
    texts: Mapping[Any, str] = {}  # by column, or by column and the text of a level

    def column(self, name: str) -> str:
        return self.texts.get(name, name)

    def level(self, column: str, text: str) -> str:
        return self.texts.get((column, text), text)

    def has_levels(self, column: str) -> bool:
        return any(isinstance(key, tuple) and key[0] == column for key in self.texts)


def read_labels(given: Any, fields: Sequence[Field]) -> Labels:
    """From texts by "column", or by "column:level" or a pair of the two."""
    if not isinstance(given := {} if given is None else given, Mapping):
        raise invalid("labels", given, "a dict of texts by column, or by column and level")
    by_name, texts = {field.name: field for field in fields}, dict[Any, str]()
    for key, text in given.items():
        if isinstance(key, tuple) and len(key) == 2:
            name, level = key[0], as_given(key[1])
        else:  # a name or a level may hold a colon itself
            fitting = (name for name in by_name if f"{key}:".startswith(f"{name}:"))
            name = max(fitting, key=len, default=str(key).split(":")[0])
            level = str(key)[len(name) + 1 :]
        if name not in by_name:
            raise unknown_name("column", name, by_name)
        texts[(name, _as_shown(by_name[name], level)) if level else name] = str(text)
    return Labels(texts)


def _as_shown(field: Field, level: str) -> str:
    if field.has_levels:
        if level not in (levels := list(map(as_given, field.levels))):
            raise unknown_name(f"level of {field.name!r} called", level, levels)
        return level
    try:
        return as_given(float(level.replace(",", "")))
    except ValueError:
        raise InputError(
            f"{field.name!r} has no level {level!r} to label. Give a category's level or a number."
        ) from None
