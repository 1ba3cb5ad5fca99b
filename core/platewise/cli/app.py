"""The ``platewise`` program: command registration, logging, signals and exit codes."""

import logging
import signal
import sys
from typing import Annotated, override

import typer

from .._utils.startup import configure_garbage_collector
from .._utils.urls import redact_urls
from ..errors import PlatewiseError
from . import export, models, plates, plugins, run, screen

app = typer.Typer(
    help="Compute per-well profiles, hit calls and reports from microscope plates.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"]},
)
for module in (plates, run, screen, export, models):
    app.add_typer(module.commands)
app.add_typer(plugins.commands, name="plugins")


def _print_version(is_requested: bool) -> None:
    if is_requested:
        import importlib.metadata

        print(f"platewise {importlib.metadata.version('platewise')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


class _StderrHandler(logging.Handler):
    @override
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up on each call, because a progress bar replaces it to print above the bar.
        print(self.format(record), file=sys.stderr, flush=True)


class _SignalInterrupt(BaseException):
    """A signal raised as an exception, so that workers stop and records are written during unwinding."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Stopped by {'Ctrl-C' if signal_number == signal.SIGINT else 'SIGTERM'}.")
        self.signal_number = signal_number


def _handle_signal(signal_number: int, _: object) -> None:
    signal.signal(signal_number, signal.SIG_DFL)  # A second signal terminates the process immediately.
    raise _SignalInterrupt(signal_number)


def main() -> None:
    """Run the command line.

    The exit code is 0 on success, 1 for an unexpected error, 2 for invalid input or settings, 3 if part of
    the work failed, and 128 plus the signal number after SIGINT or SIGTERM.
    """
    configure_garbage_collector()
    handler = _StderrHandler()
    if not sys.stderr.isatty():
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    for package in ("platewise", "platewise_plugins"):
        logging.getLogger(package).addHandler(handler)
        logging.getLogger(package).setLevel(logging.INFO)
        logging.getLogger(package).propagate = False
    signal.signal(signal.SIGTERM, _handle_signal)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A script's background job ignores SIGINT.
        signal.signal(signal.SIGINT, _handle_signal)
    try:
        app(prog_name="platewise")
    except PlatewiseError as error:
        print(f"Error: {redact_urls(str(error))}", file=sys.stderr)
        sys.exit(2)
    except _SignalInterrupt as interrupt:
        print(f"{interrupt} Completed work is saved. Run the same command to resume.", file=sys.stderr)
        sys.exit(128 + interrupt.signal_number)
