import numpy as np
from sklearn.kernel_ridge import KernelRidge

from monitor.stats.kernels import RIDGE, WAVE_VARIANCE, fit_kernel_ridge

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 3)) @ RNG.normal(size=(3, 40)) / 2
X -= X.mean(axis=0)
Y = X[:, 0] + np.sin(X[:, 1])
FOLDS = np.arange(300) % 3


def test_it_agrees_with_the_exact_kernel():
    linear = X @ X.T / 40
    kernel = linear + WAVE_VARIANCE * np.exp(linear - (np.diag(linear) + np.diag(linear)[:, None]) / 2)
    rows, mean = FOLDS != 0, Y[FOLDS != 0].mean()
    exact = KernelRidge(RIDGE, kernel="precomputed").fit(kernel[rows][:, rows], Y[rows] - mean)
    ours = fit_kernel_ridge(X, Y, FOLDS, 3, knee=1e9).predict(X[~rows])[:, 0]
    assert abs(ours - mean - exact.predict(kernel[~rows][:, rows])).mean() < 0.02 * Y.std()


def test_a_fold_is_predicted_without_its_own_answers():
    fits = (fit_kernel_ridge(X, y, FOLDS, 3, knee=0.1) for y in (Y, Y + 100 * (FOLDS == 1)))
    assert np.array_equal(*(fit.predict(X)[:, 1] for fit in fits))
