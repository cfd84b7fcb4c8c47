# SPDX-License-Identifier: GPL-2.0-only
"""Does the work of tests marked `idle` ahead, on cores that builds and emulators leave unused."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager

import pytest

_LOWEST_PRIORITY = 19


def work(item: pytest.Item) -> Callable[[], object] | None:
    return mark.kwargs["work"] if (mark := item.get_closest_marker("idle")) else None


@contextmanager
def started(items: list[pytest.Item]) -> Iterator[dict[pytest.Item, Future[object]]]:
    # A forked worker would keep the cache's locks that this process holds.
    context = multiprocessing.get_context("spawn")
    worker = ProcessPoolExecutor(1, context, os.nice, (_LOWEST_PRIORITY,))
    try:
        yield {item: worker.submit(call) for item in items if (call := work(item))}
    finally:
        worker.shutdown(cancel_futures=True)
