"""Add files in today's format to saved/, with what they answer. Run it once per format version."""

import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl

import nearwise as nw
from nearwise.model_file import FORMAT_VERSION

SAVED = Path(__file__).parent / "saved"


def with_compound_columns(table):
    """A timestamp, a place, a text and a vector, made from the plain columns."""
    size, day = pl.col("size").fill_null(0), pl.col("day")
    return table.with_columns(
        stamp=day.cast(pl.Datetime) + pl.duration(hours=(12 + 3 * size).cast(int)),
        lat=50 + size / 10,
        lon=pl.col("years"),
        note=pl.format(
            "a {} part of kind {}",
            pl.when(size > 0).then(pl.lit("big")).otherwise(pl.lit("small")),
            "kind",
        ),
        vector=pl.concat_list(size, "years", size * size),
    )


def answers(model):
    queries = with_compound_columns(pl.read_csv(SAVED / "queries.csv", try_parse_dates=True))
    classifies = hasattr(model, "classes_")
    found = {
        "predictions": model.predict(queries),
        "neighbours": model.kneighbors(queries, 3, return_distance=False),
        "uncertainty": (model.predict_set if classifies else model.predict_interval)(queries, 0.8),
        "probabilities": model.predict_proba(queries) if classifies else np.empty(0),
    }
    return {name: values.tolist() for name, values in found.items()}


def models():
    random = np.random.default_rng(0)
    size, kind = random.normal(size=205).round(3), random.choice(["a", "b", "é"], 205)
    X = pl.DataFrame(
        {
            "ref": [f"R{row}" for row in range(205)],
            "size": pl.Series(np.where(random.random(205) < 0.05, np.nan, size), nan_to_null=True),
            "kind": kind,
            "day": np.datetime64("2024-01-01") + random.integers(0, 700, 205),
            "years": random.uniform(0.2, 1, 205).round(2),
        }
    )
    if not (SAVED / "queries.csv").exists():
        X[200:].write_csv(SAVED / "queries.csv")
    y = (3 * size + 2 * (kind == "b") + random.normal(size=205))[:200]
    grades = np.array(["low", "mid", "top"])[np.digitize(y, [-1, 2])]
    claims = random.poisson(np.exp(1 + size[:200]) * X["years"].to_numpy()[:200])
    plans = {
        "textbook-amounts": (nw.KNNRegressor(scale="rank", summary="median", by="kind"), y),
        "textbook-classes": (nw.KNNClassifier(order=["low", "mid", "top"], validation=4), grades),
        "automatic-amounts": (nw.AutoKNNRegressor(time="day"), y),
        "automatic-rates": (nw.AutoKNNRegressor(exposure="years", loss="poisson", cap=15), claims),
        "automatic-classes": (nw.AutoKNNClassifier(class_weight={"top": 2}), grades),
    }
    for name, (model, target) in plans.items():
        yield name, model.set_params(id="ref").fit(X[:200], target)
    compound = {"features": ["stamp", "note", "vector"], "location": ("lat", "lon")}
    for name, kind in {"textbook": nw.KNNRegressor, "automatic": nw.AutoKNNRegressor}.items():
        model = kind(free_text=["note"], **compound)
        yield f"{name}-compound", model.fit(with_compound_columns(X[:200]), y)
    # The trees, with a monotone column; and limits on the neighbours.
    slopes = X["kind"].replace_strict({"a": 4, "b": -4, "é": 0})
    crossed = (slopes * size + 5 * X["years"]).to_numpy()[:200]
    rising = {"monotonic_cst": {"years": 1}, "features": ["size", "kind", "years"]}
    yield "trees-amounts", nw.AutoKNNRegressor(**rising).fit(X[:200], crossed)
    yield "trees-classes", nw.AutoKNNClassifier(id="ref").fit(X[:200], crossed > 3)
    recent = nw.AutoKNNRegressor(id="ref", time="day", within={"days": 200})
    yield "within-added", recent.fit(X[:180], y[:180]).add_rows(X[180:200], y[180:])
    in_time = {"n_neighbors": 3, "time": "day", "id": "ref", "features": ["size", "years"]}
    groups, pasted = np.arange(200) % 25, np.arange(200) % 120
    yield "time-by", nw.KNNRegressor(by="kind", **in_time).fit(X[:200], y)
    yield "time-groups", nw.KNNRegressor(by="kind", **in_time).fit(X[:200], y, groups=groups)
    repeats = X[pasted].with_columns(day=X["day"][:200])
    yield "time-copies", nw.KNNRegressor(**in_time).fit(repeats, y[pasted])


if __name__ == "__main__":
    SAVED.mkdir(exist_ok=True)
    for name, model in models():
        path = SAVED / f"v{FORMAT_VERSION}-{name}.nearwise"
        if not path.exists():  # never over a released one
            path.with_suffix(".json").write_text(json.dumps(answers(model)))
            model.save(path)
            if name == "automatic-rates":
                path.with_suffix(".pickle").write_bytes(pickle.dumps(model))
