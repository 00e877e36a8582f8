import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from edge_tracker.core.errors import InputError
from edge_tracker.core.outputs import RECORD_DIRECTORY, check_outputs, claim_outputs, write_output
from support.data import create_blob_sequence, write_clip, write_file
from support.helpers import ON_CPU, assert_cli_error, run_cli


@pytest.fixture
def output(tmp_path):
    path = tmp_path / "new/boxes.csv"
    with claim_outputs("track", [path]):
        write_output(path, b"rows")
    return path


@pytest.fixture
def track_arguments(tmp_path):
    frames, thermal, boxes = create_blob_sequence(count=4)
    write_clip(tmp_path, "rgbt234", frames, thermal, boxes)
    return ["track", "visible", "--box", ",".join(map(str, boxes[0])), *ON_CPU]


def test_output_is_replaceable_only_by_the_command_that_wrote_it(output):
    check_outputs("track", [output])
    with pytest.raises(InputError, match="--overwrite"):
        check_outputs("align", [output])
    check_outputs("align", [output], overwrite=True)
    check_outputs("align", [output], is_managed=lambda path: path == output)


def test_edited_output_is_rejected_even_after_a_failed_overwrite(output):
    output.write_text("corrected rows")
    with pytest.raises(KeyError), claim_outputs("track", [output], overwrite=True):
        raise KeyError
    with pytest.raises(InputError, match="--overwrite"):
        check_outputs("track", [output])


def test_partial_output_of_a_failed_run_is_replaceable(output):
    def write_then_fail():
        output.write_text("partial")
        raise KeyError

    with pytest.raises(KeyError), claim_outputs("track", [output]):
        write_then_fail()
    check_outputs("track", [output])


def test_output_of_a_killed_run_is_replaceable_unless_changed_later(tmp_path):
    script = (
        "import os, pathlib, edge_tracker.core.outputs as outputs\n"
        "path = pathlib.Path('boxes.csv')\n"
        "with outputs.claim_outputs('track', [path]):\n"
        "    path.write_text('partial')\n"
        "    os.kill(os.getpid(), 9)"
    )
    process = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=False)
    assert process.returncode == -signal.SIGKILL
    check_outputs("track", [tmp_path / "boxes.csv"])
    (record,) = (tmp_path / RECORD_DIRECTORY).iterdir()
    os.utime(record, (0, 0))  # The run now ended long before the file's last change.
    with pytest.raises(InputError, match="--overwrite"):
        check_outputs("track", [tmp_path / "boxes.csv"])


def test_input_is_rejected_under_any_name_despite_overwrite(output, tmp_path):
    (tmp_path / "symbolic").symlink_to(output)
    (tmp_path / "hard").hardlink_to(output)
    for path in (output, output.parent, tmp_path / "symbolic", tmp_path / "hard"):
        with pytest.raises(InputError, match="an input"):
            check_outputs("track", [path], inputs=[output], overwrite=True)


def test_empty_files_and_devices_are_accepted(tmp_path):
    check_outputs("track", [write_file(tmp_path / "empty"), Path(os.devnull), Path(os.devnull)])


def test_pipe_is_written_in_place_without_a_record(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    descriptor = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with claim_outputs("align", [pipe]):
        write_output(pipe, b"content")
    assert os.read(descriptor, 99) == b"content"
    os.close(descriptor)
    assert list(tmp_path.iterdir()) == [pipe]


def test_write_error_names_the_output():
    with Path("/dev/full").open("wb") as device, pytest.raises(OSError, match="/dev/fd/") as error:
        write_output(Path(f"/dev/fd/{device.fileno()}"), b"content")
    assert error.value.errno == errno.ENOSPC


def test_track_runs_twice_without_a_home_directory(track_arguments, tmp_path):
    environment = {**os.environ, "HOME": os.devnull, "XDG_CACHE_HOME": os.devnull}
    arguments = [*track_arguments, "--output", "boxes.csv", "--video", "out.mp4"]
    arguments += ["--thermal", "infrared", "--mask-folder", "masks"]
    for extra_arguments in (["--box", "9,9,50,50"], []):
        process = run_cli(*arguments, *extra_arguments, cwd=tmp_path, env=environment)
        assert process.returncode == 0, process.stderr
    assert {path.parent.name for path in tmp_path.glob("masks/*/*.png")} == {"0"}


def test_track_appends_to_redirected_standard_output(track_arguments, tmp_path):
    log = write_file(tmp_path / "log", "previous line\n")
    arguments = [sys.executable, "-m", "edge_tracker", *track_arguments, "--output", "/dev/stdout"]
    with log.open("a") as file:
        subprocess.run(arguments, cwd=tmp_path, stdout=file, check=True)
    assert log.read_text().startswith("previous line\nframe,target")


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ("track visible --box 1,2,30,40 --output notes.txt", "notes.txt"),
        ("track visible --box 1,2,30,40 --video second.mp4", "second.mp4"),
        ("track visible --box 1,2,30,40 --thermal infrared --mask-folder m", "m/0/000001.png"),
        ("align visible infrared", "alignment.json"),
        ("align visible infrared --preview photo.png", "photo.png"),
        ("evaluate . --protocol otb --save out", "out/rnsf-edge/{clip}.txt"),
        ("demo", "edge-tracker-demo/demo.jpg"),
    ],
)
@pytest.mark.usefixtures("track_arguments")
def test_command_rejects_a_user_file_before_writing_anything(tmp_path, arguments, name):
    user_file = write_file(tmp_path / name.format(clip=tmp_path.name), "user data")
    paths = set(tmp_path.rglob("*"))
    assert_cli_error(run_cli(*arguments.split(), cwd=tmp_path), "--overwrite")
    assert (user_file.read_text(), set(tmp_path.rglob("*"))) == ("user data", paths)


def test_track_replaces_a_user_file_with_overwrite(track_arguments, tmp_path):
    run_cli(*track_arguments, "--output", "init.txt", "--overwrite", cwd=tmp_path)
    assert (tmp_path / "init.txt").read_text().startswith("frame,target")
