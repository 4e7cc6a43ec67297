"""The thread count, the GIL and ^C."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl
import unsnag

DEADLINE = 60
# The product would take hours. Another thread can print only if it has released the GIL.
ENDLESS = """
import signal, threading, numpy, unsnag
# A background job inherits an ignored SIGINT, and Python leaves it so.
signal.signal(signal.SIGINT, signal.default_int_handler)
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


def product_on_new_workers(a, cpus):
    """A thread names itself some time after it is started."""
    while True:
        product = unsnag.matmul(a, a)
        names = []
        for task in Path("/proc/self/task").iterdir():
            with contextlib.suppress(OSError):
                names.append((task / "comm").read_text())
        if "unsnag-0\n" in names or cpus == 1:
            return unsnag.get_num_threads(), product.tobytes()


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("is_busy", [False, True])
def test_forked_children_compute_in_parallel(random, is_busy):
    a, finished = random.random((300, 300)), threading.Event()
    cpus = int(run("import unsnag; print(unsnag.get_num_threads())").stdout)
    unsnag.set_num_threads(3)
    wanted = unsnag.matmul(a, a).tobytes()

    def keep_busy():
        while is_busy and not finished.is_set():
            unsnag.matmul(a, a)

    def in_child(*initialiser):
        with multiprocessing.get_context("fork").Pool(1, *initialiser) as child:
            return child.apply_async(product_on_new_workers, [a, cpus]).get(DEADLINE)

    with ThreadPoolExecutor(2) as threads:
        busy = threads.submit(keep_busy)
        try:
            for _ in range(10):
                assert in_child() == (3, wanted)
                assert threads.submit(in_child, unsnag.set_num_threads, [2]).result() == (2, wanted)
        finally:
            finished.set()
        busy.result()


def run(script, **variables):
    others = {name: it for name, it in os.environ.items() if not name.endswith("_NUM_THREADS")}
    command, options = [sys.executable, "-c", script], {"timeout": DEADLINE, "text": True}
    return subprocess.run(
        command, env=others | variables, capture_output=True, check=True, **options
    )


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_forked_child_inherits_the_default_pool():
    script = f"""
import multiprocessing, sys, numpy, unsnag
sys.path.append({str(Path(__file__).parent)!r})
from test_threads import product_on_new_workers
arguments = numpy.ones((300, 300)), unsnag.get_num_threads()
wanted = product_on_new_workers(*arguments)
with multiprocessing.get_context("fork").Pool(2) as children:
    assert children.starmap(product_on_new_workers, [arguments] * 4) == [wanted] * 4
"""
    run(script)


def test_interpreter_exits_while_a_call_runs():
    script = """
import threading, time, numpy, unsnag
row = numpy.broadcast_to(1.0, (300, 1 << 34))
threading.Thread(target=unsnag.matmul, args=(row, row.T), daemon=True).start()
time.sleep(0.3)
"""
    assert run(script).stderr == ""


def test_default_thread_count_is_the_budget():
    script = "import unsnag; print(unsnag.get_num_threads())"
    assert run(script, RAYON_NUM_THREADS="0", OMP_NUM_THREADS="5,2").stdout == "5\n"
    assert 'UNSNAG_NUM_THREADS is "many"' in run(script, UNSNAG_NUM_THREADS="many").stderr


def test_threadpoolctl_limits_and_restores_us():
    unsnag.set_num_threads(3)
    for user_api in None, "blas":
        with threadpoolctl.threadpool_limits(1, user_api):
            assert unsnag.get_num_threads() == 1
        assert unsnag.get_num_threads() == 3


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_limit_of_one_starts_no_worker():
    script = """
import pathlib, numpy, threadpoolctl, unsnag
with threadpoolctl.threadpool_limits(1):
    unsnag.matmul(*numpy.ones((2, 900, 900)))
print([it.read_text() for it in pathlib.Path("/proc/self/task").glob("*/comm")])
"""
    assert "unsnag" not in run(script, UNSNAG_NUM_THREADS="4").stdout


def test_threads_share_plans_and_expressions(random):
    weights = random.random((80, 70))
    layer = unsnag.contract_expression("bi,io->bo", (3, 80), weights, constants=[1])

    def work(seed):
        rows = np.random.default_rng(seed % 50).random((3, 80))
        part = rows[:, : 2 + seed % 50]
        return layer(rows).tobytes(), unsnag.einsum("ij,kj,kl", part, part, part).tobytes()

    with ThreadPoolExecutor(8) as threads:
        got = list(threads.map(work, range(4000)))
    assert got == [work(seed) for seed in range(50)] * 80


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_import_leaves_the_gil_off():
    assert run("import sys, unsnag; print(sys._is_gil_enabled())").stdout == "False\n"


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
