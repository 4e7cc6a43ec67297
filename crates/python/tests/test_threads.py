"""The thread count, the GIL and ^C."""

import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import unsnag

DEADLINE = 60
# The product would take hours. Another thread can print only if it has released the GIL.
ENDLESS = """
import threading, numpy, unsnag
row = numpy.broadcast_to(1.0, (300, 1 << 34))
threading.Timer(0.3, print, ["running"], {{"flush": True}}).start()
try:
    {call}
except KeyboardInterrupt:
    print(unsnag.matmul(row[0, :100_000], row[0, :100_000]))
"""


def test_same_bits_while_the_thread_count_changes(random):
    a, b = random.random((2, 60, 50, 40), np.float32)
    wanted, finished = unsnag.einsum("abc,dbc->da", a, b).tobytes(), threading.Event()

    def repeat():
        results = [unsnag.einsum("abc,dbc->da", a, b).tobytes() for _ in range(200)]
        finished.set()
        return set(results)

    with ThreadPoolExecutor(2) as callers:
        futures = [callers.submit(repeat) for _ in range(2)]
        while not finished.is_set() and not futures[0].done():
            for threads in 1, 7, 2:
                unsnag.set_num_threads(threads)
                assert unsnag.get_num_threads() == threads
        assert [future.result(DEADLINE) for future in futures] == [{wanted}] * 2


def test_forked_child_can_set_its_threads_and_compute():
    a = np.ones((300, 300))
    unsnag.set_num_threads(3)
    wanted = unsnag.matmul(a, a)
    with multiprocessing.get_context("fork").Pool(1, unsnag.set_num_threads, [2]) as children:
        assert (children.apply_async(unsnag.matmul, (a, a)).get(DEADLINE) == wanted).all()


@pytest.mark.parametrize("threads", [0, -1, 1 << 40])
def test_impossible_thread_counts_are_refused(threads):
    with pytest.raises(ValueError, match="threads"):
        unsnag.set_num_threads(threads)


@pytest.mark.parametrize(
    "call",
    [
        "unsnag.matmul(row, row.T)",
        "unsnag.einsum('ik,jk', row, row)",
        "unsnag.einsum('ik,ik->i', row, row)",
        "unsnag.einsum('ik->', row)",
        "unsnag.einsum('ik,ik->i', *[numpy.broadcast_to(numpy.ones((64, 1)), (64, 1 << 38))] * 2)",
    ],
)
def test_long_call_releases_the_gil_and_is_interrupted(call):
    command = [sys.executable, "-c", ENDLESS.format(call=call)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        killer = threading.Timer(DEADLINE, child.kill)
        killer.start()
        first = child.stdout.readline()
        child.send_signal(signal.SIGINT)
        rest = child.stdout.read()
        killer.cancel()
    assert first + rest == "running\n100000.0\n"
