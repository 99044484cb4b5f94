"""A finding's page with its review form, and the page of each record behind it."""

from flask import Blueprint, Response, abort, redirect, request, url_for
from flask.typing import ResponseReturnValue

from monitor.errors import UserError
from monitor.findings.review import CAUSES, MEANINGS
from monitor.review.browse import pack_table
from monitor.review.case_page import read_case, records_table
from monitor.review.finding_page import action_effect, read_finding
from monitor.review.reproduce import reproduce
from monitor.review.submit import submit
from monitor.store import accounts, queue
from monitor.web.pages import Pager, current_site, page, picture
from monitor.web.queue import announce, chosen_filters, filter_arguments, refusal_status, submission

routes = Blueprint("findings", __name__)


def _finding_page(number: int, error: str = "") -> str:
    site = current_site()
    with site.store.read() as db:
        shown = read_finding(db, number)
        pager = Pager.over(len(shown.cases))
        return page(
            "finding",
            error=error,
            dossier=shown,
            pager=pager,
            records=records_table(db, site, shown.cases[pager.rows]),
            packs=pack_table(db, site, shown.raised_in_run, shown.entry.records),
            effects={a: action_effect(db, site, shown.entry, a.done).sentence for a in shown.actions if a.done},
            carried=filter_arguments(),
            people=[account.name for account in accounts.everyone(db) if account.role == "reviewer"],
            meanings=MEANINGS,
            causes=CAUSES,
        )


def _following(number: int) -> int | None:
    """Among the findings that the queue was showing."""
    with current_site().store.read() as db:
        return queue.following(db, number, chosen_filters())


@routes.route("/findings/<number:number>", methods=["GET", "POST"])
def finding(number: int) -> ResponseReturnValue:
    if request.method != "POST":
        return _finding_page(number)
    onward = _following(number) if "next" in request.form else number
    try:
        said = submission()
        submit(current_site(), [number], said, {number: request.form.get("stamp", "")})
    except UserError as error:
        return _finding_page(number, str(error)), refusal_status(error)
    announce([number], said)
    return redirect(url_for(".finding" if onward else "queue.queue", number=onward, **filter_arguments()), 303)


@routes.get("/findings/versions/<number:version>/<number:place>.png")
def chart(version: int, place: int) -> Response:
    with current_site().store.read() as db:
        shown = queue.load_version(db, version) or abort(404)
    return picture(shown.charts, place)


@routes.get("/cases/<number:number>")
def case(number: int) -> str:
    site = current_site()
    with site.store.read() as db:
        file = read_case(db, site, number)
        asked = [one.version for one in file.evidence if one.version.id == request.args.get("reproduce", type=int)]
        return page("case", file=file, replays={version.id: reproduce(db, version) for version in asked})
