import numpy as np
from scipy import linalg

from monitor.stats.kernels import graph_embedding, spectral_regression


def test_the_embedding_solves_the_eigenproblem_of_the_whole_graph():
    y = np.append(np.random.default_rng(0).integers(0, 32, 150), [0, 31]).astype(float)
    weights = np.exp(-0.5 * ((y[:, None] - y) / (2 * y.std())) ** 2)
    vectors = linalg.eigh(weights, np.diag(weights.sum(axis=1)))[1][:, ::-1][:, 1:4]
    np.testing.assert_allclose(np.abs(graph_embedding(y)), np.abs(vectors), atol=1e-8)


def test_a_linear_response_is_recovered():
    x = np.random.default_rng(1).normal(size=(3000, 8))
    slopes, intercept = spectral_regression(x, 4 + x @ np.arange(8), 1e-5)
    np.testing.assert_allclose([*slopes, intercept], [*range(8), 4], atol=0.1)


def test_a_constant_response_has_no_slopes():
    slopes, intercept = spectral_regression(np.random.default_rng(2).normal(size=(20, 3)), np.full(20, 2.0), 0.1)
    assert not slopes.any() and intercept == 2
