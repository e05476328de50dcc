"""Free text and vectors, from how they are found to all that can be asked of their models."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearwise as nw
from nearwise.errors import InputError

SYLLABLES = [a + b for a in "bdfgklmnprst" for b in "aeiou"]
FILLERS = [a + b + "x" for a in SYLLABLES[:20] for b in SYLLABLES[20:35]]
MEANINGS = {"flooded": 3.0, "burnt": 2.0, "scratched": -2.0, "dented": -1.0}


def random_words(random, rows, length=9):
    return [" ".join(words) for words in random.choice(FILLERS, (rows, length))]


def claims(rows=400, seed=0):
    """The cost follows one word of the note, one direction of the photo, and the age."""
    random = np.random.default_rng(seed)
    words = random.choice(list(MEANINGS), rows)
    photos, age = random.normal(size=(rows, 12)), random.normal(size=rows)
    notes = [f"{a} {b}" for a, b in zip(random_words(random, rows), words, strict=True)]
    X = pd.DataFrame({"note": notes, "age": age, "photo": list(photos)})
    X["region"] = random.choice(["north", "south"], rows)
    effects = np.array([MEANINGS[word] for word in words])
    return X, effects + age + photos[:, :4].sum(axis=1) / 2 + random.normal(0, 0.3, rows)


def with_blanks(X):
    X = X.copy()
    X.loc[X.index[::9], "note"] = None
    X["photo"] = [None if row % 11 == 1 else cell for row, cell in enumerate(X["photo"])]
    return X


def uses(model):
    return model.describe()["columns"]


@pytest.fixture(scope="module")
def model():
    return nw.AutoKNNRegressor().fit(*claims())


def test_words_and_vectors_are_found_and_used(model):
    new, actual = claims(seed=1)
    assert model.score(new, actual) > 0.9
    assert uses(model)["note"] == "free text"
    assert uses(model)["photo"] == "vector of 12 numbers"
    assert len(model.feature_importances_) == 4
    assert model.permutation_importance(max_rows=100)["column"][0] == "note"


def test_explain_shows_shared_words_and_adds_up(model):
    new = claims(3, seed=1)[0]
    explanation, training = model.explain(new), claims()[0]
    found = explanation.neighbors
    assert np.allclose(found.filter(like="part_").sum(axis=1), found["distance"])
    for query, row, words in zip(found["query"], found["row"], found["note"], strict=True):
        shared = set(new["note"][query].split()) & set(training["note"][row].split())
        assert set(words.replace(",", "").split()) == shared
    assert "In 'note', it shares with" in str(explanation)


def test_answers_are_free_of_row_order_batches_library_and_saving(model, tmp_path):
    (X, y), new = claims(), claims(40, seed=1)[0]
    expected, order = model.predict(new), np.random.default_rng(0).permutation(len(X))
    shuffled = nw.AutoKNNRegressor().fit(X.iloc[order], y[order])
    assert np.allclose(shuffled.predict(new), expected, rtol=1e-9)
    assert np.array_equal(model.predict(new[:1]), expected[:1])
    model.save(tmp_path / "model.nw")
    for copy in (nw.load(tmp_path / "model.nw"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict(new), expected)
    lists = pl.from_pandas(new)
    arrays = lists.with_columns(pl.col("photo").list.to_array(12))
    for table in (lists, arrays, lists.to_arrow(), new.assign(photo=new["photo"].map(tuple))):
        assert np.array_equal(model.predict(table), expected)
    for table in (pl.from_pandas(X), pl.from_pandas(X).to_arrow()):
        assert np.array_equal(nw.AutoKNNRegressor().fit(table, y).predict(new), expected)


@pytest.mark.notices("gaps")
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (nw.AutoKNNRegressor, {"by": "region"}),
        (nw.AutoKNNRegressor, {"exposure": "years", "time": "row"}),
        (nw.AutoKNNRegressor, {"scale": "standard"}),
        (nw.AutoKNNClassifier, {}),
        (nw.KNNRegressor, {"free_text": ["note"]}),
        (nw.KNNClassifier, {"free_text": ["note"], "scale": "rank", "metric": "cosine"}),
    ],
)
@pytest.mark.brief_learning
def test_every_question_has_an_answer(kind, settings, tmp_path):
    def table(rows, seed):
        X, y = claims(rows, seed)
        if "exposure" in settings:
            X, y = X.assign(years=np.tile([0.5, 1], rows // 2)), np.round(y + 9)
        classifies = hasattr(kind, "predict_proba")
        return with_blanks(X), np.digitize(y, [-1, 2]) if classifies else y

    (X, y), (new, actual) = table(300, 0), table(24, 1)
    model = kind(**settings).fit(X, y)
    bounds = getattr(model, "predict_interval", None) or model.predict_set
    assert len(bounds(new, 0.8)) == len(model.kneighbors(new)[0]) == len(new)
    assert model.evaluate(new, actual) and not len(model.leaks())
    assert str(model.explain(new[:3])) and str(model.audit()) and len(model.data_value())
    assert len(model.stress_test(levels=[0.1], max_rows=60, relearn="scale" in settings))
    assert {"note", "photo"} < set(model.permutation_importance(max_rows=60)["column"])
    model.save(tmp_path / "model.nw")
    assert np.array_equal(nw.load(tmp_path / "model.nw").predict(new), model.predict(new))
    model.report(tmp_path / "report.html", rows=False)
    page = (tmp_path / "report.html").read_text()
    assert "photo" in page and not any(word in page for word in [*MEANINGS, *FILLERS[:50]])


@pytest.mark.notices("copies")
@pytest.mark.parametrize("copies", [0, 200])
def test_random_words_do_no_harm(random, copies):
    (X, y), (new, actual) = claims(), claims(seed=1)
    X, y = pd.concat([X, X[:copies]], ignore_index=True), np.append(y, y[:copies])
    errors = []
    for columns in (["age", "photo"], ["age", "photo", "noise"]):
        X["noise"], new["noise"] = random_words(random, len(X)), random_words(random, len(new))
        model = nw.AutoKNNRegressor().fit(X[columns], y)
        errors.append(np.std(model.predict(new[columns]) - actual))
    assert errors[1] == pytest.approx(errors[0], rel=1e-3)
    assert "not used" in uses(model)["noise"]


def test_shuffled_outcomes_report_no_skill(random):
    X, y = claims(600)
    assert nw.AutoKNNRegressor().fit(X, random.permutation(y)).evaluate()["r2"] < 0.02


def test_short_text_survives_misspelling(random):
    jobs = random.choice(["electrician", "accountant"], 300)
    titles = [f"{job} {word}" for job, word in zip(jobs, random_words(random, 300, 2), strict=True)]
    model = nw.AutoKNNClassifier().fit(pd.DataFrame({"title": titles}), jobs)
    new = pd.DataFrame({"title": ["electrican", "acountant"]})
    assert model.predict(new).tolist() == ["electrician", "accountant"]


@pytest.mark.notices("column_left_out")
def test_names_addresses_and_ids_stay_out_and_long_labels_stay_a_category(random):
    pairs = [words.title() for words in random_words(random, 200, 2)]
    private = {
        "insured": pairs,
        "last name": [pair.lower() for pair in pairs],
        "where": [f"{row} {pair} Road, Leeds" for row, pair in enumerate(pairs)],
        "mail": [f"{pair.lower().replace(' ', '.')}@example.com" for pair in pairs],
        "code": [f"AB-{row:05}-XY" for row in range(200)],
    }
    cover = random.choice(random_words(random, 12), 200)
    X = pd.DataFrame({**private, "cover": cover})
    found = uses(nw.AutoKNNRegressor().fit(X, random.normal(size=200)))
    assert all(found[name].startswith("left out") for name in private)
    assert found["cover"].startswith("category")


@pytest.mark.notices("column_left_out")
def test_textbook_models_take_vectors_always_and_text_when_given():
    X, y = claims()
    assert uses(nw.KNNRegressor().fit(X, y))["note"].startswith("left out")
    assert nw.KNNRegressor(free_text="note").fit(X[["note"]], y).evaluate()["r2"] > 0.2
    plain = nw.KNNRegressor(n_neighbors=3, scale="none")
    expected = plain.fit(np.stack(X["photo"]), y).kneighbors()
    assert np.allclose(plain.fit(X[["photo"]], y).kneighbors(), expected)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ([1.0, 2.0], "row 5: 'photo' holds a list of 2, but its vectors are lists of 12"),
        ([1.0] * 11 + [None], "row 5: 'photo' holds a vector with a blank"),
        ([np.inf] * 12, "row 5: 'photo' holds inf"),
        (3.0, "row 5: 'photo' holds 3.0"),
    ],
)
def test_a_bad_vector_is_named(model, cell, message):
    X, y = claims(30)
    X["photo"] = [cell if row == 5 else each for row, each in enumerate(X["photo"])]
    for call in (lambda: nw.AutoKNNRegressor().fit(X, y), lambda: model.predict(X)):
        with pytest.raises(InputError, match=message):
            call()


def test_an_empty_vocabulary_is_refused():
    X = pd.DataFrame({"note": ["?", "ab", "cd", None], "age": [1, 2, 3, 4]})
    with pytest.raises(InputError, match="'note' has no word that two different texts share"):
        nw.AutoKNNRegressor(free_text=["note"]).fit(X, [1, 2, 3, 4])
    assert len(nw.AutoKNNRegressor().fit(X.fillna("ab"), [1, 2, 3, 4]).predict(X[:3])) == 3


@pytest.mark.notices("gaps")
@pytest.mark.parametrize("kind", [nw.AutoKNNRegressor, nw.KNNRegressor])
def test_dask(kind, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    (X, y), (new, actual) = claims(), claims(100, seed=1)
    with_blanks(X).assign(y=y).to_parquet(tmp_path / "old.parquet")
    new.to_parquet(tmp_path / "new.parquet")
    old, lazy = (
        dd.read_parquet(tmp_path / f"{n}.parquet").repartition(npartitions=3)
        for n in ("old", "new")
    )
    local = kind(free_text=["note"]).fit(with_blanks(X), y)
    assert np.allclose(local.predict(lazy).compute(), local.predict(new))
    kind(free_text=["note"]).fit(old, "y").save(tmp_path / "model")
    predicted = nw.load(tmp_path / "model").predict(lazy).compute()
    assert np.std(predicted - actual) < 1.1 * np.std(local.predict(new) - actual)


@pytest.mark.notices("column_left_out")
@pytest.mark.parametrize(
    ("name", "form", "is_text"),
    [
        ("reviewer_name", "{A} {B}", False),
        ("job_owner", "{A} {B}", False),
        ("claimant", "{a} {b}", False),
        ("where", "{A} {B}, Flat {n}, Rose House, Leeds, West Yorkshire", False),
        ("location", "{n} rue de la {B}, 75001 Paris, France", False),
        ("cc", "{a}.{b}@example.com; {b}.{a}@example.org; claims.desk@example.org", False),
        ("item", "ab-{a}-{n}", False),
        ("phone_review", "the {a} is {b}", True),
        ("issue_addressed", "the {a} is {b}", True),
    ],
)
@pytest.mark.brief_learning
def test_the_whole_words_of_a_header_and_the_form_of_its_values_decide(name, form, is_text, random):
    words = ["".join(random.choice(list("abcdefgh"), 5)) for _ in range(60)]
    pairs = enumerate(random.choice(words, (120, 2)).tolist())
    texts = [form.format(a=a, b=b, A=a.title(), B=b.title(), n=n) for n, (a, b) in pairs]
    table = pl.DataFrame({name: texts, "x": random.normal(size=120)})
    model = nw.AutoKNNRegressor().fit(table, random.normal(size=120))
    assert model.describe()["columns"][name].startswith("free text") == is_text


def test_a_text_that_gives_the_class_away_is_a_leak_and_leads_the_report(random, tmp_path):
    paid = random.random(300) < 0.5
    filler = random.choice(["roof", "door", "wall", "pipe", "tile", "gate", "lock"], (300, 5))
    notes = [
        f"{' '.join(f)} was {'paid' if p else 'denied'}" for f, p in zip(filler, paid, strict=True)
    ]
    table = pl.DataFrame({"note": notes, "x": random.normal(size=300)})
    model = nw.AutoKNNClassifier().fit(table, paid)
    assert model.leaks().select("kind", "column").rows() == [("giveaway", "note")]
    model.report(tmp_path / "report.html")
    assert "leans most on “note”" in (tmp_path / "report.html").read_text("utf-8")
