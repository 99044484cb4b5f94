"""Mail through a real server that misbehaves."""

from datetime import timedelta

import pytest

from tests.mail_server import mail_server
from tests.sites import Hospital, overdose, text_of

CT, CT2 = "ct@hospital.example", "ct2@hospital.example"


@pytest.fixture
def inbox(tmp_path):
    with mail_server(tmp_path) as inbox:
        yield inbox


@pytest.fixture
def hospital(tmp_path, inbox):
    hospital = Hospital(tmp_path / "site", settings=inbox.settings)
    hospital.add(overdose("X1", hospital.now - timedelta(hours=1), 400))  # beyond the alert level
    return hospital


def test_a_temporary_refusal_is_retried_after_a_pause(hospital, inbox):
    inbox.data_reply = "451 try later"
    hospital.run()
    inbox.data_reply = "250 OK"
    hospital.wake()
    assert inbox.received == []
    hospital.wait(minutes=2)
    hospital.wake()
    hospital.wait(hours=2)
    hospital.wake()
    assert [recipients for recipients, _ in inbox.received] == [[CT, CT2]]


def test_a_message_sent_again_after_a_timeout_keeps_its_id(hospital, inbox):
    hospital.config.write_text(hospital.config.read_text().replace("timeout_s = 5", "timeout_s = 2"))
    inbox.stall_s = 4
    hospital.run()
    inbox.stall_s = 0
    hospital.wait(minutes=2)
    hospital.wake()
    first, second = (message["Message-ID"] for _, message in inbox.received)
    assert first == second


def test_only_the_deferred_recipient_gets_the_retry(hospital, inbox):
    inbox.refuse[CT2] = "450 mailbox busy"
    hospital.run()
    inbox.refuse.clear()
    hospital.wait(minutes=2)
    hospital.wake()
    assert [recipients for recipients, _ in inbox.received] == [[CT], [CT2]]


def test_a_refused_recipient_is_a_problem_that_the_others_hear_of(hospital, inbox):
    inbox.refuse[CT2] = "550 no such user"
    hospital.run()
    assert hospital.problems() == [f"mail to ct: the server answered 550 for {CT2}. Check mail.to.ct."]
    inbox.refuse.clear()
    hospital.run()
    assert "550" in text_of(inbox.received[1][1]) and hospital.problems() == []


def test_findings_that_reached_nobody_go_in_the_next_message(hospital, inbox):
    inbox.data_reply = "554 rejected"
    hospital.run()
    inbox.data_reply = "250 OK"
    hospital.run()
    [(_, message)] = inbox.received
    assert "URGENT" in text_of(message)


def test_mail_stuck_for_a_day_fails_status_and_all_of_it_arrives_later(hospital, inbox):
    working = hospital.config.read_text()
    hospital.config.write_text(working.replace('"starttls"', '"tls"'))
    hospital.run()
    assert hospital.problems() == []
    hospital.wait(days=1)
    hospital.wake()
    assert "stuck since 2 Mar 2026" in hospital.problems()[0]
    hospital.config.write_text(working)
    hospital.wait(hours=1)
    hospital.wake()
    first, second, alert = (message for _, message in inbox.received)
    assert "URGENT" in text_of(first) and "! mail:" in text_of(second) and alert["To"] == "it@hospital.example"
    assert hospital.problems() == []
