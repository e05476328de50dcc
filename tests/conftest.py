import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, settings

from nearwise import Notice

# Most examples are drawn from a seed, which shrinking would spend minutes on and not simplify.
settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared():
    """The folder of public test data, which sits beside the checkout and is not part of it."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the public test data in ../shared")
    return folder


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Learning takes most of the tests' time. Those that do not judge it can do with less."""
    with pytest.MonkeyPatch.context() as patch:
        if item.get_closest_marker("brief_learning"):
            patch.setattr("nearwise.learn.boosting._ROUND_TREES", 4)
            patch.setattr("nearwise.learn.boosting._MAX_ROUNDS", 3)
            patch.setattr("nearwise.learn.boosting._TREE_BUDGET", 0)
            patch.setattr("nearwise.learn.metric._MAX_STEPS", 5)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A notice is an error, unless the test catches it or is marked with its kind."""
    expected = {kind for mark in item.iter_markers("notices") for kind in mark.args}
    if not expected:
        return (yield)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always", Notice)
        result = yield
    notices = [each.message for each in heard if isinstance(each.message, Notice)]
    assert not [f"{each.kind}: {each}" for each in notices if each.kind not in expected]
    return result
