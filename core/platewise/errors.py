"""The errors that users see. Each message names the file or parameter, the cause and the remedy."""

import difflib
import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import Self


class PlatewiseError(Exception):
    """The base class of errors with a known cause.

    The command line prints the message without a traceback, and exits with code 2.
    """


class InputError(PlatewiseError, ValueError):
    """The input data is invalid: a plate, table, model or array cannot be used."""


class SettingError(PlatewiseError, ValueError):
    """An argument or a recipe setting is invalid."""


class WriteError(OSError, SettingError):
    """An output cannot be written, for example because the disk is full."""

    @classmethod
    def from_cause(cls, path: str | Path, cause: str, remedy: str) -> Self:
        """Build the error. `cause` is also its ``strerror``, for code that handles any `OSError`."""
        error = cls(f"Cannot write {path}: {cause}. {remedy}")
        error.strerror = cause
        return error


class RunAborted(PlatewiseError):
    """No further task can succeed, for example because the disk is full. Committed wells remain valid."""


def build_unknown_choice_error(category: str, name: str, choices: Iterable[str]) -> SettingError:
    """Build the error for a name that is not one of the valid choices.

    Parameters
    ----------
    category
        What `name` refers to, such as ``"channel"``.
    name
        The invalid name.
    choices
        The valid names.

    Returns
    -------
    SettingError
        An error for the caller to raise. It lists all choices, and suggests the closest one if any is similar
        to `name`.
    """
    sorted_choices = sorted(set(choices))
    by_casefold = {choice.casefold(): choice for choice in reversed(sorted_choices)}
    matches = difflib.get_close_matches(name.casefold(), by_casefold, n=1)
    hint = f" Did you mean {by_casefold[matches[0]]!r}?" if matches else ""
    choice_list = ", ".join(sorted_choices) or "none"
    return SettingError(f"Unknown {category} {name!r}.{hint} The choices are: {choice_list}.")


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Check that an optional dependency is installed, without importing it.

    Parameters
    ----------
    module
        The top-level module that is required, such as ``"torch"``.
    extra
        The platewise extra that installs it, such as ``"deep"``.
    purpose
        The feature that requires it. This text starts the error message.

    Raises
    ------
    SettingError
        If `module` is not installed. The message contains the installation command.
    """
    if importlib.util.find_spec(module) is None:
        raise SettingError(
            f"{purpose} needs {module}, which is not installed. "
            f'In the platewise source directory, run: pip install ".[{extra}]"'
        )
