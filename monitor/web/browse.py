"""The streams with their control charts, the models and rules in force, and the archived reports."""

import io
from datetime import date
from functools import lru_cache

from flask import Blueprint, Response, g, request, send_file

from monitor.findings.figures import Section
from monitor.findings.periods import read_date
from monitor.kinds import kind_named
from monitor.review import browse
from monitor.review.browse import ReportFilters, list_streams
from monitor.store import chain
from monitor.store import reports as archived
from monitor.store import rules as archived_rules
from monitor.web.pages import Pager, current_site, page, picture

stream_routes = Blueprint("streams", __name__)
archive_routes = Blueprint("archive", __name__)
ROUTES = stream_routes, archive_routes


def _address() -> dict[str, str]:
    return {name: request.args.get(name, "") for name in ("area", "scanner", "name")}


@lru_cache(maxsize=16)
def _section_at(head: str, area: str, scanner: str, name: str) -> Section:
    """A page and its pictures share one computation, which holds until the archive's head moves."""
    site = current_site()
    with site.store.read() as db:
        return kind_named(area).control_charts(db, site, scanner, name)


def _section() -> Section:
    with current_site().store.read() as db:
        head = chain.head(db)
    return _section_at(head, **_address())


@stream_routes.get("/streams")
def streams() -> str:
    with current_site().store.read() as db:
        found = list_streams(db, current_site(), request.args.get("search", ""))
    pager = Pager.over(len(found))
    return page("streams", streams=found[pager.rows], pager=pager)


@stream_routes.get("/streams/charts")
def stream() -> str:
    return page("stream", section=_section(), address=_address())


@stream_routes.get("/streams/charts/<number:place>.png")
def chart(place: int) -> Response:
    return picture(_section().charts, place)


def _date(name: str) -> date | None:
    return read_date(request.args.get(name, ""), current_site().today())


@archive_routes.get("/models")
def models() -> str:
    site, on = current_site(), _date("on")
    with site.store.read() as db:
        in_force, packs = browse.in_force(db, site, on)
    return page("models", on=on, models=in_force, packs=packs)


@archive_routes.get("/rules/<number:version>")
def rules(version: int) -> str:
    with current_site().store.read() as db:
        return page("rules", pack=archived_rules.get(db, version))


@archive_routes.get("/archive")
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


@archive_routes.get("/archive/<number:number>")
def report(number: int) -> Response:
    site = current_site()
    with site.store.read() as db:
        name, body = browse.read_report(db, site, number)
    g.policy = "sandbox allow-modals"  # it runs no script, and can be printed
    return send_file(io.BytesIO(body), download_name=name, as_attachment=not name.endswith(".html"))
