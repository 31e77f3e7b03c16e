"""The same call gives the same bits, from any thread."""

import threading
from concurrent.futures import ThreadPoolExecutor

import ferrum_triton as ft
from ferrum_triton.runtime.pipeline import clear_cache

from .. import host, oracle


def assert_repeats(target, fn, x, axis):
    first = target.run(fn, x, axis)
    clear_cache()
    assert target.run(fn, x, axis).tobytes() == first.tobytes()


def test_sum_repeats(target):
    assert_repeats(target, ft.sum, host.random((900, 3)), 0)


def test_softmax_repeats(softmax_target):
    assert_repeats(softmax_target, ft.softmax, host.random((4, 1024)), -1)


def test_first_calls_from_two_threads(fast_target):
    barrier = threading.Barrier(2)

    def work(shape):
        values = host.random(shape)
        x = fast_target.array(values)
        barrier.wait(timeout=60)
        oracle.assert_matches(fast_target.read(ft.sum(x, -1)), *oracle.expected("sum", values, -1))

    clear_cache()
    with fast_target.active(), ThreadPoolExecutor(2) as pool:
        list(pool.map(work, [(7, 3001), (513, 18)]))
