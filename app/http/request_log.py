"""Logs each request: never its query, headers or body, any of which may hold a secret."""

import logging
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLLED = ("/healthz", "/readyz", "/metrics")
_events = logging.getLogger("app.events")


class RequestLog:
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
