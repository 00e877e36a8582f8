"""How `run_command` reports exceptions."""

import sys

import click
import pytest

from edge_tracker.cli.common import run_command
from edge_tracker.core.errors import InputError
from support.camera import PASSWORD
from support.helpers import run_cli

ADDRESS = f"RTSP://admin:{PASSWORD}@127.0.0.1/live"


@pytest.fixture
def run_failing_command(monkeypatch, capsys):
    """Return a function that runs a command which raises, and returns the lines of stderr."""
    # With this set, `run_command` changes no global logging state.
    monkeypatch.setenv("OPENCV_LOG_LEVEL", "SILENT")
    monkeypatch.setattr(sys, "argv", ["edge-tracker", ADDRESS])

    def run(error):
        @click.command()
        @click.argument("source")
        def raise_error(source):
            raise error

        with pytest.raises(SystemExit) as exit_info:
            run_command(raise_error)
        assert exit_info.value.code == 1
        return capsys.readouterr().err.splitlines()

    return run


def test_run_command_prints_one_line_for_input_error(run_failing_command):
    assert run_failing_command(InputError("box is\ninvalid")) == ["error: box is invalid"]


def test_run_command_prints_traceback_for_plain_value_error(run_failing_command):
    lines = run_failing_command(ValueError("shapes differ"))
    assert (lines[0], lines[-1]) == (
        "Traceback (most recent call last):",
        "ValueError: shapes differ",
    )
    assert any(line.endswith("in raise_error") for line in lines)


def test_run_command_redacts_query_of_address_without_scheme():
    assert PASSWORD not in run_cli("track", f"camera/live?key={PASSWORD}", "--show").stderr


@pytest.mark.parametrize("error_type", [InputError, ValueError])
@pytest.mark.parametrize("address", [ADDRESS, ADDRESS.lower()])
def test_run_command_redacts_address_in_error_and_its_cause(
    run_failing_command, error_type, address
):
    error = error_type(f"cannot parse {address!r}")
    error.__cause__ = KeyError(address)
    stderr = "\n".join(run_failing_command(error))
    assert "cannot parse '(an address)'" in stderr
    assert PASSWORD not in stderr
