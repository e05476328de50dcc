"""Claim rates against a Poisson GLM, and whether predicted totals are right.

    python benchmarks/pricing.py [--tables FOLDER]

FOLDER holds datacar.csv.gz (de Jong and Heller, 2008). The rest is simulated.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from markdown_tables import print_table
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import mean_poisson_deviance
from sklearn.model_selection import KFold

import nearwise as nw


def glm_expected(X, claims, training):
    """Every row's expected claims under a main-effects GLM fitted on the training rows."""
    design = pd.get_dummies(X.drop(columns="exposure"), drop_first=True).to_numpy(float)
    years = X.exposure.to_numpy()
    glm = PoissonRegressor(alpha=1e-8, solver="newton-cholesky")
    glm.fit(design[training], (claims / years)[training], years[training])
    return glm.predict(design) * years


def predictions(X, claims, training, test):
    glm = glm_expected(X, claims, training)
    flat = X.exposure.to_numpy() * claims[training].sum() / X.exposure.iloc[training].sum()
    results = {"flat rate": flat[test], "GLM": glm[test]}
    models = {
        "automatic": (nw.AutoKNNRegressor(exposure="exposure"), X),
        "automatic, Poisson loss": (nw.AutoKNNRegressor(exposure="exposure", loss="poisson"), X),
        "automatic, adjusting the GLM": (
            nw.AutoKNNRegressor(exposure="exposure", offset="glm", loss="poisson"),
            X.assign(glm=glm),
        ),
        "textbook": (nw.KNNRegressor(exposure="exposure"), X),
    }
    for name, (model, table) in models.items():
        results[name] = model.fit(table.iloc[training], claims[training]).predict(table.iloc[test])
    return results


def frequencies(title, X, claims, repeats):
    splits = [
        s for seed in range(repeats) for s in KFold(4, shuffle=True, random_state=seed).split(X)
    ]
    parts = [pd.DataFrame(predictions(X, claims, *split), index=split[1]) for split in splits]
    predicted = pd.concat(parts)
    actual = claims[predicted.index]
    years = X.exposure.to_numpy()[predicted.index]
    deviances = predicted.apply(lambda expected: mean_poisson_deviance(actual, expected))
    print_table(
        [title, "Deviance over the GLM's", "Predicted over actual", "Lowest rate"],
        (
            (
                name,
                f"{deviances[name] / deviances.GLM:.4f}",
                f"{expected.sum() / actual.sum():.3f}",
                f"{(expected / years).min():.3f}",
            )
            for name, expected in predicted.items()
        ),
    )


def simulated_policies(rows, seed):
    """Policies, and a rate with an interaction of age and power."""
    random = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": random.integers(18, 80, rows),
            "power": random.lognormal(4.6, 0.35, rows).round(),
            "zone": random.choice(list("ABCDE"), rows),
            "exposure": random.uniform(0.05, 1, rows),
        }
    )
    rate = 0.15 * np.exp((45 - X.age) / 80 + 0.3 * (X.zone == "A"))
    return X, (rate * np.where((X.age < 35) & (X.power > 120), 3, 1)).to_numpy(), random


def totals(rows=20_000):
    """Predicted totals over their expectation, in five samples of skewed losses."""
    samples = []
    for seed in range(5):
        X, size, random = simulated_policies(2 * rows, seed)
        losses = 10_000 * size * random.lognormal(-0.5, 1, len(X))
        samples.append((X.drop(columns="exposure"), losses, 10_000 * size))
    ratios = {"the samples' own": [y[:rows].sum() / mean[:rows].sum() for _, y, mean in samples]}
    for name, kind in {"automatic": nw.AutoKNNRegressor, "textbook": nw.KNNRegressor}.items():
        for cap in (None, 10_000):
            ratios[name + ", capped" * bool(cap)] = [
                kind(cap=cap).fit(X[:rows], y[:rows]).predict(X[rows:]).sum() / mean[rows:].sum()
                for X, y, mean in samples
            ]
    print_table(
        ["Total of skewed losses over its expectation", "Least", "Most"],
        ((name, f"{min(each):.3f}", f"{max(each):.3f}") for name, each in ratios.items()),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore", nw.Notice)
    if options.tables:
        cars = pd.read_csv(options.tables / "datacar.csv.gz")
        cars[["veh_age", "agecat"]] = cars[["veh_age", "agecat"]].astype(str)
        frequencies("datacar", cars.drop(columns="clm"), cars.clm.to_numpy(float), repeats=2)
    X, rate, random = simulated_policies(40_000, 0)
    frequencies("Simulated interaction", X, random.poisson(rate * X.exposure).astype(float), 1)
    totals()
