"""A site as each release stored it still opens, whole, and runs on."""

from datetime import timedelta

import pytest
from alembic.script import ScriptDirectory

from monitor.archive.backup import restore
from monitor.archive.verify import verify
from monitor.commissioning.history import plan_history
from monitor.store import accounts, findings, reviews
from monitor.store.upgrade import MIGRATIONS
from tests.sites import overdose, text_of
from tests.store.write_format import FORMATS, hospital_here

FORMAT_NAMES = [script.revision for script in ScriptDirectory(MIGRATIONS).walk_revisions()]


@pytest.mark.parametrize("name", FORMAT_NAMES)
def test_a_stored_site_opens_and_runs_on(name, store_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hospital = hospital_here(store_url=store_url)
    assert not restore(FORMATS / f"{name}.zip", hospital.config).faults

    stored, events = hospital.findings(), len(hospital.scores())
    assert {"outlier", "drift", "limit", "anatomy"} <= {finding.kind for finding in stored}
    with hospital.site() as site, site.store.read() as db:
        assert [findings.load(db, finding.id).summary for finding in stored] == [f.summary for f in stored]
        assert [action.text for action in reviews.actions(db)] == ["Retrain."]
        assert accounts.password_fits(accounts.find(db, "physicist").password_hash, "simulated-site")
        assert [len(plans) for plans in plan_history(site.config).values()] == [10]

    hospital.scan_until_now()  # the same rows again
    hospital.wait(days=1)
    hospital.add(overdose("NEW", hospital.now - timedelta(hours=1)))
    hospital.add_plan("NEW", seed=50)
    (tmp_path / "fields").mkdir()
    ct_mail, plan_mail = map(text_of, hospital.run())
    assert "URGENT" in ct_mail and "1 plan: 1 modelled" in plan_mail
    assert len(hospital.scores()) == events + 1 and hospital.problems() == []
    with hospital.site() as site:
        assert not verify(site).faults
