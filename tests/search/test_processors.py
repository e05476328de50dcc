"""The vector code that this processor would not otherwise run."""

import os
import subprocess
import sys

import numpy as np
import pytest
from numba import njit

from nearwise.search.simd import emitter
from nearwise.search.simd.vectors import compress, extent
from nearwise.search.tiles import product_tile

X86 = {"x86_64", "avx2", "avx512f", "avx512bw", "avx512vnni", "avxvnni"}
LEVELS = {
    "portable": set(),
    "sse2": {"x86_64"},
    "avx2": {"x86_64", "avx2"},
    "avx2 with vnni": {"x86_64", "avx2", "avxvnni"},
    "avx512": X86 - {"avx512vnni"},
    "avx512 with vnni": X86,
}


@pytest.fixture(params=LEVELS)
def level(request, monkeypatch):
    """Emit primitives as if the processor had only these features."""
    features, original = LEVELS[request.param], emitter.processor_features

    def restricted(context):
        if not features <= original(context):
            pytest.skip("this processor lacks those features")
        return features

    monkeypatch.setattr(emitter, "processor_features", restricted)


def test_primitives_agree_with_numpy_at_every_level(level):
    @njit
    def run(leaf, words, active, cutoffs, scores, squares, units, packed, mask):
        hits = product_tile(leaf, 64, 3, words, active, cutoffs, scores, squares, units, units)
        compress(packed, scores, mask)
        return hits, extent(scores, 37)

    random = np.random.default_rng(0)
    points, queries = (random.integers(-900, 900, (rows, 6), np.int16) for rows in (64, 5))
    leaf = np.ascontiguousarray(points.view(np.float32).T)
    squares, units = random.integers(99, size=64).astype(np.float32), np.ones(64, np.float32)
    active, cutoffs = np.array([4, 0, 2, 1], np.int32), np.float32([-1e9, 1e9, 1e9, 0, 1e9])
    scores, packed = np.zeros((4, 64), np.float32), np.zeros(80, np.float32)
    keep = random.random(64) < 0.5
    mask = np.packbits(keep, bitorder="little").view(np.int64)[0]
    words = queries.view(np.float32)
    hits, ends = run(leaf, words, active, cutoffs, scores, squares, units, packed, mask)
    assert hits == 0b1101
    np.testing.assert_array_equal(scores, squares - 2.0 * queries[active] @ points.T.astype(float))
    np.testing.assert_array_equal(packed[: keep.sum()], scores[0, keep])
    assert ends == (scores[0, :37].min(), scores[0, :37].max())


def test_search_is_right_on_a_generic_processor():
    code = """
import numpy as np
from nearwise import NeighborIndex
X = np.random.default_rng(0).standard_normal((1500, 12)).round(1)
gaps = np.abs(X[:50, None] - X)
for metric, exact in ("euclidean", np.sqrt((gaps**2).sum(2))), ("manhattan", gaps.sum(2)):
    for k in 1, 10, 30, 100:
        rows = NeighborIndex(X, metric, n_jobs=1).query(X[:50], k)[1]
        assert (rows == np.argsort(exact, kind="stable")[:, :k]).all()
"""
    environment = {**os.environ, "NUMBA_CPU_NAME": "generic"}
    environment.pop("NUMBA_CPU_FEATURES", None)
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
