import html
import re
import socket
import time
from datetime import date
from urllib.request import ProxyHandler, build_opener

import pytest

from monitor.config.site import load_config
from monitor.errors import UserError
from monitor.review.submit import Submission, submit
from monitor.store import accounts, chain, queue, reviews
from monitor.web import pages, server
from monitor.web.app import create_app
from tests.review.helpers import PASSWORD, Visitor, add_overdoses
from tests.sites import without_tokens

AWKWARD = '=1+1 <script>alert("x")</script>\n/$5 & 50%'


def state(site, number):
    with site.store.read() as db:
        return queue.get(db, number).state


def crawl(visitor):
    """Follow every link, and the first picture of each page."""
    answers, waiting = {}, ["/", "/findings.csv?state=all"]
    while waiting:
        if (path := waiting.pop()) not in answers:
            answers[path] = answer = visitor.get(path)
            if answer.mimetype == "text/html" and not path.startswith("/archive/"):
                links = re.findall(r'<a href="([^"#]*)', answer.text) + re.findall(r'src="([^"]*)', answer.text)[:1]
                links = [html.unescape(link) for link in links]
                waiting += [path.split("?")[0] * link.startswith("?") + link for link in links]
    return answers


def test_every_link_works_changes_nothing_and_shows_awkward_names_as_text(running):
    add_overdoses(running)
    awkward = AWKWARD.replace("'", "''")
    running.sql(
        f"UPDATE ct_events SET protocol = '{awkward}', patient_id = '{awkward}', updated_at = '2026-03-03 08:00'"
        " WHERE protocol = 'Chest routine'"
    )
    running.run()
    with running.site() as site:
        with site.store.write() as db:
            accounts.add(db, "Ann", "reviewer", PASSWORD)
        typed = dict.fromkeys(("by", "cause", "comment", "assignee", "action", "owner"), AWKWARD)
        submit(site, [1], Submission(disposition="improve", due=date(2026, 2, 1), done=date(2026, 2, 1), **typed))
        ann = Visitor(create_app(site))
        ann.log_in()
        with site.store.read() as db:
            head = chain.head(db)
        answers = crawl(ann)
        with site.store.read() as db:
            assert chain.head(db) == head

    assert {path: answer.status_code for path, answer in answers.items() if answer.status_code != 200} == {}
    assert {"text/html", "image/png", "text/csv", "message/rfc822"} <= {one.mimetype for one in answers.values()}
    assert all(answer.headers["Cache-Control"] == "no-store" for answer in answers.values())
    texts = {path: answer.text for path, answer in answers.items() if answer.mimetype == "text/html"}
    assert not [
        path
        for path, text in texts.items()
        if "<script>alert" in text or (re.search(r'(src|href)="(http|//)', text) and "/archive/" not in path)
    ]
    assert all("&lt;script&gt;alert" in texts[path] for path in ("/", "/findings/1", "/streams", "/actions"))
    assert "95% interval" in texts["/findings/1"]
    assert any("Reproduced from model version" in text for text in texts.values())
    assert "'=1+1" in answers["/findings.csv?state=all"].text
    assert not re.search(r'[,"]=1\+1', answers["/findings.csv?state=all"].text)


def test_save_and_next_walks_the_queue_and_ends_at_it(site, ann):
    assert ann.submit("/findings/2", comment="Later.", next="").location == "/findings/3"
    steps = [ann.submit(f"/findings/{number}", disposition="justified", next="").location for number in (3, 1, 2)]
    assert steps == ["/findings/1", "/findings/2", "/"]
    assert "No finding is open" in ann.get("/").text


def test_a_review_of_a_finding_that_has_changed_is_refused_and_keeps_its_text(site, ann):
    form = ann.hidden("/findings/1") | {"disposition": "justified", "comment": "My long comment"}
    submit(site, [1], Submission("Bo", "incident"))
    answer = ann.client.post("/findings/1", data=form)
    assert answer.status_code == 409
    assert all(text in answer.text for text in ("My long comment", "Closed as incident", "changed while"))
    with site.store.read() as db:
        assert [review.by for review in reviews.read(db)] == ["Bo"]


def test_several_findings_are_closed_together_or_not_at_all(site, ann):
    ticked = re.findall(r'name="finding" value="([^"]*)"', ann.get("/").text)
    submit(site, [3], Submission("Bo", assignee="Bo"))
    assert ann.submit("/", finding=ticked, disposition="justified").status_code == 409
    assert ann.submit("/", disposition="justified").status_code == 400
    assert state(site, 1) == "open"
    ann.submit("/", finding=ticked[:2], disposition="justified", assignee="")
    assert [state(site, number) for number in (1, 2, 3)] == ["closed", "closed", "open"]


def test_long_lists_come_in_pages(ann, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_ROWS", 2)
    shown = [re.findall(r"<b>F-000(\d)", ann.get(f"/?page={number}").text) for number in (1, 2, 99, "x")]
    assert shown == [["1", "2"], ["3"], ["3"], ["1", "2"]]


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/findings/99", 404),
        (f"/findings/{10**30}", 404),
        ("/cases/99999", 404),
        ("/?since=soon", 400),
        ("/?kind=x", 400),
    ],
)
def test_a_wrong_address_gets_a_page_that_says_so(ann, path, status):
    answer = ann.get(path)
    assert (answer.status_code, "Go to the queue" in answer.text) == (status, True)


def test_an_archived_report_that_was_edited_is_not_served(site, ann):
    assert "sandbox" in ann.get("/archive/1").headers["Content-Security-Policy"]
    min(site.archive.rglob("*.html")).write_text("All was well.")
    assert "has changed since it was archived" in ann.get("/archive/1").text


def test_a_crash_quotes_no_data_on_the_page_or_in_the_log(ann, monkeypatch, caplog, capsys):
    monkeypatch.setattr(queue, "get", lambda *_: int("MRN-URGENT1"))
    answer = ann.get("/findings/1")
    assert (answer.status_code, "unexpected ValueError" in answer.text) == (500, True)
    assert "MRN" not in without_tokens(answer.text) + caplog.text + capsys.readouterr().err


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_port_in_use_stops_no_run_is_reported_and_is_taken_once_free(flagged, monkeypatch):
    monkeypatch.setattr(server, "RETRY_EVERY_S", 0.02)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flagged.configure(f"[web]\nport = {port}")
        with flagged.site() as site, server.serving(site) as serving:
            wait_until(flagged.problems)
            assert f"port {port}" in flagged.run()[0].get_body(("plain",)).get_content()
            taken.close()
            wait_until(lambda: serving.port and not flagged.problems())
            assert build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/healthz").read() == b"ok\n"
    socket.create_server(("127.0.0.1", port)).close()


@pytest.mark.parametrize("line", ['host = ""', 'host = "127.0.0.1:80"', 'public_url = "dose.example"'])
def test_a_mistaken_address_in_the_config_is_refused(flagged, line):
    assert load_config(flagged.config).web.url == "http://127.0.0.1:8642"
    flagged.configure(f"[web]\n{line}")
    with pytest.raises(UserError, match="Write it like"):
        load_config(flagged.config)
