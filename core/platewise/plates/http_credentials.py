"""Adding a URL's credentials to requests inside aiohttp, so that fsspec's logs and errors never have them."""

from urllib.parse import quote, unquote

from aiohttp import (
    ClientHandlerType,
    ClientMiddlewareType,
    ClientRequest,
    ClientResponse,
    encode_basic_auth,
)
from yarl import URL


def build_credentials_middleware(public_url: str, user_info: str, query: str) -> ClientMiddlewareType:
    """Return a middleware that adds `user_info` and `query` to each request to the origin of `public_url`."""

    async def add_credentials(request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        url, root = request.url, URL(public_url)
        if (url.scheme, url.host, url.port) == (root.scheme, root.host, root.port):  # false after a redirect
            if user_info:
                user, _, password = user_info.partition(":")
                request.headers["Authorization"] = encode_basic_auth(unquote(user), unquote(password))
            if query and not url.query_string:
                # Existing escapes are kept, because a signature may depend on them.
                request.url = URL(f"{url}?{quote(query, safe="%/?:@!$&'()*+,;=[]")}", encoded=True)
        return await handler(request)

    return add_credentials
