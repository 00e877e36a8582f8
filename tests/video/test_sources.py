import functools
import http.server
import itertools
import os
import struct
import threading
import zlib

import cv2
import numpy as np
import PIL.Image
import pytest

from edge_tracker.core.errors import InputError
from edge_tracker.video import captures, images
from edge_tracker.video.images import list_images, read_image, read_image_size, write_image
from edge_tracker.video.prefetch import prefetch_frames
from edge_tracker.video.sources import open_source
from edge_tracker.video.synced_capture import SyncedCapture
from support.camera import create_indexed_frame, decode_frame_index
from support.data import write_file, write_video

HAS_GSTREAMER = cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER)


@pytest.fixture
def video(tmp_path):
    return write_video(tmp_path / "clip.avi", list(map(create_indexed_frame, range(30))))


def read_frame_indices(*sources):
    with SyncedCapture(*map(str, sources)).open_frames() as frame_pairs:
        return [
            [decode_frame_index(frame) for frame in frame_pair if frame is not None]
            for frame_pair in frame_pairs
        ]


def test_video_file_yields_every_frame_and_its_frame_rate(video, caplog):
    assert read_frame_indices(video) == [[index] for index in range(30)]
    source = open_source(str(video))
    assert (source.fps, source.frame_count, caplog.text) == (25, 30, "")


def test_video_file_yields_every_frame_over_http(video):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=video.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        indices = read_frame_indices(f"http://127.0.0.1:{server.server_port}/{video.name}")
        server.shutdown()
    assert indices == [[index] for index in range(30)]


def test_video_file_logs_warning_when_truncated(video, caplog):
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert f"ended after {len(read_frame_indices(video))} of the 30 frames" in caplog.text


def test_image_directory_is_read_in_natural_order_without_other_files(tmp_path):
    directory = tmp_path / "vidéo à moi!"
    for index, name in enumerate(["f1.PNG", "F2.png", "f10.JPG", "F11.jpeg"]):
        write_file(directory / name, create_indexed_frame(index))
    for name in ("Thumbs.db", ".DS_Store", "._f1.PNG", "notes.txt"):
        write_file(directory / name)
    assert read_frame_indices(directory) == [[0], [1], [2], [3]]


@pytest.mark.parametrize(
    "names",
    [
        ["0.96", "1", "1.04", "1.16", "1.2", "10.0"],
        ["t1.0", "t1.125", "t1.25", "t1.5"],
        ["clip1.1", "clip1.9", "clip1.10", "clip1.11"],
        ["7.40000000", "7.160000000", "8.0"],
        ["v1.2_frame_9", "v1.2_frame_10"],
    ],
    ids=["seconds", "prefixed seconds", "counter", "nanoseconds", "version"],
)
def test_list_images_sorts_dotted_names_numerically(tmp_path, names):
    for name in names:
        write_file(tmp_path / f"{name}.png")
    assert [path.stem for path in list_images(tmp_path)] == names


@pytest.mark.parametrize(("suffix", "dtype"), [("png", np.uint16), ("tiff", np.float32)])
def test_image_keeps_its_bit_depth(tmp_path, suffix, dtype):
    frame = np.random.default_rng(0).integers(29000, 29200, (48, 64)).astype(dtype)
    path = write_file(tmp_path / f"1.{suffix}", frame)
    np.testing.assert_array_equal(next(open_source(str(path)).frames).get_image(), frame)


def test_multi_page_tiff_yields_every_page_except_thumbnails(tmp_path, monkeypatch):
    monkeypatch.setattr(images, "_MAX_PAGE_BATCH_PIXELS", 7 * 160 * 96)
    pages = [create_indexed_frame(index).astype(np.uint16) * 4 for index in range(60)]
    cv2.imwritemulti(str(tmp_path / "1.tif"), [pages[0], pages[0][::8, ::8], *pages[1:]])
    source = open_source(str(tmp_path / "1.tif"))
    np.testing.assert_array_equal([frame.get_image() for frame in source.frames], pages)
    cv2.imwritemulti(str(tmp_path / "2.tif"), pages[:2])
    assert read_frame_indices(tmp_path) == [[index] for index in (*range(60), 0, 1)]


@pytest.mark.parametrize("size", [(40000, 40000), (20000, 10)])
def test_oversized_image_is_rejected_from_its_header(tmp_path, size):
    png = bytearray(cv2.imencode(".png", np.zeros((1, 1), np.uint8))[1])
    png[16:24] = struct.pack(">II", *size)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    with pytest.raises(InputError, match="too large"):
        read_image(write_file(tmp_path / "huge.png", bytes(png)))


def test_read_image_size_applies_exif_orientation(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.new("RGB", (30, 20)).save(path := tmp_path / "photo.jpg", exif=exif)
    assert read_image_size(path) == read_image(path).shape[1::-1] == (20, 30)


@pytest.mark.parametrize("name", ["2", "/dev/video2"])
def test_camera_is_live_and_can_reconnect(video, monkeypatch, name):
    opener = cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda index, *_: opener(str({2: video}[index])))
    source = open_source(name)
    assert len(list(source.frames)) == len(list(source.reconnect())) == 30


@pytest.mark.skipif(HAS_GSTREAMER, reason="this OpenCV has GStreamer")
@pytest.mark.parametrize("name", ["csi://0", "videotestsrc ! appsink", "v4l2src device=/dev/x!y"])
def test_pipeline_error_names_gstreamer_when_opencv_lacks_it(name):
    with pytest.raises(InputError, match="without GStreamer"):
        open_source(name)


@pytest.mark.skipif(not HAS_GSTREAMER, reason="this OpenCV has no GStreamer")
def test_pipeline_yields_every_frame_when_finite():
    with SyncedCapture("videotestsrc num-buffers=40 ! queue").open_frames() as frame_pairs:
        assert len(list(frame_pairs)) == 40


def test_csi_camera_opens_as_live_pipeline(video, monkeypatch):
    pipelines = []
    monkeypatch.setattr(
        captures,
        "open_pipeline",
        lambda text: pipelines.append(text) or cv2.VideoCapture(str(video)),
    )
    assert SyncedCapture("csi://1").is_live
    assert pipelines[0].startswith("nvarguscamerasrc sensor-id=1 !")
    with pytest.raises(InputError, match="both be live or both recorded"):
        SyncedCapture("csi://0", str(video))


@pytest.mark.parametrize("name", ["vid\udce9o.avi", "concat:a|b.avi", "-i %03d?x#.avi", "pipe:0"])
def test_video_file_name_is_never_interpreted(video, monkeypatch, name):
    monkeypatch.chdir(video.rename(video.with_name(name)).parent)
    assert len(read_frame_indices(name)) == 30


def test_text_file_is_rejected_as_video(tmp_path):
    with pytest.raises(InputError, match="not a readable video"):
        open_source(str(write_file(tmp_path / "boxes.txt", "1,2,3,4\n" * 500)))


def test_read_image_rejects_null_byte_in_path(tmp_path):
    with pytest.raises(InputError, match="null byte"):
        read_image(tmp_path / "a\0.png")


def test_write_image_rejects_colour_image_as_pgm(tmp_path):
    with pytest.raises(InputError, match="cannot hold a colour image"):
        write_image(tmp_path / "a.pgm", create_indexed_frame(0))


def test_prefetch_stops_its_thread_on_early_exit():
    with prefetch_frames(threading.current_thread() for _ in itertools.count()) as threads:
        thread = next(threads)
    assert not thread.is_alive()


def test_named_pipe_is_not_reported_as_missing(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        open_source(str(tmp_path / "pipe"))
