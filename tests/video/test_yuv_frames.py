import numpy as np
import pytest

from edge_tracker.video.sources import open_source
from edge_tracker.video.yuv_frames import LazyBgrFrame
from support.videos import encode_video


@pytest.mark.parametrize(
    "options",
    [{}, {"colour_space": 1}, {"pixel_format": "yuvj420p"}],
    ids=["untagged", "BT.709", "full range"],
)
def test_lazy_frame_equals_the_converted_frame_in_every_region(tmp_path, options):
    rng = np.random.default_rng(0)
    image = rng.integers(0, 256, (77, 107, 3), np.uint8).repeat(6, 0).repeat(6, 1)
    (frame,) = open_source(str(encode_video(tmp_path / "clip.mp4", [image], **options))).frames
    for _ in range(10):
        view = LazyBgrFrame(frame.yuv_frame)
        assert view.shape == image.shape
        for top, left, size, step in rng.integers((0, 0, 1, 1), (480, 660, 200, 4), (12, 4)):
            index = np.s_[top : top + size : step, left : left + size : step]
            np.testing.assert_array_equal(view[index], frame.get_image()[index], strict=True)
