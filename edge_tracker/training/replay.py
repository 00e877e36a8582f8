"""Keeps a GPU busy: reuses recent pairs when augmentation is slow, and replays a CUDA graph."""

import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

from edge_tracker.models.batch import Batch
from edge_tracker.models.network import Losses

_QUEUE_BATCH_COUNT = 4
_POLL_SECONDS = 0.1
_IMAGE_FIELDS = ("template", "search", "mask", "noisy_template", "noisy_search", "recent")
_POSITION_FIELDS = ("centre", "mask_centre")
# The optimiser's state and cuDNN's algorithm choices must exist before a capture.
_EAGER_STEP_COUNT = 3
# If the host ran far ahead of the device, it would measure the elapsed time too early.
_MAX_QUEUED_STEPS = 2

_BatchQueue = queue.Queue[Sequence[Tensor] | Exception]


class ReplayBuffer:
    """A ring buffer of the latest batches, in the memory of `device`."""

    def __init__(self, batches: _BatchQueue, slot_count: int, device: torch.device) -> None:
        self._queue, self._slot_count, self._device = batches, slot_count, device
        self._fields: list[Tensor] = []
        self._filled_slot_count = torch.zeros((), device=device)
        self._batch_count = 0

    def refill(self) -> int:
        """Store the queued batches, and return their count. The first call blocks."""
        new_batch_count = self._queue.qsize() if self._batch_count else 1
        for _ in range(new_batch_count):
            batch = self._queue.get()
            if isinstance(batch, Exception):
                raise batch
            self._fields = self._fields or [
                x.new_empty((self._slot_count, *x.shape), device=self._device) for x in batch
            ]
            for field, tensor in zip(self._fields, batch, strict=True):
                field[self._batch_count % self._slot_count].copy_(tensor, non_blocking=True)
            self._batch_count += 1
            self._filled_slot_count.fill_(min(self._batch_count, self._slot_count))
        return new_batch_count

    def sample_batch(self) -> Batch:
        """Sample each row from a random slot, and mirror half of the rows.

        A row keeps its index in the batch, because only the first rows have noisy copies.
        """
        rows = torch.arange(self._fields[0].shape[1], device=self._device)
        slot_values, mirror_values = torch.rand(2, len(rows), device=self._device)
        slots = (slot_values * self._filled_slot_count).long() % self._slot_count
        fields = []
        for name, field in zip(Batch._fields, self._fields, strict=True):
            row_count = field.shape[1]
            tensor = mirrored = field[slots[:row_count], rows[:row_count]]
            if row_count and name in _IMAGE_FIELDS:
                mirrored = tensor.flip(2)
            elif name in _POSITION_FIELDS:
                mirrored = torch.stack([-tensor[:, 0], tensor[:, 1]], 1)
            is_mirrored = mirror_values[:row_count].view(-1, *[1] * (tensor.ndim - 1)) < 0.5
            fields.append(torch.where(is_mirrored, mirrored, tensor))
        return Batch(*fields)


@contextmanager
def open_replay_buffer(
    loader: Iterable[Sequence[Tensor]], slot_count: int, device: torch.device
) -> Iterator[ReplayBuffer]:
    """Fill a buffer from `loader` in a thread, until the context exits."""
    batch_queue: _BatchQueue = queue.Queue(_QUEUE_BATCH_COUNT)
    stop_event = threading.Event()

    def put_until_stopped(item: Sequence[Tensor] | Exception) -> bool:
        while not stop_event.is_set():
            try:
                batch_queue.put(item, timeout=_POLL_SECONDS)
            except queue.Full:
                continue
            return True
        return False

    def load_batches(batches: Iterator[Sequence[Tensor]]) -> None:
        try:
            all(map(put_until_stopped, batches))
        except Exception as error:
            put_until_stopped(error)

    thread = threading.Thread(target=load_batches, args=(iter(loader),), daemon=True)
    thread.start()
    try:
        yield ReplayBuffer(batch_queue, slot_count, device)
    finally:
        stop_event.set()
        thread.join()


class CapturedStep:
    """Runs `run_step` as a CUDA graph, to save kernel launches. Its inputs must be static."""

    def __init__(self, run_step: Callable[[], Losses]) -> None:
        self._run_step, self._call_count = run_step, 0
        self._graph, self._stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        self._outputs: Losses = {}
        self._events: deque[torch.cuda.Event] = deque()

    def __call__(self) -> Losses:
        """Run one step. The next call overwrites the returned tensors."""
        self._call_count += 1
        if self._call_count <= _EAGER_STEP_COUNT:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                outputs = self._run_step()
            torch.cuda.synchronize()
            return outputs
        if not self._outputs:
            # The loader's thread pins memory during the capture.
            with torch.cuda.graph(
                self._graph, stream=self._stream, capture_error_mode="thread_local"
            ):
                self._outputs = self._run_step()
        self._graph.replay()
        # A blocking event sleeps, which frees this core for the workers.
        self._events.append(torch.cuda.Event(blocking=True))
        self._events[-1].record()
        if len(self._events) > _MAX_QUEUED_STEPS:
            self._events.popleft().synchronize()
        return self._outputs
