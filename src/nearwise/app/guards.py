"""Who may reach a server, and how much they may send: the address, token, Host, Origin and size.

A page on another site can make a browser send requests to this machine, which Origin and
Sec-Fetch-Site give away. It can also point its own name at this machine (DNS rebinding), which
Host gives away.
"""

import hmac
import ipaddress
import os
import re
import socket
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec
import uvicorn
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from nearwise.errors import InputError
from nearwise.params import invalid

_MAX_CONNECTIONS = 256  # each may hold a request's body, so this bounds the memory
_SHUTDOWN_SECONDS = 5
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:]+))(?::[0-9]+)?")
# No answer may be framed, taken for another type or cached, and a page loads only its own files.
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"content-security-policy", b"default-src 'self'; frame-ancestors 'none'"),
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"same-origin"),
]


@dataclass(frozen=True)
class Access:
    """Where a server listens, and the token that it asks for. An unsafe pair is refused."""

    host: str = "127.0.0.1"
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.token is not None and not re.fullmatch(r"[!-~]+", self.token):
            raise InputError("A token must be ASCII letters, digits or signs, with no spaces.")
        if self.token is None and not is_loopback(self.host):
            raise InputError(
                f"Other machines could reach {self.host!r}, so it needs a token. Put a long "
                "random one in the environment variable NEARWISE_TOKEN."
            )

    def url(self, listener: socket.socket) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"http://{host}:{listener.getsockname()[1]}"


@lru_cache(maxsize=64)
def is_loopback(host: str) -> bool:
    """Whether a name or an address surely means this machine. No name is looked up."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def json_response(content: Any, status: int = 200, headers: Mapping | None = None) -> Response:
    """Strict JSON, in which an undefined or infinite number is null."""
    return Response(msgspec.json.encode(content), status, headers, "application/json")


def refusal(error: HTTPException) -> Response:
    return json_response({"error": error.detail}, error.status_code, error.headers)


async def decoded(request: Request, decoder: Any, max_bytes: int, remedy: str) -> Any:
    """A JSON body, of the decoder's type. `remedy` is for one that has another shape."""
    if request.headers.get("content-type", "").partition(";")[0].strip() != "application/json":
        raise HTTPException(415, "Send JSON, with the header 'Content-Type: application/json'.")
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            _check_size(len(body), max_bytes)
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise HTTPException(422, f"{error}. {remedy}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, ClientDisconnect) as error:
        raise HTTPException(400, f"The body cannot be read as JSON: {error}") from None


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise HTTPException(
            413, f"A request may have up to {max_bytes:,} bytes. Send less at a time."
        )


class Guard:
    """ASGI middleware that applies every rule. The `public` paths need no token.

    The token is a header's or, `in_link`, the first part of the path.
    A body that passes `max_bytes` while it is read raises HTTPException in its reader.
    """

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        max_bytes: int,
        public: Collection[str] = (),
        in_link: bool = False,
    ) -> None:
        self._app, self._access, self._max_bytes, self._public = app, access, max_bytes, public
        self._in_link = in_link

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            _check_size(received, self._max_bytes)
            return message

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = dict(message["headers"])
                message["headers"] = [
                    *message["headers"],
                    *(h for h in _HEADERS if h[0] not in own),
                ]
            await send(message)

        app = self._app
        try:
            headers = {name: value.decode("latin-1") for name, value in scope["headers"]}
            self._check_site(headers)
            if self._in_link:
                self._check_link(scope["path"], self._access.token or "")
            elif self._access.token and scope["path"] not in self._public:
                self._check_token(headers.get(b"authorization", ""), self._access.token)
            _check_size(int(headers.get(b"content-length", 0)), self._max_bytes)
        except HTTPException as error:
            app = refusal(error)
        await app(scope, receive_within_limit, send_with_headers)

    def _check_site(self, headers: dict[bytes, str]) -> None:
        host = headers.get(b"host", "").lower()
        # Elsewhere the server's names are unknown, and the token keeps other sites out.
        if is_loopback(self._access.host):
            found = _HOST.fullmatch(host)
            if not (found and is_loopback(found[1] or found[2])):
                raise HTTPException(403, "The Host must be this machine. Use localhost.")
        origin = headers.get(b"origin")
        is_own = origin is None or origin.lower() in (f"http://{host}", f"https://{host}")
        if not is_own or headers.get(b"sec-fetch-site", "none") not in ("none", "same-origin"):
            raise HTTPException(403, "Another web site's page may not use this server.")

    @staticmethod
    def _check_token(authorization: str, token: str) -> None:
        scheme, _, given = authorization.partition(" ")
        if not (scheme.lower() == "bearer" and hmac.compare_digest(given.encode(), token.encode())):
            raise HTTPException(
                401,
                "The token is missing or wrong. Send it as 'Authorization: Bearer TOKEN'.",
                {"WWW-Authenticate": "Bearer"},
            )

    @staticmethod
    def _check_link(path: str, token: str) -> None:
        if not hmac.compare_digest(path[1:].partition("/")[0].encode(), token.encode()):
            raise HTTPException(
                401, "The token is missing or wrong. Open the whole link that nearwise app printed."
            )


def listen(access: Access, port: int) -> socket.socket:
    """A socket that already queues connections. Port 0 is any free one."""
    if not 0 <= port < 2**16:
        raise invalid("port", port, "from 0 to 65535")
    host = "127.0.0.1" if access.host == "localhost" else access.host
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        code = error.errno or 0  # negative if the name is unknown
        reason = os.strerror(code) if code > 0 else "there is no such address"
        raise InputError(
            f"Cannot listen on port {port} of {access.host}: {reason}. Choose another."
        ) from None
    # Connections inherit this. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def server(app: ASGIApp) -> uvicorn.Server:
    """It speaks only HTTP, trusts no proxy's headers, and logs no request."""
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        access_log=False,
        log_level="warning",
        limit_concurrency=_MAX_CONNECTIONS,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    return uvicorn.Server(config)


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    server(app).run([listener])
