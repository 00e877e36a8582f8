"""Times `track` on 1080p H.264, beside decoding alone, tracking alone and another checkout.

python tests/benchmarks/track_speed.py [--baseline CHECKOUT] [--clip VIDEO --box X,Y,W,H]
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import av
import cv2

from edge_tracker import Tracker
from edge_tracker.evaluation.latency import create_benchmark_clip
from edge_tracker.video.sources import open_source

ROOT = Path(__file__).resolve().parents[2]
FRAME_COUNT = 200


def write_clip(path):
    """Encode the benchmark scene as a camera would, at 8 Mbit/s, and return its first box."""
    clip = create_benchmark_clip((1920, 1080))
    with av.open(str(path), "w") as container:
        options = {"preset": "superfast", "b": "8M"}
        stream = container.add_stream("libx264", 30, options, width=1920, height=1080)
        for image in itertools.islice(
            itertools.cycle(clip.frames + clip.frames[::-1]), FRAME_COUNT
        ):
            yuv = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
            container.mux(stream.encode(av.VideoFrame.from_numpy_buffer(yuv, "yuv420p")))
        container.mux(stream.encode())
    return ",".join(map(str, clip.box))


def measure_iteration(iterator):
    """Return FPS and CPU ms a frame, after the first item."""
    next(iterator)
    start_time, start_cpu = time.perf_counter(), time.process_time()
    count = sum(1 for _ in iterator)
    return count / (time.perf_counter() - start_time), 1000 * (
        time.process_time() - start_cpu
    ) / count


def read_with_opencv(clip):
    capture = cv2.VideoCapture(str(clip))
    while capture.read()[0]:
        yield


def track_in_memory(clip, box):
    images = [x.get_image() for x in itertools.islice(open_source(str(clip)).frames, 40)]
    with Tracker("rnsf-edge", backend="onnxruntime") as tracker:
        tracker.init(images[0], tuple(map(float, box.split(","))))
        yield from map(tracker.update, (images + images[::-1]) * 2)


def read_cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure_command(checkout, directory, *arguments):
    """Return FPS and CPU ms a frame after the first row, and wall and CPU seconds to it."""
    command = [sys.executable, "-m", "edge_tracker", "track", *arguments]
    command += ["--model", "rnsf-edge", "--backend", "onnxruntime"]
    environment, launch_time = {**os.environ, "PYTHONPATH": str(checkout)}, time.perf_counter()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, cwd=directory, env=environment, **pipes) as process:
        process.stdout.readline()
        start_time, start_cpu = time.perf_counter(), read_cpu_seconds(process.pid)
        # The summary follows the rows, once the video is complete.
        rows = itertools.takewhile(lambda line: b"FPS" not in line, process.stdout)
        count = sum(1 for _ in rows) - 1
        seconds = time.perf_counter() - start_time
        cpu_seconds = read_cpu_seconds(process.pid) - start_cpu
        process.stdout.read()
    assert process.returncode == 0
    return count / seconds, 1000 * cpu_seconds / count, start_time - launch_time, start_cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, help="a checkout of another version")
    parser.add_argument("--clip", type=Path)
    parser.add_argument("--box")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    checkouts = {"track": ROOT} | (
        {"baseline": options.baseline.resolve()} if options.baseline else {}
    )
    samples = defaultdict(list)
    with tempfile.TemporaryDirectory() as directory:
        clip = options.clip.resolve() if options.clip else Path(directory, "clip.mp4")
        box = options.box if options.clip else write_clip(clip)
        for _ in range(options.rounds):
            images = (frame.get_image() for frame in open_source(str(clip)).frames)
            samples["decoding"].append(measure_iteration(images))
            samples["decoding with OpenCV"].append(measure_iteration(read_with_opencv(clip)))
            samples["tracking"].append(measure_iteration(track_in_memory(clip, box)))
            for name, checkout in checkouts.items():
                arguments = checkout, directory, clip, "--box", box
                samples[name].append(measure_command(*arguments))
                samples[f"{name} --video"].append(
                    measure_command(*arguments, "--video", f"{name}.mp4")
                )
    medians = {
        name: list(map(statistics.median, zip(*rows, strict=True)))
        for name, rows in samples.items()
    }
    for name, (fps, cpu_ms, *start_up) in medians.items():
        print(
            f"{name:22} {fps:5.0f} FPS {cpu_ms:6.2f} CPU ms a frame",
            "  first row after {:.2f} s ({:.2f} s of CPU)".format(*start_up) if start_up else "",
        )
    limit = min(medians["decoding"][0], medians["tracking"][0])
    shortfall = 1 - medians["track"][0] / limit
    print(f"track is {shortfall:.0%} short of the slower of decoding and tracking")
    if options.baseline:
        ratio = medians["track --video"][0] / medians["baseline --video"][0]
        print(f"--video runs at {ratio:.2f}x the baseline's rate")


if __name__ == "__main__":
    main()
