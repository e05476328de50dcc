"""Models in a forked child, where polars' threads are gone."""

import multiprocessing

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from nearwise import AutoKNNRegressor, InputError, KNNClassifier, KNNRegressor, read_table

pytestmark = [
    pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]
random = np.random.default_rng(0)
CODES = pl.Series(random.integers(3, size=300)).scatter(5, None)
TEXT = pl.Series(random.choice(list("abc"), 300)).scatter(3, None)
X = pl.DataFrame(
    {
        "text": TEXT,
        "category": TEXT.reverse().cast(pl.Categorical),
        "grade": TEXT.shift().cast(pl.Enum(list("cba"))),
        "code": CODES,
        "flag": CODES > 0,
        "when": CODES.cast(pl.Datetime("ms", "Asia/Tokyo")),
        "price": CODES.cast(pl.Decimal(9, 2)),
        "x": random.normal(size=300),
    }
)
Y = X["x"].to_numpy() + (TEXT == "a").fill_null(False).to_numpy()


def in_child(function):
    """What the function returns or raises in a forked process. A hang fails the test."""
    X.sort("text")  # starts polars' threads
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def work():
        try:
            sender.send(function())
        except Exception as error:
            sender.send(error)

    child = context.Process(target=work)
    child.start()
    try:
        assert receiver.poll(30), "the child hangs"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


@pytest.mark.notices("gaps", "training_rows")
@pytest.mark.parametrize("table", [X, X.to_arrow()], ids=["polars", "arrow"])
@pytest.mark.parametrize("kind", [KNNRegressor, AutoKNNRegressor, KNNClassifier])
@pytest.mark.brief_learning
def test_every_method_answers(kind, table):
    y = pl.Series(np.where(Y > 0, "high", "low")) if kind is KNNClassifier else Y
    few = table[:17]

    def answers():
        model = kind(categorical=["code"], by="flag").fit(table, y)
        spread = model.predict_set if kind is KNNClassifier else model.predict_interval
        return [
            model.predict(table),
            model.predict(few),
            model.kneighbors(few)[1],
            model.score(few, y[:17]),
            spread(few),
            str(model.evaluate(few, y[:17])),
            str(model.explain(few)),
            len(model.explain(few).neighbors),
            len(model.audit().rows),
        ]

    expected = answers()  # first, so that the child has no compiling to do
    found = in_child(answers)
    assert isinstance(found, list), found
    for answer, wanted in zip(found, expected, strict=True):
        assert_array_equal(answer, wanted)


@pytest.mark.notices("codes_as_categories", "gaps")
def test_a_lazy_frame_is_refused_with_a_remedy_that_works():
    model, lazy = KNNRegressor(3).fit(X, Y), X.lazy().head(20)
    expected, collected = model.predict(lazy), lazy.collect()
    error = in_child(lambda: model.predict(lazy))
    assert isinstance(error, InputError)
    assert "Call .collect() before the fork" in str(error)
    assert_array_equal(in_child(lambda: model.predict(collected)), expected)


def test_reading_a_file_is_refused_at_once(tmp_path):
    X.write_csv(tmp_path / "table.csv")
    error = in_child(lambda: read_table(tmp_path / "table.csv"))
    assert isinstance(error, InputError)
    assert "Read the file before the fork" in str(error)
