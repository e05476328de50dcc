"""Lists of column names, as they are typed."""

from collections.abc import Container, Sequence


def split_names(items: Sequence[str], known: Container[str]) -> list[str]:
    """Names given one by one or with commas between. A column's own name may hold a comma."""
    parts = ([item] if item in known else item.split(",") for item in items)
    return [name if name in known else name.strip() for part in parts for name in part if name]


def spellings(items: Sequence[str]) -> set[str]:
    """Every name that the items may stand for, before the table's columns are known."""
    return {*items, *split_names(items, ())}
