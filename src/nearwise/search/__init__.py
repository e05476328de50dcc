"""Exact nearest-neighbour search: a matrix in, neighbourhoods out.

A search *filters* in low precision and then *ranks* the few survivors in float64. The tree and the
scan are one walk: a scan is a tree with nothing between its root and its leaves.

- `index` is the public face. `checks` and `metrics` prepare its input.
- Building: `choosing` picks a `layout`, which collapses `duplicates`, finds a `frame`, grows a
  `tree` and stores its `leaves`.
- Searching: `searching` cuts the queries into batches. `walk` scores them by `tiles`, after
  `screening` in int8, and keeps the `candidates` that `bounds` cannot rule out, minding
  `exclusions`. `ranking` orders those by exact `distances` into `neighborhoods`, from which
  `nearest_rows` takes exactly k rows.
- `radius` takes all the rows within a distance instead.
- Two scans serve what the walk cannot: `bits` the Hamming and Jaccard metrics, and `donors` rows
  with gaps.
- `gpu` does the filtering on a card.
- Underneath: `parameters` holds the kernels' settings, and `simd` their building blocks.

docs/search.md explains the method and derives the error bound.
"""

from nearwise.search.index import NeighborIndex
from nearwise.search.metrics import METRICS
from nearwise.search.neighborhoods import OPEN_END, Exclusion, Neighborhoods, Tolerance

__all__ = ["METRICS", "OPEN_END", "Exclusion", "NeighborIndex", "Neighborhoods", "Tolerance"]
