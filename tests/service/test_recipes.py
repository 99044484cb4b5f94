"""A release that changes a method opens no model or chart of the earlier one."""

from datetime import timedelta

import pytest

from monitor.errors import FitError
from monitor.kinds import kind_named
from monitor.store import models, schema
from tests.archive.site import command, faults, query, tamper
from tests.sites import PLAN_SOURCE, Hospital, overdose, text_of


def in_force(hospital, records):
    with hospital.site() as site, site.store.read() as db:
        return [version for role in ("model", "charts") for version in models.in_force(db, records, role).values()]


@pytest.fixture
def next_release(monkeypatch):
    """Its models have another shape, so opening an earlier one would fail."""

    def install(records):
        kind = kind_named(records)
        monkeypatch.setattr(kind, "recipe", kind.recipe + 1)
        load = models.load

        def load_own_recipe(db, model_id, model_type):
            assert models.get(db, model_id).recipe == kind.recipe
            return load(db, model_id, model_type)

        monkeypatch.setattr(models, "load", load_own_recipe)
        return kind

    return install


def test_the_service_refits_and_pins_again_before_it_scores(running, next_release):
    running.add(overdose("BEFORE", running.now - timedelta(hours=3)))
    running.run()
    kind = next_release("ct")
    assert "earlier method" in command(running, "show", "F-0001").output
    assert command(running, "streams", "chest", "--out", running.folder / "charts.html").exit_code == 0

    running.add(overdose("AFTER", running.now - timedelta(hours=2)))
    [message] = running.run()
    model, charts = in_force(running, "ct")
    assert model.recipe == charts.recipe == kind.recipe
    assert running.scores().set_index("event_id").loc["AFTER", "model_id"] == model.id
    assert "1 finding to review, 1 urgent" in message["Subject"] and "by a new method" in text_of(message)
    assert "by a new method" not in text_of(running.run()[0])
    earlier, later = (command(running, "show", number) for number in ("F-0001", "F-0002"))
    assert earlier.exit_code == 0 and "earlier method" in earlier.output and "NOT reproduced" not in earlier.output
    assert later.exit_code == 0 and f"Reproduced from model version {model.id}" in later.output
    assert running.problems() == faults(running) == []


def test_a_failed_fit_never_falls_back_on_the_earlier_recipe(hospital, next_release, monkeypatch):
    def fail(*arguments):
        raise FitError("no fit")

    hospital.run()
    monkeypatch.setattr(next_release("ct"), "fit", fail)
    hospital.add(overdose("AFTER", hospital.now - timedelta(hours=2), 1))
    [message] = hospital.run()
    assert "! CT refit: no fit" in text_of(message) and "1 CT event: 0 modelled, 1 rules only" in text_of(message)


def test_an_erasure_empties_the_plan_models_that_it_cannot_open(tmp_path, next_release):
    clinic = Hospital(tmp_path, sources=PLAN_SOURCE, settings='[plans]\nmodel = "dvh"\nmin_plans = 10')
    for seed in range(11):
        clinic.add_plan(f"P{seed}", seed=seed)
    clinic.run()
    kind = next_release("plans")
    assert command(clinic, "erase", "--patient", "MRN-P3", "--yes").exit_code == 0
    assert {bytes(body) for (body,) in query(clinic, "SELECT body FROM models")} == {b""}
    clinic.run()
    assert [(one.recipe, one.trained_on) for one in in_force(clinic, "plans")] == [(kind.recipe, 10), (kind.recipe, 0)]
    assert clinic.problems() == faults(clinic) == []


def test_a_models_recipe_is_chained(hospital):
    hospital.run()
    tamper(hospital, schema.models.update().where(schema.models.c.id == 1).values(recipe=7))
    assert faults(hospital) == ["models row 1 was changed"]
