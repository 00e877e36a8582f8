"""Prints the start-up time, memory and throughput of `track`, and memory over a long run.

python tests/benchmarks/footprint.py
"""

import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from edge_tracker import MultiTracker
from edge_tracker.evaluation.latency import create_benchmark_clip
from edge_tracker.video.sources import open_source
from edge_tracker.video.writers import VideoWriter

FRAME_COUNTS = {(640, 360): 2000, (1920, 1080): 600, (3840, 2160): 200}


def write_clip(path, size, frame_count):
    """Write the demo scene as a video, and return its first box as a --box value."""
    clip = create_benchmark_clip(size)
    frames = itertools.cycle(clip.frames + clip.frames[::-1])
    with closing(VideoWriter(path, 30)) as writer:
        for frame in itertools.islice(frames, frame_count):
            writer.write(frame)
    return ",".join(map(str, clip.box))


def measure_track_command(*arguments):
    """Return seconds to the first tracked row, peak megabytes, tracking FPS and overall FPS."""
    command = [sys.executable, "-m", "edge_tracker", "track", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    start_time, startup_seconds, peak_mb = time.perf_counter(), 0, 0
    with subprocess.Popen(command, text=True, **pipes) as process:
        for line_index, _ in enumerate(process.stdout):
            if line_index <= 2:
                startup_seconds = time.perf_counter() - start_time
            if line_index % 50 == 49:
                peak_mb = max(peak_mb, read_memory_mb("VmHWM", process.pid))
        rates = re.findall(r"(\d+) FPS", process.stderr.read())
        return startup_seconds, peak_mb, *map(float, rates)


def read_memory_mb(field, process_id):
    match = re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{process_id}/status").read_text())
    return int(match[1]) / 1024 if match else 0


def report_track_command(directory):
    video = directory / "clip.mp4"
    for size, frame_count in FRAME_COUNTS.items():
        box, start_time = write_clip(video, size, frame_count), time.perf_counter()
        decoded_count = sum(x.get_image() is not None for x in open_source(str(video)).frames)
        decoding_fps = decoded_count / (time.perf_counter() - start_time)
        for options in ([], ["--video", directory / "out.mp4"]):
            seconds, peak_mb, tracking_fps, overall_fps = measure_track_command(
                video, "--box", box, *options
            )
            print(
                f"{size[0]}x{size[1]}{', --video' * bool(options)}: first result {seconds:.2f} s, "
                f"{peak_mb:.0f} MB; FPS decoding alone {decoding_fps:.0f}, "
                f"tracking {tracking_fps:.0f}, overall {overall_fps:.0f}"
            )


def report_memory_growth(target_count=1000):
    """Add each target, track it for 100 frames, and remove it."""
    clip, tracker = create_benchmark_clip((640, 360)), MultiTracker()
    frames = (clip.frames[:25] + clip.frames[:25][::-1]) * 2
    for completed_count in range(1, target_count + 1):
        target = tracker.add(frames[0], clip.box)
        for frame in frames:
            tracker.update(frame)
        tracker.remove(target)
        if completed_count in (10, 100, 1000):
            memory_mb = read_memory_mb("VmRSS", os.getpid())
            print(f"after {len(frames) * completed_count} frames: {memory_mb:.1f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        report_track_command(Path(temporary_directory))
    report_memory_growth()
