"""Distinguish the pages that platewise wrote from a user's HTML files."""

from pathlib import Path

PAGE_PREFIX = (
    '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
    '<meta http-equiv="Content-Security-Policy" content="default-src \'none\'; img-src data:; '
    "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n"
    '<link rel="icon" href="data:,">\n<title>'
)
"""The start of every page of every release. ``templates/page.html`` must keep it."""


def is_generated_page(path: Path) -> bool:
    """Return whether `path` is a page that any release of platewise wrote, even if truncated or empty.

    The result is False for a directory, and for a file that is missing or unreadable.
    """
    try:
        with path.open(encoding="utf-8", errors="replace") as file:
            return PAGE_PREFIX.startswith(file.read(len(PAGE_PREFIX)).rstrip("\0"))
    except OSError:
        return False
