"""A parallel map over forked worker processes."""

import multiprocessing
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain
from typing import Any, TypeVar

from edge.domain.progress import ProgressCallback, ignore_progress
from edge.errors import HostError

T = TypeVar("T")
R = TypeVar("R")

_worker_function: Callable[[int], Any]


def _init_worker(function: Callable[[int], Any]) -> None:
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Terminate immediately on Ctrl-C, without a traceback.


def _run_task(index: int) -> Any:
    return _worker_function(index)


def map_parallel(
    function: Callable[[T], R],
    items: Sequence[T],
    worker_count: int,
    description: str,
    track_progress: ProgressCallback = ignore_progress,
    warmup_count: int = 1,
) -> Iterator[R]:
    """Yield `function(item)` for each of `items`, in order. Raise HostError if a worker is killed.

    `track_progress` reports progress under the label `description`. Up to `worker_count` workers are forked,
    so they share the data that `function` refers to and only results are pickled. The first `warmup_count`
    items are processed before the fork, so that kernels are compiled only once.
    """
    if worker_count == 1 or len(items) <= warmup_count + 1:
        yield from track_progress(map(function, items), description, len(items))
        return
    warmup_results = [function(item) for item in items[:warmup_count]]
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(
        min(worker_count, len(items)), context, _init_worker, (lambda index: function(items[index]),)
    )
    try:
        pool_results = pool.map(
            _run_task, range(warmup_count, len(items)), chunksize=1 + len(items) // (50 * worker_count)
        )
        yield from track_progress(chain(warmup_results, pool_results), description, len(items))
    except BrokenProcessPool:
        raise HostError("a worker was killed, perhaps for lack of memory: try fewer --jobs") from None
    finally:
        pool.shutdown(cancel_futures=True)
