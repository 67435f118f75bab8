"""What every request passes before its route: the check of access, and the log."""

import logging
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from fastapi import HTTPException, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.db.database import UNAVAILABLE, Database
from app.services import keys
from app.settings import Settings, is_loopback

COOKIE = "flipgrade"
SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"
_READS = ("GET", "HEAD", "OPTIONS")
_OPEN = ("/healthz", "/readyz", SIGN_IN, SIGN_OUT)
_POLLED = ("/healthz", "/readyz", "/metrics")
_events = logging.getLogger("app.events")


class Access:
    """Decides who may make a request, before any route sees it or any of its body is read.

    It sets `request.state.holder`: None where no key was needed, or none was shown.
    `request.state.may_write` tells a page whether to offer what would change something.
    """

    def __init__(
        self,
        app: ASGIApp,
        database: Database,
        settings: Settings,
        refuse: Callable[[Request, Exception], Response],
    ) -> None:
        self._app, self._database, self._refuse = app, database, refuse
        self._needs_keys = settings.needs_keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope)
        request.state.holder, request.state.may_write = None, not self._needs_keys
        try:
            await self._admit(request)
        except (HTTPException, *UNAVAILABLE) as error:
            return await self._refuse(request, error)(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _admit(self, request: Request) -> None:
        # With keys there is nothing to gain by pointing a name at us: cookies stay with theirs.
        if not self._needs_keys:
            _check_host(request)
        if request.method not in _READS:
            _check_same_site(request)
        path = request.scope["path"]
        if not self._needs_keys or path.startswith("/static/"):
            return
        try:
            request.state.holder = holder = await run_in_threadpool(self._holder, request)
        except UNAVAILABLE:
            if path not in _OPEN:
                raise
        if path in _OPEN:
            return
        if holder is None:
            raise HTTPException(
                401,
                "The API key is missing, wrong or revoked; make one with `graders keys create`, "
                "and pass it as --api-key, GRADERS_API_KEY or an Authorization: Bearer header.",
                {"WWW-Authenticate": 'Bearer realm="flipgrade"'},
            )
        request.state.may_write = holder.scope == keys.Scope.WRITE
        if request.method not in _READS and not request.state.may_write:
            raise HTTPException(403, "This key may only read; use one made with --scope write.")

    def _holder(self, request: Request) -> keys.Holder | None:
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        key = secret if scheme.lower() == "bearer" else request.headers.get("x-api-key")
        cookie = request.cookies.get(COOKIE)
        if not key and not cookie:
            return None
        with self._database.begin() as session:
            if key:
                return keys.holder_of_key(session, key)
            return keys.holder_of_sign_in(session, cookie or "")


def _check_host(request: Request) -> None:
    host = request.headers.get("host", "")
    try:
        name = "" if "@" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        name = ""
    if not is_loopback(name or ""):
        raise HTTPException(
            403,
            f'The Host header is "{host[:80]}", and this service answers only as localhost; use '
            "127.0.0.1, or set GRADERS_REQUIRE_KEYS=1 to serve it under another name.",
        )


def _check_same_site(request: Request) -> None:
    """Browsers say where a request comes from. Other clients send neither header."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        own = site in ("same-origin", "none")
    else:
        host = request.headers.get("host", "").lower()
        own = origin is None or origin.lower().partition("://")[2] == host
    if not own:
        raise HTTPException(
            403, "A page of another site may not write here; use the dashboard or a script."
        )


class RequestLog:
    """Logs each request: never its query, headers or body, any of which may hold a secret."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, status = time.perf_counter(), 500

        async def noting_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self._app(scope, receive, noting_status)
        finally:
            if scope["type"] == "http" and (status >= 400 or scope["path"] not in _POLLED):
                holder = scope.get("state", {}).get("holder")
                facts = {
                    "method": scope["method"],
                    "path": scope["path"][:500],
                    "status": status,
                    "seconds": round(time.perf_counter() - started, 4),
                    "key_name": holder and holder.name,
                }
                _events.info("request", extra=facts)
