"""Who is at the review page: the key, or without keys the browser and the name typed into it."""

import re
import secrets
from collections.abc import Mapping
from urllib.parse import quote, unquote

from fastapi import Request, Response

from app.services.review.roster import Reviewer

_SEAT, _NAME = "flipgrade_seat", "flipgrade_reviewer"
_BROWSER = re.compile(r"browser-[0-9a-f]{32}")
_LONGEST_NAME = 100
_YEAR = 365 * 24 * 3600


def reviewer_of(request: Request, form: Mapping[str, str] | None = None) -> Reviewer:
    """No name is ever taken from the address, which people share."""
    if holder := request.state.holder:
        return Reviewer(holder.name, f"key-{holder.name}")
    typed = unquote(request.cookies.get(_NAME, "")) if form is None else form.get("reviewer", "")
    seat = request.cookies.get(_SEAT, "")
    if not _BROWSER.fullmatch(seat):
        seat = f"browser-{secrets.token_hex(16)}"
    return Reviewer(typed.strip()[:_LONGEST_NAME] or None, seat)


def remember(request: Request, response: Response, who: Reviewer) -> None:
    if not request.state.holder:
        response.set_cookie(_SEAT, who.seat, _YEAR, httponly=True, samesite="lax")
        if request.method == "POST":
            response.set_cookie(_NAME, quote(who.name or "", safe=""), _YEAR, samesite="lax")
