"""What every request must pass: the host, the origin, the token, and the limits on rate and size."""

import hmac
import ipaddress
import time
from collections.abc import Collection
from urllib.parse import urlencode

from starlette.datastructures import URL
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MAX_BODY_BYTES, MAX_SCORED_BYTES = 2**16, 2**26
# Requests a second, and how many may come at once: with the token, and without.
RATE, STRANGERS_RATE = (1000, 3000), (10, 100)
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; "
        b"form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


def derived(token: str, purpose: str) -> str:
    """So that the token itself is in no cookie and on no page."""
    return hmac.new(token.encode(), purpose.encode(), "sha256").hexdigest()


def is_same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


class _Bucket:
    def __init__(self, per_s: float, most: float) -> None:
        self._per_s, self._most, self._left, self._at_s = per_s, most, most, time.monotonic()

    def take(self) -> bool:
        now_s = time.monotonic()
        self._left, self._at_s = min(self._left + (now_s - self._at_s) * self._per_s, self._most), now_s
        if has_room := self._left >= 1:
            self._left -= 1
        return has_room


class Guard:
    def __init__(self, app: ASGIApp, token: str, host_names: Collection[str]) -> None:
        self._app, self._token = app, token
        self._host_names = {"localhost", *map(str.lower, host_names)}
        self._session = derived(token, "session")
        # Cookies are shared between ports, so each console needs a name of its own.
        self._cookie = f"flowwarden-{derived(token, 'cookie')[:8]}"
        # Apart, so that strangers cannot use up the owner's share.
        self._buckets = {True: _Bucket(*RATE), False: _Bucket(*STRANGERS_RATE)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        most_bytes = MAX_SCORED_BYTES if scope["path"] == "/v1/score" else MAX_BODY_BYTES
        received_bytes = 0

        async def limited_receive() -> Message:
            nonlocal received_bytes
            received_bytes += len((message := await receive()).get("body", b""))
            if received_bytes > most_bytes:
                raise HTTPException(413, f"the body is larger than {most_bytes:,} bytes, which is the limit")
            return message

        async def send_with_headers(message: Message) -> None:
            await send({**message, "headers": [*message["headers"], *_HEADERS]} if "headers" in message else message)

        answer = self._answer(HTTPConnection(scope), most_bytes)
        await (answer or self._app)(scope, limited_receive, send_with_headers)

    def _answer(self, request: HTTPConnection, most_bytes: int) -> Response | None:
        """A refusal, or the reply to the link with the token. None lets the request through."""
        headers, path, is_reading = (
            request.headers,
            request.scope["path"],
            request.scope.get("method") in ("GET", "HEAD"),
        )
        scheme, _, bearer = headers.get("authorization", "").partition(" ")
        has_bearer = scheme.lower() == "bearer" and is_same(bearer.strip(), self._token)
        has_link = is_reading and is_same(request.query_params.get("token", ""), self._token)
        # A browser sends its cookie unasked, so only pages, whose forms prove their origin, may change things with it.
        has_cookie = is_same(request.cookies.get(self._cookie, ""), self._session) and (
            is_reading or not path.startswith("/v1/")
        )
        is_known, host = has_bearer or has_link or has_cookie, headers.get("host", "")
        if not self._buckets[is_known].take():
            return _refusal(429, "too many requests; try again in a second", {"Retry-After": "1"})
        if not self._is_ours(host):
            return _refusal(400, "this host name is not ours; name it with --allow-host")
        is_foreign = headers.get("origin", f"http://{host}") not in (f"http://{host}", f"https://{host}")
        if is_foreign or (not is_reading and headers.get("sec-fetch-site", "none") not in ("same-origin", "none")):
            return _refusal(403, "requests from other sites are refused")
        if not is_known and path != "/health":
            message = "open the link that flowwarden serve printed, or send its token as a bearer token"
            return _refusal(401, message, {"WWW-Authenticate": "Bearer"})
        if (length := headers.get("content-length", "")).isdecimal() and (len(length) > 12 or int(length) > most_bytes):
            return _refusal(413, f"the body is larger than {most_bytes:,} bytes, which is the limit")
        if not has_link:
            return None
        rest = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
        reply = RedirectResponse(str(URL(path="/" + path.lstrip("/\\"), query=rest)), 303)
        # Lax, since the link is opened from elsewhere. No GET changes anything.
        reply.set_cookie(
            self._cookie, self._session, httponly=True, samesite="lax", secure=request.scope["scheme"] == "https"
        )
        return reply

    def _is_ours(self, host: str) -> bool:
        """Another site can point its own name at us, but not an address."""
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        try:
            return name.lower() in self._host_names or bool(ipaddress.ip_address(name))
        except ValueError:
            return False


def _refusal(status: int, message: str, headers: dict[str, str] | None = None) -> Response:
    return JSONResponse({"detail": message}, status, headers)
