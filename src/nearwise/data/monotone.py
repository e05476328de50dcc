"""Which columns a prediction may only rise or fall with, and what stands in the way of that."""

from collections.abc import Sequence

import numpy as np

from nearwise.data.dataset import Response
from nearwise.data.frame import Frame
from nearwise.data.predictors import by_column
from nearwise.data.table import Table
from nearwise.errors import InputError, option
from nearwise.params import Params, invalid, is_number


def monotone_signs(
    frame: Frame, table: Table, responses: Sequence[Response], params: Params
) -> dict[str, int]:
    """By predictor, 1 or -1."""
    inputs = [name for field in table.fields for name in field.inputs]
    names = [name for name in frame.names if name not in {each.name for each in responses}]
    given = params.monotonic_cst
    in_order = names if np.shape(given) == (len(names),) else inputs
    signs = by_column(frame, "monotonic_cst", given, in_order)
    if not all(is_number(sign) and sign in (-1, 0, 1) for sign in signs.values()):
        raise invalid("monotonic_cst", given, "1, -1 or 0 for each column")
    signs = {name: int(sign) for name, sign in signs.items() if sign}
    for name, sign in signs.items():
        asked = option("increasing" if sign > 0 else "decreasing")
        if reason := _obstacle(name, table, responses, params):
            raise InputError(f"{asked} cannot hold for {name!r}: {reason}.")
    return signs


def _obstacle(name: str, table: Table, responses: Sequence[Response], params: Params) -> str:
    field = next((field for field in table.fields if name in field.inputs), None)
    if not params.automatic:
        return f"a textbook model has no trend to hold it by. Leave out {option('textbook')}"
    if params.summary != "auto":
        return f"it acts through the trend, which is off. Leave out {option('summary')}"
    if many := [each for each in responses if len(each.classes) > 2]:
        return f"{many[0].name!r} has {len(many[0].classes)} classes. Predict one against the rest"
    if field is None or not params.feature_weights.get(name, 1.0):
        return f"it is not a predictor. Name it in {option('features')}, or drop the constraint"
    if not (field.is_quantity or field.kind == "ordered" or len(field.levels) == 2):
        remedy = f"If it is a quantity, name it in {option('as_number')}"
        return f"as a {field.kind}, its values have no order. {remedy}"
    return ""
