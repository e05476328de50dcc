"""scikit-learn's interface, and the only package that imports it.

`base` turns constructor settings into a fit, with the help of `arguments`, `switching` and
`on_dask`. `diagnosing`, `uncertainty`, `pricing` and `reporting` each add a family of methods, and
`comparing` reads the columns that the last two judge by. `tasks` combines them for regression and
for classification. `textbook` and `automatic` are the four public classes, and `loading` makes one
from a model file.
"""

from nearwise.estimators.automatic import AutoKNNClassifier, AutoKNNRegressor
from nearwise.estimators.loading import load
from nearwise.estimators.textbook import KNNClassifier, KNNRegressor

__all__ = ["AutoKNNClassifier", "AutoKNNRegressor", "KNNClassifier", "KNNRegressor", "load"]
