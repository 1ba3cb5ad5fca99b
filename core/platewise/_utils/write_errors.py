"""Converting the errors of a failed write, whose types differ between libraries, to `WriteError`."""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import PlatewiseError, WriteError

_FULL_DISK_CAUSES = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
# numpy and tempfile do not report the system's error.
_FULL_DISK_PATTERN = re.compile(
    "|".join([*_FULL_DISK_CAUSES, r"\d+ requested and \d+ written", "No usable temporary directory"])
)


@contextmanager
def translate_full_disk_errors(path: str | Path) -> Iterator[None]:
    """Raise `WriteError` for `path` if the block fails because of a full disk, a quota or a file size limit.

    polars, safetensors, h5py and xgboost raise their own types, with the system's message in the text.
    """
    try:
        yield
    except PlatewiseError:
        raise
    except Exception as error:
        if not (match := _FULL_DISK_PATTERN.search(str(error))):
            raise
        raise WriteError.from_cause(path, match[0], "Free disk space, and run the command again.") from None


@contextmanager
def translate_os_errors(path: Path) -> Iterator[None]:
    """Raise `WriteError` for `path` on a full disk or any `OSError`, in a block that only writes output."""
    try:
        with translate_full_disk_errors(path):
            yield
    except WriteError:
        raise
    except OSError as error:
        cause = error.strerror or str(error)
        raise WriteError.from_cause(path, cause, "Check its permissions, or choose another --out.") from None
