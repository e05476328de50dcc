"""The settings of one search, as the single record that its kernels read."""

import numpy as np

PARAMETERS = np.dtype(
    [
        # The metric
        ("power", "f8"),  # Minkowski's p
        ("cosine", "i8"),  # report half the squared distance
        ("norm", "i8"),  # the nearest norm that the filter knows
        ("stretch", "f8"),  # a distance is at most this times that norm,
        ("shrink", "f8"),  # and that norm at most this times the distance
        # The index
        ("scale", "f8"),
        ("radius", "f8"),  # no point is farther from the frame's origin
        ("quantized", "i8"),
        ("roundoff", "f8"),  # the relative error of a coordinate in a box or a float leaf
        ("box_relative", "f8"),  # the relative error of a float32 distance
        ("sweep", "i8"),  # within subtrees of up to this many points, boxes go untested
        # The request
        ("k", "i8"),
        ("within", "i8"),  # whether each query's `absolute` is a radius, and k does not count
        ("relative", "f8"),  # of the tolerance for ties
        ("beyond", "i8"),
        ("excluding", "i8"),  # 0, or a kind in `exclusions`
    ]
)
