"""Every remedy that nearwise prints is applied as printed, and gives what it promised."""

# ruff: noqa: E501 - the tables of cases read best with a case on a line

import ast
import inspect
import io
import re
import shlex
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import asdict, dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pytest
from bs4 import BeautifulSoup

import nearwise as nw
from nearwise.cli import app, main
from nearwise.errors import option
from nearwise.io import ReadOptions, write_workbook

COMMAND, PYTHON = "command", "python"
PRINTED = object()


@dataclass
class Advice:
    """Doing `action` on `data` with `start` prints `says`, and `remedy` then keeps the `promise`."""

    action: str
    says: str
    data: Any  # a file's content, a table, or a function that writes the file
    remedy: str  # the option, as Python spells it
    promise: Callable[[Any], Any]
    value: Any = PRINTED  # given only where the message leaves it to the user
    start: dict[str, Any] = field(default_factory=dict)
    drop: str = ""  # an option that the remedy replaces
    only: str = ""  # the one interface that prints it
    stays: bool = False  # the message describes the data, so it may be printed again


def holds(column, *values):
    """The promise that a column starts with these values."""
    return lambda table: table[column].to_list()[: len(values)] == list(values)


def rows(count):
    return lambda table: table.height == count


def lines(header, *cells):
    return "\n".join([header, *map(str, cells), ""])


def two_sheets(path):
    write_workbook({"old": pl.DataFrame({"a": [1, 2]}), "new": pl.DataFrame({"a": [3, 4]})}, path)


def labelled(path):
    ages = pl.DataFrame({"a": [*map(float, range(20, 60)), 99.0]})
    labels = {"a": {99.0: "Refused"}}
    pytest.importorskip("pyreadstat").write_sav(ages, path, variable_value_labels=labels)


TWENTY = range(101, 121)
PAIRS = [f"{n},{n}" for n in TWENTY]
SALES = "name,n,cost\na,1,2.5\nb,2,1.5\nc,4,3.5\nd,8,0.5\n"
CZECH = "město,n\nPlzeň,1\nČeská Lípa,2\n"

# fmt: off
READING = [
    ("read as cp1252", CZECH.encode("cp1250"), "encoding", holds("město", "Plzeň"), "cp1250"),
    ("is not text in", "a,n\nŤ,1\nť,2\n".encode("cp1250"), "encoding", holds("a", "Ť"), "cp1250"),
    ("Try utf-8, cp1252 or utf-16", "a,n\né,1\nü,2\n", "encoding", holds("a", "é"), "utf-8", {"encoding": "ascii"}),
    ("Leave out", SALES, "sheet", rows(4), None, {"sheet": "new"}),
    ("a NUL character", SALES.encode("utf-16-le"), "encoding", holds("n", 1, 2)),
    ("opens with a quote", 'a,n\n"x,1\ny,2\n', "quote", holds("a", '"x', "y")),
    ("only one column", "a~b\nx~1\ny~2\n", "separator", holds("b", 1, 2), "~"),
    ("more cells than", lines("a,b", *PAIRS, "1,2,3", *PAIRS), "skip_line", rows(40)),
    ("has no rows of data", "north,south\n", "header", holds("column 1", "north")),
    ("looks like data", "1.5,2.5\n1.2,2.1\n3.5,4.5\n", "header", holds("1.5", 1.2, 3.5)),
    ("taken as names", "north,2019\nx,1.5\ny,2.5\n", "header", holds("column 1", "north", "x")),
    ("above the table", "Sales\n" + SALES, "skip_top", holds("name", "a"), 1),
    ("as a total or a note", SALES + "Total,15,8\n", "skip_bottom", rows(5)),
    ("Kept as data", SALES + "Total,3,9.5\n", "skip_bottom", rows(4)),
    ("part of the header", SALES.replace("cost", "cost\n1,2,3"), "header", rows(5)),
    ("do not fit their columns", lines("a,b", *PAIRS, "mm,kg", *PAIRS), "skip_line", rows(40)),
    ("fit their columns", lines("a,b", *PAIRS, "mm,kg", *PAIRS), "missing", rows(41)),
    ("such as '7*'", lines("a", "7*", *TWENTY), "as_text", holds("a", "7*")),
    ("is labelled 'no experience'", (Path(__file__).parent / "files/one-label.sav").read_bytes(), "missing", lambda t: t["months"].count() == 55),
    ("Read the sheet", two_sheets, "sheet", holds("a", 3, 4), "new"),
    ("holds 'about 5'", lines("a", "about 5", "-x", *TWENTY), "missing", holds("a", None, None, 101)),
    ("holds 'few'", lines("a b", "few", *TWENTY), "as_text", holds("a b", "few", "101")),
    ("holds 'kg'", lines("a,b", "kg,1", *PAIRS), "skip_line", holds("a", 101)),
    ("behind its value labels", labelled, "as_number", lambda t: t["a"].max() == 99),
    ("read as months", lines("month", 2024.01, 2024.02, 2024.03), "as_number", holds("month", 2024.01)),
    ("the month first", lines("a", "01/02/2024"), "date_order", holds("a", date(2024, 2, 1))),
    ("decimals or thousands", "a;b\n1.234;x\n2.345;y\n", "decimal", holds("a", 1.234)),
    ("is read as 1230", "a;b\n1.230;x\n950;y\n", "decimal", holds("a", 1.23, 950)),
    ("differ only in case", lines("a,n", "Key,1", "KEY,2", "Key,3"), "keep_case", holds("a", "Key", "KEY")),
    ("'NA' is read as missing", lines("a,n", "NA,1", "DE,2", "FR,3"), "not_missing", holds("a", "NA")),
    ("cannot be read as numbers", lines("a", *(f"{n} 1/2" for n in TWENTY)), "as_text", holds("a", "101 1/2")),
    ("holds codes such as", lines("a", "01234", "99999"), "as_number", holds("a", 1234)),
    ("mixes numbers with text", lines("a", *["none", 1, 2] * 9), "missing", holds("a", None, 1)),
    ("have a percent sign", lines("a", "12%", "13%", 14), "percent", holds("a", 12, 13, 14)),
    ("are read as numbers", lines("a", *(f"{n} kg" for n in TWENTY)), "as_text", holds("a", "101 kg")),
    ("to one unit", lines("a", "$5", "$6", "€7"), "as_text", holds("a", "$5", "$6", "€7")),
]
# fmt: on

random = np.random.default_rng(0)
x, z, noise = random.uniform(0, 10, (3, 200)).round(3)
row = np.arange(200)
PLAIN = pl.DataFrame({"x": x, "z": z, "y": 10 + 5 * x + noise})
RATES = PLAIN.with_columns(years=z / 10 + 0.1).drop("z")
GRADES = PLAIN.with_columns(y=np.digitize(x, [2, 4, 8]))
RARE = PLAIN.with_columns(y=np.where((noise < 4) & (x < 2), "bad", "good"))
TEXTBOOK = {"textbook": True}


def given(table, **columns):
    return table.with_columns(pl.Series(name, values) for name, values in columns.items())


def spiked(table, column, value=5000.0):
    return given(table, **{column: np.where(row == 7, value, table[column])})


def predicts_within(error, table=PLAIN):
    """The promise of a median error on the rows of a clean table."""
    return lambda model: np.median(abs(model.predict(table) - table["y"].to_numpy())) < error


def finds_rare(model):
    return np.mean(model.training_predictions_[RARE["y"] == "bad"] == "bad") > 0.5


def r2(low, high):
    return lambda model: low < model.evaluate()["r2"] < high


def spread_evenly(model):
    """The large loss is in the total, but no row bears much of it."""
    return model.predict(RATES).max() < 500


LOTS = given(
    PLAIN, lot=[f"L{n // 4}" for n in row], x=x[row // 4], z=z[row // 4], y=noise[row // 4]
)
LOTS = given(LOTS, x=LOTS["x"] + x / 1000, y=LOTS["y"] + z / 100)[random.permutation(200)]
WALK = given(PLAIN, x=row + x / 20, y=np.cumsum(noise - 4)).drop("z")
ONE_HOT = given(PLAIN, **{f"is_{n}": (row % 40 == n) * 1.0 for n in range(40)})
CODES = given(PLAIN, line=row % 5 + 1)[random.permutation(200)]

NOTES = given(
    PLAIN, note=[f"the {'high' if x[n] > 5 else 'low'} valve was seen on visit {n}" for n in row]
)
DATED = given(
    PLAIN, sold=np.datetime64("2020-01-01") + row, built=np.datetime64("1990-01-01") + row % 7
)
PLACES = spiked(given(PLAIN, lat=noise, lon=x), "lat", 95.0)
RISING = {"increasing": ["x"]}
HALVES = given(PLAIN, x=np.where(x > 5, 10.0, 0.0))
ZIP_CODES = given(PLAIN, zip=10_000 + 100 * (z * 2).astype(int), y=PLAIN["y"] + z / 2).drop("z")


def rises_with(column, table=PLAIN):
    def promise(model):
        values = table[column].sort()
        steps = np.diff(model.predict(table[[0] * len(table)].with_columns(values)))
        return steps.min() >= 0 and steps.sum() > 2

    return promise


# fmt: off
FITTING = [
    Advice("fit", "If these are not degrees", PLACES, "as_number", r2(0.8, 1)),
    Advice("fit", "blank it or name it in", PLACES, "missing", r2(0.8, 1), 95),
    Advice("fit", "weights them differently", given(PLAIN, lat=noise, lon=x), "feature_weights", r2(0.5, 1),
           {"lat": 2, "lon": 2}, TEXTBOOK | {"location": ["lat", "lon"], "feature_weights": {"lat": 2}}, only=PYTHON),
    Advice("fit", "A model takes no", given(PLAIN, lat=noise, lon=x), "location", r2(0.5, 1), ["lat", "lon"],
           TEXTBOOK | {"metric": "haversine"}, drop="metric"),
    Advice("fit", "needs one place", PLAIN, "location", r2(0.5, 1), ["x", "z"], TEXTBOOK | {"within": {"km": 500}}, only=PYTHON),
    Advice("fit", "needs one column of dates", DATED, "time", r2(0.2, 1), "sold", TEXTBOOK | {"within": {"days": 90}}, only=PYTHON),
    Advice("fit", "out of the distance", DATED, "feature_weights", r2(0.2, 1), {"sold": 0},
           TEXTBOOK | {"within": {"days": 90}, "time": "sold", "exclude": ["sold"]}, drop="exclude", only=PYTHON),
    Advice("fit", "and the other predictors", given(PLAIN, serial=[f"A{n}" for n in row]), "features",
           lambda m: {"x", "z", "serial"} <= set(m.audit().columns["column"]),
           ["x", "z", "serial"], TEXTBOOK),
    Advice("fit", "by its words", NOTES, "free_text", lambda m: "note" in m.audit().columns["column"], start=TEXTBOOK),
    Advice("fit", "edge of the range", given(PLAIN, y=noise), "max_neighbors",
           lambda m: m.n_neighbors_ > 3, start=TEXTBOOK | {"max_neighbors": 3}, stays=True),
    Advice("fit", "are copies of other rows", pl.concat([PLAIN, PLAIN]), "copies",
           lambda m: m.evaluate()["rase"] == 0, start=TEXTBOOK | {"n_neighbors": 1}),
    Advice("fit", "no order in time", given(PLAIN, when=["early", "late"] * 100), "time", r2(0.8, 1),
           start=TEXTBOOK | {"time": "when"}),
    Advice("fit", "10. Use", PLAIN[:8], "validation", lambda m: m.evaluate()["count"] == 8,
           start=TEXTBOOK | {"validation": 10}),
    Advice("fit", "500 is more than", PLAIN, "n_neighbors", r2(0.8, 1), "auto",
           TEXTBOOK | {"n_neighbors": 500}),
    Advice("fit", "choose another loss", spiked(PLAIN, "y", -1.0), "loss", predicts_within(5), "squared",
           TEXTBOOK | {"loss": "poisson"}),
    Advice("fit", "would understate", spiked(RATES, "y"), "cap", spread_evenly, 100,
           TEXTBOOK | {"exposure": "years", "loss": "absolute"}, drop="loss"),
    Advice("fit", "is below every loss", spiked(RATES, "y"), "cap", spread_evenly, 100,
           TEXTBOOK | {"exposure": "years", "cap": 1}),
    Advice("fit", "need two classes", given(GRADES, y=GRADES["y"].cast(str) + "th"), "class_weight",
           lambda m: m.evaluate()["misclassification"] < 0.2, "balanced", TEXTBOOK | {"threshold": 0.3},
           drop="threshold"),
    Advice("fit", "Choose one of those", PLAIN, "device", r2(0.8, 1), "cpu",
           TEXTBOOK | {"device": "cuda", "metric": "manhattan"}),
    Advice("fit", "indicators of rare levels", ONE_HOT, "scale", r2(0.9, 1), start=TEXTBOOK, only=PYTHON),
    Advice("fit", "may hold codes", CODES, "categorical",
           lambda m: np.array_equal(*(m.predict(given(CODES, line=[n] * 200)) for n in (6, 60))),
           start=TEXTBOOK, only=COMMAND),
    Advice("fit", "classes or amounts", GRADES, "task", lambda m: list(m.classes_) == [0, 1, 2, 3],
           start=TEXTBOOK, only=COMMAND),
    Advice("fit", "does not apply to", given(PLAIN, y=(x > 5) * 1), "task", r2(0.8, 1),
           start=TEXTBOOK | {"summary": "median"}, only=COMMAND),
    Advice("fit", "Use an automatic model", PLAIN, "textbook", rises_with("x"), None, RISING | TEXTBOOK, only=COMMAND),
    Advice("fit", "the trend, which is off", PLAIN, "summary", rises_with("x"), None, RISING | {"summary": "mean"}),
    Advice("fit", "a model of its own", HALVES, "by", rises_with("x", HALVES), None, RISING | {"by": "x", "features": ["x", "z"]}),
    Advice("fit", "its weight is 0", PLAIN, "feature_weights", rises_with("x"), {"x": 1}, RISING | {"feature_weights": {"x": 0}}, only=PYTHON),
    Advice("fit", "not a predictor. Take", PLAIN, "exclude", rises_with("x"), None, RISING | {"exclude": ["x"]}),
    Advice("fit", "not a predictor. Name", PLAIN, "features", rises_with("x"), ["x", "z"], RISING | {"features": ["z"]}),
    Advice("fit", "no order. Take", PLAIN, "categorical", rises_with("x"), None, RISING | {"categorical": ["x"]}),
    Advice("fit", "no order. Take", PLAIN, "location", rises_with("x"), None, RISING | {"location": ["x", "z"]}),
    Advice("fit", "as a category, its", ZIP_CODES, "as_number", rises_with("zip", ZIP_CODES), start={"increasing": ["zip"]}),
    Advice("fit", "as a place, its", PLAIN.rename({"x": "lat", "z": "lon"}), "as_number",
           rises_with("lat", PLAIN.rename({"x": "lat", "z": "lon"})), start={"increasing": ["lat"]}),
    Advice("audit", "Extreme for their neighbourhood", spiked(PLAIN, "y"), "loss", predicts_within(4), stays=True),
    Advice("audit", "Extreme for their neighbourhood", spiked(PLAIN, "y"), "summary",
           lambda m: m.predict(PLAIN).max() < 100, start=TEXTBOOK | {"n_neighbors": 9}, stays=True),
    Advice("audit", "To spread large losses", spiked(RATES, "y"), "cap", spread_evenly, 100,
           TEXTBOOK | {"exposure": "years"}, stays=True),
    Advice("audit", "does not cure it", spiked(PLAIN, "x"), "scale", predicts_within(4), start=TEXTBOOK),
    Advice("report", "gives 'y' away", given(PLAIN, paid=PLAIN["y"] * 2), "exclude",
           predicts_within(4, given(PLAIN, paid=[0.0] * 200)), start=TEXTBOOK),
    Advice("report", "runs in the order", WALK, "time", lambda m: m.evaluate()["count"] < 200, start=TEXTBOOK),
    Advice("report", "'lot' repeats", LOTS, "groups", r2(-1, 0.5), start=TEXTBOOK),
    Advice("report", "Always predicting", RARE, "class_weight", finds_rare, start=TEXTBOOK | {"n_neighbors": 15}),
    Advice("report", "Always predicting", RARE, "threshold", finds_rare, start=TEXTBOOK | {"n_neighbors": 15}),
    Advice("report", "Always predicting", RARE, "costs", finds_rare, {("bad", "good"): 15},
           TEXTBOOK | {"n_neighbors": 15}),
]
# fmt: on
ADVICE = [Advice("read", *case) for case in READING] + FITTING


def flag_of(keyword):
    return "--" + {"groups": "group"}.get(keyword, keyword).replace("_", "-")


def as_flags(options):
    words = []
    for name, value in options.items():
        if isinstance(value, dict):
            value = [f"{actual}:{predicted}={cost}" for (actual, predicted), cost in value.items()]
        if isinstance(value, bool):
            words.append(flag_of(name if value else f"no_{name}"))
        elif value is not None:
            words += [f"{flag_of(name)}={v}" for v in (value if type(value) is list else [value])]
    return words


def printed_flags(text, keyword):
    """The first use of an option in a message, with its repeats, as a shell would take it."""
    name, word = flag_of(keyword)[2:], r"(?:'[^']*'|[^\s']*[^\s'.,])"
    one = f"--(?:no-)?{name}" if keyword in ("header", "keep_case") else f"--{name}[ =]{word}"
    return shlex.split(re.search(f"{one}(?: {one})*", text)[0])


def printed_keyword(text, keyword):
    literal = re.search(rf"\b{keyword}=(\[.*?\]|'[^']*'|[\w.-]*\w)", text)[1]
    return {keyword: ast.literal_eval(literal)}


def command(*words):
    """A command's exit status, and all that it prints."""
    with redirect_stdout(printed := io.StringIO()), redirect_stderr(printed):
        status = main([str(word) for word in words])
    return status, re.sub(r"\s+", " ", printed.getvalue())  # Long remarks are wrapped.


def succeeds(*words):
    status, printed = command(*words)
    assert status == 0, printed
    return printed


def in_python(call):
    """The result, or None after an error, and all that was said."""
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always", nw.Notice)
        try:
            result, error = call(), ""
        except nw.InputError as refusal:
            result, error = None, str(refusal)
    return result, "\n".join([*(str(notice.message) for notice in notices), error])


def page_text():
    return BeautifulSoup(Path("page.html").read_text("utf-8"), "html.parser").get_text(" ")


def by_command(action, options, remedy=()):
    if action == "read":
        words = ["inspect", "data", *as_flags(options), *remedy]
        status, printed = command(*words)
        reading = app.parse_args(words)[1].arguments.get("reading", ReadOptions())
        return None if status else nw.read_table("data", **asdict(reading)), printed
    words = ["data", "--target", "y", *as_flags(options), *remedy]
    status, printed = command("fit", *words, "--model", "model")
    if action == "audit":
        printed += succeeds("audit", *words)
    return None if status else nw.load("model"), printed


def by_python(action, options):
    if action == "read":
        return in_python(lambda: nw.read_table("data", **options))
    table = pl.read_parquet("data")
    settings = {name: value for name, value in options.items() if value is not None}
    if rising := settings.pop("increasing", None):
        settings["monotonic_cst"] = dict.fromkeys(rising, 1)
    kind = "KNNClassifier" if table["y"].dtype == pl.String else "KNNRegressor"
    estimator = getattr(nw, kind if settings.pop("textbook", False) else f"Auto{kind}")
    groups = settings.pop("groups", None)
    model, said = in_python(lambda: estimator(**settings).fit(table, "y", groups=groups))
    if action == "report":
        model.report("page.html")
        said += page_text()
    return model, said + (str(model.audit()) if action == "audit" else "")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.notices(
    "decimal_mark",
    "doubtful_header",
    "encoding",
    "footnote_marks",
    "gaps",
    "merged_labels",
    "months",
    "na_as_missing",
    "no_header",
    "one_column",
    "possible_total",
    "read_as_labels",
    "sheet",
    "units_row",
    "value_labels",
    "titles",
    "totals",
    "units",
)
@pytest.mark.parametrize(
    ("advice", "interface"),
    [
        pytest.param(advice, interface, id=f"{advice.says}-{advice.remedy}-{interface}")
        for advice in ADVICE
        for interface in (COMMAND, PYTHON)
        if advice.only in ("", interface)
    ],
)
@pytest.mark.brief_learning
def test_an_advised_option_keeps_its_promise(advice, interface):
    data, keyword = advice.data, advice.remedy
    if isinstance(data, str | bytes):
        Path("data").write_bytes(data.encode() if isinstance(data, str) else data)
    else:
        getattr(data, "write_parquet", data)("data")
    attempt = by_command if interface == COMMAND else by_python
    said = attempt(advice.action, advice.start)[1]
    assert advice.says in said
    message = said[said.index(advice.says) :]
    assert (flag_of(keyword)[2:] if interface == COMMAND else keyword) in said
    kept = {name: v for name, v in advice.start.items() if name not in (keyword, advice.drop)}
    if advice.value is not PRINTED:
        result, said = attempt(advice.action, kept | {keyword: advice.value})
    elif interface == COMMAND:
        result, said = by_command(advice.action, kept, printed_flags(message, keyword))
    else:
        result, said = by_python(advice.action, kept | printed_keyword(message, keyword))
    assert result is not None, said
    assert advice.promise(result)
    assert advice.stays or advice.says not in said


def has(*columns):
    return lambda printed: set(columns) <= set(pl.read_csv("out.csv").columns)


def saved(column, *values):
    return lambda printed: holds(column, *values)(pl.read_csv("out.csv"))


def predicts_rates(printed):
    return 0.5 < pl.read_csv("out.csv")["prediction"][0] / 70 < 2


def predicted_from_the_others(printed):
    table = pl.read_csv("out.csv")
    return table.height == 200 and (table["prediction"] != table["y"]).all()


def lists_the_flagged_rows(printed):
    return set(range(1, 200, 14)) <= set(pl.read_csv("out.csv")["row"])


def share_is_kept(printed):
    return pl.read_csv("out.csv")["prediction"][0] > 50  # as for the largest shares


PREDICT, OUT = "predict plain.model", "-o out.csv"
TRAINING = "-t y --textbook -k 1"
AUDIT = "audit spikes.csv -t y --textbook"
# A command, the advice that it prints, the next command with that advice at {}, and the promise.
# fmt: off
COMMANDS = [
    (f"{PREDICT} new.csv --probabilities", "--interval 0.9", f"{PREDICT} new.csv {OUT} {{}}", has("lower", "upper")),
    (f"{PREDICT} new.csv --probabilities", "--lower", f"{PREDICT} new.csv {OUT} {{}} 20", saved("probability_out_of_spec", pytest.approx(0, abs=0.05))),
    (f"{PREDICT} new.csv --probabilities", "--upper", f"{PREDICT} new.csv {OUT} {{}} 20", saved("probability_out_of_spec", pytest.approx(1, abs=0.05))),
    (f"{PREDICT} new.csv", "--checks", f"{PREDICT} new.csv {OUT} {{}}", saved("far_from_data", False, True)),
    (f"{PREDICT} plain.csv", "fit --predictions", f"{{}} out.csv plain.csv {TRAINING}", predicted_from_the_others),
    (PREDICT, "--set", f"{PREDICT} {OUT} {{}} x=5 --set z=5", has("prediction")),
    ("predict rates.model --set x=5", "--set years=1", f"predict rates.model {OUT} --set x=5 {{}}", predicts_rates),
    ("predict rates.model new.csv", "--set years=1", f"predict rates.model new.csv {OUT} {{}}", predicts_rates),
    ("predict shares.model new.csv", "--percent fraction", f"predict shares.model new.csv {OUT} {{}}", share_is_kept),
    ("explain plain.model", "--row", "explain plain.model {} 3", lambda printed: printed.startswith("Row 3")),
    ("explain plain.model", "predict --checks", f"{{}} plain.model plain.csv {OUT}", has("far_from_data", "dominated")),
    ("explain plain.model new.csv --label x=Size", "--output", "explain plain.model new.csv --label x=Size(1=small) {} out.html", lambda _: "Size(1=small)" in Path("out.html").read_text("utf-8")),
    ("inspect codes.csv", "--categorical", "fit codes.csv -t y --textbook {} line", lambda printed: "line category" in printed),
    (AUDIT, "--review", f"{AUDIT} {{}} out.csv", lists_the_flagged_rows),
    (f"fit plain.csv {TRAINING} --corrections new.csv", "audit --review", "{} out.csv spikes.csv -t y --textbook", lists_the_flagged_rows),
    ("update named.model named.csv -o out.model", "--repeats", "update named.model named.csv -o out.model {}", lambda printed: "The model has 400" in printed),
    ("fit plain.model.nearwise -t y", "--help", "fit {}", lambda printed: "DATA" in printed),
]
# fmt: on


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("advice")
    tables = {
        "plain": PLAIN,
        "named": given(PLAIN, ref=row),
        "rates": RATES,
        "codes": CODES,
        "shares": given(PLAIN, x=[f"{value:.1f}%" for value in x]).drop("z"),
        "spikes": given(PLAIN, y=np.where(row % 14, PLAIN["y"], 900.0 + 300 * row)),
        "new": pl.DataFrame({"x": [5.0, 500.0], "z": [5.0, 5.0]}),
    }
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv")
    fits = {
        "plain": "-k 1",
        "named": "-k 1 --id ref",
        "rates": "--exposure years",
        "shares": "-k 5",
    }
    for name, options in fits.items():
        words = "-t", "y", "--textbook", *options.split()
        succeeds("fit", folder / f"{name}.csv", *words, "--model", folder / f"{name}.model")
    return folder


@pytest.fixture
def beside_files(files, monkeypatch, in_empty_folder):
    monkeypatch.chdir(files)
    Path("out.csv").unlink(missing_ok=True)


@pytest.mark.parametrize(
    ("first", "advice", "then", "promise"), COMMANDS, ids=[c[1] for c in COMMANDS]
)
def test_an_advised_command_keeps_its_promise(beside_files, first, advice, then, promise):
    assert advice in command(*first.split())[1]
    printed = succeeds(*then.format(advice).split())
    assert promise(printed), printed


def test_the_advised_corrections_are_applied(beside_files):
    printed = succeeds(*AUDIT.split(), "--review", "out.csv")
    assert '"action"' in printed and "fit --corrections" in printed
    pl.read_csv("out.csv").with_columns(action=pl.lit("drop")).write_csv("done.csv")
    succeeds("fit", *AUDIT.split()[1:], "--corrections", "done.csv", "--model", "clean.model")
    assert nw.load("clean.model").predict(PLAIN).max() < 100


@pytest.mark.notices("k_at_limit")
def test_the_reports_advice_lists_every_flagged_row(beside_files):
    succeeds("fit", *AUDIT.split()[1:], "--report", "page.html")
    advice = re.search(r"flagged row, run nearwise (.*?)\.\s", page_text())
    succeeds(*advice[1].replace("FILE", "out.csv").split(), *AUDIT.split()[1:])
    assert lists_the_flagged_rows("")
    model = nw.KNNRegressor().fit(pl.read_csv("spikes.csv"), "y")
    model.report("page.html")
    advice = re.search(r"flagged row, run (.*?)\.\s", page_text())
    assert set(range(0, 200, 14)) <= set(eval(advice[1], {"model": model})["row"])


def test_the_advised_textbook_model_is_fitted():
    given(PLAIN, y=np.sin(x) * np.sin(z)).write_csv("data.csv")
    words = "fit", "data.csv", "-t", "y"
    assert "--textbook" in succeeds(*words, "-k", "60", "--weights", "uniform", "--summary", "mean")
    succeeds(*words, "--textbook", "--model", "model")
    assert type(nw.load("model")) is nw.KNNRegressor


def test_the_advised_depth_gives_the_exact_values(monkeypatch):
    monkeypatch.setattr("nearwise.diagnostics.shapley.EXACT_PAIRS", 1000)
    spread = np.random.default_rng(0).normal(size=(2, 300))
    table = pl.DataFrame({"x": spread[0], "y": np.where(spread.sum(axis=0) > 0, "a", "b")})
    table.write_parquet("data")
    model = nw.KNNClassifier(5).fit(table, "y")
    shallow, said = in_python(model.data_value)
    exact = model.data_value(**printed_keyword(said, "depth"))["value"]
    np.testing.assert_allclose(exact, model.data_value(depth=300)["value"], atol=1e-12)
    assert not np.allclose(exact, shallow["value"], atol=1e-6)
    words = "audit", "data", "-t", "y", "--textbook", "-k", "5", "--data-value", "-o", "out.csv"
    assert "exact" not in succeeds(*words, *printed_flags(succeeds(*words), "depth"))
    np.testing.assert_allclose(pl.read_csv("out.csv")["data_value"], exact, atol=1e-12)


def test_a_locale_that_shows_late_in_a_long_file_can_be_given(beside_files):
    padding = "w" * 5000  # so that the first batch ends before the decimal commas
    cells = [f"{cell},5,{padding}" for cell in ["1.234"] * 2000 + ['"1.234,5"'] * 5]
    Path("long.csv").write_text(lines("x,z,note", *cells))
    words = "predict", "plain.model", "long.csv", "-o", "out.parquet"
    status, said = command(*words)
    assert status == 2 and "from about here on" in said, said
    succeeds(*words, *printed_flags(said, "decimal"))
    assert set(pl.read_parquet("out.parquet")["x"]) == {1234, 1234.5}


@pytest.fixture(scope="module")
def names():
    """What the calls below, and those that their messages advise, may refer to."""
    import pandas as pd

    table = given(PLAIN, name=z).to_pandas()
    model = nw.KNNRegressor(1, features=["x"]).fit(table, "y")
    known = {"nearwise": nw, "pd": pd, "np": np, "table": table, "X": table, "model": model}
    known["one"] = nw.KNNRegressor(1).fit(x[:, None], x)
    return known | {"x": x, "z": z, "PLAIN": PLAIN}


# A call, the advice that it prints, and a test of the call with that advice at {}.
# fmt: off
CALLS = [
    ("model.explain(X)", "explain()", "(model.{}.checks['prediction'] != X['y']).all()"),
    ("model.predict(table.iloc[4])", "table.iloc[[4]]", "model.predict({})[0] == table['y'][4]"),
    ("nearwise.KNNRegressor().fit(table['name'], z)", "table[['name']]", "nearwise.KNNRegressor().fit({0}, z).score({0}, z) > 0.9"),
    ("one.predict(x)", "reshape(-1, 1)", "(one.predict(x.{}) == x).all()"),
    ("one.predict(x[:1])", "reshape(1, -1)", "one.predict(x[:1].{}) == x[0]"),
    ("nearwise.NeighborIndex(x)", "[:, None]", "nearwise.NeighborIndex(x{}).query([[x[3]]], 1)[1] == 3"),
    ("model.predict('new.csv')", "nearwise.read_table", "len(model.predict({}('new.csv'))) == 2"),
    ("model.actual_over_expected('z')", "actual_over_expected(X, by='z')", "len(model.{}) > 1"),
    ("model.compare(X, 'z')", "compare('z', X)", "len(model.{})"),
    ("model.compare('z')", "Pass its values", "len(model.compare(z))"),
    ("model.predict_out_of_spec(X)", "lower", "model.predict_out_of_spec(X, {}=1000) is not None"),
    ("model.predict_out_of_spec(X)", "upper", "model.predict_out_of_spec(X, {}=1000) is not None"),
    ("nearwise.plots.double_lift(model, None)", "current", "nearwise.plots.double_lift(model, {}=z) is not None"),
    ("nearwise.KNNRegressor(metric_params={})", "metric='mahalanobis'", "nearwise.KNNRegressor({}).fit(PLAIN, 'y').evaluate()['r2'] > 0.8"),
    ("nearwise.KNNRegressor().fit(pd.DataFrame({'a': [1, 2, 'b']}), x[:3])", "categorical=['a']", "nearwise.KNNRegressor(1, {}).fit(pd.DataFrame(dict(a=[1, 2, 'b'])), x[:3]).predict([['b']]) == x[2]"),
]
# fmt: on


@pytest.mark.notices("not_comparable", "other_units", "training_rows")
@pytest.mark.parametrize(("first", "advice", "then"), CALLS, ids=[call[1] for call in CALLS])
def test_an_advised_call_keeps_its_promise(names, beside_files, first, advice, then):
    assert advice in in_python(lambda: eval(first, dict(names)))[1]
    assert eval(then.format(advice), dict(names))


@pytest.mark.notices("training_rows")
def test_the_advice_on_dask_dataframes_works():
    X = pytest.importorskip("dask.dataframe").from_pandas(pl.concat([PLAIN] * 5).to_pandas(), 2)
    model = nw.KNNRegressor(3, copies="count").fit(X, "y")
    assert "X.compute()" in in_python(lambda: model.evaluate(X))[1]
    assert model.evaluate(X.compute())["count"] == 1000
    sample = re.search(r"X\.sample.*\(\)", in_python(model.audit)[1])[0]
    assert len(nw.KNNRegressor(3).fit(eval(sample), "y").audit().rows) == 10


def named_in_messages():
    """The options that the source spells with `option`, and those that it spells as flags."""
    spelled, flags = set(), set()
    for path in Path(nw.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        calls = [node for node in nodes if isinstance(node, ast.Call)]
        spelled |= {
            call.args[0].value
            for call in calls
            if ast.unparse(call.func) == "option" and isinstance(call.args[0], ast.Constant)
        }
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            text = node.value if isinstance(node, ast.Constant) and node not in docstrings else None
            if isinstance(text, str) and " " in text and "var(--" not in text:
                flags |= set(re.findall(r"(?<![\w-])--[a-z][a-z-]*", text))
    return spelled, flags


# Options that messages name only to say what is wrong, or what a file is for.
ONLY_MENTIONED = {"--exposure", "--json", "--metric", "--model", "--ties"}
ONLY_MENTIONED |= {"--free-text", "--label", "--order", "--probabilities"}
ONLY_MENTIONED |= {"--id", "--within-days", "--within-km", "--without"}
# Those that the tests above apply by hand, and that tests/distributed applies.
APPLIED_BY_HAND = {"--compare", "--corrections", "--depth", "--scheduler", "--textbook"}
ONLY_AT_THE_COMMAND_LINE = {"compare", "set", "task"}


def test_every_advised_option_is_applied_by_a_test():
    spelled, flags = named_in_messages()
    assert {"missing", "cap"} <= spelled and "--review" in flags
    applied = {flag_of(advice.remedy) for advice in ADVICE} | APPLIED_BY_HAND
    applied |= {word for case in COMMANDS for word in case[1].split()}
    assert (flags | set(map(flag_of, spelled))) - applied - ONLY_MENTIONED == set()


def test_every_option_in_a_message_exists_in_its_interface():
    spelled, flags = named_in_messages()
    known_flags = {"--help"}
    for name in (name for name in app if not name.startswith("-")):
        arguments = app[name].assemble_argument_collection()
        known_flags |= {flag for argument in arguments for flag in argument.names}
    assert (flags | set(map(flag_of, spelled))) - known_flags == set()
    estimators = [getattr(nw, name) for name in nw.__all__ if "KNN" in name]
    methods = [
        method for each in estimators for _, method in inspect.getmembers(each, inspect.isfunction)
    ]
    keywords = {
        name for each in [*methods, ReadOptions] for name in inspect.signature(each).parameters
    }
    keywords |= {"within['km']", "within['days']"}
    assert {option(name) for name in spelled - ONLY_AT_THE_COMMAND_LINE} - keywords == set()
