"""`limit_blas_threads` with simulated BLAS libraries, whose thread count is either per process or per thread."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import pytest
import threadpoolctl

from arcvec.utils import threads

DEFAULT_THREAD_COUNT = 8
TIMEOUT_SECONDS = 60


class FakeBlas:
    user_api = prefix = internal_api = "blas"

    def __init__(self, state):
        self._state, self.filepath = state, f"/fake/{id(self)}"

    @property
    def num_threads(self):
        return getattr(self._state, "thread_count", DEFAULT_THREAD_COUNT)

    def set_num_threads(self, thread_count):
        self._state.thread_count = thread_count

    def info(self, **_):
        return {name: getattr(self, name) for name in ("user_api", "prefix", "filepath", "num_threads")}


@pytest.fixture
def libraries(monkeypatch):
    loaded = [FakeBlas(SimpleNamespace()), FakeBlas(threading.local())]
    monkeypatch.setattr(
        threadpoolctl.ThreadpoolController, "_load_libraries", lambda self: self.lib_controllers.extend(loaded)
    )
    monkeypatch.setattr(threads, "limit_blas_threads", type(threads.limit_blas_threads)())
    return loaded


@pytest.fixture
def pool():
    with closing(threads.ThreadPool(3)) as pool:
        yield pool


def get_thread_counts(libraries):
    return {library.num_threads for library in libraries}


def get_pool_thread_counts(pool, libraries):
    barrier, thread_counts = threading.Barrier(pool.thread_count), set()

    def record_counts(_):
        barrier.wait(TIMEOUT_SECONDS)  # each thread takes exactly one task
        thread_counts.update(get_thread_counts(libraries))

    pool.run(record_counts, range(pool.thread_count))
    return thread_counts.union(*pool.map_ordered(lambda _: get_thread_counts(libraries), range(10)))


def test_caller_and_existing_pool_threads_are_limited(libraries, pool):
    assert get_pool_thread_counts(pool, libraries) == {DEFAULT_THREAD_COUNT}
    with threads.limit_blas_threads():
        assert get_pool_thread_counts(pool, libraries) == {1}
    assert get_thread_counts(libraries) == {DEFAULT_THREAD_COUNT}


def test_library_that_is_loaded_later_is_limited(libraries, pool):
    with threads.limit_blas_threads():
        get_pool_thread_counts(pool, libraries)
        libraries.append(FakeBlas(threading.local()))
        with threads.limit_blas_threads():
            assert get_pool_thread_counts(pool, libraries) == {1}
    assert get_thread_counts(libraries) == {DEFAULT_THREAD_COUNT}


def test_limits_persist_until_all_overlapping_contexts_exit(libraries):
    with ExitStack() as stack:
        with threads.limit_blas_threads():
            stack.enter_context(threads.limit_blas_threads())
        assert get_thread_counts(libraries) == {1}
    assert get_thread_counts(libraries) == {DEFAULT_THREAD_COUNT}


def test_each_calling_thread_restores_its_own_limit(libraries):
    process_wide, per_thread = libraries
    with ThreadPoolExecutor(1) as other_thread, ExitStack() as stack:
        with threads.limit_blas_threads():
            other_thread.submit(stack.enter_context, threads.limit_blas_threads()).result()
        assert (process_wide.num_threads, per_thread.num_threads) == (1, DEFAULT_THREAD_COUNT)
        assert other_thread.submit(get_thread_counts, libraries).result() == {1}
        other_thread.submit(stack.close).result()
        assert other_thread.submit(get_thread_counts, libraries).result() == {DEFAULT_THREAD_COUNT}
