"""Which of the rows to add a model already holds, as when one file is added twice.

An ID proves that two equal rows are one case. Without one, equal rows may be different cases, so
only more of them than chance explains are suspect, and they are passed over only if they are a
whole earlier update, or the model's whole table.
"""

from collections.abc import Sequence

import numpy as np

from nearwise.data.appending import Outcomes
from nearwise.data.frame import Frame
from nearwise.data.sampling import hash_rows
from nearwise.data.table import Table
from nearwise.errors import notify, option
from nearwise.learn.fitset import FitSet
from nearwise.wording import counted

_MAX_CHANCE = 1e-6  # that so many different cases would equal rows of the model


def rows_to_add(
    fits: FitSet, table: Table, extras: Table, outcomes: Sequence[Outcomes], frame: Frame
) -> np.ndarray:
    """The positions of the new rows, less those that are surely in the model. Notices say why."""
    held, new = _fingerprints(fits, table, extras, outcomes)
    ordered = np.sort(held)
    equal = ordered[np.searchsorted(ordered, new).clip(max=len(held) - 1)] == new
    name = fits.schema.roles.get("id", "")
    ids = extras.column(name).values if name else np.full(len(new), np.nan)
    repeated = equal & ~np.isnan(ids)
    suspect = equal & ~repeated
    if suspect.any() and _chance(ordered, suspect[~repeated]) < _MAX_CHANCE:
        learned = max(fit.data.rows[len(fit.data) - fit.added - 1] for fit in fits.overall)
        if np.isin(new, held[learned + 1 :]).all():
            repeated = equal
        elif (paired := _paired(ordered, new)).sum() == len(held):
            repeated = paired
        else:
            notify(
                "repeated_rows",
                f"{suspect.sum():,} of the {len(new):,} new rows equal rows that the model holds, "
                f"more than coincidence explains ({frame.place(int(suspect.argmax()))}). They now "
                "count twice.",
                rows=np.flatnonzero(suspect),
                remedy="If they are the same cases, add only the others to the earlier model.",
            )
    if repeated.any():
        notify(
            "already_added",
            f"Left out {counted(int(repeated.sum()), 'row')} that the model already holds "
            f"({frame.place(int(repeated.argmax()))}).",
            rows=np.flatnonzero(repeated),
            remedy=f"If they are separate cases, pass {option('repeats', True)}.",
        )
    if name:
        _notify_of_reused_ids(fits, name, np.where(repeated, np.nan, ids), frame)
    return np.flatnonzero(~repeated)


def _fingerprints(
    fits: FitSet, table: Table, extras: Table, outcomes: Sequence[Outcomes]
) -> tuple[np.ndarray, np.ndarray]:
    """Hashes of the model's rows and of the new ones, from all but a row's number and its mark."""
    roles = fits.schema.roles
    ignored = roles.get("split"), roles.get("time") if fits.params.time == "row" else None
    compared = [name not in ignored for name in extras.names]
    known = np.full((len(fits.table), len(outcomes)), np.nan)
    for column, fit, (response, _) in zip(known.T, fits.overall, outcomes, strict=True):
        values = fit.data.outcomes
        if response.classes:  # whose codes a new class may have moved
            codes = [response.classes.index(each) for each in fit.data.response.classes]
            values = np.array(codes)[values.astype(np.int64)]
        column[fit.data.rows] = values
    return (
        hash_rows(fits.table.values, fits.extras.values[:, compared], known),
        hash_rows(table.values, extras.values[:, compared], *(each.values for each in outcomes)),
    )


def _paired(held: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Which new rows equal one of the sorted `held`, when each of those serves only once."""
    order = np.argsort(new, kind="stable")
    ordered, paired = new[order], np.empty(len(new), bool)
    turns = np.arange(len(new)) - np.searchsorted(ordered, ordered)
    paired[order] = np.searchsorted(held, ordered) + turns < np.searchsorted(held, ordered, "right")
    return paired


def _chance(held: np.ndarray, equal: np.ndarray) -> float:
    """Chernoff's bound on the chance that so many new rows equal one of the sorted `held`.

    A new row does so about as often as one of those equals another (Good and Turing).
    """
    ties = np.diff(held) == 0
    twins = np.count_nonzero(np.append(ties, False) | np.append(False, ties))
    usual = (twins + 2 * np.sqrt(2 * twins) + 3) / len(held)  # an upper limit of a count of pairs
    if (share := equal.mean()) <= usual:
        return 1.0
    divergence = share * np.log(share / usual)
    if share < 1:
        divergence += (1 - share) * np.log((1 - share) / (1 - usual))
    return float(np.exp(-len(equal) * divergence))


def _notify_of_reused_ids(fits: FitSet, name: str, ids: np.ndarray, frame: Frame) -> None:
    """Where each row had an ID of its own, a second row with it is probably a correction."""
    field, held = fits.extras.column(name)
    # A case may come again once its outcome is known.
    held = held[np.unique(np.concatenate([fit.data.rows for fit in fits.overall]))]
    held = held[~np.isnan(held)]
    if len(rows := np.flatnonzero(np.isin(ids, held))) and len(np.unique(held)) == len(held):
        notify(
            "reused_ids",
            f"The model already has the {name!r} of {counted(len(rows), 'new row')}, with other "
            f"values ({frame.place(int(rows[0]))}: {field.restore(ids[rows[:1]])[0]!r}). Both "
            "rows now count.",
            columns=[name],
            rows=rows,
            remedy="To replace a row, correct the table and fit again.",
        )
