"""The searcher for a GPU. Templates stay in device memory, and so do the crops of device frames."""

from collections.abc import Mapping, Sequence

import numpy as np

from edge_tracker import kernels
from edge_tracker.backends.crop_windows import CROP_RECORD, pack_constant_window, pack_crop
from edge_tracker.backends.device_frames import DeviceFrame
from edge_tracker.backends.device_runner import DeviceRunner
from edge_tracker.backends.slots import Slot, SlotPool
from edge_tracker.core import signature
from edge_tracker.core.boxes import lerp
from edge_tracker.core.frames import FrameLike, FrameView, is_device_array, unpack_frame
from edge_tracker.core.host_frames import open_host_frame
from edge_tracker.core.images import Image
from edge_tracker.core.network_crops import CameraSource, render_crop
from edge_tracker.core.signature import CROP, TEMPLATE
from edge_tracker.runtime.searcher import (
    Crop,
    Features,
    Searcher,
    SearchOutput,
    SearchRequest,
    unpack_outputs,
)
from edge_tracker.tracking.search import MAX_SEARCH_REGIONS

_SPARE_SLOT_COUNT = 64


class DeviceSearcher(Searcher):
    """`Features` are slots. A crop's pixels are a slot if a frame was on the device."""

    def __init__(
        self, runners: Mapping[str, DeviceRunner], *, masks: bool, max_batch_size: int
    ) -> None:
        super().__init__(runners, masks=masks, max_batch_size=max_batch_size)
        self._encoder, self._runner = runners[signature.TEMPLATE_GRAPH], runners[self._search_graph]
        self._device, self._template_spec = self._runner.device, self._encoder.specs[TEMPLATE]
        crop_size = max(runner.specs[CROP].row_size for runner in runners.values())
        # A batch of lost tracks takes and returns this many crops in every frame.
        spare_crop_count = _SPARE_SLOT_COUNT + max_batch_size * MAX_SEARCH_REGIONS
        with self._device.activate():
            self._templates = SlotPool(
                self._device, self._template_spec.row_size, _SPARE_SLOT_COUNT
            )
            self._crops = SlotPool(self._device, crop_size, spare_crop_count)

    def open_frame(self, frame: FrameLike, name: str = "frame") -> FrameView:
        buffer, pixel_format = unpack_frame(frame)
        if is_device_array(buffer):
            return DeviceFrame(buffer, pixel_format, self._device, name)
        return open_host_frame(frame, name)

    def keep_crop(self, crop: Crop) -> None:
        if crop.pixels is not None:
            return
        if not _reads_device(crop):
            crop.set_pixels(render_crop(crop.size, crop.colour, crop.thermal))
            return
        device, shape = self._device, (1, crop.size, crop.size, 3 if crop.thermal is None else 4)
        with device.activate():
            slot, record_address = self._crops.allocate(), device.get_scratch(CROP_RECORD.size)
            if (pixels := _render_host_cameras(crop)) is not None:
                device.upload(slot.address, pixels)
            device.upload(record_address, np.frombuffer(_pack_windows(crop, 0), np.uint8))
            kernels.crop(record_address, slot.address, shape, stream=device.stream)
            device.synchronize()
        crop.set_pixels(slot)

    def encode_template(self, crop: Crop, box_size: Sequence[float]) -> Features:
        encoder, device = self._encoder, self._device
        if signature.BOX_SIZE in encoder.host:
            encoder.host[signature.BOX_SIZE][0] = box_size
        with device.activate():
            self._run_graph(encoder, [crop])
            slot = self._templates.allocate()
            device.copy(slot.address, encoder.addresses[TEMPLATE], self._template_spec.row_size)
        return slot

    def blend_templates(self, start: Features, end: Features, weight: float) -> Features:
        device, element_count = self._device, self._template_spec.row_size // 4
        with device.activate():
            slot = self._templates.allocate()
            if kernels.is_available():
                addresses = start.address, end.address, slot.address
                kernels.blend(*addresses, element_count, weight, stream=device.stream)
            else:
                a, b = (device.read(x.address, (element_count,), np.float32) for x in (start, end))
                device.upload(slot.address, lerp(a, b, weight))
        return slot

    def _search_batch(self, requests: Sequence[SearchRequest]) -> list[SearchOutput]:
        runner, row_count = self._runner, len(requests)
        runner.host[signature.PRIOR][:row_count] = np.concatenate(
            [x.prior.pack() for x in requests]
        )
        with self._device.activate():
            self._templates.trim()
            self._crops.trim()
            for row, request in enumerate(requests):
                for name, slot in zip(signature.TEMPLATE_INPUTS, request.templates, strict=False):
                    runner.bind_template(name, row, slot)
            self._run_graph(runner, [request.crop for request in requests])
        return unpack_outputs(runner.get_outputs(row_count))

    def _run_graph(self, runner: DeviceRunner, crops: Sequence[Crop]) -> None:
        """Fill each row of the crop input from the host, from a slot or by the crop kernel."""
        records, upload_count, new_slots = [], 0, []
        stored_rows: list[tuple[int, Slot]] = []
        for row, crop in enumerate(crops):
            if crop.pixels is None and _reads_device(crop):
                slot = self._crops.allocate()
                new_slots.append((crop, slot))
                records.append(_pack_windows(crop, slot.address))
                pixels = _render_host_cameras(crop)
            else:
                self.keep_crop(crop)
                records.append(pack_crop())
                pixels = crop.pixels
            if isinstance(pixels, Slot):
                stored_rows.append((row, pixels))
            elif pixels is not None:
                runner.host[CROP][row], upload_count = pixels, row + 1
        if upload_count:
            runner.upload_crops(upload_count)
        for row, slot in stored_rows:
            runner.copy_slot(CROP, row, slot)
        self.timing.end_stage("crop")
        runner.launch(len(crops), b"".join(records))
        self.timing.end_stage("network")
        for crop, slot in new_slots:
            crop.set_pixels(slot)


def _get_device_frame(source: CameraSource | None) -> DeviceFrame | None:
    frame = getattr(source, "frame", None)
    return frame if isinstance(frame, DeviceFrame) else None


def _reads_device(crop: Crop) -> bool:
    return bool(_get_device_frame(crop.colour) or _get_device_frame(crop.thermal))


def _pack_windows(crop: Crop, copy_address: int) -> bytes:
    colour, thermal = _pack_window(crop.colour, crop.size), _pack_window(crop.thermal, crop.size)
    return pack_crop(colour, thermal, copy_address)


def _pack_window(source: CameraSource | None, size: int) -> bytes:
    if isinstance(source, int):
        return pack_constant_window(source)
    if source is None or not isinstance(source.frame, DeviceFrame):
        return b""
    return source.frame.layout.pack_window(source.transform, source.gain, size)


def _render_host_cameras(crop: Crop) -> Image | None:
    """If one camera's frame is on the host, return the crop with only that camera's channels."""
    colour, thermal = crop.colour, crop.thermal
    if isinstance(colour, int) or not isinstance(thermal, tuple):
        return None
    if not _get_device_frame(colour):
        return render_crop(crop.size, colour, 0)
    return None if _get_device_frame(thermal) else render_crop(crop.size, 0, thermal)
