"""The models and rules in force, and the archived reports."""

import io
from datetime import date

from flask import Blueprint, Response, g, request, send_file

from monitor.findings.periods import read_date
from monitor.review import browse
from monitor.review.browse import ReportFilters
from monitor.store import chain
from monitor.store import reports as archived
from monitor.store import rules as archived_rules
from monitor.web.pages import Pager, current_site, page

routes = Blueprint("archive", __name__)


def _date(name: str) -> date | None:
    return read_date(request.args.get(name, ""), current_site().today())


@routes.get("/models")
def models() -> str:
    site, on = current_site(), _date("on")
    with site.store.read() as db:
        in_force, packs = browse.in_force(db, site, on)
    return page("models", on=on, models=in_force, packs=packs)


@routes.get("/rules/<number:version>")
def rules(version: int) -> str:
    with current_site().store.read() as db:
        return page("rules", pack=archived_rules.get(db, version))


@routes.get("/archive")
def reports() -> str:
    site = current_site()
    with site.store.read() as db:
        audiences = archived.audiences(db)
        asked = request.args.get("audience", "")
        filters = ReportFilters(asked if asked in audiences else "", _date("until"))
        before = browse.end_of(site, filters.until)
        pager = Pager.over(archived.count(db, filters.audience, before))
        listed = archived.newest_first(db, filters.audience, before, skip=pager.first, most=pager.last - pager.first)
        return page("archive", reports=listed, pager=pager, filters=filters, audiences=audiences, head=chain.head(db))


@routes.get("/archive/<number:number>")
def report(number: int) -> Response:
    site = current_site()
    with site.store.read() as db:
        name, body = browse.read_report(db, site, number)
    g.policy = "sandbox allow-modals"  # it runs no script, and can be printed
    return send_file(io.BytesIO(body), download_name=name, as_attachment=not name.endswith(".html"))
