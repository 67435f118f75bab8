"""Where a model's server is, and HTTP to it: waits out a busy one, and keeps the key secret."""

import json
import math
import os
import re
import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import lru_cache
from ipaddress import ip_address
from typing import Any
from urllib.parse import quote

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

from graders.errors import ModelError, ModelSetupError, ModelUnavailableError
from graders.model.protocol import storable

_OLLAMA_PORT = 11434
_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
_BUSY = (408, 429, 502, 503, 529)
_TRIES, _TRIES_WHEN_LIMITED = 3, 8
_SIGN_OF_LIFE_SECONDS = 30.0
_LISTING_SECONDS = 10.0
_OVERFLOW = re.compile(r"context.(length|size|window)|too (long|large|many tokens)", re.I)
_parsed = lru_cache(httpx.URL)


class RejectedError(ModelError):
    """An error status that does not tell whether the request or the server is at fault."""

    def __init__(self, server: str, status: int, cause: str) -> None:
        self.status, self.cause = status, cause
        self.overflow = status == 413 or (status in (400, 422) and bool(_OVERFLOW.search(cause)))
        self.lasting = self.overflow
        what = "The prompt overflows the model's context" if self.overflow else f"{server} failed"
        super().__init__(f"{what} ({status}: {cause}).")


class TimedOutError(ModelError):
    pass


class _TransientError(ModelUnavailableError):
    def __init__(self, message: str, *, limited: bool = False) -> None:
        super().__init__(message)
        self.limited = limited


class Server:
    def __init__(
        self, kind: str, url: str, flag: str, timeout: float, api_key: str | None = None
    ) -> None:
        """`kind` is what messages call the server, and `flag` the option that gives its URL."""
        self.url, self._kind, self._flag, self._timeout = url, kind, flag, timeout
        self._key = api_key
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {api_key}"} if api_key else None,
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
        )
        self._retrying = Retrying(
            retry=retry_if_exception_type(_TransientError),
            wait=wait_random_exponential(multiplier=0.25, min=0.1, max=8),
            stop=self._given_up,
            reraise=True,
        )
        self._not_before = self._answered_at = -math.inf

    def __str__(self) -> str:
        return f"{self._kind} at {re.sub('(?<=://)[^/]*@', '', self.url)}"

    def close(self) -> None:
        self._http.close()

    def get(self, url: str) -> Any:
        """The JSON at a URL of this server. None where it has no such page."""
        try:
            return json.loads(self._retrying(self._send, url, None, _LISTING_SECONDS))
        except TimedOutError:
            raise self._unreachable("timed out") from None
        except RejectedError as error:
            if error.status >= 500:
                raise ModelUnavailableError(str(error)) from None
        except ValueError:
            pass
        return None

    def post(self, path: str, body: dict[str, Any]) -> str:
        text = self._retrying(self._send, self.url + path, body, self._timeout)
        self._answered_at = time.monotonic()
        return text

    def _given_up(self, state: RetryCallState) -> bool:
        error = state.outcome and state.outcome.exception()
        if not (isinstance(error, _TransientError) and error.limited):
            return state.attempt_number >= _TRIES
        # While other calls get through, this one only has to wait for its turn.
        silent = time.monotonic() - self._answered_at > _SIGN_OF_LIFE_SECONDS
        overdue = (state.seconds_since_start or 0) > self._timeout
        return overdue or (silent and state.attempt_number >= _TRIES_WHEN_LIMITED)

    def _send(self, url: str, body: dict[str, Any] | None, timeout: float) -> str:
        # Retry-After speaks for the server, so it holds back every thread.
        while (pause := self._not_before - time.monotonic()) > 0:
            if pause > self._timeout:
                raise ModelUnavailableError(f"{self} is busy, and asks for a long wait.")
            time.sleep(pause)
        try:
            # `Client.request` would merge these with its defaults, which costs CPU time.
            request = httpx.Request(
                "GET" if body is None else "POST",
                _parsed(url),
                headers=self._http.headers,
                cookies=self._http.cookies,
                json=body,
                extensions={"timeout": httpx.Timeout(timeout, connect=5.0).as_dict()},
            )
            response = self._http.send(request)
        except (httpx.ReadTimeout, httpx.WriteTimeout) as error:
            raise TimedOutError(f"The model timed out after {timeout:g} seconds.") from error
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise self._unreachable(self._without_key(str(error))) from None
        status, text = response.status_code, self._without_key(response.text)
        if response.is_success:
            return text
        if status in (401, 402, 403, 407):
            # The body is left out, since some servers quote a part of the key.
            fix = "GRADERS_OPENAI_API_KEY" if self._flag == "--openai-url" else self._flag
            what = "refuses the key" if self._key else "wants a key"
            raise ModelSetupError(f"{self} {what} ({status}); set {fix} to one that it takes.")
        cause = storable(" ".join(text.split())[:300])
        if status not in _BUSY:
            raise RejectedError(str(self), status, cause)
        if wait := retry_after(response.headers.get("Retry-After", "")):
            self._not_before = max(self._not_before, time.monotonic() + wait)
        raise _TransientError(f"{self} is busy ({status}: {cause}).", limited=status == 429)

    def _unreachable(self, cause: str) -> _TransientError:
        return _TransientError(f"{self} does not answer ({cause}); start it, or fix {self._flag}.")

    def _without_key(self, text: str) -> str:
        if not (key := self._key):
            return text
        if len(key) < 8:
            # A placeholder such as "no" or "token" is also a word of ordinary replies.
            return re.sub(rf"(?i)((?:bearer|key)\W{{1,4}}){re.escape(key)}\b", r"\1***", text)
        escaped = json.dumps(key)[1:-1]
        for form in (key, escaped, escaped.replace("/", r"\/"), quote(key, safe="")):
            text = text.replace(form, "***")
        return text


def retry_after(header: str) -> float:
    """The seconds that the header asks for, as a number or as a date. 0 where it is neither."""
    try:
        seconds = float(header)
    except ValueError:
        try:
            moment = parsedate_to_datetime(header)
        except (ValueError, OverflowError):
            return 0.0
        seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return seconds if 0 < seconds < math.inf else 0.0


def ollama_address() -> str:
    """The URL that OLLAMA_HOST stands for. Scheme, host, port and path are each optional."""
    text = os.environ.get("OLLAMA_HOST", "").strip().strip("\"'").strip()
    scheme, _, rest = text.rpartition("://")
    if text == "ollama.com":
        scheme = "https"
    usual = {"http": 80, "https": 443}.get(scheme, _OLLAMA_PORT)
    authority, _, path = rest.partition("/")
    host, colon, port = authority.rpartition(":")
    if not colon or _is_ip(authority.strip("[]")):
        host, port = authority, ""
    host = host.strip("[]")
    host = _LOOPBACK.get(host, host)
    number = int(port) if port.isdecimal() and int(port) <= 65535 else usual
    host = f"[{host}]" if ":" in host else host
    return f"{scheme or 'http'}://{host}:{number}/{path}".rstrip("/")


def _is_ip(text: str) -> bool:
    try:
        ip_address(text)
    except ValueError:
        return False
    return True


def openai_address(url: str) -> str:
    """Raises a `ValueError` with cause and fix. It never quotes the URL, which may hold a key."""
    url = url.strip()
    try:
        parsed = httpx.URL(url if "://" in url else f"http://{url}")
    except httpx.InvalidURL:
        parsed = httpx.URL()
    known = parsed.scheme in ("http", "https") and 0 <= (parsed.port or 0) <= 65535
    if not (known and parsed.host) or "%" in parsed.host:
        raise ValueError("is not an HTTP URL; use one such as http://HOST:PORT/v1")
    if parsed.userinfo or parsed.query or parsed.fragment:
        raise ValueError(
            "has a password or a query; end it in /v1, and put the key in GRADERS_OPENAI_API_KEY"
        )
    return str(parsed).rstrip("/")
