import re
from datetime import UTC, date, datetime
from html import escape

import numpy as np
import pytest

from monitor.committee.report import committee_report, compile_report
from monitor.errors import UserError
from monitor.findings.committee import Topic, agenda
from monitor.findings.periods import Period
from monitor.review.finding_page import action_effect
from monitor.review.submit import Submission, submit
from tests.archive.site import EDIT_RATIO, MENDED, ODD_PROTOCOLS, PATIENT, command, faults, finding_of
from tests.sites import Hospital, overdose, parse_mail, text_of

MARCH = Period.month_of(date(2026, 3, 1))


def compiled(hospital, period=MARCH):
    with hospital.site() as site, site.store.read() as db:
        return compile_report(db, site, period, hospital.now)


def table_of(report, title, number=0):
    table = next(section for section in report.sections if section.title.startswith(title)).tables[number]
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


def committee_months(messages):
    return [message["Subject"].rpartition(", ")[2] for message in messages if "committee" in message["Subject"]]


def test_the_figures_are_those_of_the_months_records_and_reviews(archived):
    report, scores = compiled(archived), archived.scores()
    march = scores[scores["acquired_at"].dt.month == 3]
    chest = march[march["protocol"] == "Chest routine"]
    row = next(row for row in table_of(report, "CT doses") if row["Protocol"] == "Chest routine")
    assert row["Events"] == len(chest)
    assert [row["Q1"], row["Median"], row["Q3"]] == pytest.approx(np.percentile(chest["ctdivol_mgy"], [25, 50, 75]))
    assert [float(end) for end in row["Expected range"].split("–")] == pytest.approx(
        chest[["low_mgy", "high_mgy"]].median(), rel=0.01
    )
    assert "UK\u00a08.5" in row["Benchmark"] and ("▲" in row["Benchmark"]) == (row["Median"] > 8.5)
    assert [counts.received for counts in report.counts] == [len(march), 1]

    of_march = [entry for entry in archived.findings() if entry.detected_at.month == 3]
    outcome = table_of(report, "How many")[-1]
    assert (outcome["Findings"], outcome["Reviewed"], outcome["Incident"], outcome["Real"]) == (
        len(of_march),
        1,
        1,
        "100%",
    )
    assert table_of(report, "Causes")[0]["Cause"] == "manual setting"
    assert [row["State"] for row in table_of(report, "Actions")] == ["OVERDUE"]
    assert table_of(report, "Actions", 1)[0]["Effect"].startswith("Dose fell")
    assert table_of(report, "Plans")[0]["Flagged"] == 1
    assert next(row for row in table_of(report, "Plans", 1) if row["Organ"] == "Rectum")["Plans"] == 22
    assert [topic.kind for topic in report.topics[:3]] == ["incident", "urgent", "overdue"]


def test_an_actions_effect_is_the_planted_one_although_refits_learnt_the_drift(archived):
    drift = finding_of(archived, kind="drift", records="ct")
    with archived.site() as site, site.store.read() as db:
        effect, too_soon = (action_effect(db, site, drift, done) for done in (MENDED.date(), date(2026, 3, 31)))
    assert effect.low < 1 / EDIT_RATIO < effect.high < 0.8
    assert "at equal patient size" in effect.sentence
    assert too_soon.ratio is None and too_soon.sentence.startswith("Not measured yet")


def test_an_action_on_a_plan_is_measured_on_its_flagged_organ(original):
    poor = finding_of(original, records="plans", kind="outlier")
    with original.site() as site, site.store.read() as db:
        effect = action_effect(db, site, poor, date(2025, 11, 24))
    assert effect.sentence.startswith("Mean rectum dose shows no clear change")


def test_the_email_carries_the_archived_page_in_which_names_stay_text_and_nobody_is_named(original):
    raw = sorted(original.folder.glob("outbox/*-committee-*.eml"))[-1].read_bytes()
    message = parse_mail(raw)
    (attached,) = message.iter_attachments()
    assert (
        attached.get_payload(decode=True) == (original.folder / "archive/2026" / attached.get_filename()).read_bytes()
    )
    page, html, text = attached.get_content(), text_of(message, "html"), text_of(message)
    assert message["Subject"] == "Dose committee report, March 2026" and message["Bcc"] is None
    assert all(escape(" ".join(name.split())) in " ".join(page.split()) for name in ODD_PROTOCOLS)
    assert "&lt;script&gt;" in html and "<script" not in page + html
    readable = re.sub(r'"data:image[^"]*"', "", page) + html + text
    typed = [
        "Okafor",
        r"\bBen\b",
        "Quillfeather",
        "Hip replaced",
        "Restore the",
        "10:41",
        *map(re.escape, PATIENT.values()),
    ]
    assert [word for word in typed if re.search(word, readable)] == []


def test_a_report_on_demand_is_archived_and_not_mailed(archived, tmp_path):
    result = command(
        archived, "report", "committee", "--from", "2026-01", "--to", "2026-03", "--out", tmp_path / "copy.html"
    )
    page = archived.folder / result.output.splitlines()[0]
    assert "<h1>1 Jan 2026 to 31 Mar 2026</h1>" in page.read_text("utf-8")
    assert page.read_bytes() == (tmp_path / "copy.html").read_bytes()
    assert faults(archived) == archived.new_mail() == []


def test_an_incident_reviewed_after_its_month_is_in_the_next_report(archived):
    archived.wait(days=3)
    late = finding_of(archived, records="plans", kind="outlier")
    with archived.site() as site:
        submit(site, [late.id], Submission("Ada", "incident"))
    topics = compiled(archived, Period.month_of(archived.now.date())).topics
    assert [topic.findings for topic in topics if topic.kind == "incident"] == [(late.id,)]


def test_a_month_without_records_never_reads_as_a_clean_one(original):
    topics = compiled(original, Period.month_of(date(2024, 1, 1))).topics
    assert [topic.headline for topic in topics] == [
        "No CT event is dated in this period",
        "No plan is dated in this period",
    ]


def test_each_month_is_mailed_once_from_its_day_and_downtime_is_caught_up(tmp_path, store_url):
    settings = '[schedule]\ncommittee_day = 5\n[mail.to]\ncommittee = ["chair@hospital.example"]'
    hospital = Hospital(tmp_path, store_url=store_url, settings=settings)
    hospital.add(overdose("E1", hospital.now, ratio=1))

    def months_mailed_on(month, day):
        hospital.now = datetime(2026, month, day, 7, tzinfo=UTC)
        messages = hospital.run()
        assert all(
            message["To"] == "chair@hospital.example" for message in messages if "committee" in message["Subject"]
        )
        return committee_months(messages)

    assert months_mailed_on(3, 4) == []
    with hospital.site() as site:
        assert "<h1>March 2026</h1>" in committee_report(site).read_text("utf-8")  # February has no record
    assert months_mailed_on(3, 5) == ["February 2026"]
    assert months_mailed_on(4, 4) == []
    assert months_mailed_on(6, 2) == ["March 2026", "April 2026"]
    hospital.config.write_text(hospital.config.read_text().replace("committee_day = 5", "committee_day = 0"))
    assert months_mailed_on(7, 9) == []


def test_the_agenda_varies_its_topics_and_names_a_stream_once():
    drifts = [Topic("drift", f"drift {n}", "", "", size=n / 10, subject=("CT1", f"P{n}")) for n in range(8)]
    others = [
        Topic("benchmark", "same stream", "", "", 1, ("CT1", "P7")),
        Topic("peer", "peer", "", ""),
        Topic("incident", "incident", "", ""),
    ]
    assert [topic.headline for topic in agenda(drifts + others)] == [
        "incident",
        "drift 7",
        "drift 6",
        "peer",
        "drift 5",
    ]


@pytest.mark.parametrize(
    ("text", "name"),
    [("2024-02", "February 2024"), (" 2026/3/9 ", "9 Mar 2026 to 9 Mar 2026"), ("2025", "1 Jan 2025 to 31 Dec 2025")],
)
def test_a_period_is_a_day_a_month_or_a_year(text, name):
    assert Period.read(text, "--from").name == name


@pytest.mark.parametrize("text", ["", "03/04/2026", "2026-13", "2026-02-30", "0001", "March"])
def test_other_dates_are_refused(text):
    with pytest.raises(UserError, match="--from is not a date"):
        Period.read(text, "--from")
