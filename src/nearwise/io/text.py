"""Users' text in names and messages."""

import re
from collections.abc import Container

# Control characters, line separators, and the marks that reorder text on screen.
CONTROLS = "\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069"
# What a row of totals is called
SUMS = r"(?:grand |sub-?|overall )?tota(?:ls?|le|al|ux)|sum|summe|somme|suma|(?:ins)?gesamt\w*"
MEANS = "average|avg|mean|mittelwert|moyenne"


def printable(text: object) -> str:
    r"""Spell out the characters that a terminal would act on.

    >>> print(printable("red\x1b[31m\n"))
    red\x1b[31m\n
    """
    return re.sub(f"[{CONTROLS}]", lambda found: ascii(found[0])[1:-1], str(text))


def quoted(text: object) -> str:
    """Quote a cell or a name for a message, cut short if it is long."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def unused_name(name: str, taken: Container[str]) -> str:
    """`name`, numbered if it is taken.

    >>> unused_name("prediction", ["age", "prediction"])
    'prediction_2'
    """
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}_{number}"
    return candidate
