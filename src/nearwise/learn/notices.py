"""What a fit tells its user about the model that it made, on one machine or on a cluster."""

from collections.abc import Mapping, Sequence

import numpy as np

from nearwise.data.dataset import Dataset
from nearwise.data.frame import MAX_SPARSE_WIDTH, Place
from nearwise.data.table import Table
from nearwise.errors import at_command_line, notify, option
from nearwise.knn.scaled import MAX_LEVELS, dominant_column, unpooled_levels
from nearwise.learn.fit import Fit
from nearwise.params import Params
from nearwise.wording import amount

_MAX_NAMED = 5  # outliers in a notice
# A table looks one-hot encoded if it is large enough to tell, and if a fair share of its columns
# are rare indicators. Standardising magnifies one that is 1 in a tenth of the rows over threefold.
_MIN_ENCODED_COLUMNS, _MIN_ENCODED_ROWS, _MIN_ENCODED_SHARE = 10, 50, 0.25
_RARE_SHARE = 0.1


def crowded_columns(
    fit: Fit, counts: dict[str, np.ndarray] | None = None
) -> dict[str, tuple[int, int]]:
    """For each column past the textbook model's limit, its levels and how many are pooled.

    `counts` are each level's rows, if the fit's rows are only a sample.
    """
    if fit.params.automatic:
        return {}
    if counts is None:
        counts = {
            field.name: np.unique(values[fit.pool], return_counts=True)[1]
            for field, values in zip(fit.data.table.fields, fit.data.table.heads.T, strict=True)
            if field.kind == "category" and len(field.levels) >= MAX_LEVELS
        }
    return {
        name: (levels, levels - unpooled_levels(rows))
        for name, rows in counts.items()
        if (levels := int(np.count_nonzero(rows))) > MAX_LEVELS
    }


def notify_of_limits(fit: Fit, counts: dict[str, np.ndarray] | None = None) -> None:
    """Say if levels were pooled, or if a larger k might do better."""
    for name, (levels, pooled) in crowded_columns(fit, counts).items():
        outcome = f"so the {pooled:,} rarest are pooled into one. The automatic model uses them all"
        if pooled < 2:
            outcome = "but the rarest are equally common, and too many to be pooled"
        notify("pooled_levels", f"{name!r} has {levels:,} levels, {outcome}.", [name])
    choice, k = fit.sweep, fit.learned.rule.k
    if choice and choice.rules[0].k < k == choice.rules[-1].k == fit.params.largest_k:
        notify(
            "k_at_limit",
            f"The best k for {fit.data.response.name!r}, {k}, is at the edge of the range tried.",
            columns=[fit.data.response.name],
            remedy=f"A larger one may do better: try {option('max_neighbors', 4 * k)}.",
        )


def notify_of_outliers(
    parts: Sequence[Dataset], params: Params, place: Place, can_cap: bool = True
) -> None:
    """Name one response's outliers. `parts` are all its rows, and then those of any groups."""
    data = parts[0]
    found = np.isin(data.rows, np.concatenate([part.rows[part.is_outlier] for part in parts]))
    if not found.any():
        return
    outcomes, rest = data.outcomes[found], data.outcomes[~found]
    pairs = zip(data.rows[found][:_MAX_NAMED].tolist(), outcomes, strict=False)
    named = "; ".join(f"{outcome:,.12g} ({place(row)})" for row, outcome in pairs)
    if len(outcomes) > _MAX_NAMED:
        named += f" and {len(outcomes) - _MAX_NAMED:,} more"
    some, it, its = "an outcome", "it", "its"
    if len(outcomes) > 1:
        some, it, its = f"{len(outcomes):,} outcomes", "them", "their"
    others = f"the others, which run from {amount(rest.min())} to {amount(rest.max())}"
    if data.exposures is not None:
        others = "the other rows' rates"
    elif not np.array_equal(found, data.is_outlier):
        others = f"the others of {its} group"
    effect = f"The model learns nothing from {it}, and predicted totals leave {it} out."
    if not params.automatic:
        effect = f"The model counts {it} like any other neighbour."
    remedy = f"If mistyped, correct or blank {it}."
    if params.cap is not None:
        if outcomes.max() > params.cap:
            loading = amount(data.cap_loading(params.cap))
            effect = f"The excess over the cap multiplies every prediction by {loading}."
    elif not params.robust and rest.min() >= 0 and 0 < rest.max() < outcomes.min():
        cap = float(f"{rest.max():.3g}")
        setting = option("cap", int(cap) if cap.is_integer() else cap)
        where = "" if can_cap else " on one machine"
        remedy += f" If real, fit{where} with {setting} to share {its} cost among all rows."
    notify(
        "outliers",
        f"{data.response.name!r} has {some} far outside {others}: {named}. {effect}",
        columns=[data.response.name],
        rows=data.rows[found],
        remedy=remedy,
    )


def notify_if_unscaled(
    table: Table, params: Params, sparse: bool, weights: Mapping[str, float]
) -> None:
    """Say if `scale="auto"` leaves one column's units to decide the distance alone."""
    unscaled = params.scale == "auto" and params.resolved(sparse).scale == "none"
    if unscaled and not weights and (name := dominant_column(table)):
        reason = "sparse input" if sparse else "cosine"
        notify(
            "dominant_column",
            f"{name!r} has far larger numbers than most columns, and {reason} is not rescaled.",
            columns=[name],
            remedy=f"If their units differ, pass {option('scale', 'standard')}.",
        )


def notify_if_wide(table: Table, params: Params, sparse: bool) -> None:
    """Say, before the wait, that an automatic model is about to learn from each word's column."""
    if params.automatic and sparse and len(table.fields) > MAX_SPARSE_WIDTH:
        notify(
            "wide_sparse",
            f"An automatic model makes these {len(table.fields):,} sparse columns dense and learns "
            "from each, which is slow.",
            remedy="Give it the text and categories from before their encoding, or use "
            "KNNClassifier or KNNRegressor.",
        )


def notify_if_encoded(table: Table, params: Params) -> None:
    """Say if many numbers are rare 0/1 indicators, which standardising would magnify."""
    is_small = len(table.fields) < _MIN_ENCODED_COLUMNS or len(table) < _MIN_ENCODED_ROWS
    if params.automatic or params.scale != "standard" or is_small or at_command_line.get():
        return
    scaled = np.array([field.kind == "number" and not field.indicator for field in table.fields])
    # An indicator is 0 or 1 on every row, so one row spares most tables the full look.
    if (scaled & np.isin(table.heads[0], (0, 1))).mean() <= _MIN_ENCODED_SHARE:
        return
    ones = table.heads == 1
    rare = (ones | (table.heads == 0)).all(axis=0) & (ones.mean(axis=0) < _RARE_SHARE)
    if (scaled & rare).mean() > _MIN_ENCODED_SHARE:
        notify(
            "already_encoded",
            "Many columns look like indicators of rare levels, which standardising magnifies.",
            remedy=f"If X is already encoded and scaled, pass {option('scale', 'none')}.",
        )
