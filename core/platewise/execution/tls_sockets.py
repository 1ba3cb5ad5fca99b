"""A workaround for https://github.com/python/cpython/issues/148594. It is also a dask preload script.

When a TLS peer disconnects, `ssl` can leave the error in OpenSSL's queue for the thread, and then raises it
for the next read on any other connection. Under dask, a worker's exit would disconnect the client.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import override


class _ErrorClearingSocket(ssl.SSLSocket):
    @override
    def close(self) -> None:
        # tornado closes a socket directly after its error, and `wrap_bio` calls ERR_clear_error.
        self.context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=self.server_side)
        super().close()


def dask_setup(server: object) -> None:
    """Apply the workaround to all later TLS connections of this process."""
    ssl.SSLContext.sslsocket_class = _ErrorClearingSocket


@contextmanager
def isolate_tls_errors() -> Iterator[None]:
    """Apply the workaround to the TLS connections that are opened within the context."""
    original = ssl.SSLContext.sslsocket_class
    dask_setup(None)
    try:
        yield
    finally:
        ssl.SSLContext.sslsocket_class = original
