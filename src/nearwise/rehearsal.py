"""A tiny job that fills the kernel cache from a second process, for `compiling.ahead`.

It goes through the public calls, so the kernels get the types that real work gives them. The order
keeps it apart from a real fit, which compiles its trend and the search tree first.
"""

import numpy as np

_ROWS = 300  # enough for intervals, and for boosted trees to be kept


def rehearse() -> None:
    """Search, then calibrate, audit and explain."""
    from nearwise.search import NeighborIndex

    X = np.random.default_rng(0).normal(size=(_ROWS, 2))
    NeighborIndex(X, method="scan").query(X, 5)

    from nearwise.model import TableModel
    from nearwise.params import Params

    y, cases = np.sign(X).prod(axis=1) + X[:, 0] / 10, X[:2] + 0.1
    textbook = TableModel.fit(X, y, Params(task="regression", n_neighbors=5))
    textbook.predict_interval(cases, 0.9)
    textbook.audit()
    textbook.explain(cases).sentences()
    TableModel.fit(X, y, Params.defaults("regression", automatic=True)).explain(cases).sentences()


if __name__ == "__main__":
    from nearwise.compiling.ahead import become_second

    become_second()
    rehearse()
