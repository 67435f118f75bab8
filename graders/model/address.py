"""Where a model server is, from what people write."""

import os
from ipaddress import ip_address

import httpx

_OLLAMA_PORT = 11434
_LOOPBACK = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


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
    return f"{scheme or 'http'}://{f'[{host}]' if ':' in host else host}:{number}/{path}".rstrip(
        "/"
    )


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
