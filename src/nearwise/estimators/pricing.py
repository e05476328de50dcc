"""The regressors' tables of actual against expected amounts."""

from typing import Any

from nearwise.errors import InputError
from nearwise.estimators.base import NeighborModel
from nearwise.scoring import evaluation
from nearwise.scoring.experience import Comparison, Experience, read_comparison
from nearwise.space.frame import Frame, side_frame
from nearwise.space.table import Column


class Pricing(NeighborModel):
    def actual_over_expected(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        by: Any = None,
        target: str | None = None,
    ) -> Any:
        """A table of exposure, actual and expected totals, their ratio and its standard error.

        Parameters
        ----------
        X, y, sample_weight : optional
            The rows to judge, as for `evaluate`. By default, held-out training rows.
        by : column name or (rows,), optional
            Any column, predictor or not. By default, deciles of the predicted rate.
        target : str, optional
            With several responses, which one. By default the first.

        Examples
        --------
        >>> from nearwise import KNNRegressor
        >>> model = KNNRegressor(1).fit([[0], [1], [5], [6]], [1, 3, 10, 10])
        >>> table = model.actual_over_expected(by=["a", "b", "b", "b"])
        >>> table["actual_over_expected"].round(2).to_list()
        [0.33, 1.1]
        """
        if by is None:
            return self._table(self._experience(X, y, sample_weight, target, Comparison()).lift())
        frame, name = self._locate(X, by, "by")
        comparison = Comparison(None, [frame.column(name) if frame else self._own_column(name)])
        experience = self._experience(X, y, sample_weight, target, comparison)
        return self._table(experience.segments()[name])

    def compare(
        self,
        current: Any,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        target: str | None = None,
    ) -> tuple[dict[str, float], Any]:
        """Score another model on the rows that `evaluate` uses, and set it against this one.

        Parameters
        ----------
        current : column name or (rows,)
            The other model's predictions, on the scale of the response.
        X, y, sample_weight, target : optional
            As for `actual_over_expected`.

        Returns
        -------
        scores : dict
            The other model's, named as `evaluate` names this one's.
        double_lift : table
            Both models' totals by decile of this one's prediction over the other's.
        """
        frame, name = self._locate(X, current, "current")
        comparison = (
            read_comparison(frame, name, ()) if frame else Comparison(self._own_column(name))
        )
        experience = self._experience(X, y, sample_weight, target, comparison)
        return experience.current.scores(), self._table(experience.double_lift())

    def _locate(self, X: Any, given: Any, what: str) -> tuple[Frame | None, str]:
        """The frame that holds a column, or None for the training table, and its name."""
        frame = None if X is None else Frame(X)
        if isinstance(given, str):
            return frame, frame.resolve(given) if frame else given
        side = side_frame(given, what, frame.height if frame else len(self._fits.table))
        return side, side.names[0]

    def _own_column(self, name: str) -> Column:
        for table in (self._fits.table, self._fits.extras):
            if name in table.names:
                return table.column(name)
        raise InputError(f"The model holds no column {name!r}. Pass its values, one for each row.")

    def _experience(
        self, X: Any, y: Any, sample_weight: Any, target: str | None, comparison: Comparison
    ) -> Experience:
        fits, response = self._fits, self._response(target)
        if X is None:
            predicted = evaluation.honest(fits, response)
        else:
            names = [each.name for each in fits.responses]
            predicted = self._on_new_rows(Frame(X), y, sample_weight)[names.index(response.name)]
        return Experience(fits.overall_fit(response)).add(predicted, comparison)
