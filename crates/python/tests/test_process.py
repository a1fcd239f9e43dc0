"""Signals, the GIL and forks. The slow source is a web server on Python threads, so any wait that held
the GIL would never end."""

import copy
import faulthandler
import fcntl
import logging
import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import SMALL, run_python, serving, take

import tokenfeed
from tokenfeed import Loader

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

REMOTE = {"dtype": "u16", "seq_len": 1024, "order": "sequential", "prefetch": 1}
FAR = 12_000
"""A step beyond all that is read ahead at the start."""


@pytest.fixture(autouse=True)
def watchdog_and_ctrl_c():
    faulthandler.dump_traceback_later(180, exit=True, file=2)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
    faulthandler.cancel_dump_traceback_later()


@pytest.fixture
def slow():
    tokens = np.random.default_rng(0).integers(0, 50_000, 16 << 20, dtype=np.uint16)
    with serving(tokens.tobytes()) as (url, gate, blocked):
        yield url, gate, blocked, tokens[FAR * 1024 :][:1024].tolist()


def interrupt_soon():
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()


def in_fork(work):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(work()), daemon=True)
    child.start()
    sender.close()
    result = receiver.recv()
    child.join()
    assert child.exitcode == 0
    return result


def test_a_wait_for_the_cache_is_logged_while_it_lasts_and_ctrl_c_ends_it(tmp_path):
    class Interrupting(logging.Handler):
        def emit(self, record):
            if record.levelno == logging.WARNING and "waiting for another process" in record.getMessage():
                os.kill(os.getpid(), signal.SIGINT)

    (tmp_path / "a.txt").write_text("1 2 3 4 5 6")
    settings = {"seq_len": 2, "cache_dir": tmp_path / "cache", "decoded_cache_size": "1MiB"}
    Loader(tmp_path / "a.txt", **settings).close()
    (tmp_path / "a.txt").chmod(0o600)
    handler = Interrupting()
    logging.getLogger("tokenfeed").addHandler(handler)
    with next((tmp_path / "cache").glob("*.lock")).open() as lock, pytest.raises(KeyboardInterrupt):
        fcntl.flock(lock, fcntl.LOCK_EX)
        Loader(tmp_path / "a.txt", **settings)
    logging.getLogger("tokenfeed").removeHandler(handler)


@pytest.mark.parametrize("workers", [0, 2])
def test_other_threads_run_while_the_loader_waits(slow, workers):
    url, gate, blocked, expected = slow
    loader = Loader(url, **REMOTE, workers=workers)
    gate.clear()
    loader.seek(FAR)
    threading.Timer(0.3, gate.set).start()
    assert next(loader).ids[0].tolist() == expected
    assert blocked.is_set()


def test_ctrl_c_ends_a_wait_and_loses_no_batch(slow):
    url, gate, _, expected = slow
    loader = Loader(url, **REMOTE)
    gate.clear()
    loader.seek(FAR)
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        next(loader)
    gate.set()
    assert next(loader).ids[0].tolist() == expected


def test_a_signal_handler_can_take_the_state_of_a_waiting_loader(slow):
    url, gate, _, _ = slow
    loader, states = Loader(url, **REMOTE), []
    gate.clear()
    loader.seek(FAR)
    signal.signal(signal.SIGINT, lambda *_: (states.append(loader.state_dict()), gate.set()))
    interrupt_soon()
    assert next(loader).step == states[0]["step"] == FAR


def test_ctrl_c_ends_the_opening_of_slow_data(slow):
    url, gate, _, _ = slow
    gate.clear()
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        Loader(url, **REMOTE)


def test_ctrl_c_ends_a_loop_that_never_returns_to_python(data):
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        deque(Loader(data, **SMALL), maxlen=0)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_forked_child_is_refused_and_the_parent_goes_on(data, workers):
    expected = take(Loader(data, **SMALL), 9)
    loaders = [Loader(data, **SMALL, workers=workers)]
    iterators, batches, state = [iter(loaders[0])], [next(loaders[0])], loaders[0].state_dict()

    def child():
        for use in [
            iter,
            next,
            Loader.state_dict,
            lambda it: it.seek(0),
            lambda it: it.load_state_dict(state),
        ]:
            with pytest.raises(RuntimeError, match="fork"):
                use(loaders[0])
        with pytest.raises(tokenfeed.UsageError, match=r"tokenfeed\.Dataset"):
            next(iterators.pop())
        inherited = take([batches.pop()])
        loaders.clear()  # Dropping it must not wait for the parent's threads.
        return inherited, take(Loader(data, **SMALL), 9)

    assert in_fork(child) == (expected[:1], expected)
    assert take(loaders[0], 8) == expected[1:]


def test_a_dataset_works_in_a_child_forked_during_a_read(slow):
    url, gate, blocked, expected = slow
    dataset = tokenfeed.Dataset(url, **REMOTE)
    gate.clear()
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(dataset.__getitem__, FAR)
        assert blocked.wait(60)
        threading.Timer(0.3, gate.set).start()
        assert in_fork(lambda: dataset[FAR].ids.tolist()) == read.result().ids.tolist() == expected


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_a_loader_cannot_be_duplicated(data, duplicate):
    with pytest.raises(tokenfeed.UsageError, match="state_dict"):
        duplicate(Loader(data, **SMALL))


def test_python_exits_cleanly_with_loaders_and_batches_alive():
    code = """if True:
        import threading, numpy, tokenfeed
        loader = tokenfeed.Loader(numpy.arange(10_000), seq_len=64, workers=3)
        ids = next(loader).ids
        def consume():
            for _ in tokenfeed.Loader(numpy.arange(10_000), seq_len=64, workers=1):
                started.set()
        started = threading.Event()
        threading.Thread(target=consume, daemon=True).start()
        started.wait()
    """
    assert run_python(code) == ""
