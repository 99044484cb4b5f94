"""The list of streams, and each one's control charts."""

from functools import lru_cache

from flask import Blueprint, Response, request

from monitor.findings.figures import Section
from monitor.kinds import kind_named
from monitor.review.browse import list_streams
from monitor.store import chain
from monitor.web.pages import Pager, current_site, page, picture

routes = Blueprint("streams", __name__)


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


@routes.get("/streams")
def streams() -> str:
    with current_site().store.read() as db:
        found = list_streams(db, current_site(), request.args.get("search", ""))
    pager = Pager.over(len(found))
    return page("streams", streams=found[pager.rows], pager=pager)


@routes.get("/streams/charts")
def stream() -> str:
    return page("stream", section=_section(), address=_address())


@routes.get("/streams/charts/<number:place>.png")
def chart(place: int) -> Response:
    return picture(_section().charts, place)
