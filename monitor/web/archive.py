"""The models and rules in force, and the archived reports."""

import io
from datetime import date

from flask import Blueprint, Response, g, request, send_file

from monitor.review import browse as show_archive
from monitor.review.browse import ReportFilters
from monitor.review.submit import read_date
from monitor.store import chain, review_records
from monitor.web.pages import Pager, current_site, page

routes = Blueprint("archive", __name__)


def _date(name: str) -> date | None:
    site = current_site()
    return read_date(request.args.get(name, ""), site.local(site.clock()).date())


@routes.get("/models")
def models() -> str:
    site, on = current_site(), _date("on")
    with site.store.read() as db:
        in_force, packs = show_archive.in_force(db, site, on)
    return page("models", on=on, models=in_force, packs=packs)


@routes.get("/rules/<number:version>")
def rules(version: int) -> str:
    with current_site().store.read() as db:
        return page("rules", pack=review_records.pack(db, version))


@routes.get("/archive")
def reports() -> str:
    site = current_site()
    with site.store.read() as db:
        audiences = show_archive.audiences(db)
        asked = request.args.get("audience", "")
        filters = ReportFilters(asked if asked in audiences else "", _date("until"))
        pager = Pager.over(show_archive.count_reports(db, site, filters))
        listed = show_archive.list_reports(db, site, filters, skip=pager.first, most=pager.last - pager.first)
        return page("archive", reports=listed, pager=pager, filters=filters, audiences=audiences, head=chain.head(db))


@routes.get("/archive/<number:number>")
def report(number: int) -> Response:
    site = current_site()
    with site.store.read() as db:
        name, body = show_archive.read_report(db, site, number)
    g.policy = "sandbox allow-modals"  # it runs no script, and can be printed
    return send_file(io.BytesIO(body), download_name=name, as_attachment=not name.endswith(".html"))
