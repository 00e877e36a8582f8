"""Fine-tunes on labelled clips, and decides from unseen ones whether to deploy the result.

python examples/fine_tune.py DATA OUTPUT [OPTION ...]

DATA has the directories train, validation and test. The options go to `edge-tracker train`.
"""

import json
import subprocess
import sys
from pathlib import Path


def run_command(*arguments):
    """Return the command's standard output, or exit with its status if it fails."""
    command = [sys.executable, "-m", "edge_tracker", *arguments]
    process = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if process.returncode:
        sys.exit(process.returncode)
    return process.stdout


def measure_success(clips, model):
    report = run_command("evaluate", clips, "--model", model, "--json")
    return json.loads(report)["success"]


data, output, options = Path(sys.argv[1]), Path(sys.argv[2]).resolve(), sys.argv[3:]
clips = "--data", data / "train", "--validation", data / "validation"
print(run_command("train", "fine-tune", *clips, "--output", output, *options))
before, after = (measure_success(data / "test", model) for model in ("rnsf-edge", output))
print(f"Test success: {before:.3f} before, {after:.3f} after")
print(f"Deploy {output}" if after > before else "Keep rnsf-edge")
