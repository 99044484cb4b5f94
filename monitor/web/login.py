"""The gate: nothing passes without a login, except the login form and the two endpoints for monitoring."""

import re

from flask import Blueprint, abort, current_app, g, redirect, request, session, url_for
from flask.typing import ResponseReturnValue

from monitor.errors import log
from monitor.store import accounts
from monitor.web.pages import current_site, page
from monitor.web.sessions import Sessions, TooManyAttempts, WrongLogin

routes = Blueprint("login", __name__)
OWN_GUARDS = ("login.log_in", "monitoring.healthz", "monitoring.prometheus")


def _sessions() -> Sessions:
    sessions: Sessions = current_app.config["SESSIONS"]
    return sessions


def require_login() -> ResponseReturnValue | None:
    g.account = _sessions().account_of(session.get("token", ""))
    if g.account and request.endpoint == "login.log_in":  # as in the second of two tabs opened from an email
        return _onward()
    if request.endpoint in OWN_GUARDS:
        return None
    if g.account is None:
        return redirect(url_for("login.log_in", next=request.full_path.rstrip("?")), 303)
    if request.method == "POST" and request.endpoint != "login.log_out" and g.account.role != "reviewer":
        abort(403, "Your login can view findings, but not review them.")
    return None


def _onward() -> ResponseReturnValue:
    """Only to a page of this site."""
    wanted = request.args.get("next", "")
    own = re.fullmatch(r"(/\w[\w.-]*)*/?(\?[!-~]*)?", wanted, re.ASCII) and wanted.startswith("/")
    return redirect(request.script_root + (wanted if own else "/"), 303)


@routes.route("/login", methods=["GET", "POST"])
def log_in() -> ResponseReturnValue:
    error, status = "", 200
    if request.method == "POST":
        try:
            token = _sessions().log_in(request.form.get("name", ""), request.form.get("password", ""))
        except WrongLogin as refusal:
            error, status = str(refusal), 429 if isinstance(refusal, TooManyAttempts) else 401
            log.warning("review site: a login was refused")  # the name may be a password, typed in the wrong box
        else:
            session.clear()
            session["token"] = token
            return _onward()
    with current_site().store.read() as db:
        nobody = not accounts.everyone(db)
    return page("login", error=error, nobody=nobody), status


@routes.post("/logout")
def log_out() -> ResponseReturnValue:
    _sessions().log_out(session["token"])
    session.clear()
    return redirect(url_for("login.log_in"), 303)
