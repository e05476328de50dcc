"""One response's model, with all that is derived from it on demand."""

from collections.abc import Callable, Iterable
from functools import cache, cached_property, lru_cache

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple, replace

from nearwise.data.dataset import TEST, Dataset, Splits
from nearwise.knn.model import KNN, Learned
from nearwise.knn.rule import Rule
from nearwise.knn.within import check_within
from nearwise.learn import textbook
from nearwise.learn.calibration import Calibration, check_calibration
from nearwise.learn.cross_validation import ENOUGH_ROWS, sample
from nearwise.learn.gaps import Gaps, Pattern
from nearwise.learn.learners import learn
from nearwise.learn.losses import LossFunction, loss_function_for
from nearwise.learn.nested_cv import OutOfFold
from nearwise.learn.textbook import Sweep
from nearwise.learn.track_record import TrackRecord
from nearwise.params import Params
from nearwise.records import require

OVERALL = -1  # the group of a fit on all rows
_LADDER_STEPS = 10  # values of k at which an automatic model is scored


class Fit(Struct, dict=True):
    """Everything needed to predict, and to repeat or extend the validation."""

    params: Params
    data: Dataset  # validation and test rows included
    splits: Splits
    learned: Learned
    group: int = OVERALL  # or the code of a level of the `by` column
    calibration: Calibration | None = None  # made when uncertainty is first asked for
    reduces: bool = False  # whether rows with gaps get a reduced model, as `gaps` describes
    added: int = 0  # how many of the last rows came after learning
    track_record: TrackRecord | None = None  # of an overall fit, made when it is first needed

    @cached_property
    def pool(self) -> np.ndarray:
        """The positions of the rows that serve as neighbours."""
        return self.splits.pool(self.params.refit)

    @property
    def taught(self) -> np.ndarray:
        """The positions of the neighbours whose levels have an effect. Added rows teach none."""
        learned = len(self.data) - self.added
        return self.pool[self.pool < learned] if self.params.automatic else self.pool

    @cached_property
    def knn(self) -> KNN:
        return KNN(self.data.take(self.pool), self.learned, self.params)

    @cached_property
    def sweep(self) -> Sweep | None:
        """The scores of each k, if choosing k left them. They are otherwise computed on demand."""
        return None

    @cached_property
    def out_of_fold(self) -> OutOfFold:
        return OutOfFold(self)

    @cached_property
    def textbook_twin(self) -> "Fit":
        """The default textbook model on the same rows and splits, to compare with."""
        params = self.params.as_textbook()
        return learn_fit(self.data, self.splits, params, self.group, sampled=True)

    @cached_property
    def loss_function(self) -> LossFunction:
        return loss_function_for(self.data.take(self.pool), self.params)

    @cached_property
    def gaps(self) -> Gaps:
        return Gaps(self, self.reduces)

    @cached_property
    def with_gaps(self) -> Callable[[Pattern], "GapFit"]:
        """The fit that answers rows of a pattern. The latest are kept, with their calibrations."""
        return lru_cache(self.gaps.capacity)(self._gap_fit)

    def _gap_fit(self, pattern: Pattern) -> "GapFit":
        knn = self.gaps.model(pattern)
        own = GapFit(
            *astuple(replace(self, learned=knn.learned, calibration=None)), pattern=pattern
        )
        if len(knn.data) < len(self.pool):
            rows = self.gaps.reduced_rows
            own.data, own.splits = self.data.take(rows), self.splits.take(rows)
        elif knn is self.knn:
            own.out_of_fold = self.out_of_fold
        own.knn = knn
        return own

    @property
    def deciding_split(self) -> str:
        """The split on which one k is compared with another. "training" is leave-one-out."""
        return "validation" if self.params.automatic or self.splits.pairs() else "training"

    def rules_by_k(self) -> list[Rule]:
        """The rule at each k that is scored: every one, or a ladder for an automatic model."""
        rule, ks = self.learned.rule, textbook.candidate_ks(self.splits, self.params)
        if self.params.automatic:
            top = min(max(2 * rule.k, ks[-1]), max(1, len(self.pool) - 1))
            ks = np.geomspace(1, top, _LADDER_STEPS).round().astype(int).tolist()
        return [replace(rule, k=k) for k in sorted({*ks, rule.k})]

    def models_of(self, split: str) -> Iterable[tuple[KNN, Dataset]]:
        """The models that a split is scored by, each with its rows."""
        if split == "training":  # on which no automatic model's choice rests
            most = ENOUGH_ROWS if self.params.automatic else len(self.pool)
            return [(self.knn, sample(self.knn.data, most, self.params.random_state))]
        if split == "test":
            return [(self.knn, self.data.take(self.splits.rows(TEST)))]
        if self.params.automatic:
            return self.out_of_fold.models()
        return textbook.validation_models(self.knn, self.data, self.splits)

    @cached_property
    def sweep_of(self) -> Callable[[str], Sweep]:
        """A split's losses under `rules_by_k`, each computed once."""
        return cache(self._sweep_split)

    def _sweep_split(self, split: str) -> Sweep:
        choice, rules = self.sweep, self.rules_by_k()
        if choice and split == self.deciding_split and all(rule in choice.rules for rule in rules):
            return choice
        relearned = self.params.automatic and split == "validation"
        return textbook.sweep(self.models_of(split), rules, own_rule=relearned)

    def check(self) -> None:
        require(self.splits.marks.shape[1] == len(self.data), "the splits do not fit the rows")
        require(0 <= self.added < len(self.data), "no row was learned from")
        is_regression = self.params.task == "regression"
        require(is_regression != bool(self.data.response.classes), "the task does not fit")
        check_within(self.data.table.fields, self.params)
        self.learned.check_data(self.data)
        if self.track_record is not None:
            terms = 1 + max(len(self.data.response.classes), 1)
            require(len(self.track_record.means) == terms, "the track record is foreign")
        if self.calibration is not None:
            classes = len(self.data.response.classes)
            check_calibration(self.calibration, len(self.data.table.fields), classes)


class GapFit(Fit, kw_only=True):
    """A fit as it answers rows with this pattern of gaps. It is never saved."""

    pattern: Pattern


def learn_fit(
    data: Dataset, splits: Splits, params: Params, group: int = OVERALL, sampled: bool = False
) -> Fit:
    """Fit one response. If `sampled`, a sample of the rows may choose k."""
    result = learn(data, splits, params, sampled)
    fit = Fit(params, data, splits, result.learned, group, reduces=params.automatic)
    if result.knn is not None:
        fit.knn, fit.sweep = result.knn, result.sweep
    return fit
