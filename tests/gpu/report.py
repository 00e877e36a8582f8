"""Runs every GPU test and every benchmark in the current environment, and prints one table.

Arguments go to both pytest runs.
"""

import itertools
import json
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

from edge_tracker import kernels
from edge_tracker.backends import gpu

TESTS_DIRECTORY = Path(__file__).parents[1]


def run_pytest(*arguments):
    command = [Path(sys.executable).with_name("pytest"), "-q", *arguments, *sys.argv[1:]]
    return subprocess.run(command, check=False, stdout=sys.stderr).returncode


def read_outcome_rows(path):
    tests = defaultdict(Counter)
    for case in ElementTree.parse(path).iter("testcase"):
        tags = [child.tag for child in case if child.tag in ("failure", "error", "skipped")]
        tests[case.get("name").split("[")[0]].update(tags[:1] or ["passed"])
    for name, outcomes in tests.items():
        yield (
            "GPU tests",
            name,
            ", ".join(f"{count} {outcome}" for outcome, count in outcomes.items()),
        )


def read_timing_rows(path):
    timings = json.loads(path.read_text() or "{}").get("benchmarks", [])
    timings.sort(key=lambda timing: (timing["group"], timing["stats"]["mean"]))
    for group, members in itertools.groupby(timings, lambda timing: timing["group"]):
        members = list(members)
        for member in members:
            mean, median = (member["stats"][key] * 1000 for key in ("mean", "median"))
            speedup = members[-1]["stats"]["mean"] * 1000 / mean
            result = f"mean {mean:.3f} ms, median {median:.3f} ms, {speedup:.2f}x the slowest"
            yield group, member["name"], result


def main():
    with tempfile.TemporaryDirectory() as directory:
        outcomes, timings = Path(directory, "tests.xml"), Path(directory, "timings.json")
        directories = (TESTS_DIRECTORY / name for name in ("gpu", "backends", "csrc"))
        exit_status = run_pytest(*directories, "-m", "gpu", f"--junit-xml={outcomes}")
        exit_status |= run_pytest(
            TESTS_DIRECTORY / "benchmarks", "--benchmark-only", f"--benchmark-json={timings}"
        )
        rows = [*read_outcome_rows(outcomes), *read_timing_rows(timings)]
    print(f"GPU: {gpu.get_gpu_name()}; TensorRT: {gpu.find_tensorrt_module()}")
    print(f"Kernels built: {kernels.is_available()}")
    print("\n| Group | Case | Result |\n|---|---|---|")
    for row in rows:
        print("|", " | ".join(row), "|")
    return exit_status or (
        0 if gpu.get_gpu_name() else "No GPU was found, so only the CPU benchmarks ran."
    )


if __name__ == "__main__":
    sys.exit(main())
