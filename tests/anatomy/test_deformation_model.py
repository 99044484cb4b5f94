import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition import PCA

from monitor.anatomy import novelty
from monitor.anatomy.course import Course
from monitor.anatomy.model import (
    SURFACE_OUTSIDE,
    field_gram,
    fit_model,
    held_out_coverage,
    margin_miss_rate,
    rank_sum_p,
    summarise,
)
from monitor.anatomy.records import Organs, centres_mm, grid_axes, length
from monitor.demo.courses import CourseDesign, simulate_course
from monitor.geometry.grid import Grid


def rows_of(seed=0, **design):
    fields = simulate_course(CourseDesign(shape=(6, 7, 8), **design), seed)
    return np.array([field.vectors_mm.ravel() for field in fields])


@pytest.mark.parametrize(("fractions", "modes", "noise_mm"), [(2, 4, 0.2), (13, None, 0.2), (35, 4, 0.2), (20, 3, 0)])
def test_all_modes_reconstruct_the_training_fields(fractions, modes, noise_mm):
    rows = rows_of(fractions=fractions, modes=modes, noise_mm=noise_mm)
    model = fit_model(rows)
    assert np.abs(model.reconstruct(model.coefficients) - rows).max() < (1e-9 if noise_mm else 1e-5)


def test_modes_agree_with_scikit_learn_across_blocks():
    rows = np.random.default_rng(0).normal(size=(12, 100_000)) * np.arange(1, 13)[:, None]
    model, reference = fit_model(rows, modes=5), PCA(5, svd_solver="full").fit(rows)
    assert len(list(model.blocks())) > 1
    assert model.variances == pytest.approx(reference.explained_variance_)
    expected = reference.inverse_transform(reference.transform(rows[:1]))[0]
    assert np.allclose(model.reconstruct(model.coefficients[0]), expected)


def test_coefficients_are_drawn_from_their_kernel_density():
    model = fit_model(rows_of())
    density = stats.gaussian_kde(model.coefficients[:, 0], "silverman")
    assert model.bandwidths[0] == pytest.approx(np.sqrt(density.covariance.item()))
    drawn = model.draw(5000, np.random.default_rng(1))
    assert stats.ks_2samp(drawn[:, 0], density.resample(5000, seed=2)[0]).pvalue > 0.01


def test_summary_and_rank_sums_match_those_of_the_fields_themselves():
    rows = rows_of(fractions=12)
    model = fit_model(rows)
    drawn = model.draw(300, np.random.default_rng(1))
    synthetic, (mean, sd) = model.reconstruct(drawn), summarise(model, drawn)
    assert np.allclose(mean, synthetic.mean(axis=0), atol=1e-5)
    assert np.allclose(sd, synthetic.std(axis=0, ddof=1), atol=1e-5)
    assert np.allclose(rank_sum_p(model, drawn), stats.ranksums(synthetic, rows).pvalue)


def test_wide_fields_are_not_copied():
    rows = np.tile(np.random.default_rng(4).random((30, 1000), np.float32), 1000)
    tracemalloc.start()
    fit_model(rows, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 3


def test_synthetic_fields_are_not_held():
    model = fit_model(np.random.default_rng(0).standard_normal((5, 30_000), np.float32))
    drawn = model.draw(1000, np.random.default_rng(1))
    tracemalloc.start()
    summarise(model, drawn), rank_sum_p(model, drawn)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1000 * 30_000 * 8 / 5


def test_rank_sum_passes_three_times_the_spread():
    model = fit_model(rows_of())
    assert np.mean(rank_sum_p(model, 3 * model.draw(1000, np.random.default_rng(1))) < 0.05) < 0.01


def test_held_out_coverage_shows_when_fractions_are_too_few():
    random = np.random.default_rng(0)
    assert held_out_coverage(rows_of(), random) == pytest.approx(0.95, abs=0.03)
    assert held_out_coverage(rows_of(fractions=4), random) < 0.85


def test_scores_from_inner_products_match_a_direct_fit():
    rows = rows_of(fractions=16, modes=3).astype(float)
    projection = novelty.project(field_gram(rows), np.arange(12), 14)
    reference = PCA(3, svd_solver="full").fit(rows[:12])
    scores = reference.transform(rows[14:15])
    assert projection.t2(3) == pytest.approx(np.sum(scores**2 / reference.explained_variance_))
    assert projection.unexplained(3) == pytest.approx(np.sum((reference.inverse_transform(scores) - rows[14]) ** 2))


def test_margin_miss_rate_of_a_translating_ball_follows_the_closed_form():
    grid = Grid((-30.0,) * 3, (3.0,) * 3, (21,) * 3)
    ball = length(centres_mm(grid_axes(grid), grid.shape)) < 22
    shifts = np.random.default_rng(0).normal(scale=3, size=(30, 1, 3))
    course = Course((), np.arange(1, 31), grid, ball, shifts.repeat(ball.sum(), 1), Organs(grid, {"CTV": ball}, "CTV"))
    model = fit_model(course.rows)
    drawn = model.draw(1000, np.random.default_rng(1))
    # A shift d takes the share (1 − margin / d) / 2 of a sphere's surface past the margin.
    expected = np.mean(length(model.reconstruct(drawn)[:, :3]) > 5 / (1 - 2 * SURFACE_OUTSIDE))
    assert margin_miss_rate(course, model, drawn, 5.0) == pytest.approx(expected, abs=0.04)
    assert margin_miss_rate(replace(course, organs=None), model, drawn, 5.0) is None
