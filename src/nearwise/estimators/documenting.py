"""The estimators' constructors and docstrings, made from `Params` and the entries below."""

import dataclasses
import inspect
from typing import Any, TypeVar, dataclass_transform

from nearwise.docstrings import Entry, completed, entries
from nearwise.params import Params

Class = TypeVar("Class", bound=type)
DEFAULT: Any = object()  # stands for a setting's default until `estimator` puts that in

_SHARED = """
Parameters
----------
X : array or table of shape (n_rows, n_features)
    An array, or a pandas, polars or Arrow table, or a list of dicts. Columns are matched to the
    training table's by name where both have names, and otherwise by position.
y : array of shape (n_rows,) or (n_rows, n_targets), or names of columns of X, optional
    The true outcomes. By default the columns of X that have the targets' names.
sample_weight : array of shape (n_rows,), or the name of a column of X, optional
    Each row's weight in the result. By default the column that weighted training, if X has it.
target : str, optional
    With several targets, which one. By default the first.
level : float, default 0.9
    The share of outcomes to cover, between 0 and 1.
algorithm : str, default 'auto'
    Accepted as in scikit-learn, and without effect: the search's method is chosen from the data.
leaf_size : int, default 30
    Likewise without effect.

Attributes
----------
classes_ : array of shape (n_classes,)
    The sorted labels; a list of such arrays for several targets.
feature_importances_ : array of shape (n_features_in_,)
    Each column's share of the learned distance, averaged over the targets. The shares sum to 1.
n_neighbors_ : int
    The k in use; an array by target if they differ in it.
scores_ : table
    A row per k and split. The training split is scored by leave-one-out.
training_predictions_ : array of shape (n_samples,) or (n_samples, n_targets)
    Each training row, predicted out of fold.
n_features_in_ : int
    The number of columns of the training table, without any targets.
feature_names_in_ : array of shape (n_features_in_,)
    Their names, if they had any.
"""
SETTINGS = entries(Params.__doc__)
_ARGUMENTS, _ATTRIBUTES = entries(_SHARED), entries(_SHARED, "Attributes")


def methods_documented(cls: Class) -> Class:
    """Give each public method's docstring an entry for every parameter."""
    for name, method in vars(cls).items():
        if inspect.isfunction(method) and not name.startswith("_"):
            parameters = list(inspect.signature(method).parameters)[1:]
            method.__doc__ = completed(method.__doc__, parameters, _ARGUMENTS)
    return cls


@dataclass_transform(eq_default=False)
def estimator(cls: Class) -> Class:
    """Write the constructor that scikit-learn inspects, and list the settings and attributes."""
    usual = Params.defaults(cls._task, cls._automatic)  # type: ignore[attr-defined]
    inherited = (inspect.get_annotations(base) for base in reversed(cls.__mro__))
    types = {
        name: kind
        for each in inherited
        for name, kind in each.items()
        if name in Params.__struct_fields__
    }
    cls.__annotations__, shared = types, {}
    for name in types:
        default = None if (value := getattr(usual, name)) == {} else value
        setattr(cls, name, dataclasses.field(default=default, kw_only=name != "n_neighbors"))
        if name in SETTINGS:  # none is under python -OO
            kind, text = SETTINGS[name]
            shared[name] = Entry(f"{kind}, default {default!r}", text)
    doc = completed(cls.__doc__, [*types, "algorithm", "leaf_size"], _ARGUMENTS | shared)
    attributes = [name for name in _ATTRIBUTES if hasattr(cls, name)]
    cls.__doc__ = completed(doc, attributes, _ATTRIBUTES, "Attributes")
    return dataclasses.dataclass(repr=False, eq=False)(cls)  # type: ignore[return-value]
