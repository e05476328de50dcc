"""k-nearest-neighbour prediction for real tables.

The public names load on first use, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # for editors and type checkers, which do not run `__getattr__`
    from nearwise.errors import InputError, Notice
    from nearwise.estimators import (
        AutoKNNClassifier,
        AutoKNNRegressor,
        KNNClassifier,
        KNNRegressor,
        load,
    )
    from nearwise.estimators.imputer import KNNImputer
    from nearwise.estimators.neighbors import (
        KNeighborsTransformer,
        LocalOutlierFactor,
        NearestNeighbors,
        kneighbors_graph,
        radius_neighbors_graph,
    )
    from nearwise.io import read_table
    from nearwise.search import NeighborIndex

__all__ = [
    "AutoKNNClassifier",
    "AutoKNNRegressor",
    "InputError",
    "KNNClassifier",
    "KNNImputer",
    "KNNRegressor",
    "KNeighborsTransformer",
    "LocalOutlierFactor",
    "NearestNeighbors",
    "NeighborIndex",
    "Notice",
    "kneighbors_graph",
    "load",
    "radius_neighbors_graph",
    "read_table",
]
# The other names are in `estimators`.
_HOMES = {
    "InputError": "errors",
    "Notice": "errors",
    "NeighborIndex": "search",
    "read_table": "io",
    "KNNImputer": "estimators.imputer",
    "KNeighborsTransformer": "estimators.neighbors",
    "LocalOutlierFactor": "estimators.neighbors",
    "NearestNeighbors": "estimators.neighbors",
    "kneighbors_graph": "estimators.neighbors",
    "radius_neighbors_graph": "estimators.neighbors",
}
__version__ = "0.4.0"


def __getattr__(name: str) -> Any:
    if name == "plots":
        return import_module("nearwise.plots")
    if name not in __all__:
        raise AttributeError(f"module 'nearwise' has no attribute {name!r}")
    return getattr(import_module(f"nearwise.{_HOMES.get(name, 'estimators')}"), name)


def __dir__() -> list[str]:
    return __all__
