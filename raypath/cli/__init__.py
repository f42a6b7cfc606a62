"""The `raypath` command: parse arguments, call a job, print. Jobs are imported late, so that `--help` is quick."""

import signal
import sys
from typing import Any

import click

from raypath import __version__, require_supported_system
from raypath.cli import review, run, tools
from raypath.errors import RaypathError, UsageError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            require_supported_system()
            for stop in (signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(stop) is signal.SIG_DFL:  # unwind, so that Ray and its folder are cleaned up
                    signal.signal(stop, signal.default_int_handler)
            return super().invoke(ctx)
        except RaypathError as error:
            click.echo(f"Error: {error}", err=True)
            sys.exit(2 if isinstance(error, UsageError) else 1)
        except KeyboardInterrupt:
            click.echo("\nStopped. Finished work is kept, and the same command resumes.", err=True)
            sys.exit(1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="raypath")
def main() -> None:
    """Computational pathology on Ray. Start with `raypath demo`."""


for _command in (run.run, review.review, tools.demo, tools.inspect, tools.export, tools.status, tools.ui, tools.recipe):
    main.add_command(_command)
