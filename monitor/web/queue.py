"""The queue, reviews of several findings at once, and the list of actions."""

import io
from dataclasses import fields
from typing import Any, get_args

from flask import Blueprint, Response, flash, g, redirect, request, url_for
from flask.typing import ResponseReturnValue

from monitor.errors import UserError
from monitor.findings.finding import Kind, Records, finding_label
from monitor.findings.review import CAUSES, MEANINGS
from monitor.findings.wording import counted
from monitor.reporting.finding_table import finding_table
from monitor.reporting.spreadsheets import write_csv
from monitor.review.overdue import overdue
from monitor.review.submit import Changed, Submission, read_date, read_filters, submit
from monitor.service.health import all_problems
from monitor.store import accounts, review_queue, reviews, runs, schema
from monitor.store.review_queue import STATES, Filters
from monitor.web.pages import Pager, current_site, page

routes = Blueprint("queue", __name__)
LATE_SHOWN = 50


def filter_arguments() -> dict[str, Any]:
    return {field.name: value for field in fields(Filters) if (value := request.args.get(field.name))}


def chosen_filters() -> Filters:
    return read_filters(current_site(), {"state": "open", **filter_arguments()})


def submission() -> Submission:
    site, form = current_site(), request.form
    today = site.local(site.clock()).date()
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
    conditions, own = filters.conditions(site.config.zone), schema.findings.c
    with site.store.read() as db:
        pager = Pager.over(review_queue.count(db, *conditions))
        entries = review_queue.listed(db, *conditions, skip=pager.first, most=pager.last - pager.first)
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
            open_count=review_queue.count(db, own.state == "open"),
            urgent_count=review_queue.count(db, own.state == "open", own.urgent.is_(True)),
            mine_count=review_queue.count(db, own.state == "open", own.assignee == g.account.name),
            overdue_count=len(overdue(db, site, get_args(Records), site.clock())),
            choices={
                "state": (*STATES, "all"),
                "area": get_args(Records),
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
    seen = {label[1]: stamp for number, _, stamp in ticked if (label := review_queue.read_label(number))}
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
    site, text = current_site(), io.StringIO()
    with site.store.read() as db:
        entries = review_queue.listed(db, *chosen_filters().conditions(site.config.zone))
    write_csv(finding_table(entries, site.config.zone), text)
    headers = {"Content-Disposition": "attachment; filename=findings.csv"}
    return Response(text.getvalue().encode("utf-8-sig"), mimetype="text/csv", headers=headers)


@routes.get("/actions")
def actions() -> str:
    site = current_site()
    with site.store.read() as db:
        listed = sorted(reviews.actions(db), key=lambda action: -action.done.toordinal() if action.done else -(10**7))
        late = [item for item in overdue(db, site, get_args(Records), site.clock()) if not item.is_action]
    pager = Pager.over(len(listed))
    return page("actions", actions=listed[pager.rows], pager=pager, late=late[:LATE_SHOWN], late_count=len(late))
