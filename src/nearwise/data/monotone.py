"""Which columns a prediction may only rise or fall with, and what stands in the way of that."""

from collections.abc import Sequence
from typing import Any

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
    given: Any = params.monotonic_cst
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
        return "a textbook model has no trend to hold it by. Use an automatic model"
    if params.summary != "auto":
        return f"it acts through the trend, which is off. Leave out {option('summary')}"
    if many := [each for each in responses if len(each.classes) > 2]:
        return f"{many[0].name!r} has {len(many[0].classes)} classes. Predict one against the rest"
    if name == params.by:
        return f"each of its values has a model of its own. Leave out {option('by')}"
    if name in {each.name for each in responses}:
        return "it is the target. Name a predictor"
    if not params.feature_weights.get(name, 1.0):
        return f"its weight is 0. Raise it in {option('feature_weights')}"
    if field and (field.is_quantity or field.kind == "ordered" or len(field.levels) == 2):
        return ""
    fault = f"as a {field.kind}, its values have no order" if field else "it is not a predictor"
    for setting in ("exclude", "categorical", "free_text", "location"):
        if name in (getattr(params, setting) or ()):
            return f"{fault}. Take it out of {option(setting)}"
    if field is None:
        return f"{fault}. Name it and the other predictors in {option('features')}"
    return f"{fault}. If it is a quantity, pass {option('as_number', [name])}"
