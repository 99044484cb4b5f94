"""The review site as a WSGI application."""

import secrets

from flask import Flask, Response, g
from flask.typing import ResponseReturnValue
from flask_wtf.csrf import CSRFError, CSRFProtect
from werkzeug.exceptions import HTTPException
from werkzeug.routing import IntegerConverter

from monitor.errors import NotFound, UserError, log, safe_message
from monitor.site import Site
from monitor.store.database import StoreError
from monitor.web import browse, findings, login, monitoring, queue
from monitor.web.login import Sessions
from monitor.web.pages import page

MAX_REQUEST_BYTES = 500_000
POLICY = "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; base-uri 'none'; frame-ancestors 'none'"


class Number(IntegerConverter):
    """Small enough for the store's integer columns."""

    regex = r"[0-9]{1,9}"


def _start_request() -> None:
    g.nonce = secrets.token_urlsafe()


def _protect(response: Response) -> Response:
    own_script = f"script-src 'nonce-{g.nonce}'; form-action 'self'"
    response.headers["Content-Security-Policy"] = f"{POLICY}; {g.get('policy', own_script)}"
    response.headers["Cache-Control"] = "no-store"  # identifiers must not outlive the session on a shared computer
    response.headers["Referrer-Policy"] = "same-origin"
    response.headers["X-Content-Type-Options"] = "nosniff"
    return response


def _explain(error: Exception) -> ResponseReturnValue:
    """Flask's own handler would log a traceback, which can quote patient data."""
    if isinstance(error, CSRFError):
        status, message = 400, "This form has expired, so nothing was saved. Load its page again."
    elif isinstance(error, HTTPException):
        status, message = error.code or 500, error.description or ""
    elif isinstance(error, UserError) and not isinstance(error, StoreError):
        status, message = 404 if isinstance(error, NotFound) else 400, str(error)
    else:
        log.error("review site: %s", safe_message(error))
        status, message = 500, safe_message(error) if g.get("account") else "The service's log has the cause."
    try:
        return page("error", status=status, message=message), status
    except UserError as mistake:  # in the site's own templates
        return Response(str(mistake), 500, mimetype="text/plain")


def create_app(site: Site) -> Flask:
    web = site.config.web
    app = Flask(__name__, static_folder=None)
    app.config.update(
        SITE=site,
        SESSIONS=Sessions(site),
        SECRET_KEY=secrets.token_bytes(32),
        SESSION_COOKIE_NAME=f"dosewarden-{web.port}",  # cookies are shared by all of a host's ports
        SESSION_COOKIE_PATH=web.path or "/",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=web.public_url.startswith("https:"),
        WTF_CSRF_TIME_LIMIT=None,  # a token ends with its session
        MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES,
    )
    app.url_map.converters["number"] = Number
    app.before_request(_start_request)
    app.before_request(login.require_login)
    CSRFProtect(app)
    app.after_request(_protect)
    app.register_error_handler(Exception, _explain)
    for routes in (login.routes, monitoring.routes, queue.routes, findings.routes, *browse.ROUTES):
        app.register_blueprint(routes)
    return app
