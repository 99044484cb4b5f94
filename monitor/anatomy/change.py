"""Has the anatomy stepped, moved steadily, or lain away from where it was planned?

Each possible step, and a straight line, is regressed on the fractions' leading principal components, in the whole
volume and in ever smaller parts of it. The components ignore the order of the fractions, so for independent Gaussian
days R² has a beta distribution, whatever the patient's own pattern of motion. Several components show a new kind of
motion that daily motion would hide, and small parts show a local change that the whole would drown.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import sparse, special

from monitor.anatomy.course import Course
from monitor.anatomy.records import length
from monitor.config.methods import AnatomySettings

CELL_MM, MAX_CELLS = 10.0, 2000  # the smallest parts, which grow in a large volume to keep the search quick
BOXES_ACROSS = (1, 2, 3)  # the whole, its halves and its thirds
COMPONENTS = (1, 2, 3, 5, 8, 12)  # each count is tried
MIN_STEP_FRACTIONS = 3  # two odd days in a row are no step
ROUNDING = 1e-5  # of the largest variance; records are stored at half precision
MAX_AUTOCORRELATION = 0.6  # taking out more would take a trend with it
FALSE_ALARM_RATE = 1e-5  # for each size of part, at each fraction; set by simulating whole courses
FULL_RATE_FROM = 30  # earlier fractions get less of it, since only a gross change can be seen so soon
# A lower confidence bound must reach these shares of the movement that matters.
CHANGE_BOUND_SHARE, SHIFT_BOUND_SHARE = 2 / 3, 0.8
SHIFT_CONFIDENCE = 0.999  # high, because every fraction tests again
# The planning image is itself one day's anatomy, so somewhere it always lies a few SDs from the mean.
LOCAL_SHIFT_SDS = 4.0


@dataclass(frozen=True)
class Movement:
    vectors_mm: np.ndarray  # for every watched voxel
    size_mm: float
    voxel: int  # where it is clearest

    @classmethod
    def of(cls, course: Course, vectors_mm: np.ndarray) -> "Movement":
        return cls(vectors_mm, course.peak_mm(length(vectors_mm)), int(length(vectors_mm).argmax()))


@dataclass(frozen=True)
class Signal:
    """A reason for a finding. A step's movement is after less before, and a trend's is its rise so far."""

    cause: str  # step, trend, shift, limit or erratic
    onset: int  # a fraction's index in the course
    movement: Movement


def find_shift(course: Course, count: int, settings: AnatomySettings) -> Signal | None:
    """A shift counts in a whole structure; in a part of one, when it is past the fixed limit or any day's motion."""
    days = course.vectors_mm[:count]
    mean = days.mean(axis=0)
    sizes = length(mean)
    if course.peak_mm(sizes) < settings.shift_mm:
        return None
    margin_sds = special.stdtrit(count - 1, SHIFT_CONFIDENCE) / np.sqrt(count)
    spread = _along(days, mean).std(axis=0, ddof=1)
    lower = sizes - margin_sds * spread
    local_mm = np.clip(LOCAL_SHIFT_SDS * spread, settings.shift_mm, max(settings.shift_mm, settings.limit_mm))
    shifted = course.peak_mm(np.where(lower >= local_mm, sizes, 0)) > 0
    for region in course.regions.values():
        centres = days[:, region].mean(axis=1, keepdims=True)
        travel = _along(centres, centres.mean(axis=0))
        bound = travel.mean() - margin_sds * travel.std(ddof=1)
        shifted |= travel.mean() >= settings.shift_mm and bound >= SHIFT_BOUND_SHARE * settings.shift_mm
    return Signal("shift", 0, Movement(mean, course.peak_mm(sizes), int(lower.argmax()))) if shifted else None


class ChangeSearch:
    """Holds each part's inner products for the whole course; a search reads those of the fractions so far."""

    def __init__(self, course: Course) -> None:
        self._course = course
        side_mm = max(CELL_MM, (course.mask.sum() * course.grid.voxel_cc * 1000 / MAX_CELLS) ** (1 / 3))
        steps = np.maximum(1, np.rint(side_mm / np.array(course.grid.spacing_mm)))
        places, self._cell_of = np.unique(np.argwhere(course.mask) // steps, axis=0, return_inverse=True)
        sizes = np.bincount(self._cell_of)
        pooling = sparse.csr_array((sizes[self._cell_of] ** -0.5, (self._cell_of, np.arange(len(self._cell_of)))))
        self._cells = np.stack([pooling @ (day - course.vectors_mm[0]) for day in course.vectors_mm], axis=1)
        self._boxes = [_overlapping_boxes(places, across) for across in BOXES_ACROSS]
        self._grams = [np.array([_gram(self._cells[box]) for box in boxes]) for boxes in self._boxes]

    def find(self, count: int, matters_mm: float) -> Signal | None:
        """The clearest change among the first `count` fractions that is both beyond chance and large enough."""
        numbers = self._course.numbers[:count]
        onsets = range(2, count - MIN_STEP_FRACTIONS + 1)
        line = (numbers - numbers[0]) / np.ptp(numbers)
        shapes = np.array([line, *(np.arange(count) >= onset for onset in onsets)])
        whitening = _whitening(numbers, _autocorrelation(self._grams[0][0, :count, :count]))
        contrasts = shapes @ whitening.T
        contrasts /= length(contrasts)[:, None]
        candidates = []
        for boxes, grams in zip(self._boxes, self._grams, strict=True):
            squares, series = np.linalg.eigh(whitening @ grams[:, :count, :count] @ whitening.T)
            p, box, shape = _best_fit(contrasts, squares[:, ::-1], series[:, :, ::-1])
            candidates.append((p, shape, boxes[box][self._cell_of]))
        series, lengths, _ = np.linalg.svd(whitening @ self._cells[:, :count], full_matrices=False)
        p, cell, shape = _best_fit(contrasts, lengths**2, series)
        candidates.append((p, shape, self._cell_of == cell))
        rate = FALSE_ALARM_RATE * min(1, count / FULL_RATE_FROM)
        for p, shape, part in sorted(candidates, key=lambda candidate: candidate[0]):
            if p < rate and (movement := self._measure(shapes[shape], part, matters_mm)):
                return Signal("step", onsets[shape - 1], movement) if shape else Signal("trend", 0, movement)
        return None

    def _measure(self, shape: np.ndarray, part: np.ndarray, matters_mm: float) -> Movement | None:
        shape = shape - shape.mean()
        days = self._course.vectors_mm[: len(shape)]
        vectors = np.tensordot((shape / (shape @ shape)).astype(np.float32), days, 1)
        sizes = length(vectors)
        scatter = (_along(days, vectors) - np.outer(shape, sizes)).std(axis=0, ddof=2)
        lower = sizes - 2 * scatter / np.sqrt(shape @ shape)
        peak = self._course.peak_mm
        if peak(sizes[part]) < matters_mm or peak(lower[part]) < CHANGE_BOUND_SHARE * matters_mm:
            return None
        return Movement(vectors, peak(sizes[lower >= CHANGE_BOUND_SHARE * matters_mm]), int(lower.argmax()))


def _along(days: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each day's displacement at each voxel, in the direction of that voxel's vector."""
    return np.einsum("dvi,vi->dv", days, vectors / np.maximum(length(vectors), 1e-9)[:, None])


def _gram(cells: np.ndarray) -> np.ndarray:
    return np.tensordot(cells, cells, ((0, 2), (0, 2)))


def _overlapping_boxes(places: np.ndarray, across: int) -> np.ndarray:
    """Which cells each box holds."""
    position = (places - places.min(axis=0) + 0.5) / (np.ptp(places, axis=0) + 1) * across
    corners = np.array(list(product(np.arange(0, across - 0.75, 0.5), repeat=3)))[:, None]
    boxes = ((position >= corners) & (position <= corners + 1)).all(axis=-1)
    return np.array(list({box.tobytes(): box for box in boxes if box.any()}.values()))


def _autocorrelation(gram: np.ndarray) -> float:
    """How much a day resembles the last: days two apart differ 1 + ρ times as much. A step's jumps are left out."""
    distances = np.diag(gram) + np.diag(gram)[:, None] - 2 * gram
    next_day, day_after = (np.sort(np.diag(distances, lag))[:-lag] for lag in (1, 2))
    ratio = day_after.mean() / next_day.mean() if next_day.any() else 1
    return float(np.clip(ratio - 1, 0, MAX_AUTOCORRELATION))


def _whitening(numbers: np.ndarray, autocorrelation: float) -> np.ndarray:
    """Takes the mean and the autocorrelation out of a series."""
    whitening = np.linalg.inv(np.linalg.cholesky(autocorrelation ** np.abs(numbers - numbers[:, None])))
    constant = whitening.sum(axis=1)
    return whitening - np.outer(constant, constant @ whitening) / (constant @ constant)


def _best_fit(contrasts: np.ndarray, squares: np.ndarray, series: np.ndarray) -> tuple[float, int, int]:
    """The smallest p, times the number of parts, with its part and its contrast."""
    parts, count, available = series.shape
    real = squares > ROUNDING * squares[:, :1]
    explained = np.cumsum((contrasts @ series) ** 2 * real[:, None], axis=-1)
    fits = []
    for k in (k for k in COMPONENTS if k <= min(available, count // 2)):
        part, contrast = np.unravel_index(explained[..., k - 1].argmax(), explained.shape[:2])
        p = special.betaincc(k / 2, (count - 1 - k) / 2, min(1.0, explained[part, contrast, k - 1]))
        fits.append((parts * float(p), int(part), int(contrast)))
    return min(fits)
