"""Time exact search on a GPU against PyTorch's matrix product and top-k, in one run.

    python benchmarks/gpu.py

Both start with the rows on the card. nearwise's time also includes sending the queries there and
its float64 ranking on the CPU. Leave-one-out searches for as many of the rows themselves, each
barred by its key, as validation does.

The exit status is 1 if an answer is wrong or a target is missed.
"""

import argparse
import sys
import time

import numpy as np
import torch

from nearwise import InputError, NeighborIndex
from nearwise.search import Exclusion, Tolerance
from nearwise.search.gpu.devices import find_device

K = 10
TARGET_SECONDS = {16: 0.15, 64: 0.15, 128: 0.25}  # on an H100, at the default sizes
TARGET_RATIO = 10
CHECKED = 512


def best_of_three(function, *arguments):
    """The least time after a warm-up, and the result, which must be in main memory."""
    times = []
    for _ in range(4):
        began = time.perf_counter()
        result = function(*arguments)
        times.append(time.perf_counter() - began)
    return min(times[1:]), result


def product_and_top_k(X, Q):
    squares = X.square().sum(1)
    scores = (torch.addmm(squares, part, X.T, alpha=-2) for part in Q.split(2048))
    return torch.cat([part.topk(K, largest=False).indices for part in scores]).cpu()


def leave_one_out(index, X, asked):
    """For the rows at the positions `asked`, the distance to the k-th of the others."""
    keys, kth = np.arange(len(X)), np.empty(len(asked))

    def store(chunk):
        kth[chunk.queries] = chunk.distances[chunk.offsets[1:] - 1]

    exact = Tolerance(0.0, np.zeros(len(asked)))
    index.map_neighborhoods(store, X[asked], K, exact, Exclusion(keys, asked, asked + 1))
    return kth


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2**20)
    parser.add_argument("--queries", type=int, default=2**17)
    sizes = parser.parse_args()
    device, random, passed = find_device("cuda"), np.random.default_rng(0), True
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "Triton's interpreter"
    print(f"{name}: {sizes.rows:,} rows, {sizes.queries:,} queries, k={K}")
    print("dimensions  nearwise   target   PyTorch  ratio  leave-one-out  same as the CPU")
    for width, target in TARGET_SECONDS.items():
        X, Q = (random.normal(size=(rows, width)) for rows in (sizes.rows, sizes.queries))
        index, own = NeighborIndex(X, method="scan", device="cuda"), np.arange(min(len(X), len(Q)))
        ours, (_, rows) = best_of_three(index.query, Q, K)
        leaving_out, kth = best_of_three(leave_one_out, index, X, own)
        on_card = (torch.tensor(array, dtype=torch.float32, device=device) for array in (X, Q))
        theirs, _ = best_of_three(product_and_top_k, *on_card)
        torch.cuda.empty_cache()
        checked = slice(None, None, max(1, len(Q) // CHECKED))
        plain = NeighborIndex(X)
        same = np.array_equal(rows[checked], plain.query(Q[checked], K)[1])
        same &= np.array_equal(kth[checked], leave_one_out(plain, X, own[checked]))
        print(
            f"{width:10} {ours:8.3f}s {target:7.2f}s {theirs:8.3f}s {theirs / ours:6.1f} "
            f"{leaving_out:13.3f}s  {same}"
        )
        passed &= same and ours <= target and theirs >= TARGET_RATIO * ours
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except InputError as error:
        sys.exit(str(error))
