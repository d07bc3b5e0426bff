"""Threads are named, report their errors, and have ended when their block has."""

import threading
import time

import pytest

from connectors.threads import map_in_threads, read_ahead, repeating, start_thread, thread_pool


def test_a_thread_has_its_name_and_arguments_and_does_not_hold_up_an_exit():
    seen = []
    thread = start_thread("reader", lambda value: seen.append((threading.current_thread().name, value)), 7)
    thread.join()
    assert (seen, thread.daemon) == ([("reader", 7)], True)


def test_a_pool_has_finished_its_work_when_its_block_ends():
    with thread_pool("writer", 1) as pool:
        name = pool.submit(lambda: time.sleep(0.01) or threading.current_thread().name)
    assert name.result(timeout=0).startswith("writer")


def test_items_are_worked_on_together_and_their_results_keep_their_order():
    together = threading.Barrier(3, timeout=30)
    assert map_in_threads("test", 3, lambda item: (together.wait(), item)[1], range(6)) == list(range(6))


def test_an_error_in_any_item_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_in_threads("test", 2, lambda item: 1 / item, [1, 0, 2])


def test_the_next_item_is_made_while_one_is_used_and_no_further_one():
    made = threading.Semaphore(0)
    items = read_ahead((made.release(), number)[1] for number in range(5))
    assert next(items) == 0
    assert made.acquire(timeout=30) and made.acquire(timeout=30)
    items.close()
    assert not made.acquire(blocking=False)


def test_an_error_in_making_an_item_comes_after_the_items_before_it():
    items = read_ahead(1 / number for number in (1, 0))
    assert next(items) == 1
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_repeated_work_is_not_under_way_after_its_block_even_if_that_fails():
    calls, started = [], threading.Semaphore(0)

    def work():
        calls.append("start")
        started.release()
        time.sleep(0.005)
        calls.append("end")

    with pytest.raises(ZeroDivisionError), repeating("beat", 0.001, work):
        assert started.acquire(timeout=30) and started.acquire(timeout=30)
        raise ZeroDivisionError
    assert calls[-1] == "end"
    assert "beat" not in [each.name for each in threading.enumerate()]
