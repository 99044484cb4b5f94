from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest

from monitor.anatomy.assess import assess
from monitor.anatomy.records import Field, Fraction, FractionRecord, Organs, centres_mm, grid_axes, length, make_record
from monitor.config.methods import AnatomySettings
from monitor.demo.courses import CourseDesign, simulate_course
from monitor.store.packing import pack, unpack

SMALL = CourseDesign(shape=(9, 10, 11), spacing_mm=(12.0, 12.0, 12.0), fractions=20, onset=11)
POINTS = centres_mm(grid_axes(SMALL.grid), SMALL.shape)
START = datetime(2026, 3, 1, 10, tzinfo=UTC)


def simulate(seed=0, **design):
    return dict(enumerate(simulate_course(replace(SMALL, **design), seed), start=1))


def watch(fields, organs=None, detailed=False):
    fractions = [Fraction(n, START + timedelta(n), make_record(field, organs, n)) for n, field in fields.items()]
    result = assess(fractions, "Course", AnatomySettings(), detailed=detailed)
    return result.scores.set_index("fraction"), result.findings, result


def add(fields, numbers, vectors_mm):
    return fields | {n: replace(fields[n], vectors_mm=fields[n].vectors_mm + np.float32(vectors_mm)) for n in numbers}


def bump(centre, vector, width_mm=18):
    return np.exp(-0.5 * (length(POINTS - centre) / width_mm) ** 2)[..., None] * vector


@pytest.mark.parametrize("design", [{}, {"modes": None}, {"modes": 1, "noise_mm": 0}, {"setup_mm": 2, "daily_mm": 1}])
def test_stable_courses_get_no_finding_and_few_flags(design):
    results = [watch(simulate(seed, **design)) for seed in range(5)]
    assert not any(findings for _, findings, _ in results)
    assert np.mean([scores["flags"] != "" for scores, _, _ in results]) < 0.06


@pytest.mark.parametrize("change", ["local step", "global step"])
def test_a_step_is_one_finding_with_its_onset_and_size(change):
    fields = simulate(change=change, daily_mm=1)
    scores, (finding,), _ = watch(fields)
    assert "since about fraction 11" in finding.summary
    assert finding.onset == START + timedelta(11) < finding.detected_at <= START + timedelta(15)
    assert "residual" in scores.at[11, "flags"]
    days = np.array([field.vectors_mm for field in fields.values()])
    assert scores.at[20, "movement_mm"] == pytest.approx(length(days[10:].mean(0) - days[:10].mean(0)).max(), abs=0.05)
    assert finding.charts[0].heatmap
    assert finding.charts[1].series[1].cases == list(fields)


def test_shrinkage_is_a_trend():
    _, (finding,), _ = watch(simulate(change="shrinkage", change_mm=8))
    assert "moved steadily" in finding.summary


def test_a_shift_from_the_first_fraction_is_found_with_its_direction():
    _, (finding,), _ = watch(add(simulate(fractions=10), range(1, 11), [0, 7, 0]))
    assert "from where it was planned, on average" in finding.summary
    assert "posteriorly" in finding.summary


def test_a_certain_change_that_is_too_small_to_matter_is_not_flagged():
    scores, findings, _ = watch(simulate(change="global step", change_mm=1.5, daily_mm=0.2, noise_mm=0.05))
    assert not findings
    assert (scores["flags"] == "").all()


def test_one_odd_day_is_flagged_by_its_kind_and_opens_no_finding():
    fields = simulate(modes=1, daily_mm=1)
    usual = max((field.vectors_mm for field in fields.values()), key=np.linalg.norm)
    scores, findings, _ = watch(add(add(fields, [15], bump([0, 0, 0], [8, 0, 0])), [19], 3 * usual))
    assert scores.at[15, "flags"] == "residual"
    assert "studentized" in scores.at[19, "flags"]
    assert not findings


def test_several_odd_days_together_open_a_finding():
    fields = simulate(fractions=18)
    for number, vector in zip((16, 17, 18), 9 * np.eye(3), strict=True):
        fields = add(fields, [number], bump(vector * 3, vector))
    assert "erratic" in watch(fields)[0].at[18, "flags"]


def test_first_fractions_are_judged_in_millimetres():
    scores, findings, _ = watch(add(simulate(fractions=3), [2], [12, 0, 0]))
    assert scores["flags"].tolist() == ["", "limit", ""]
    assert set(scores["status"]) == {"rules_only"}
    assert not findings
    assert watch(add(simulate(fractions=3), [2, 3], [12, 0, 0]))[1]
    assert watch(add(simulate(fractions=2), [2], [22, 0, 0]))[1]


def test_a_score_does_not_depend_on_later_fractions():
    fields = simulate(change="local step", fractions=16)
    whole, early = watch(fields)[0], watch({n: fields[n] for n in range(1, 14)})[0]
    assert early["flags"].tolist() == whole["flags"][:13].tolist()
    assert np.allclose(early["t2_limit"], whole["t2_limit"][:13], equal_nan=True)


def test_a_missing_fraction_is_a_gap():
    fields = add(simulate(daily_mm=0.5), range(1, 21), [3.5, 0, 0])
    scores, findings, result = watch({n: f for n, f in fields.items() if n not in (12, 13, 14)}, detailed=True)
    assert 12 not in scores.index
    assert not findings
    assert "without a usable field: 12, 13, 14" in result.sections[0].text


def test_only_the_organs_are_watched():
    organs = Organs(SMALL.grid, {"Rectum": length(POINTS - [0, 35, 0]) < 25})
    assert not watch(add(simulate(), range(11, 21), bump([0, -45, 0], [0, 0, 8])), organs)[1]
    (finding,) = watch(add(simulate(), range(11, 21), bump([0, 35, 0], [0, 0, 8])), organs)[1]
    assert "in Rectum, which went to the left" in finding.summary


def test_structures_outside_the_fields_are_reported_and_the_field_still_watched():
    organs = Organs(replace(SMALL.grid, origin_mm=(900.0, 0.0, 0.0)), {"Rectum": np.ones(SMALL.shape, bool)})
    _, findings, result = watch(simulate(change="global step", fractions=14, daily_mm=1), organs)
    assert findings
    assert "lie outside the fields" in result.notes[0]


def test_a_field_on_another_grid_is_resampled():
    def stretched(grid, amount):
        return Field(grid_axes(grid), (amount * centres_mm(grid_axes(grid), grid.shape)).astype(np.float32))

    finer = replace(SMALL, shape=(21, 23, 25), spacing_mm=(5.0, 5.0, 5.0)).grid
    scores = watch({1: stretched(finer, 0.03), 2: stretched(SMALL.grid, 0.03), 3: stretched(SMALL.grid, 0.01)})[0]
    assert scores.at[1, "displacement_mm"] == pytest.approx(scores.at[2, "displacement_mm"], abs=0.01)


def test_unusable_fields_are_rejected_with_the_cause_and_the_others_go_on():
    fields = {n: replace(field, frame="plan", other_frame=f"day {n}") for n, field in simulate().items()}
    away = fields[1].axes.copy()
    away[0, 3] += 85
    fields[1] = replace(fields[1], axes=away)
    fields[4] = replace(fields[4], vectors_mm=0 * fields[4].vectors_mm)
    fields[7] = replace(fields[7], frame="another plan")
    fields = add(fields, [9], 30 * np.sin(POINTS / 12) * [0, 0, 1])
    scores, findings, _ = watch(fields)
    causes = {1: "covers only", 4: "is zero", 7: "another planning image", 9: "folds in"}
    assert scores.index[scores["status"] == "rejected"].tolist() == list(causes)
    assert all(cause in scores.at[number, "reason"] for number, cause in causes.items())
    assert not findings


def test_undefined_vectors_are_not_zeros():
    fields = add(simulate(daily_mm=0.3, noise_mm=0.05), range(1, 21), [4, 0, 0])
    for number, field in fields.items():
        field.vectors_mm[np.random.default_rng(number).random(SMALL.shape) < 0.05] = np.nan
    fields[15].vectors_mm[:3] = np.nan
    scores, _, result = watch(fields)
    assert (scores["flags"] == "").all()
    assert "rejected" not in set(scores["status"])
    assert "that every fraction's field covers" in result.notes[0]


def test_fields_that_run_towards_the_planning_image_are_inverted():
    fields = add(simulate(fractions=14, daily_mm=1), range(11, 15), [6, 0, 0])
    (finding,) = watch({n: replace(f, frame=f"day {n}", other_frame="plan") for n, f in fields.items()})[1]
    assert "inferiorly" in finding.summary


@pytest.mark.parametrize(("count", "shift_mm"), [(1, 1), (5, 0), (9, 0), (9, 2), (9, 7)])
def test_identical_fields_give_a_full_report(count, shift_mm):
    field = Field(grid_axes(SMALL.grid), np.full((*SMALL.shape, 3), [shift_mm, 0, 0], np.float32))
    scores, findings, result = watch(dict.fromkeys(range(1, count + 1), field), detailed=True)
    assert np.allclose(scores["displacement_mm"], shift_mm)
    assert len(findings) == (shift_mm > 5)
    assert result.sections


def test_a_record_survives_the_store():
    record = make_record(simulate(fractions=2)[1], Organs(SMALL.grid, {"CTV": length(POINTS) < 30}, "CTV"), 3)
    again = unpack(pack(record), FractionRecord)
    assert np.array_equal(again.field.vectors_mm, record.field.vectors_mm)
    assert (again.number, again.organs.grid) == (3, SMALL.grid)
