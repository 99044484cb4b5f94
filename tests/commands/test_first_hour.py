"""`init`, `check` and a first audit, through the command line."""

import shutil
import tomllib
from email import message_from_bytes

import pandas as pd
import pytest
import sqlalchemy as sa
from aiosmtpd.controller import Controller
from typer.testing import CliRunner

from monitor.cli.app import app
from monitor.config.site import load_config
from monitor.demo.plan_files import write_plan
from monitor.demo.plan_simulator import simulate_plan
from monitor.errors import UserError
from monitor.service.run import run_now
from monitor.site import open_site
from monitor.store import schema
from tests.servers import execute, free_port
from tests.sources.ct_files import acquisition, events, write_report
from tests.sources.hospital_databases import DvhAnalytics, OpenRem

TABLE = events(60)
THEIR_NAMES = {"acquired_at": "Study date", "ctdivol_mgy": "Mean CTDI vol (mGy)", "scanner": "Device"}


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dosewarden(*arguments, exit_code=0):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def proposed(tmp_path, origin):
    dosewarden("init", "--from", origin)
    return tomllib.loads((tmp_path / "dosewarden.toml").read_text("utf-8"))["sources"]


def test_init_alone_leaves_a_site_that_passes_check_and_is_never_overwritten(tmp_path):
    dosewarden("init", "site")
    assert "no records yet" in dosewarden("check", "--config", "site/dosewarden.toml")
    before = (tmp_path / "site" / "dosewarden.toml").read_text()
    with pytest.raises(UserError, match="already exists"):
        dosewarden("init", "site")
    assert (tmp_path / "site" / "dosewarden.toml").read_text() == before


def test_init_proposes_an_exports_mapping_and_check_shows_it_and_stores_nothing(tmp_path):
    theirs = TABLE.drop(columns="age_years").rename(columns=THEIR_NAMES).assign(**{'Operator "1"': "x"})
    theirs.to_csv("export.csv", index=False, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")
    (source,) = proposed(tmp_path, "export.csv")
    assert (source["path"], source["date_order"], source["decimal"]) == ("export.csv", "dmy", ",")
    assert THEIR_NAMES.items() <= source["columns"].items()
    shown = dosewarden("check")
    for text in ('<- "Mean CTDI vol (mGy)", in mGy', 'not read: Operator "1"', "Records read: 60,", "Enough data"):
        assert text in shown
    assert "age_years is missing in 100%" in shown
    assert sorted(path.name for path in tmp_path.iterdir()) == ["dosewarden.toml", "export.csv"]


def test_init_still_writes_a_config_when_the_export_leaves_a_question(tmp_path):
    (tmp_path / "export.csv").write_text("Datum,Raum,DLP\n01/02/2025,CT1,400\n")
    assert "To do: no column was found for acquired_at" in dosewarden("init", "--from", "export.csv")
    assert "FAILED" in dosewarden("check", exit_code=1)
    config = tmp_path / "dosewarden.toml"
    config.write_text(config.read_text().replace('# acquired_at = "COLUMN"', 'acquired_at = "Datum"'))
    assert "date_order" in dosewarden("check", exit_code=1)
    config.write_text(config.read_text().replace("# date_order", "date_order"))
    assert "Too little data" in dosewarden("check")


def test_init_finds_the_table_key_and_cursor_and_keeps_the_password_out(tmp_path, postgres_url, monkeypatch):
    TABLE.drop(columns="event_id").assign(LastModified=TABLE["acquired_at"]).to_sql("CT Doses", postgres_url)
    execute(postgres_url, 'ALTER TABLE "CT Doses" ADD PRIMARY KEY (index)', "CREATE TABLE staff (name text, date date)")
    (source,) = proposed(tmp_path, postgres_url.replace("postgres@", "postgres:hunter2@"))
    assert (source["query"], source["key"], source["cursor"]) == ('SELECT * FROM "CT Doses"', "index", "LastModified")
    assert "hunter2" not in (tmp_path / "dosewarden.toml").read_text()
    monkeypatch.setenv(source["password_env"], "hunter2")
    assert "Records read: 60," in dosewarden("check")


def test_init_recognises_openrem_from_another_folder(tmp_path):
    OpenRem("sqlite:///rem.db").add_study(1, {"2.25.1": 8.5})
    dosewarden("init", "site", "--from", "rem.db")
    assert load_config(tmp_path / "site" / "dosewarden.toml").sources[0].preset == "openrem"
    assert "Records read: 1," in dosewarden("check", "--config", "site/dosewarden.toml")


def test_an_openrem_reimport_neither_doubles_an_event_nor_erases_its_weight(tmp_path):
    openrem = OpenRem("sqlite:///rem.db")
    openrem.add_study(1, {"2.25.1": 8.5}, weight_kg=70)
    proposed(tmp_path, "rem.db")
    with open_site(load_config(tmp_path / "dosewarden.toml"), create=True) as site:
        run_now(site)
        openrem.delete_study(1)
        openrem.add_study(2, {"2.25.1": 8.5})
        run_now(site)
        with site.store.read() as db:
            assert db.scalars(sa.select(schema.ct_events.c.weight_kg)).all() == [70]


def test_check_names_unmatched_structures_and_the_plans_that_a_model_lacks(tmp_path):
    dvha = DvhAnalytics("sqlite:///dvha.db")
    dvha.add_study("2.25.1")
    dvha.add_structure("2.25.1", "mystery organ", TABLE["ctdivol_mgy"].to_numpy())
    assert proposed(tmp_path, "sqlite:///dvha.db")[0]["preset"] == "dvha"
    shown = dosewarden("check")
    assert "mystery organ (1)" in shown
    assert "needs 19 more" in shown


def test_a_folder_of_reports_and_plans_gives_two_sources(tmp_path):
    write_plan(
        simulate_plan("prostate", 1), tmp_path / "in" / "plan", patient_id="P1", approved_at=pd.Timestamp("2025-07-04")
    )
    write_report(tmp_path / "in" / "report", acquisition("2.25.1"))
    assert [source["records"] for source in proposed(tmp_path, "in")] == ["ct", "plans"]
    shown = dosewarden("check")
    assert "needs 19 more" in shown
    assert "a DICOM-RT file, not a CT dose report" in shown


def test_check_shows_every_implausible_unit_at_once(tmp_path):
    factors = {"weight_kg": 2.2, "height_cm": 0.01, "ctdivol_mgy": 0.1}
    TABLE.assign(**{name: TABLE[name] * factor for name, factor in factors.items()}).to_csv("export.csv", index=False)
    proposed(tmp_path, "export.csv")
    shown = dosewarden("check", exit_code=1)
    assert all(word in shown for word in ("pounds", "metres", "cGy"))


def test_check_reports_a_mistake_in_a_rule_pack(tmp_path):
    dosewarden("init")
    (tmp_path / "rules" / "plans").mkdir(parents=True)
    (tmp_path / "rules" / "plans" / "names.toml").write_text("organs = [")
    assert "rules/plans/names.toml is not valid TOML" in dosewarden("check", exit_code=1)


class Inbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(envelope)
        return "250 OK"


def test_check_tries_the_mail_server_and_sends_only_when_asked(tmp_path):
    inbox, port = Inbox(), free_port()
    dosewarden("init")
    config = tmp_path / "dosewarden.toml"
    mail = f'[mail]\nhost = "127.0.0.1"\nport = {port}\nsecurity = "none"\nto = {{ ct = ["ct@hospital.example"] }}'
    config.write_text(config.read_text().replace("[mail]", mail))
    assert "Check mail.host" in dosewarden("check", exit_code=1)
    server = Controller(inbox, hostname="127.0.0.1", port=port)
    server.start()
    try:
        assert "answers" in dosewarden("check")
        assert not inbox
        dosewarden("check", "--test-email")
    finally:
        server.stop()
    assert inbox[0].rcpt_tos == ["ct@hospital.example"]
    assert message_from_bytes(inbox[0].content)["Subject"] == "dosewarden: test"


def test_the_same_table_saved_in_other_ways_gives_the_same_findings(tmp_path):
    table = events(300).drop(columns="event_id")
    table.loc[[40, 200], ["ctdivol_mgy", "dlp_mgycm"]] *= 2.5
    table.to_csv("clean.csv", index=False)
    shouted = table.rename(columns=str.upper)
    shouted.loc[::7, "PROTOCOL"] = shouted["PROTOCOL"].str.upper()
    text = shouted.to_csv(index=False, sep=";", decimal=",", date_format="%d/%m/%Y %H:%M:%S")
    (tmp_path / "messy.csv").write_bytes(
        ("Dose export\n\n" + text.replace("\n0071010", "\n;;;\n\n0071010")).encode("cp1252")
    )
    table.to_excel("book.xlsx", index=False, startrow=2)

    def findings(name):
        dosewarden("audit", name, "--out", "out")
        found = pd.read_csv("out/findings.csv", keep_default_na=False).map(lambda cell: str(cell).lower())
        shutil.rmtree("out")
        return found

    clean = findings("clean.csv")
    assert (clean["kind"] == "outlier").sum() >= 2
    for name in ("messy.csv", "book.xlsx"):
        pd.testing.assert_frame_equal(findings(name), clean)
