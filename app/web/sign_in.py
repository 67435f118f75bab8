"""Signing in to the dashboard with an API key."""

import re

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from app.http.dependencies import Config, Db, Form
from app.http.middleware import COOKIE, SIGN_IN, SIGN_OUT
from app.services import keys
from app.web.rendering import address, page

router = APIRouter()
_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


def to_sign_in(request: Request) -> Response:
    """Sends a browser to the form, and from there back to where it was going."""
    query = request.scope["query_string"].decode("latin-1")
    wanted = request.scope["path"] + (f"?{query}" if query else "")
    if request.method != "POST":
        return RedirectResponse(address(SIGN_IN, next=wanted), 303)
    # The review is the one page whose form posts to the page's own address.
    back = wanted if request.scope["path"].endswith("/review") else "/"
    return RedirectResponse(address(SIGN_IN, next=back, unsaved=1), 303)


def just_signed_in(request: Request) -> bool:
    """A file as the answer would leave the sign-in form on the screen, as if it had failed."""
    return request.headers.get("referer", "").partition("?")[0].split("/")[3:] == [SIGN_IN[1:]]


@router.get(SIGN_IN)
def sign_in_page(
    request: Request, settings: Config, next: str = "/", unsaved: bool = False
) -> Response:
    """The form is posted to this address, and so takes `next` along."""
    if not settings.needs_keys:
        return RedirectResponse("/", 303)
    return page(request, "sign_in.html", refused=False, unsaved=unsaved)


@router.post(SIGN_IN)
def sign_in(request: Request, database: Db, form: Form, next: str = "/") -> Response:
    with database.begin() as session:
        if (holder := keys.holder_of_key(session, form.get("key", ""))) is None:
            return page(request, "sign_in.html", 401, refused=True, unsaved=False)
        secret = keys.sign_in(session, holder)
    response = RedirectResponse(next if _OWN_PATH.fullmatch(next) else "/", 303)
    over_tls = "https" in (request.scope["scheme"], request.headers.get("x-forwarded-proto"))
    lasts = int(keys.SIGN_IN_LASTS.total_seconds())
    response.set_cookie(COOKIE, secret, lasts, secure=over_tls, httponly=True, samesite="lax")
    return response


@router.post(SIGN_OUT)
def sign_out(request: Request, database: Db) -> Response:
    with database.begin() as session:
        keys.sign_out(session, request.cookies.get(COOKIE, ""))
    response = RedirectResponse(SIGN_IN, 303)
    response.delete_cookie(COOKIE)
    return response
