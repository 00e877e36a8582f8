"""The `edge-tracker` command."""

import importlib

import click

from edge_tracker.cli.common import run_command

# Each is defined in the module of the same name.
_COMMAND_NAMES = ("align", "benchmark", "demo", "doctor", "evaluate", "inspect", "track", "train")


class _LazyGroup(click.Group):
    """Imports only the command that runs, to shorten start-up."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMAND_NAMES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        # click suggests corrections for an unknown name from the commands that have been added.
        for name in [cmd_name] if cmd_name in _COMMAND_NAMES else _COMMAND_NAMES:
            self.add_command(getattr(importlib.import_module(f"{__name__}.{name}"), name))
        return super().get_command(ctx, cmd_name)


@click.group(cls=_LazyGroup)
@click.version_option(package_name="edge-tracker")
def commands() -> None:
    """Track targets in video. To build engines, run python -m edge_tracker.build_engine."""


def main() -> None:
    run_command(commands)
