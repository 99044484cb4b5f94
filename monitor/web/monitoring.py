"""Endpoints for a hospital's monitoring."""

from hmac import compare_digest

from flask import Blueprint, Response, g, request
from prometheus_client import CONTENT_TYPE_LATEST

from monitor.config.base import read_secret
from monitor.health import all_problems
from monitor.service.status import metrics, read_status
from monitor.store.database import StoreError
from monitor.web.pages import current_site

routes = Blueprint("monitoring", __name__)


@routes.get("/healthz")
def healthz() -> Response:
    site = current_site()
    try:
        with site.store.read() as db:
            failing = bool(all_problems(db, site))
    except StoreError:
        failing = True
    return Response("failing\n" if failing else "ok\n", 503 if failing else 200, mimetype="text/plain")


def _has_token() -> bool:
    web = current_site().config.web
    given = request.authorization and request.authorization.token
    token = given and read_secret(web.metrics_token_env, web.metrics_token_file)
    return bool(given and token and compare_digest(given.encode(), token.strip().encode()))


@routes.get("/metrics")
def prometheus() -> Response:
    """Behind a proxy every request comes from loopback, so the caller's address earns no trust."""
    if not (g.account or _has_token()):
        return Response("A login or a bearer token is needed.\n", 401, {"WWW-Authenticate": "Bearer"}, "text/plain")
    return Response(metrics(read_status(current_site())), content_type=CONTENT_TYPE_LATEST)
