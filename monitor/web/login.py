"""The gate: nothing passes without a login, except the login form and the two endpoints for monitoring."""

import re
import secrets
import threading
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from flask import Blueprint, abort, current_app, g, redirect, request, session, url_for
from flask.typing import ResponseReturnValue

from monitor.errors import UserError, log
from monitor.site import Site
from monitor.store import accounts
from monitor.store.accounts import Account
from monitor.web.pages import current_site, page

MAX_ATTEMPTS = 5
ATTEMPTS_WITHIN = timedelta(minutes=15)
LONGEST_SESSION = timedelta(hours=12)
routes = Blueprint("login", __name__)
OWN_GUARDS = ("login.log_in", "monitoring.healthz", "monitoring.prometheus")


class WrongLogin(UserError):
    """Says nothing of whether the name exists."""


class TooManyAttempts(WrongLogin):
    pass


@dataclass
class Session:
    name: str
    password_hash: str
    started_at: datetime
    used_at: datetime


class Sessions:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._lock = threading.Lock()
        self._open: dict[str, Session] = {}
        self._attempts: list[tuple[datetime, str]] = []

    @cached_property
    def _nobodys_hash(self) -> str:
        """Checked for an unknown name, so that it takes as long to refuse as a known one."""
        return accounts.hash_password(secrets.token_urlsafe())

    def _account(self, name: str) -> Account | None:
        with self._site.store.read() as db:
            return accounts.find(db, name)

    def _count_attempt(self, target: str, now: datetime) -> None:
        """Counted before the password is checked, so that attempts made together gain nothing."""
        with self._lock:
            self._attempts = [(at, tried) for at, tried in self._attempts if now - at < ATTEMPTS_WITHIN]
            if sum(tried == target for _, tried in self._attempts) >= MAX_ATTEMPTS:
                raise TooManyAttempts("Too many wrong passwords for that name. Try again in 15 minutes.")
            self._attempts.append((now, target))

    def _is_live(self, session: Session, now: datetime) -> bool:
        idle = timedelta(minutes=self._site.config.web.idle_minutes)
        return now - session.used_at < idle and now - session.started_at < LONGEST_SESSION

    def log_in(self, name: str, password: str) -> str:
        """Return the new session's token."""
        name, now = name[: 2 * accounts.MAX_NAME], self._site.clock()
        account, nobodys = self._account(name), self._nobodys_hash
        # Attempts count against the hash, so a new password lifts a block.
        target = account.password_hash if account else f"unknown {accounts.name_key(name)}"
        self._count_attempt(target, now)
        if not accounts.password_fits(account.password_hash if account else nobodys, password) or not account:
            raise WrongLogin("That name and password do not match.")
        token = secrets.token_urlsafe()
        with self._lock:
            self._attempts = [(at, tried) for at, tried in self._attempts if tried != target]
            self._open = {key: session for key, session in self._open.items() if self._is_live(session, now)}
            self._open[token] = Session(account.name, account.password_hash, now, now)
        return token

    def log_out(self, token: str) -> None:
        with self._lock:
            self._open.pop(token, None)

    def account_of(self, token: str) -> Account | None:
        """Read afresh, so that a new role, a new password or a removal holds at once."""
        session, now = self._open.get(token), self._site.clock()
        if session is None or not self._is_live(session, now):
            return None
        account = self._account(session.name)
        if account is None or account.password_hash != session.password_hash:
            return None
        session.used_at = now
        return account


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
