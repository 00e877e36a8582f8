from unittest import mock

import pytest

from edge_tracker.api import create_runtime
from edge_tracker.datasets.clips import open_clips
from edge_tracker.datasets.layouts import find_labels
from edge_tracker.evaluation.one_pass import track_clips
from support.data import create_blob_sequence, format_rows, write_clip, write_file, write_video


def test_each_clip_is_tracked_at_its_own_frame_rate(tmp_path, bundled_model):
    frames, thermal, boxes = create_blob_sequence(count=3)
    for name in ("a", "b"):
        write_video(tmp_path / f"{name}.avi", frames)
        write_file(tmp_path / f"{name}.txt", format_rows(boxes))
    write_clip(tmp_path / "images", "otb", frames, thermal, boxes)
    runtime = create_runtime(bundled_model, backend="onnxruntime")
    with mock.patch.object(runtime, "update", wraps=runtime.update) as update:
        track_clips([runtime], open_clips(find_labels(tmp_path)))
    intervals = [call.args[2].seconds for call in update.call_args_list]
    assert intervals == pytest.approx([1 / 25] * 4 + [1 / 30] * 2)
