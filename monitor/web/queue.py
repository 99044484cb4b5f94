"""The queue, reviews of several findings at once, and the list of actions."""

from dataclasses import fields
from datetime import date
from typing import Any, get_args

from flask import Blueprint, Response, flash, g, redirect, request, url_for
from flask.typing import ResponseReturnValue

from monitor.config.kinds import KINDS
from monitor.errors import UserError
from monitor.findings.finding import Kind, finding_label, read_label
from monitor.findings.periods import read_date
from monitor.findings.queue import STATES
from monitor.findings.review import CAUSES, MEANINGS
from monitor.findings.wording import counted
from monitor.health import all_problems
from monitor.reporting.spreadsheets import csv_text, finding_table
from monitor.review.overdue import overdue
from monitor.review.submit import Changed, Submission, read_filters, submit
from monitor.store import accounts, reviews, runs
from monitor.store import queue as review_queue
from monitor.store.queue import Filters
from monitor.web.pages import Pager, current_site, page

routes = Blueprint("queue", __name__)
LATE_SHOWN = 50
FILTER_NAMES = [field.name for field in fields(Filters) if field.name != "zone"]


def filter_arguments() -> dict[str, Any]:
    return {name: value for name in FILTER_NAMES if (value := request.args.get(name))}


def chosen_filters() -> Filters:
    return read_filters(current_site(), {"state": "open", **filter_arguments()})


def submission() -> Submission:
    site, form = current_site(), request.form
    today = site.today()
    return Submission(
        by=g.account.name,
        **{name: form.get(name, "") for name in ("disposition", "cause", "comment", "action", "owner")},
        assignee=form.get("assignee") if "stamp" in form else form.get("assignee") or None,
        reopen="reopen" in form,
        due=read_date(form.get("due", ""), today),
        done=read_date(form.get("done", ""), today),
        drop_action="drop_action" in form,
    )


def announce(finding_ids: list[int], said: Submission) -> None:
    what = finding_label(finding_ids[0]) if len(finding_ids) == 1 else counted(len(finding_ids), "finding")
    flash(f"{what} closed as {said.disposition}." if said.disposition else f"{what} updated.")


def refusal_status(error: UserError) -> int:
    return 409 if isinstance(error, Changed) else 400


def _queue_page(error: str = "") -> str:
    site, filters = current_site(), chosen_filters()
    with site.store.read() as db:
        pager = Pager.over(review_queue.count(db, filters))
        entries = review_queue.listed(db, filters, skip=pager.first, most=pager.last - pager.first)
        return page(
            "queue",
            error=error,
            entries=entries,
            pager=pager,
            filters=filters,
            carried=filter_arguments(),
            ticked=[value.partition(":")[0] for value in request.form.getlist("finding")],
            problems=all_problems(db, site),
            last_run=runs.last_finished(db),
            open_count=review_queue.count(db, Filters(state="open")),
            urgent_count=review_queue.count(db, Filters(state="open", urgent=True)),
            mine_count=review_queue.count(db, Filters(state="open", assignee=g.account.name)),
            overdue_count=len(overdue(db, site, site.clock())),
            choices={
                "state": (*STATES, "all"),
                "area": list(KINDS),
                "kind": get_args(Kind),
                **{name: review_queue.names(db, name) for name in ("scanner", "protocol", "assignee")},
            },
            people=[account.name for account in accounts.everyone(db) if account.role == "reviewer"],
            meanings=MEANINGS,
            causes=CAUSES,
        )


@routes.route("/", methods=["GET", "POST"])
def queue() -> ResponseReturnValue:
    if request.method != "POST":
        return _queue_page()
    ticked = (value.partition(":") for value in request.form.getlist("finding"))
    seen = {label[1]: stamp for number, _, stamp in ticked if (label := read_label(number))}
    try:
        if not seen:
            raise UserError("Tick the findings to review first.")
        said = submission()
        submit(current_site(), list(seen), said, seen)
    except UserError as error:
        return _queue_page(str(error)), refusal_status(error)
    announce(list(seen), said)
    return redirect(url_for("queue.queue", **filter_arguments(), page=request.args.get("page")), 303)


@routes.get("/findings.csv")
def download() -> Response:
    site = current_site()
    with site.store.read() as db:
        entries = review_queue.listed(db, chosen_filters())
    text = csv_text(finding_table(entries, site.config.zone))
    headers = {"Content-Disposition": "attachment; filename=findings.csv"}
    return Response(text.encode("utf-8-sig"), mimetype="text/csv", headers=headers)


@routes.get("/actions")
def actions() -> str:
    site = current_site()
    with site.store.read() as db:
        listed = sorted(reviews.actions(db), key=lambda action: action.done or date.max, reverse=True)
        late = [item for item in overdue(db, site, site.clock()) if not item.is_action]
    pager = Pager.over(len(listed))
    return page("actions", actions=listed[pager.rows], pager=pager, late=late[:LATE_SHOWN], late_count=len(late))
