"""A finding's page with its review form, and the page of each record behind it."""

from flask import Blueprint, Response, abort, redirect, request, url_for
from flask.typing import ResponseReturnValue

from monitor.errors import UserError
from monitor.findings.review import CAUSES, MEANINGS
from monitor.review.action_effects import action_effect
from monitor.review.browse import pack_table
from monitor.review.case_page import read_case
from monitor.review.finding_page import read_dossier, records_table
from monitor.review.reproduce import replay
from monitor.review.submit import submit
from monitor.store import accounts, review_queue, schema
from monitor.web.pages import Pager, current_site, page, picture
from monitor.web.queue import announce, chosen_filters, filter_arguments, refusal_status, submission

routes = Blueprint("findings", __name__)


def _finding_page(number: int, error: str = "") -> str:
    site = current_site()
    with site.store.read() as db:
        dossier = read_dossier(db, number)
        pager = Pager.over(len(dossier.cases))
        return page(
            "finding",
            error=error,
            dossier=dossier,
            pager=pager,
            records=records_table(db, site, dossier.cases[pager.rows]),
            packs=pack_table(db, site, dossier.raised_in_run, dossier.entry.records),
            effects={a: action_effect(db, site, dossier.entry, a.done).sentence for a in dossier.actions if a.done},
            carried=filter_arguments(),
            people=[account.name for account in accounts.everyone(db) if account.role == "reviewer"],
            meanings=MEANINGS,
            causes=CAUSES,
        )


def _following(number: int) -> int | None:
    """Among the findings that the queue was showing, of the same area: those who review CT may not review plans."""
    site = current_site()
    with site.store.read() as db:
        same_area = schema.findings.c.records == review_queue.get(db, number).records
        return review_queue.following(db, number, same_area, *chosen_filters().conditions(site.config.zone))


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
        shown = review_queue.as_it_was(db, version) or abort(404)
    return picture(shown.charts, place)


@routes.get("/cases/<number:number>")
def case(number: int) -> str:
    site = current_site()
    with site.store.read() as db:
        file = read_case(db, site, number)
        asked = [one.version for one in file.evidence if one.version.id == request.args.get("reproduce", type=int)]
        return page("case", file=file, replays={version.id: replay(db, site, version) for version in asked})
