"""The CT paper's three methods as published, in mGy: a cutoff, LASSO with OLS, and LASSO with robust regression."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from monitor.ct.events import DOSES, NUMBERS, TEXT
from monitor.stats.lasso import Design, LassoFit, consecutive_folds, lasso_cv
from monitor.stats.robust import wasserstein_cv

METHODS = {"cutoff": "Cutoff", "ols": "LASSO + OLS", "robust": "LASSO + robust regression"}
LEAST_EVENTS = 50
LEAST_CORRELATION = 0.06  # the paper's screen
LEAST_CATEGORY = 10  # the paper deletes categories with "a small number of exams", and gives no figure
_RUNS = 5
_NUMBERS = [name for name in NUMBERS if name not in DOSES]


@dataclass(frozen=True)
class Encoding:
    """Means and modes fill the gaps. Centring is left to the intercept, which keeps the table sparse."""

    means: dict[str, float]
    modes: dict[str, str]
    levels: dict[str, list[str]]

    @property
    def names(self) -> list[str]:
        return [*self.means, *(f"{column} = {level}" for column, levels in self.levels.items() for level in levels)]

    def __call__(self, events: pd.DataFrame) -> sparse.csr_array:
        blocks = [sparse.csr_array(events[list(self.means)].fillna(self.means).to_numpy(float))]
        for column, levels in self.levels.items():
            codes = pd.Index(levels).get_indexer(events[column].astype(str).replace("", self.modes[column]))
            rows = np.flatnonzero(codes >= 0)
            blocks.append(sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=(len(events), len(levels))))
        return sparse.hstack(blocks, format="csr")


@dataclass(frozen=True)
class Plane:
    coefficients: np.ndarray  # of the encoded, unscaled predictors
    intercept: float
    sd_mgy: float
    r_squared: float


@dataclass(frozen=True)
class PaperModel:
    encoding: Encoding
    cutoff_mgy: float
    planes: dict[str, Plane]
    screened: list[str]  # the predictors that passed the correlation screen
    lasso: LassoFit
    mean_coefficients: np.ndarray  # standardised, over five random training sets

    def flags(self, method: str, events: pd.DataFrame) -> np.ndarray:
        dose = events["ctdivol_mgy"].to_numpy(float)
        if method == "cutoff":
            return dose > self.cutoff_mgy
        plane = self.planes[method]
        return np.abs(dose - self.encoding(events) @ plane.coefficients - plane.intercept) > 3 * plane.sd_mgy


def in_cohort(events: pd.DataFrame, head: np.ndarray) -> np.ndarray:
    """The paper keeps body scans that have a CTDIvol, a weight and at least half of the table's variables."""
    present = pd.concat([events[_NUMBERS].notna(), events[list(TEXT)] != ""], axis=1)
    complete = present.loc[:, present.any()].mean(axis=1) >= 0.5
    return ~head & (complete & (events["ctdivol_mgy"] > 0) & (events["weight_kg"] > 0)).to_numpy()


def learn_encoding(events: pd.DataFrame) -> Encoding:
    counts = {column: events[column].astype(str).value_counts().drop("", errors="ignore") for column in TEXT}
    counts = {column: count for column, count in counts.items() if len(count)}
    return Encoding(
        events[_NUMBERS].mean().dropna().to_dict(),
        {column: count.index[0] for column, count in counts.items()},
        {column: sorted(count.index[count >= LEAST_CATEGORY]) for column, count in counts.items()},
    )


def fit_paper(cohort: pd.DataFrame) -> PaperModel | None:
    """None when there are too few events, or when no predictor passes the screen."""
    if len(cohort) < LEAST_EVENTS:
        return None
    random = np.random.default_rng(0)
    cohort = cohort.iloc[random.permutation(len(cohort))]
    encoding = learn_encoding(cohort)
    y = cohort["ctdivol_mgy"].to_numpy(float)
    design, scale = Design.with_intercept(encoding(cohort)).standardised()
    covariance = design.x.T @ (y - y.mean()) / len(y)
    screened = np.flatnonzero(np.abs(covariance) >= LEAST_CORRELATION * max(y.std(), 1e-6))
    if not len(screened):
        return None
    design = design.columns(screened)
    lasso = lasso_cv(design, y, consecutive_folds(len(y)))
    samples = [random.permutation(len(y))[: int(0.8 * len(y))] for _ in range(_RUNS)]
    runs = [lasso_cv(design.rows(rows), y[rows], consecutive_folds(len(rows))).coefficients for rows in samples]

    chosen = np.flatnonzero(lasso.coefficients) if lasso.coefficients.any() else np.arange(len(screened))
    design, columns = design.columns(chosen), screened[chosen]
    ordinary = np.linalg.lstsq(design.gram(), design.x.T @ (y - y.mean()), rcond=1e-10)[0]
    robust = wasserstein_cv(design, y, lasso.coefficients[chosen])

    def plane(coefficients: np.ndarray, intercept: float) -> Plane:
        residual = y - design.x @ coefficients - intercept
        unscaled = np.zeros(len(scale))
        unscaled[columns] = coefficients / scale[columns]
        return Plane(unscaled, intercept, float(residual.std()), float(1 - np.mean(residual**2) / y.var()))

    planes = {
        "ols": plane(ordinary, float(np.mean(y - design.x @ ordinary))),
        "robust": plane(robust.coefficients, float(robust.intercepts[0])),
    }
    names = np.array(encoding.names)[screened].tolist()
    return PaperModel(encoding, float(y.mean() + 3 * y.std()), planes, names, lasso, np.mean(runs, axis=0))
