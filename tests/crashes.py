"""Interrupting a run at a chosen point, for the fault tests and the kill benchmark."""

import os
import resource
import signal
import threading
from collections import Counter
from datetime import timedelta

import pandas as pd
import sqlalchemy as sa

from monitor.service.run import do_what_is_due
from tests.sites import overdose, text_of


def in_child(hospital, sabotage):
    """Do what is due in a fork that `sabotage` has prepared. Return whether it got to the end."""
    if not (pid := os.fork()):
        try:
            sabotage()
            with hospital.site() as site:
                do_what_is_due(site)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(pid, 0)[1] == 0


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def at_statement(number, act=die):
    def sabotage():
        seen = iter(range(10**9))
        sa.event.listen(sa.Engine, "after_cursor_execute", lambda *_: next(seen) == number and act())

    return sabotage


def after_seconds(seconds):
    return lambda: threading.Timer(seconds, die).start()


def disk_full():
    """Every write to a file fails from here on."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


def new_day(hospital, name):
    """A day passes, with an ordinary exam and an overdose."""
    hospital.wait(days=1)
    at = hospital.now - timedelta(hours=2)
    hospital.add(pd.concat([overdose(f"{name}-usual", at, 1), overdose(f"{name}-high", at, 5)]))


def assert_nothing_lost_or_doubled(hospital, messages):
    """`messages` are all that have arrived since the site's first run, repeats included."""
    from monitor.archive.verify import verify

    source = pd.read_sql("SELECT event_id FROM ct_events", hospital.engine)["event_id"]
    scores = hospital.scores()
    assert sorted(scores["event_id"]) == sorted(source)
    distinct = {message["Message-ID"]: text_of(message) for message in messages}
    lines = [line.split() for text in distinct.values() for line in text.splitlines()]
    assert sum(
        int(words[0].replace(",", "")) for words in lines if words[1:2] == ["CT"] and words[2].startswith("event")
    ) == len(source)
    urgent = [finding for finding in hospital.findings() if finding.urgent and finding.kind == "outlier"]
    assert len(urgent) == source.str.endswith("-high").sum()
    told = Counter(words[0] for words in lines if words[1:2] == ["URGENT"])
    assert [told[f"F-{finding.id:04d}"] for finding in urgent] == [1] * len(urgent)
    with hospital.site() as site:
        assert not verify(site).faults
