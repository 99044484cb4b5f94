import re

import pytest

from monitor.errors import UserError
from monitor.store import accounts, reviews
from monitor.web.app import create_app
from tests.review.helpers import PASSWORD, Visitor
from tests.sites import without_tokens


def test_without_a_login_no_page_chart_or_file_is_served(application):
    stranger = Visitor(application)
    token = stranger.hidden("/login")
    paths = {re.sub(r"<.*?>", "1", rule.rule) for rule in application.url_map.iter_rules()}
    assert len(paths) > 12
    for path in paths - {"/login", "/healthz", "/metrics"} | {"/dosewarden.db", "/static/x"}:
        for answer in (stranger.get(path), stranger.client.post(path, data=token | {"disposition": "justified"})):
            assert answer.status_code == 303
            assert answer.location.startswith("/login?")
    assert stranger.get("/metrics").status_code == 401


@pytest.mark.parametrize(
    ("wanted", "reached"),
    [
        ("/findings/2%3Fkind=outlier", "/findings/2?kind=outlier"),
        ("//other.example", "/"),
        ("/%5Cother.example", "/"),
        ("https://other.example", "/"),
        ("/%09/other.example", "/"),
    ],
)
def test_a_login_leads_on_only_to_this_site(application, wanted, reached):
    assert Visitor(application).log_in(" ANN", path=f"/login?next={wanted}").location == reached


@pytest.mark.parametrize("name", ["Ann", "nobody"])
def test_five_wrong_passwords_block_a_name_for_a_while_whether_or_not_it_exists(flagged, application, name):
    statuses = [Visitor(application).log_in(name, "wrong").status_code for _ in range(5)]
    assert statuses == [401] * 5
    assert Visitor(application).log_in(name.upper()).status_code == 429
    assert Visitor(application).log_in("vic").status_code == 303
    flagged.wait(minutes=15)
    assert Visitor(application).log_in(name).status_code == (303 if name == "Ann" else 401)


def test_a_new_password_ends_sessions(application, ann, command):
    command("user", "password", "ann", input="another long phrase\r\n")
    assert not ann.is_in
    assert ann.log_in().status_code == 401
    ann.log_in(password="another long phrase")
    assert ann.is_in


def test_removing_a_login_ends_its_sessions_even_if_it_is_added_again(ann, command):
    command("user", "remove", "Ann")
    assert not ann.is_in
    command("user", "add", "Ann", input=PASSWORD)
    assert not ann.is_in


def test_a_copied_cookie_is_worthless_after_logging_out(ann):
    cookie = ann.client.get_cookie("dosewarden-8642")
    assert (cookie.http_only, cookie.same_site) == (True, "Lax")
    ann.client.post("/logout", data=ann.hidden("/"))
    ann.client.set_cookie(cookie.key, cookie.value)
    assert not ann.is_in


def test_a_session_ends_after_an_idle_hour_or_twelve_busy_ones(flagged, ann):
    flagged.wait(minutes=60)
    assert not ann.is_in
    ann.log_in()
    still_in = [flagged.wait(minutes=59) or ann.is_in for _ in range(13)]
    assert still_in == [True] * 12 + [False]


def test_a_viewer_reads_but_cannot_review(site, ann, command):
    form = ann.hidden("/findings/1") | {"disposition": "justified"}
    command("user", "role", "Ann", "viewer")
    assert "MRN-URGENT1" in ann.get("/findings/1").text
    assert "Save" not in without_tokens(ann.get("/findings/1").text + ann.get("/").text)
    assert ann.client.post("/findings/1", data=form).status_code == 403
    with site.store.read() as db:
        assert reviews.read(db) == []


def test_a_form_without_its_own_token_is_refused(application, site, ann):
    foreign = Visitor(application).hidden("/login")["csrf_token"]
    for token in ("", foreign):
        assert ann.submit("/findings/1", disposition="justified", csrf_token=token).status_code == 400
    assert application.test_client().post("/login", data={"name": "Ann", "password": PASSWORD}).status_code == 400
    with site.store.read() as db:
        assert reviews.read(db) == []


def test_passwords_are_long_and_kept_only_as_salted_hashes(site, command):
    with pytest.raises(UserError, match="12 to 256 characters"):
        command("user", "add", "Bo", input="eleven char\n")
    with pytest.raises(UserError, match="exists already"):
        command("user", "add", "ANN", input=PASSWORD)
    with site.store.read() as db:
        hashes = {account.password_hash for account in accounts.everyone(db)}
    assert [one.split(":")[0] for one in hashes] == ["scrypt", "scrypt"]
    assert re.search(r"vic +viewer", command("user", "list").output)


def test_metrics_need_a_login_or_the_token_and_health_says_one_word(flagged, application, ann, monkeypatch):
    stranger = application.test_client()

    def metrics(token):
        return stranger.get("/metrics", headers={"Authorization": f"Bearer {token}"})

    monkeypatch.setenv("DOSEWARDEN_METRICS_TOKEN", "")
    assert metrics("").status_code == 401
    monkeypatch.setenv("DOSEWARDEN_METRICS_TOKEN", "sesame")
    assert metrics("sesamé").status_code == 401
    assert metrics("sesame").text == ann.get("/metrics").text
    assert 'dosewarden_open_findings{kind="outlier"} 3.0' in metrics("sesame").text
    assert (stranger.get("/healthz").status_code, stranger.get("/healthz").text) == (200, "ok\n")
    flagged.wait(days=2)
    assert (stranger.get("/healthz").status_code, stranger.get("/healthz").text) == (503, "failing\n")


def test_behind_tls_the_cookie_is_secure_and_kept_to_the_sites_folder(flagged):
    flagged.configure('[web]\npublic_url = "https://physics.example/dose/"')
    with flagged.site() as site:
        cookie = create_app(site).test_client().get("/login").headers["Set-Cookie"]
    assert "Secure" in cookie
    assert "Path=/dose;" in cookie
