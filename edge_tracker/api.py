"""The public trackers, and the resolution of a model, backend and precision into a runtime."""

import copy
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from numpy.typing import ArrayLike

from edge_tracker.backends import Backend, get_default_model, resolve_backend
from edge_tracker.backends.runner import MAX_BATCH_SIZE
from edge_tracker.core.alignment import Alignment
from edge_tracker.core.errors import InputError
from edge_tracker.core.frames import FrameLike
from edge_tracker.core.manifest import Precision
from edge_tracker.core.model_directory import ModelDirectory
from edge_tracker.core.result import Result
from edge_tracker.export.runner_factory import open_runners
from edge_tracker.runtime.clock import Clock
from edge_tracker.runtime.runtime import Runtime, validate_options
from edge_tracker.runtime.stage_timer import StageTimer
from edge_tracker.runtime.track_context import TrackContext
from edge_tracker.runtime.track_set import TrackSet
from edge_tracker.tracking.config import DEFAULT_CONFIG, TrackerConfig
from edge_tracker.tracking.search import MAX_SEARCH_REGIONS

MAX_TARGETS = 4096

_Self = TypeVar("_Self", bound="_TrackerBase")


class _TrackerBase:
    _max_batch_size: int

    def __init__(
        self,
        model: str | Path | None = None,
        *,
        backend: Backend = "auto",
        threads: int | None = None,
        masks: bool = False,
        alignment: Alignment | str | Path | None = None,
        precision: Precision | None = None,
        config: TrackerConfig | None = None,
    ) -> None:
        """Load a model and warm it up, so that the first frame is as fast as later ones.

        Args:
            model: A bundled model's name, or a model directory. The default is rnsf-base on a
                GPU, and rnsf-edge on a CPU.
            backend: "auto" is TensorRT on a GPU, or else torch on a GPU, or else ONNX Runtime.
            threads: CPU threads for the network. ONNX Runtime's default is one.
            masks: Whether to compute `Result.mask` and `Result.polygon`; needs a mask head.
            alignment: A file from `edge-tracker align`. Without one, the two cameras are assumed
                to show the same view, at any two sizes.
            precision: TensorRT's default is the model directory's. ONNX Runtime's is FP32; it
                simulates the others, slowly, to show their accuracy. Torch's is FP16 on a GPU.
            config: Options that override the model's own.
        """
        if not isinstance(config, TrackerConfig | None):
            raise InputError(f"config must be a TrackerConfig; got {type(config).__name__}")
        self.backend = resolve_backend(backend)
        self._runtime = create_runtime(
            ModelDirectory.open(get_default_model(self.backend) if model is None else model),
            backend=self.backend,
            precision=precision,
            thread_count=threads,
            masks=masks,
            alignment=Alignment.load(alignment) if isinstance(alignment, str | Path) else alignment,
            max_batch_size=self._max_batch_size,
            config=config or DEFAULT_CONFIG,
        )
        self._clock = Clock()

    @property
    def timing(self) -> StageTimer:
        return self._runtime.timing

    def close(self) -> None:
        """Free the model now, without waiting for the garbage collector."""
        self._runtime.close()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Tracker(_TrackerBase):
    """Tracks one target. Use each tracker from one thread at a time."""

    _max_batch_size = MAX_SEARCH_REGIONS
    _context: TrackContext | None = None

    def init(
        self,
        frame: FrameLike,
        box: Sequence[float],
        thermal: FrameLike | None = None,
        *,
        timestamp: float | None = None,
    ) -> None:
        """Start tracking the target in `box` (x, y, width, height), in place of any earlier one."""
        clock = Clock()
        clock.start(timestamp)
        self._context, self._clock = self._runtime.create_track((frame, thermal), box), clock

    def update(
        self,
        frame: FrameLike | None,
        thermal: FrameLike | None = None,
        *,
        timestamp: float | None = None,
        camera_motion: ArrayLike | None = None,
    ) -> Result:
        """Locate the target in the next frame.

        Args:
            frame: The frame in whose pixels boxes are given.
            thermal: The second camera's frame. With two cameras, either may be None.
            timestamp: The frame's time in seconds. Without it, frames are 1/30 s apart.
            camera_motion: A 2x3 or 3x3 matrix from the last frame's pixels to this frame's.
        """
        contexts = [self._get_context("update")]
        step = self._clock.create_step(timestamp, camera_motion)
        (result,) = self._runtime.update(contexts, (frame, thermal), step)
        self._clock.advance(step)
        return result

    def correct(
        self, frame: FrameLike | None, box: Sequence[float], thermal: FrameLike | None = None
    ) -> None:
        """Move the target to `box` in the latest frame, and keep its history."""
        context = self._get_context("correct")
        self._runtime.correct_track(context, self._runtime.open_frames((frame, thermal)), box)

    def _get_context(self, method_name: str) -> TrackContext:
        if not self._context:
            raise InputError(f"call init before {method_name}")
        return self._context


class MultiTracker(_TrackerBase):
    """Tracks several targets, with up to 16 crops in each call of the network."""

    _max_batch_size = MAX_BATCH_SIZE

    @cached_property
    def _tracks(self) -> TrackSet:
        return TrackSet(self._runtime, MAX_TARGETS)

    def add(
        self,
        frame: FrameLike | None,
        box: Sequence[float],
        thermal: FrameLike | None = None,
        *,
        timestamp: float | None = None,
    ) -> int:
        """Start tracking the target in `box`, and return its id, which is never reused."""
        clock = copy.copy(self._clock)
        clock.start(timestamp)
        target, self._clock = self._tracks.add((frame, thermal), box), clock
        return target

    def update(
        self,
        frame: FrameLike | None,
        thermal: FrameLike | None = None,
        *,
        timestamp: float | None = None,
        camera_motion: ArrayLike | None = None,
        detections: ArrayLike | None = None,
    ) -> dict[int, Result]:
        """Locate every target in the next frame. The first four arguments are as in `Tracker`.

        `detections` has rows of x, y, width and height, and optionally a score and a class. It is
        None if the detector did not run on this frame. Detections correct the tracks that they
        match, and the others start new tracks.
        """
        step = self._clock.create_step(timestamp, camera_motion)
        results = self._tracks.update((frame, thermal), step, detections)
        self._clock.advance(step)
        return results

    def correct(
        self,
        target: int,
        frame: FrameLike | None,
        box: Sequence[float],
        thermal: FrameLike | None = None,
    ) -> None:
        """Move `target` to `box` in the latest frame, and keep its id and history."""
        context = self._tracks.get_context(target)
        self._runtime.correct_track(context, self._runtime.open_frames((frame, thermal)), box)

    def remove(self, target: int) -> None:
        self._tracks.remove(target)


def create_runtime(
    model: ModelDirectory,
    *,
    backend: Backend = "auto",
    precision: Precision | None = None,
    thread_count: int | None = None,
    masks: bool = False,
    alignment: Alignment | None = None,
    max_batch_size: int = MAX_SEARCH_REGIONS,
    config: TrackerConfig = DEFAULT_CONFIG,
) -> Runtime:
    """Load `model`, building any missing engines, and warm it up."""
    validate_options(model.manifest, alignment, masks=masks)  # Before any engine is built.
    runners = open_runners(
        model,
        backend=backend,
        precision=precision,
        thread_count=thread_count,
        masks=masks,
        max_batch_size=max_batch_size,
    )
    runtime = Runtime(
        model.manifest,
        runners,
        alignment=alignment,
        masks=masks,
        max_batch_size=max_batch_size,
        config=config,
    )
    runtime.warm_up()
    return runtime
