from dataclasses import replace
from datetime import date

import pytest

from monitor.errors import UserError
from monitor.findings.periods import read_date
from monitor.review.submit import Submission, read_filters, submit
from monitor.store import findings, models, queue, reviews
from tests.sites import text_of, without_tokens

FIX = Submission("Ann", action="Ring Mrs Secret", owner="ann", due=date(2026, 3, 5))


def read(site, reader, *arguments, **options):
    with site.store.read() as db:
        return reader(db, *arguments, **options)


def trained_on(site):
    return read(site, models.in_force, "ct")[""].trained_on


@pytest.mark.parametrize(
    ("disposition", "removed"),
    [("justified", 0), ("not-applicable", 0), ("improve", 1), ("incident", 1), ("data-error", 1)],
)
def test_a_disposition_decides_whether_the_record_is_trained_on(site, disposition, removed):
    submit(site, [1], Submission("Ann", disposition))
    assert len(read(site, findings.untrainable, "ct")) == removed


def test_reopening_returns_a_record_to_the_next_fit(flagged, site):
    before = trained_on(site)
    submit(site, [1, 2], Submission("Ann", "incident"))
    flagged.run()
    assert trained_on(site) == before - 2
    submit(site, [2], Submission("Ann", reopen=True))
    flagged.run()
    assert trained_on(site) == before - 1
    assert list(read(site, reviews.verdicts)) == [1]


def test_a_correction_is_appended_and_the_last_one_stands(site):
    submit(site, [1], Submission("Ann", "justified", "Clinical Need"))
    submit(site, [1], Submission("Bo", "incident", "Mrs Secret moved"))
    submit(site, [1], Submission("Bo", "incident", comment="Reported."))
    history = [(one.by, one.disposition, one.listed_cause) for one in read(site, reviews.read, finding_id=1)]
    assert history == [("Ann", "justified", "clinical need"), ("Bo", "incident", "other"), ("Bo", "incident", "other")]
    assert read(site, queue.get, 1).disposition == "incident"


def test_assigning_and_commenting_leave_a_finding_open(site):
    submit(site, [2], Submission("Bo", assignee=" ANN "))
    submit(site, [2], Submission("Bo", comment="Asked.\r\nWaiting."))
    entry = read(site, queue.get, 2)
    assert (entry.state, entry.assignee) == ("open", "Ann")
    assert read(site, reviews.read, finding_id=2)[-1].comment == "Asked.\nWaiting."
    submit(site, [2], Submission("Bo", assignee=""))
    assert read(site, queue.get, 2).assignee == ""


def test_an_action_is_set_postponed_done_and_followed_by_another(site):
    submit(site, [1], FIX)
    submit(site, [1], Submission("Ann", due=date(2026, 4, 1)))
    submit(site, [1], Submission("Ann", done=date(2026, 3, 3)))
    submit(site, [1], replace(FIX, action="Teach", due=date(2026, 5, 1)))
    assert [(one.text, one.owner, one.due, one.done) for one in read(site, reviews.actions)] == [
        ("Ring Mrs Secret", "Ann", date(2026, 4, 1), date(2026, 3, 3)),
        ("Teach", "Ann", date(2026, 5, 1), None),
    ]
    submit(site, [1], Submission("Ann", drop_action=True))
    assert len(read(site, reviews.actions)) == 1


@pytest.mark.parametrize(
    ("numbers", "said", "message"),
    [
        ([1, 99], Submission("Ann", "justified"), "no finding F-0099"),
        ([1], Submission("Ann", "justifed"), 'Did you mean "justified"'),
        ([1], Submission(" ", "justified"), "name of its reviewer"),
        ([1], Submission("Ann"), "nothing to record"),
        ([1], Submission("Ann", cause="positioning"), "goes with a disposition"),
        ([1], Submission("Ann", "improve", action="Teach"), "an owner and a due date"),
        ([1], Submission("Ann", "improve", reopen=True), "not both"),
        ([1], Submission("Ann", reopen=True), "open already"),
        ([1], Submission("Ann", done=date(2026, 3, 1)), "has no action"),
        ([1], replace(FIX, done=date(2026, 3, 4)), "still to come"),
        ([1], Submission("Ann", comment="x" * 10_001), "over 10,000 characters"),
    ],
)
def test_a_mistaken_review_names_its_mistake_and_records_nothing(site, numbers, said, message):
    with pytest.raises(UserError, match=message):
        submit(site, numbers, said)
    assert read(site, reviews.read) == []
    assert read(site, queue.get, 1).state == "open"


def test_a_date_must_put_its_year_first():
    today = date(2026, 3, 3)
    assert [read_date(text, today) for text in ("", "Today", " 2026/4/1 ")] == [None, today, date(2026, 4, 1)]
    for text in ("04/01/2026", "2026-02-30", "0026-01-01"):
        with pytest.raises(UserError, match="like 2026-03-03"):
            read_date(text, today)


def test_an_overdue_action_returns_daily_until_it_is_done_without_its_text(flagged, site):
    submit(site, [1, 2], replace(FIX, disposition="improve", cause="Secret", comment="Secret"))
    submit(site, [2], Submission("Ann", owner="Dr Secret"))
    flagged.wait(days=2)
    assert "OVERDUE" not in text_of(flagged.run()[0])
    for _ in range(2):
        flagged.wait(days=1)
        email = flagged.run()[0]
        assert "F-0001  action not done  5 Mar 2026  Ann" in text_of(email)
        assert "F-0002  action not done" in text_of(email)
        assert "Secret" not in text_of(email) + text_of(email, "html")
    submit(site, [1, 2], Submission("Ann", done=date(2026, 3, 7)))
    assert "OVERDUE" not in text_of(flagged.run()[0])
    assert not any("Secret" in without_tokens(file.read_text("utf-8")) for file in site.archive.rglob("*.html"))


def test_an_assigned_finding_returns_daily_and_an_urgent_one_that_nobody_has_once(flagged, site):
    submit(site, [2], Submission("Ann", assignee="Ann"))
    flagged.wait(days=15)
    first = text_of(flagged.run()[0])
    flagged.wait(days=1)
    second = text_of(flagged.run()[0])
    assert "F-0001  urgent finding not reviewed" in first
    assert "urgent finding not reviewed" not in second
    assert all("F-0002  assigned finding not reviewed  17 Mar 2026  Ann" in text for text in (first, second))
    assert "F-0003  " not in first


@pytest.mark.parametrize(
    ("typed", "numbers"),
    [
        ({"state": "all"}, [1, 3, 2]),
        ({"state": "Closed"}, [2]),
        ({"urgent": "1"}, [1]),
        ({"disposition": "data error"}, [2]),
        ({"assignee": "ann"}, [3]),
        ({"search": "f-3"}, [3]),
        ({"search": "CHEST ct1", "kind": "outlier", "area": "ct", "scanner": "ct1"}, [1, 3, 2]),
        ({"search": "c_est"}, []),
        ({"since": "2026-03-02", "until": "2026-03-02"}, [1, 3, 2]),
        ({"until": "2026-03-01"}, []),
    ],
)
def test_filters_choose_findings_and_open_ones_come_first(site, typed, numbers):
    submit(site, [2], Submission("Ann", "data-error"))
    submit(site, [3], Submission("Ann", assignee="Ann"))
    filters = read_filters(site, typed)
    assert [entry.id for entry in read(site, queue.listed, filters)] == numbers
