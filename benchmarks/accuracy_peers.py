"""The models that accuracy is compared between, each with its defaults."""

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import nearwise as nw

PEERS = {"grid_knn": "Grid-searched KNN", "boosting": "Boosting", "catboost": "CatBoost"}


def our_model(classes, options, **settings):
    """The automatic model, or the textbook one if the options say so."""
    name = "KNNClassifier" if classes else "KNNRegressor"
    return getattr(nw, name if options.textbook else "Auto" + name)(**settings)


def make_model(name, X, classes, loss="squared"):
    """A model with its defaults, other than the loss."""
    if name == "nearwise":
        return nw.AutoKNNClassifier() if classes else nw.AutoKNNRegressor(loss=loss)
    text = X.select_dtypes(exclude="number").columns.tolist()
    if name == "catboost":
        import catboost

        given = {
            "cat_features": text,
            "verbose": 0,
            "allow_writing_files": False,
        }
        if classes:
            return catboost.CatBoostClassifier(**given)
        return catboost.CatBoostRegressor(
            loss_function="RMSE" if loss == "squared" else "MAE", **given
        )
    if name == "boosting":
        codes = OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=250
        )
        given = {"categorical_features": list(range(len(text))) or None, "random_state": 0}
        return make_pipeline(
            make_column_transformer((codes, text), remainder="passthrough"),
            HistGradientBoostingClassifier(**given)
            if classes
            else HistGradientBoostingRegressor(f"{loss}_error", **given),
        )
    scaled = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
    columns = make_column_transformer(
        (scaled, make_column_selector(dtype_include="number")),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), text),
    )
    ks = [k for k in (1, 3, 5, 9, 15, 25, 50, 100) if k < len(X) / 2]
    grid = {"n_neighbors": ks, "weights": ["uniform", "distance"]}
    knn = KNeighborsClassifier() if classes else KNeighborsRegressor()
    scoring = negative_brier if classes else f"neg_mean_{loss}_error"
    return make_pipeline(columns, GridSearchCV(knn, grid, scoring=scoring, cv=KFold(5)))


def brier_losses(model, X, y):
    truth = y[:, None] == np.asarray(model.classes_)
    return np.square(model.predict_proba(X) - truth).sum(axis=1) + ~truth.any(axis=1)


def negative_brier(model, X, y):
    return -brier_losses(model, X, y).mean()
