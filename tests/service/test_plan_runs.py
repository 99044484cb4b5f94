"""What happens to plans from one run to the next."""

import shutil

import pytest

from monitor.demo.plan_files import write_plan
from monitor.demo.plan_simulator import simulate_plan
from monitor.kinds.plans.worklists import training_plans
from monitor.store import documents, models
from tests.sites import PLAN_SOURCE, Hospital, text_of


@pytest.fixture
def clinic(tmp_path, store_url):
    settings = '[plans]\nmodel = "network"\nmin_plans = 10'
    return Hospital(tmp_path, store_url=store_url, sources=PLAN_SOURCE, settings=settings)


def stored(clinic):
    with clinic.site() as site, site.store.read() as db:
        return [version for version, _ in documents.scored_during(db, "plans", None)], models.in_force(db, "plans")


def test_a_site_grows_into_a_model_that_outlives_the_files(clinic):
    for seed in range(3):
        clinic.add_plan(f"P{seed}", seed=seed)
    text = text_of(clinic.run()[0])
    assert "3 plans: 0 modelled, 3 rules only" in text and "needs 7 more" in text

    shutil.rmtree(clinic.folder / "plans")
    for seed in range(3, 10):
        clinic.add_plan(f"P{seed}", seed=seed, days_ago=40)
    clinic.run()
    [first] = stored(clinic)[1].values()
    assert first.trained_on == 10
    clinic.run()
    assert list(stored(clinic)[1].values()) == [first]

    known = len(clinic.findings())
    clinic.add_plan("POOR", seed=99, fault="poor_sparing")
    [message] = clinic.run()
    plans, in_force = stored(clinic)
    assert len(clinic.findings()) == known + 1 and "Rectum" in clinic.findings()[-1].summary.title()
    assert "1 finding to review" in message["Subject"]
    texts = [part.get_content() for part in message.walk() if part.get_content_maintype() == "text"]
    assert "POOR" not in repr([*texts, *(part.items() for part in message.walk())])
    assert plans[-1].model_id == first.id and in_force[first.stream].id != first.id


def test_an_incomplete_plan_is_rejected_once_and_retried(clinic):
    clinic.add_plan("LATE", seed=1)
    clinic.add_plan("WHOLE", seed=2)
    dose = clinic.folder / "plans" / "LATE" / "RD.dcm"
    whole = dose.read_bytes()
    dose.write_bytes(whole[: len(whole) // 2])
    assert "2 plans: 0 modelled, 1 rules only, 0 excluded, 1 rejected" in text_of(clinic.run()[0])
    assert "0 plans" in text_of(clinic.run()[0])
    dose.write_bytes(whole)
    assert "1 plan: 0 modelled, 1 rules only" in text_of(clinic.run()[0])
    assert [plan.status for plan in stored(clinic)[0]] == ["rules_only"] * 2


def test_a_watched_folder_takes_a_plan_once_it_is_approved(tmp_path):
    clinic = Hospital(tmp_path, sources='[[sources]]\nname = "export"\nrecords = "plans"\npath = "export"')
    plan, folder = simulate_plan("prostate", 1), tmp_path / "export" / "one"
    write_plan(plan, folder, patient_id="MRN1", approved_at=None)
    assert "1 excluded" in text_of(clinic.run()[0])
    write_plan(plan, folder, patient_id="MRN1", approved_at=clinic.now)
    assert "1 rules only" in text_of(clinic.run()[0])
    clinic.wait(days=8)
    assert "0 plans" in text_of(clinic.run()[0])
    assert len(stored(clinic)[0]) == 1

    (folder / "RD.dcm").write_bytes((folder / "RD.dcm").read_bytes()[:4000])
    clinic.run()
    with clinic.site() as site, site.store.read() as db:
        assert [len(plans) for plans in training_plans(db, site.config.plans).values()] == [1]


def test_a_back_fill_can_go_to_a_dask_cluster(tmp_path):
    from distributed import Client, LocalCluster

    with LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster:
        clinic = Hospital(
            tmp_path, sources=PLAN_SOURCE, settings=f'[compute]\ndask_address = "{cluster.scheduler_address}"'
        )
        for seed in range(16):
            clinic.add_plan(f"P{seed}", seed=seed, files=seed < 4)
        assert "16 plans: 0 modelled, 4 rules only, 0 excluded, 12 rejected" in text_of(clinic.run()[0])
        with Client(cluster) as client:
            assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > 0
