"""Decodes frames in a background thread while the caller tracks."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

_Item = TypeVar("_Item")
_PREFETCH_COUNT = 3


@contextmanager
def prefetch_frames(frames: Iterator[_Item]) -> Iterator[Iterator[_Item]]:
    def read_frame() -> _Item | None:
        return next(frames, None)

    def generate_frames() -> Iterator[_Item]:
        while (frame := futures.popleft().result()) is not None:
            futures.append(executor.submit(read_frame))
            yield frame

    executor = ThreadPoolExecutor(1)  # A single worker keeps the frames in order.
    futures = deque(executor.submit(read_frame) for _ in range(_PREFETCH_COUNT))
    try:
        yield generate_frames()
    finally:
        executor.shutdown(cancel_futures=True)
