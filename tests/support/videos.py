"""Encodes test videos, and damages them."""

from fractions import Fraction

import av
import numpy as np

from edge_tracker.video.sources import open_source
from support.camera import create_indexed_frame


def encode_video(
    path,
    images,
    *,
    codec="libx264",
    fps=30,
    times=None,
    pixel_format="yuv420p",
    image_format="bgr24",
    colour_space=None,
    options=None,
):
    """Write `images` with a key frame at least every 10 frames, at `times` in seconds if given."""
    time_base = Fraction(1, fps if times is None else 600)
    height, width = images[0].shape[:2]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, fps, {"g": "10", **(options or {})})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, pixel_format
        encoder.time_base, encoder.thread_count = time_base, 1
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, image_format)
            if colour_space:
                encoder.colorspace = colour_space
                matrix = "ITU709" if colour_space == 1 else "ITU601"
                frame = frame.reformat(format=pixel_format, dst_colorspace=matrix)
            frame.pts = index if times is None else round(times[index] * 600)
            frame.time_base = time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def encode_indexed_video(path, frame_count, **options):
    """Each frame shows its index, and noise that gives its packet a realistic size."""
    images = list(map(create_indexed_frame, range(frame_count)))
    rng = np.random.default_rng(0)
    for image in images:
        image[:16] = rng.integers(0, 256, image[:16].shape)
    return encode_video(path, images, **options)


def list_packet_ranges(path):
    """Return the start and end offsets of each packet's payload, in decoding order."""
    with av.open(str(path)) as container:
        return [(x.pos, x.pos + x.size) for x in container.demux(video=0) if x.size]


def zero_packets(path, first_index, last_index):
    ranges, content = list_packet_ranges(path), bytearray(path.read_bytes())
    start, end = ranges[first_index][0], ranges[last_index][1]
    content[start:end] = bytes(end - start)
    path.write_bytes(content)


def count_frames(path):
    return sum(1 for _ in open_source(str(path)).frames)
