import signal
import threading
import time

import pytest

from nearwise.threads import map_in_threads, reporting_progress, stop_if_abandoned, thread_count


@pytest.mark.parametrize("n_jobs", [1, 3, None, -1])
def test_results_come_in_the_order_of_the_items(n_jobs):
    def slow_first(item):
        time.sleep(0.01 * (item == 0))
        return -item

    assert map_in_threads(slow_first, range(20), n_jobs) == [-item for item in range(20)]
    assert map_in_threads(slow_first, [], n_jobs) == []


def test_negative_counts_go_down_from_every_core():
    assert thread_count(-1) == thread_count(None)
    assert thread_count(-2) == max(1, thread_count(None) - 1)
    assert thread_count(-9999) == 1


@pytest.mark.parametrize("on_caller", [True, False])
def test_an_error_on_any_thread_ends_the_other_items(on_caller):
    both_running, started = threading.Barrier(2, timeout=60), []

    def item(number):
        started.append(number)
        both_running.wait()
        if (threading.current_thread() is caller) == on_caller:
            raise KeyError(number)
        for _ in range(60_000):
            stop_if_abandoned()
            time.sleep(0.001)
        started.append("never told to stop")

    caller = threading.current_thread()
    with pytest.raises(KeyError):
        map_in_threads(item, range(100), 2)
    assert sorted(started) == [0, 1]


def test_ctrl_c_drops_the_rest_and_waits_for_items_begun(request):
    # A shell starts its background jobs with Ctrl-C ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    calls, begun, done = [], [], []

    def item(number):
        calls.append(number)
        if number == 3:
            signal.raise_signal(signal.SIGINT)
        if threading.get_ident() != caller:
            begun.append(number)
            time.sleep(0.05)
            done.append(number)
        time.sleep(0.002)

    caller = threading.get_ident()
    with pytest.raises(KeyboardInterrupt):
        map_in_threads(item, range(5000), 2)
    assert done == begun
    assert len(calls) < 5000


def test_progress_is_reported_on_the_calling_thread_and_only_when_asked():
    calls = []
    with reporting_progress(lambda *call: calls.append((threading.get_ident(), *call))):
        map_in_threads(abs, range(5), 2)
        assert calls == []
        map_in_threads(time.sleep, [0.001] * 9, 2, report=True)
    map_in_threads(abs, range(5), 2, report=True)
    assert {call[0] for call in calls} == {threading.get_ident()}
    assert calls[-1][1:] == (9, 9)
