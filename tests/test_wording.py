import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nearwise.errors import typed
from nearwise.wording import amount, as_given, number, percent

quick = settings(derandomize=True, deadline=None, max_examples=200)


def read(text):
    return float(text.replace(",", ""))


@quick
@given(st.integers(-(10**10) + 1, 10**10 - 1), st.integers(0, 8))
def test_a_typed_value_reads_back_exactly(digits, decimals):
    value = digits / 10**decimals
    assert read(as_given(value)) == value


@quick
@given(st.floats(1e-12, 1e18), st.floats(1e-9, 1))
def test_rounding_keeps_three_digits_and_a_tenth_of_the_spread(value, share):
    assert read(number(value)) == pytest.approx(value, rel=5e-3, abs=0)
    assert abs(read(amount(value, share * value)) - value) <= 0.051 * share * value


@quick
@given(st.floats(1e-9, 1 - 1e-8), st.integers(0, 2))
def test_a_share_between_none_and_all_reads_as_neither(share, decimals):
    text = percent(share, decimals)
    assert text[0] in "<>" or 0 < read(text[:-1]) < 100


def test_undefined_and_endless_numbers_are_worded():
    assert [number(math.nan), amount(math.nan), percent(math.nan)] == ["-", "missing", "-"]
    assert [word(math.inf) for word in (number, amount, as_given)] == ["inf"] * 3
    assert [amount(-0.0), as_given(-0.0), percent(-1e-17)] == ["0", "0", "0%"]
    assert as_given(np.datetime64("2024-03-01T00:00:00", "us")) == "2024-03-01"


@pytest.mark.parametrize(
    ("platform", "line"),
    [
        ("linux", """fit 'my file.csv' 'C:\\a.csv' 'R&D' '5"' a,b"""),
        ("win32", 'fit "my file.csv" C:\\a.csv "R&D" "5""" "a,b"'),
    ],
)
def test_commands_are_quoted_for_the_system(monkeypatch, platform, line):
    monkeypatch.setattr("sys.platform", platform)
    assert typed("fit", "my file.csv", "C:\\a.csv", "R&D", '5"', "a,b") == line
