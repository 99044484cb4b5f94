from datetime import UTC, datetime

import pytest

from monitor.config.service import MailSettings
from monitor.mail import Email, MailError, Refusal, compose, send
from tests.mail_server import mail_server
from tests.sites import parse_mail, text_of

TO = ["a@hospital.example", "b@hospital.example"]


def message(subject="Review"):
    return compose(Email(subject, "3σ\n.\nend"), sender="d@hospital.example", recipients=TO, at=datetime.now(UTC))


def settings(inbox, **keys):
    return MailSettings(**{"host": "127.0.0.1", "port": inbox.port, "ca_file": inbox.ca_file} | keys)


@pytest.mark.parametrize("security", ["starttls", "tls", "none"])
def test_a_message_arrives_whole(tmp_path, security):
    with mail_server(tmp_path, security=security) as inbox:
        assert send(settings(inbox, security=security), message(), TO) == []
    [(recipients, received)] = inbox.received
    assert recipients == TO
    assert text_of(received).splitlines() == ["3σ", ".", "end"]
    assert received["Date"] and received["Message-ID"]


@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_an_untrusted_certificate_gets_no_mail(tmp_path, security):
    with mail_server(tmp_path, security=security) as inbox, pytest.raises(MailError, match=r"mail\.ca_file"):
        send(settings(inbox, security=security, ca_file=None), message(), TO)
    assert not inbox.received


def test_there_is_no_falling_back_to_plain_text(tmp_path):
    with mail_server(tmp_path, security="none") as inbox, pytest.raises(MailError, match=r"mail\.security"):
        send(settings(inbox), message(), TO)
    assert not inbox.received


def test_the_password_comes_from_the_environment(tmp_path, monkeypatch):
    with mail_server(tmp_path, password="right") as inbox:
        monkeypatch.setenv("DOSEWARDEN_MAIL_PASSWORD", "wrong")
        with pytest.raises(MailError, match="refused the login"):
            send(settings(inbox, username="d"), message(), TO)
        monkeypatch.setenv("DOSEWARDEN_MAIL_PASSWORD", "right")
        assert send(settings(inbox, username="d"), message(), TO) == []


def test_one_refused_recipient_does_not_stop_the_other(tmp_path):
    with mail_server(tmp_path) as inbox:
        inbox.refuse[TO[0]] = "550 no such user"
        assert send(settings(inbox), message(), TO) == [Refusal(TO[0], 550)]
    assert inbox.received[0][0] == TO[1:]


@pytest.mark.parametrize("subject", ["CT\nBcc: x@y.example", "CT\n", "=?utf-8?q?CT=0ABcc:_x@y.example?=", "a\u2028b"])
def test_a_subject_stays_one_header(subject):
    parsed = parse_mail(message(subject))
    assert parsed["Bcc"] is None
    assert "\n" not in parsed["Subject"]
    assert parsed["Message-ID"]
