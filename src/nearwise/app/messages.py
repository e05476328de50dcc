"""What the service's requests may hold. These types check them, and describe them in OpenAPI."""

from typing import Annotated, Any

from msgspec import Meta, Struct

MAX_BYTES = 8_000_000
MAX_ROWS, MAX_EXPLAINED, MAX_LISTED = 10_000, 20, 100
Row = dict[str, Any]


class Predict(Struct, forbid_unknown_fields=True):
    """Rows to predict, and what to add beside each prediction."""

    rows: Annotated[list[Row], Meta(max_length=MAX_ROWS)]
    interval: Annotated[
        Annotated[float, Meta(gt=0, lt=1)] | None,
        Meta(description="A level such as 0.9, for a range or a set of classes."),
    ] = None
    probabilities: Annotated[
        bool, Meta(description="Whether classes get their probabilities. Amounts have none.")
    ] = True
    lower: Annotated[float | None, Meta(description="A lower specification limit.")] = None
    upper: Annotated[float | None, Meta(description="An upper specification limit.")] = None
    checks: Annotated[bool, Meta(description="Whether to add the three flags.")] = False


class Explain(Struct, forbid_unknown_fields=True):
    """Rows whose neighbours to show."""

    rows: Annotated[list[Row], Meta(min_length=1, max_length=MAX_EXPLAINED)]
    target: Annotated[str | None, Meta(description="By default the first.")] = None
    max_listed: Annotated[int, Meta(ge=1, le=MAX_LISTED, description="Neighbours a row.")] = 10
