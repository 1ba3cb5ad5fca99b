"""Read access to a directory or URL. Only "not found" means that a file is absent; other errors propagate.

zarr's stores are not used for reading: they have no retries or modification times, and their event loop would
make opening a large plate several times slower.
"""

import functools
import json
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, override

from .._utils.files import map_reads
from .._utils.urls import join_url, redact_urls, split_url
from ..errors import InputError, require_extra
from . import limits

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

type JsonObject = dict[str, Any]
type _FileInfo = dict[str, object]

RETRY_DELAYS = (0.1, 0.5, 2.0, 8.0)
"""The seconds to wait before each retry of a remote request."""
REMOTE_THREAD_COUNT = 16
_NOT_FOUND_ERRORS = (FileNotFoundError, NotADirectoryError)
_STAMP_FIELDS = ("size", "ETag", "etag", "Last-Modified", "mtime", "created")

_parse_cached_json = functools.lru_cache(maxsize=256)(json.loads)  # most images have equal metadata


@dataclass(frozen=True, slots=True)
class Store:
    """A local directory. Paths are joined as strings, since pathlib would double the time to open a plate."""

    root: str
    """The absolute path, or the URL without credentials. It may be logged and stored."""

    def get_location(self, name: str = "") -> str:
        """Return the location of the root or of a child for `open_store`. It includes any credentials."""
        return f"{self.root}/{name}" if name else self.root

    def read_bytes(self, key: str, start: int | None = None, end: int | None = None) -> bytes | None:
        """Return the slice ``[start:end]`` of a file's content, or None if the file is absent."""
        try:
            descriptor = os.open(f"{self.root}/{key}", os.O_RDONLY)
        except _NOT_FOUND_ERRORS:
            return None
        try:
            first, last, _ = slice(start, end).indices(os.fstat(descriptor).st_size)
            return os.pread(descriptor, last - first, first)
        finally:
            os.close(descriptor)

    def read_stamps(self, directory: str, keys: Sequence[str]) -> list[str | None]:
        """Return for each file a string that changes when the file does, or None if the file is absent."""
        stamps: list[str | None] = []
        for key in keys:
            try:
                status = os.stat(f"{self.root}/{directory}/{key}")  # noqa: PTH116
                stamps.append(f"{status.st_size} {status.st_mtime_ns}")
            except _NOT_FOUND_ERRORS:
                stamps.append(None)
        return stamps

    def list_directory(self, key: str) -> list[str]:
        """Return the sorted names in a directory, or no names if it is absent."""
        directory = Path(self.root, key)
        return sorted(child.name for child in directory.iterdir()) if directory.is_dir() else []

    def map_reads[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Apply a function that reads from the store to each item, in threads if the latency is high."""
        return map_reads(function, items)

    def read_metadata(self, key: str) -> bytes | None:
        """Return a file's content, or None if it is absent. The size limit for metadata applies."""
        data = self.read_bytes(key, 0, limits.MAX_METADATA_BYTES + 1)
        if data is not None and len(data) > limits.MAX_METADATA_BYTES:
            raise InputError(
                f"{self.root}/{key} is over the limit of {limits.MAX_METADATA_BYTES >> 20} MiB for metadata. "
                "Write it again without consolidated metadata or embedded data."
            )
        return data

    def read_json(self, key: str) -> JsonObject | None:
        """Return a JSON object, or None if the file is absent. The object is cached: do not modify it."""
        data = self.read_metadata(key)
        if data is None:
            return None
        try:
            document = _parse_cached_json(data) if len(data) < 2**16 else json.loads(data)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{self.root}/{key} is not valid JSON ({error}). Restore it.") from None
        if not isinstance(document, dict):
            raise InputError(f"{self.root}/{key} holds no JSON object. Restore it.")
        return document


@dataclass(frozen=True, slots=True)
class RemoteStore(Store):
    """A URL that fsspec can read."""

    user_info: str = field(default="", repr=False)
    query: str = field(default="", repr=False)

    @override
    def get_location(self, name: str = "") -> str:
        return join_url(super().get_location(name), self.user_info, self.query)

    @override
    def read_bytes(self, key: str, start: int | None = None, end: int | None = None) -> bytes | None:
        return self._request(key, functools.partial(_read_range, start=start, end=end))

    @override
    def read_stamps(self, directory: str, keys: Sequence[str]) -> list[str | None]:
        if self._is_http:  # a web server may not list directories
            infos = self.map_reads(lambda key: self._request(f"{directory}/{key}", _read_http_info), keys)
        else:
            listing = self._request(directory, _list_files) or {}
            infos = [listing.get(key) for key in keys]
        return [
            " ".join(str(info[f]) for f in _STAMP_FIELDS if f in info) if info else None for info in infos
        ]

    @override
    def list_directory(self, key: str) -> list[str]:
        paths = self._request(key, _list_children) or []
        if self._is_http:  # the links of an index page may repeat the query
            paths = [path.partition("?")[0] for path in paths]
        paths = [path.rstrip("/") for path in paths]
        return sorted({path.rpartition("/")[2] for path in paths if path != f"{self.root}/{key}".rstrip("/")})

    @override
    def map_reads[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        if len(items) < 2:
            return super().map_reads(function, items)
        with ThreadPoolExecutor(REMOTE_THREAD_COUNT) as pool:
            return list(pool.map(function, items))

    @property
    def _is_http(self) -> bool:
        return self.root.startswith("http")

    def _request[R](self, key: str, operation: Callable[..., R]) -> R | None:
        """Call ``operation(filesystem, path, **options)`` with retries. Return None if `key` is absent."""
        import fsspec

        options = {}
        if self._is_http and (self.user_info or self.query):
            from .http_credentials import build_credentials_middleware

            options["middlewares"] = [build_credentials_middleware(self.root, self.user_info, self.query)]
        try:
            if self._is_http:  # fsspec's retries would multiply those below
                fs, root = fsspec.url_to_fs(self.root, use_listings_cache=False, retries=0)
            else:
                fs, root = fsspec.url_to_fs(self.get_location(), use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(f"{self.root} cannot be opened: {redact_urls(str(error))}") from None
        delays = iter(RETRY_DELAYS)
        while True:
            try:
                return operation(fs, f"{root}/{key}", **options)
            except FileNotFoundError:
                return None
            except Exception as error:  # the exception types depend on the back end
                if type(error).__name__ == "NoCredentialsError":
                    raise OSError(
                        f"Could not read {self.root}: there are no AWS credentials. For a public bucket, set "
                        "FSSPEC_S3_ANON=true."
                    ) from error
                status = getattr(error, "status", 0)
                is_denied = isinstance(error, PermissionError) or status in (401, 403)
                if is_denied or (delay := next(delays, None)) is None:
                    cause = (
                        f"HTTP status {status}" if status else redact_urls(str(error)) or type(error).__name__
                    )
                    break
                time.sleep(delay)
        if is_denied and self._is_http:
            cause += ". Pass the plate's URL with a valid password or token, which platewise never stores."
        # Raised outside the handler, because the back end's exception holds the request and its credentials.
        raise OSError(f"Could not read {self.root}/{key}: {cause}")


def _read_range(
    fs: AbstractFileSystem, path: str, start: int | None, end: int | None, **options: object
) -> bytes:
    data: bytes
    try:
        data = fs.cat_file(path, start=start, end=end, **options)
    except ValueError:  # fsspec discards the response of a web server that ignores the Range header
        data = fs.cat_file(path, **options)[start:end]
    return data


def _list_children(fs: AbstractFileSystem, path: str, **options: object) -> list[str]:
    return list(fs.ls(f"{path.rstrip('/')}/", detail=False, **options))


def _list_files(fs: AbstractFileSystem, path: str) -> dict[str, _FileInfo]:
    return {name.removeprefix(f"{path}/"): info for name, info in fs.find(path, detail=True).items()}


def _read_http_info(fs: AbstractFileSystem, url: str, **options: object) -> _FileInfo:
    try:
        return dict(fs.info(url, **options))
    except FileNotFoundError as error:
        # fsspec reports every failure of this call as FileNotFoundError.
        if error.__cause__ is not None and getattr(error.__cause__, "status", None) != 404:
            raise error.__cause__ from None
        raise


def open_store(location: str | Path) -> Store:
    """Return the store at a path or URL."""
    text = str(location).removeprefix("file://")
    if "://" not in text:
        return Store(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100  symlinks are not resolved
    url, user_info, query = split_url(text)
    if text.startswith("s3://"):
        if user_info or query:
            raise InputError(
                f"The URL of {url} has a password or a query, which S3 does not accept. Remove it, and set "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
            )
        require_extra("s3fs", "s3", "A plate on S3")
    elif text.startswith("http"):
        require_extra("aiohttp", "http", "A plate on a web server")
    return RemoteStore(url.rstrip("/"), user_info, query)
