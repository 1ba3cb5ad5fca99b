"""Separating the credentials of a URL from the part that may be logged or stored."""

import re
from typing import NamedTuple

# The second alternative accepts a password with an unescaped "/", "?", "#" or space, but not a port.
_USER_INFO = r"[^\s/?#]*(?=@)|[^\s/?#:\[]*:(?!\d+\b|[\s/])[^\n@]*(?:@[^\s/?#]*)?(?=@)"
_SCHEME_END = r"://|https?:/(?!/)"  # `pathlib.Path` removes the second slash

_URL = re.compile(rf"(.*?://)(?:({_USER_INFO})@)?([^?]*)\??(.*)", re.DOTALL)
_USER_INFO_IN_TEXT = re.compile(rf"({_SCHEME_END})(?:{_USER_INFO})@")
_QUERY_IN_TEXT = re.compile(rf"""((?:{_SCHEME_END})[^?\n]*)\?\S+?(?=[.,:;)'">]*(?:\s|$))""")


class UrlParts(NamedTuple):
    """The parts of a URL as they were written, without their delimiters."""

    public_url: str
    """The scheme, host and path."""
    user_info: str
    query: str


def split_url(url: str) -> UrlParts:
    """Split `url`. Unlike `urllib.parse.urlsplit`, accept reserved characters in the password and query."""
    match = _URL.fullmatch(url)
    return UrlParts(match[1] + match[3], match[2] or "", match[4]) if match else UrlParts(url, "", "")


def join_url(public_url: str, user_info: str, query: str) -> str:
    """Return the URL that `split_url` splits into these parts."""
    url = public_url.replace("://", f"://{user_info}@", 1) if user_info else public_url
    return f"{url}?{query}" if query else url


def redact_urls(text: str) -> str:
    """Return `text` without the user name, password and query of any URL in it."""
    return _QUERY_IN_TEXT.sub(r"\1", _USER_INFO_IN_TEXT.sub(r"\1", text))
