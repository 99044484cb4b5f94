from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from monitor.config.service import Schedule
from monitor.config.site import load_config
from monitor.errors import UserError

SOURCE = '[[sources]]\nname = "ris"\nrecords = "ct"\npath = "events.csv"\n'


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "dosewarden.toml").write_text(text, encoding)
    return load_config(tmp_path / "dosewarden.toml")


def test_only_sources_are_required_and_paths_start_at_the_file(tmp_path):
    assert load(tmp_path, SOURCE).sources[0].path == tmp_path / "events.csv"


def test_a_file_as_people_type_it_means_the_same(tmp_path):
    typed = 'timezone = "europe/london"\nschedule.daily = "6.30"\n'
    typed += 'mail.security = "STARTTLS"\nmail.to.ct = "a@h.example; b@h.example"\n'
    config = load(tmp_path, (typed + SOURCE).replace("\n", "\r\n"), "utf-8-sig")
    assert (config.timezone, f"{config.schedule.daily:%H:%M}") == ("Europe/London", "06:30")
    assert config.mail.to.ct == ("a@h.example", "b@h.example")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('timezon = "UTC"', 'timezon is not a known key. Did you mean "timezone"?'),
        ('timezone = "Europe/Lundon"', 'timezone is not a time zone. Write it like "Europe/London"'),
        ('schedule.daily = "25:00"', "schedule.daily is not a time of day"),
        ('mail.host = "smtp"', "mail.to.ct is empty"),
        ('mail.sender = "Physics <p@h.example>"', "mail.sender is not a mail address"),
        ('mail = {security = "none", username = "u"}', "would send its password in the clear"),
        ("mail.timeout_s = nan", "mail.timeout_s should be a finite number"),
        ('host = "smtp"', "host is not a known key. It belongs under another heading."),
        ("timezone = “UTC”", "line 1"),
        (SOURCE, 'two sources have the name "ris"'),
        ("a = " + "[" * 5000, "nest"),
    ],
    ids=lambda text: text[:24],
)
def test_a_mistake_names_the_key_and_the_mend(tmp_path, text, message):
    with pytest.raises(UserError) as error:
        load(tmp_path, f"{text}\n{SOURCE}")
    assert message in str(error.value)


def test_a_mistake_never_quotes_a_secret(tmp_path):
    with pytest.raises(UserError) as error:
        load(tmp_path, f'mail.password = "hunter2"\nstore.url = "oracle://u:hunter2@h"\n{SOURCE}')
    assert "mail.password" in str(error.value) and "hunter2" not in str(error.value)


@pytest.mark.parametrize("start", [datetime(2026, 3, 27, 12, tzinfo=UTC), datetime(2026, 10, 23, 12, tzinfo=UTC)])
@pytest.mark.parametrize("daily", ["01:30", "00:00", "06:30", "23:59"])
def test_each_date_has_one_run_across_a_clock_change(start, daily):
    zone = ZoneInfo("Europe/London")
    times = [start + timedelta(minutes=10 * step) for step in range(4 * 144)]
    due = [Schedule(daily=daily).last_due(now, zone) for now in times]
    dates = [time.astimezone(zone).date() for time in sorted(set(due))]
    assert due == sorted(due)
    assert dates == [dates[0] + timedelta(days) for days in range(5)]
