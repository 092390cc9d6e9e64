"""The `bgflab` command. Commands import what they need when they run, so that `--help` is quick."""

import sys

import typer

from bgflab import __version__
from bgflab._checks import InputError
from bgflab.cli import bench, queue, sweeps, training

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(training.demo)
app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})(training.train)
app.command()(sweeps.sweep)
app.command()(sweeps.status)
app.command()(sweeps.merge)
app.command()(queue.queue)
app.command()(bench.bench)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context, version: bool = typer.Option(False, "--version", help="Show the version.")
) -> None:
    """BGF and the length-generalisation benchmark it was proposed on."""
    if context.invoked_subcommand is None:
        typer.echo(f"bgflab {__version__}" if version else context.get_help())


def main() -> None:
    """Exits with 0 if all went well, 1 if a run or a file failed, 2 on bad input and 130 on Ctrl-C."""
    try:
        sys.exit(app(standalone_mode=False))
    except (InputError, OSError) as error:
        message, status = str(error), 2 if isinstance(error, InputError) else 1
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(130)
    except Exception as error:
        # The parser's own errors; their classes are private to it.
        if not hasattr(error, "format_message"):
            raise
        message, status = error.format_message(), 2
    typer.echo(f"error: {message}", err=True)
    sys.exit(status)
