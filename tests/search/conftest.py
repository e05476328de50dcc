"""Plain NumPy answers, against which search is checked."""

import numpy as np
import pytest

from nearwise.search import Tolerance


class Reference:
    @staticmethod
    def distances(X, Q, power=2):
        """(queries, rows) Minkowski distances."""
        gaps = np.abs(np.asarray(Q, float)[:, None] - np.asarray(X, float)[None])
        if power == np.inf:
            return gaps.max(axis=2)
        sums = (gaps**power).sum(axis=2)
        return np.sqrt(sums) if power == 2 else sums ** (1 / power)

    @classmethod
    def check_query(cls, index, X, Q, k, power=2):
        """The same rows in the same order, and the same distances to the last bit."""
        distances, rows = index.query(Q, k)
        queries = X if Q is None else Q
        some = np.arange(len(queries))[:: max(1, len(queries) * X.size // 2_000_000)]
        expected = cls.distances(X, queries[some], power)
        if Q is None:
            expected[np.arange(len(some)), some] = np.inf
        nearest = np.argsort(expected, axis=1, kind="stable")[:, :k]
        np.testing.assert_array_equal(distances[some], np.take_along_axis(expected, nearest, 1))
        np.testing.assert_array_equal(rows[some], nearest)

    @classmethod
    def check_neighborhoods(cls, index, X, Q, k, tolerance=None, exclusion=None, power=2):
        """Every query is answered once, with the right points, distances and first one beyond."""
        queries = X if Q is None else Q
        tolerance = tolerance or Tolerance(1e-9, np.zeros(len(queries)))
        stride = max(1, len(queries) * X.size // 2_000_000)
        np.testing.assert_array_equal(index.points[index.point_of_row], X)
        for beyond in (False, True):
            chunks = index.map_neighborhoods(lambda c: c, Q, k, tolerance, exclusion, beyond)
            answered = np.concatenate([chunk.queries for chunk in chunks])
            np.testing.assert_array_equal(np.sort(answered), np.arange(len(queries)))
            for chunk in chunks:
                assert chunk.offsets[-1] == len(chunk.points) == len(chunk.distances)
                for place in np.flatnonzero(chunk.queries % stride == 0):
                    query = chunk.queries[place]
                    to_rows = cls.distances(X, queries[[query]], power)[0]
                    allowed = np.ones(len(X), bool)
                    if exclusion is not None:
                        keys, low, high, groups, own = exclusion
                        allowed = (keys < low[query]) | (keys >= high[query])
                        allowed &= groups is None or groups != own[query]
                    limit = np.inf
                    if allowed.sum() >= k:
                        kth = np.sort(to_rows[allowed])[k - 1]
                        limit = kth + (tolerance.relative * kth + tolerance.absolute[query])
                    inside = allowed & (to_rows <= limit)
                    expected = dict(zip(index.point_of_row[inside], to_rows[inside], strict=True))
                    own = slice(*chunk.offsets[place : place + 2])
                    assert (
                        dict(zip(chunk.points[own], chunk.distances[own], strict=True)) == expected
                    )
                    assert chunk.distances[own].tolist() == sorted(expected.values())
                    past = to_rows[allowed & ~inside].min(initial=np.inf) if beyond else np.inf
                    assert chunk.beyond[place] == past


@pytest.fixture(scope="session")
def reference():
    return Reference
