import io
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

from monitor.errors import UserError
from monitor.findings.figures import Chart, Document, Heatmap, Section, Series, Table
from monitor.findings.finding import Finding
from monitor.findings.queue import Entry
from monitor.findings.wording import figure
from monitor.reporting.charts import png
from monitor.reporting.digest import Counts, Digest, render_email, render_report
from monitor.reporting.spreadsheets import csv_text
from monitor.reporting.templates import write_document

NOW = datetime(2026, 3, 2, tzinfo=UTC)
SCRIPT = "<script>alert(1)</script> $\\bad{$"


def counts(history=False, **by_status):
    rows = [(status, "", history, False, total) for status, total in by_status.items()]
    return Counts.of("ct", pd.DataFrame(rows, columns=["status", "reason", "history", "corrected", "total"]))


def digest(findings=0, summary="Too high.", **values):
    chart = Chart(summary, "x", "y", (Series("points", "observed", [1], [2], summary),))
    finding = Finding("c", "ct", "outlier", summary, NOW, NOW, 2, charts=(chart,))
    news = [
        Entry(n, "ct", "outlier", "open", "", "CT1", summary, NOW, NOW, NOW, 3.0, 2, True, summary, 1, "new")
        for n in range(1, findings + 1)
    ]
    feeds = Table(("Source", "State", "Last read", "Newest record"), ((summary, "alive", "today", "today"),))
    return Digest("CT", date(2026, 3, 2), news=news, load=lambda _: finding, feeds=feeds, **{"counts": []} | values)


def email(digest, templates):
    return render_email(digest, templates, top=2, report_file="r.html", chain_head="0" * 64)


@pytest.mark.parametrize(
    ("values", "headline"),
    [
        ({"counts": [counts(modelled=7, excluded=2)]}, "No new findings in 7 CT events"),
        ({"counts": [counts(rules_only=7)]}, "No new findings in 7 CT events, checked by rules only"),
        ({"counts": [counts(modelled=0)]}, "No new records to check"),
        ({"counts": [counts(rejected=2)]}, "None of the new records could be checked"),
        ({"counts": [counts(history=True, modelled=7)]}, "History loaded: 7 CT events"),
        ({"counts": [counts(modelled=7)], "problems": ["down"]}, "Needs attention: 1 problem with the checks"),
    ],
)
def test_only_checked_records_make_a_clean_day(values, headline):
    assert digest(**values).headline == headline


def test_thousands_of_urgent_findings_are_all_named_within_the_size_limit(tmp_path):
    message = email(digest(3000, "word " * 400, site_url="https://dosewarden.hospital.example"), tmp_path)
    assert len(message.html.encode()) < 60_000
    assert "F-0042" in message.html and "F-0043 to F-3000" in message.html and "F-0043 to F-3000" in message.text


def test_users_text_stays_text(tmp_path):
    hostile = digest(3, SCRIPT, notes=[SCRIPT], problems=[SCRIPT])
    section = Section(SCRIPT, SCRIPT, (Table((SCRIPT,), ((SCRIPT,),), SCRIPT),))
    write_document(Document(SCRIPT, SCRIPT, (section,)), tmp_path / "page.html")
    for page in (email(hostile, tmp_path).html, render_report(hostile), (tmp_path / "page.html").read_text("utf-8")):
        assert "<script>" not in page and "&lt;script&gt;" in page


def test_a_sites_template_replaces_the_shipped_one_and_its_mistakes_are_named(tmp_path):
    (tmp_path / "email.txt.j2").write_text("Ours: {{ digest.headline }}")
    assert email(digest(), tmp_path).text == "Ours: No new records to check"
    (tmp_path / "report.html.j2").write_text("{{ digest.headlin }}")
    with pytest.raises(UserError, match=r"report\.html\.j2.*headlin"):
        render_report(digest(), tmp_path)


def test_formulas_are_guarded_and_negative_numbers_are_not():
    text = csv_text(pd.DataFrame({"protocol": ["=1+1", "@x", "a\nb", None], "z": [-1.5, np.nan, 2, 0]}))
    back = pd.read_csv(io.StringIO(text))
    assert back["protocol"].fillna("").tolist() == ["'=1+1", "'@x", "a\nb", ""]
    assert back["z"].iloc[0] == -1.5


@pytest.mark.parametrize("scale", ["linear", "log", "date"])
def test_every_mark_can_be_drawn(scale):
    x = [20000.0, 20001.0, 20002.0]
    series = tuple(
        Series(mark, "category", x, [1, np.nan, 3], mark, [2, 3, 4]) for mark in ("points", "line", "band", "bars")
    )
    assert png(Chart("t", "x", "y", series, scale)).startswith(b"\x89PNG")
    assert png(Chart("t", "x", "y", (), heatmap=Heatmap([[np.nan, 1]], (0, 1, 0, 1), "Gy", True))).startswith(
        b"\x89PNG"
    )


def test_figures_have_three_significant_digits():
    assert [figure(v) for v in (12345, 1234.5, 999.7, 12.34, np.nan, None)] == [
        "12,345",
        "1,234",
        "1,000",
        "12.3",
        "–",
        "–",
    ]
