import numpy as np
import pytest
from sklearn.decomposition import PCA

from monitor.stats.pca import centre_columns, fit_pca, gram_modes


@pytest.mark.parametrize("shape", [(40, 7), (7, 40), (5, 5000)])
def test_components_match_scikit_learn(shape):
    rows = np.random.default_rng(1).normal(1000, 1, shape)
    ours, theirs = fit_pca(rows, 3), PCA(3, svd_solver="full").fit(rows)
    signs = np.sign(theirs.components_.sum(axis=1))
    np.testing.assert_allclose(ours.components, signs[:, None] * theirs.components_, atol=1e-8)
    np.testing.assert_allclose(ours.variances / ours.total_variance, theirs.explained_variance_ratio_)
    np.testing.assert_allclose(ours.scores(rows), signs * theirs.transform(rows), atol=1e-6)


def test_all_components_rebuild_the_rows():
    rows = np.random.default_rng(2).normal(size=(6, 30))
    pca = fit_pca(rows)
    assert len(pca.components) == 5
    np.testing.assert_allclose(pca.reconstruct(pca.scores(rows[2])), rows[2], atol=1e-10)


@pytest.mark.parametrize("shape", [(7, 3), (3, 7), (1, 4)])
def test_identical_rows_have_no_components(shape):
    pca = fit_pca(np.full(shape, 0.1))
    assert pca.scores(np.ones((2, shape[1]))).shape == (2, 0)


def test_the_gram_matrix_gives_the_same_modes_as_whole_rows():
    rows = np.random.default_rng(3).normal(size=(6, 90))
    gram = centre_columns(rows) @ centre_columns(rows).T
    variances, weights = gram_modes(gram, 2)
    pca = fit_pca(rows, 2)
    np.testing.assert_allclose(variances, pca.variances)
    np.testing.assert_allclose(np.abs(gram @ weights.T), np.abs(pca.scores(rows)))


def test_single_precision_rows_give_single_precision_components():
    assert fit_pca(np.random.default_rng(4).random((3, 10), np.float32), 2).components.dtype == np.float32
