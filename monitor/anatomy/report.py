"""A course's finding, and its report's sections and charts."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from contourpy import contour_generator

from monitor.anatomy.change import Movement
from monitor.anatomy.course import Course
from monitor.anatomy.model import DeformationModel, field_gram, held_out_coverage, rank_sum_p, summarise
from monitor.anatomy.novelty import reconstruction_errors
from monitor.anatomy.records import length
from monitor.anatomy.scoring import FractionScore
from monitor.config.methods import AnatomySettings
from monitor.findings.figures import Cell, Chart, Heatmap, Role, Section, Series, Table
from monitor.findings.finding import Finding

CHECKED_VOXELS = 1000  # neighbours give the same answer
AXES = {"Left": 2, "Posterior": 1, "Superior": 0}
DIRECTIONS = (("inferiorly", "superiorly"), ("anteriorly", "posteriorly"), ("to the right", "to the left"))
WORDING = {
    "step": "has moved up to {size} since about fraction {onset}",
    "trend": "has moved steadily, by up to {size} from fraction {onset} to {last}",
    "shift": "lies up to {size} from where it was planned, on average over fractions {onset} to {last}",
    "limit": "lay up to {size} from where it was planned at fraction {last}, past the fixed limit",
    "erratic": "has moved unusually on several days since fraction {onset}, by up to {size} at fraction {last}",
}
TITLES = {
    "step": "After the step, less before",
    "trend": "Movement over the course",
    "shift": "Mean shift from planning",
    "limit": "Displacement from planning",
    "erratic": "Departure from the usual anatomy",
}
ADVICE = (
    "Compare the latest images with the planning image, and check the registration there. "
    "If the change is real, recalculate the dose on the new anatomy."
)
ASPECT = 1.6  # a slice is padded to fill a chart
ARROW_ROWS = 9
ARROW = np.array([0, 1, 0.65 + 0.2j, 1, 0.65 - 0.2j])  # a unit arrow, in the complex plane
MAX_OUTLINES = 6  # more would crowd the legend
# The axis that a slice cuts, with its name and the labels of its horizontal and vertical axes.
VIEWS = {
    0: ("axial", "Right to left, mm", "Posterior to anterior, mm"),
    2: ("sagittal", "Anterior to posterior, mm", "Inferior to superior, mm"),
}


def course_finding(
    course: Course, scores: list[FractionScore], name: str, margin: str, settings: AnatomySettings
) -> Finding:
    """Dated by the first signal, and described by the latest."""
    signals = {index: score.signal for index, score in enumerate(scores) if score.signal}
    first, last = min(signals), max(signals)
    signal = signals[last]
    movement = signal.movement
    vector = movement.vectors_mm[movement.voxel]
    places = [place for place, region in course.regions.items() if region[movement.voxel] and course.organs]
    direction = _direction(vector)
    where = f"in {places[0]}, which went" if places else "where it went"
    what = WORDING[signal.cause].format(
        size=f"{movement.size_mm:.1f} mm", onset=course.numbers[signal.onset], last=course.numbers[last]
    )
    sentences = [
        f"{name}: tissue {what}. It is clearest {where} {direction}.",
        f"That was last seen at fraction {course.numbers[last]}." if last < len(scores) - 1 else "",
        margin,
    ]
    title = TITLES[signal.cause]
    cut = min((0, 2), key=lambda axis: abs(vector[axis]))
    return Finding(
        name,
        "anatomy",
        "anatomy",
        " ".join(filter(None, sentences)),
        onset=course.fractions[min(signal.onset, first)].acquired_at,
        detected_at=course.fractions[first].acquired_at,
        severity=max(1.0, movement.size_mm / settings.change_mm),
        cases=tuple(course.cases[index] for index in sorted({*signals, *range(signal.onset, last)})),
        advice=ADVICE,
        tables=(_movement_table(course, movement, title),),
        charts=(_slice_chart(course, movement, title, cut), _travel_chart(course, movement, direction)),
    )


def _movement_table(course: Course, movement: Movement, title: str) -> Table:
    rows: list[tuple[Cell, ...]] = []
    for name, region in course.regions.items():
        vectors = movement.vectors_mm[region]
        figures = [*vectors.mean(axis=0)[::-1], course.peak_mm(length(vectors))]
        rows.append((name, *(round(float(figure), 1) + 0 for figure in figures)))  # + 0 turns −0 into 0
    return Table(("Structure", *AXES, "Largest"), tuple(rows), f"{title}, in mm")


def _direction(vector: np.ndarray) -> str:
    main = [axis for axis in np.argsort(-np.abs(vector))[:2] if abs(vector[axis]) >= 0.5 * np.abs(vector).max()]
    return " and ".join(DIRECTIONS[axis][int(vector[axis] > 0)] for axis in main)


def margin_sentence(course: Course, rate: float | None, margin_mm: float) -> str:
    if not course.organs or rate is None:
        return ""
    return f"{course.organs.target} leaves a {margin_mm:g} mm margin on {rate:.0%} of days like those so far."


def course_sections(
    course: Course, scores: list[FractionScore], margin: str, settings: AnatomySettings
) -> list[Section]:
    text = (
        f"Watched: {', '.join(course.regions)}, at {max(course.grid.spacing_mm):.1f} mm. Each fraction is scored on "
        f"those before it, and is flagged only if the motion also reaches {settings.change_mm:g} mm."
    )
    if missing := sorted(set(range(1, course.numbers[-1])) - set(course.numbers)):
        text += f" Fractions without a usable field: {', '.join(map(str, missing))}."
    mean = Movement.of(course, course.vectors_mm.mean(axis=0))
    title = TITLES["shift"]
    unknown = "How often the target leaves its margin is not estimated: that needs a target, and enough fractions."
    slices = _slice_chart(course, mean, title, cut=0), _slice_chart(course, mean, title, cut=2)
    return [
        Section("Fraction by fraction", text, charts=_score_charts(course, scores, settings)),
        Section("Mean anatomy and margin", margin or unknown, (_movement_table(course, mean, title),), slices),
    ]


def model_sections(course: Course, model: DeformationModel, drawn: np.ndarray) -> list[Section]:
    count, voxels, _ = course.vectors_mm.shape
    random = np.random.default_rng(0)
    checked = course.vectors_mm[:, random.permutation(voxels)[:CHECKED_VOXELS]].reshape(count, -1)
    return [_held_out(course, model, held_out_coverage(checked, random)), _synthetic(course, model, drawn, checked)]


def _held_out(course: Course, model: DeformationModel, coverage: float) -> Section:
    trained, held_out = reconstruction_errors(field_gram(course.rows), model.variances, course.vectors_mm.shape[1])
    worst_mm = max(
        abs(mean + model.coefficients @ modes - course.rows[:, at]).max() for at, mean, modes in model.blocks()
    )
    x = np.arange(len(trained), dtype=float).tolist()
    series = (
        Series("line", "expected", x, trained, "Training fractions"),
        Series("line", "observed", x, held_out, "Held out"),
    )
    return Section(
        "The model",
        f"With all {len(x) - 1} modes, the training fields are reconstructed to {worst_mm:.0e} mm. A fraction that the "
        f"model has not seen differs from the mean by {held_out[0]:.2f} mm (root mean square), and "
        f"{held_out[-1]:.2f} mm of that is beyond the modes. Of held-out displacements, {coverage:.0%} lie within the "
        "central 95% of the synthetic fields; much less means that the model understates this patient's motion.",
        charts=(Chart("Reconstruction error", "Modes kept", "Root mean square, mm", series),),
    )


def _synthetic(course: Course, model: DeformationModel, drawn: np.ndarray, checked: np.ndarray) -> Section:
    means, spreads = (values.reshape(-1, 3) for values in summarise(model, drawn))
    places = np.argwhere(course.mask) * course.grid.spacing_mm
    rows = []
    for name, region in course.regions.items():
        centre = np.flatnonzero(region)[length(places[region] - places[region].mean(axis=0)).argmin()]
        days = course.vectors_mm[:, centre]
        p = rank_sum_p(replace(model, fields=days), drawn)
        figures = np.array([days.mean(axis=0), days.std(axis=0, ddof=1), means[centre], spreads[centre], p], float)
        rows += [(name, label, *figures[:, axis].round(2).tolist()) for label, axis in AXES.items()]
    p = rank_sum_p(replace(model, fields=checked), drawn)
    columns = ("Structure", "Towards", "Measured mean", "Measured SD", "Synthetic mean", "Synthetic SD", "Rank-sum p")
    return Section(
        "Synthetic fields",
        f"{len(drawn):,} fields were drawn from the model. At {len(p) // 3:,} voxels, a rank-sum test against "
        f"the measured fields gives p below 0.05 for {np.mean(p < 0.05):.1%} of components; the least p is "
        f"{p.min():.2f}. That checks the arithmetic only: the test cannot see a wrong spread.",
        tables=(Table(columns, tuple(rows), "Displacement of each structure's central voxel, in mm"),),
    )


def _slice_chart(course: Course, movement: Movement, title: str, cut: int) -> Chart:
    """The slice through the movement's centre. Positions count from the picture's corner."""
    plane = np.argwhere(course.mask)[movement.voxel][cut]
    down, across = (axis for axis in range(3) if axis != cut)
    upwards = -1 if cut == 0 else 1  # anterior is drawn at the top
    width_mm, height_mm = course.grid.spacing_mm[across], course.grid.spacing_mm[down]
    spare = max(0, round((ASPECT * course.grid.shape[down] * height_mm / width_mm - course.grid.shape[across]) / 2))

    def drawn(values: np.ndarray, blank: float) -> np.ndarray:
        volume = np.full(course.grid.shape, blank)
        volume[course.mask] = values
        return np.pad(volume.take(plane, cut)[::upwards], ((0, 0), (spare, spare)), constant_values=blank)

    sizes_mm = drawn(length(movement.vectors_mm), np.nan)
    y, x = (np.indices(sizes_mm.shape) + 0.5) * np.array([height_mm, width_mm])[:, None, None]
    masks = {name: drawn(region, 0.0) for name, region in course.regions.items() if course.organs}
    series = [
        _lines("category", contour_generator(x, y, mask).lines(0.5), name) for name, mask in masks.items() if mask.any()
    ]
    moves = drawn(movement.vectors_mm[:, across], np.nan) + 1j * upwards * drawn(movement.vectors_mm[:, down], np.nan)
    sparse = (slice(None, None, max(1, round(len(x) / ARROW_ROWS))),) * 2
    arrows = (x + 1j * y)[sparse].reshape(-1, 1) + moves[sparse].reshape(-1, 1) * ARROW
    arrows = arrows[np.abs(moves[sparse].ravel()) > movement.size_mm / 5]
    series = [*series[:MAX_OUTLINES], _lines("expected", np.stack([arrows.real, arrows.imag], axis=-1))]
    extent = 0.0, x.shape[1] * width_mm, 0.0, x.shape[0] * height_mm
    view, x_label, y_label = VIEWS[cut]
    heatmap = Heatmap(sizes_mm[::-1].round(1).tolist(), extent, "mm")
    return Chart(f"{title} ({view})", x_label, y_label, tuple(series), heatmap=heatmap)


def _lines(role: Role, lines: Iterable[Any], label: str = "") -> Series:
    points = np.vstack([np.empty((0, 2)), *(np.vstack([line, [np.nan, np.nan]]) for line in lines)]).round(1)
    return Series("line", role, points[:, 0].tolist(), points[:, 1].tolist(), label)


def _travel_chart(course: Course, movement: Movement, direction: str) -> Chart:
    vector = movement.vectors_mm[movement.voxel]
    travel_mm = course.vectors_mm[:, movement.voxel] @ vector / max(float(length(vector)), 1e-9)
    numbers = course.numbers.tolist()
    series = (
        Series("line", "limit", [numbers[0], numbers[-1]], [0.0, 0.0], "As planned"),
        Series("points", "observed", numbers, travel_mm.round(2).tolist(), "Each fraction", cases=course.cases),
    )
    return Chart("The tissue at the centre of the movement", "Fraction", f"mm {direction}", series)


def _score_charts(course: Course, scores: list[FractionScore], settings: AnatomySettings) -> tuple[Chart, ...]:
    def chart(title: str, unit: str, flag: str, values: list[float], limits: list[float]) -> Chart:
        numbers = course.numbers.tolist()
        flagged = [value if flag in score.flags else np.nan for value, score in zip(values, scores, strict=True)]
        series = (
            Series("line", "limit", numbers, limits, "Limit"),
            Series("points", "expected", numbers, values, "Each fraction"),
            Series("points", "observed", numbers, flagged, "Flagged"),
        )
        log = flag == "studentized" and any(value > 0 for value in values)
        return Chart(title, "Fraction", unit, series, y_scale="log" if log else "linear")

    def each(name: str) -> list[float]:
        return [getattr(score, name) for score in scores]

    fixed = [settings.fixed_limit_mm(index) for index in range(len(scores))]
    charts = (
        chart("Displacement from planning", "95th percentile, mm", "limit", each("displacement_mm"), fixed),
        chart("Amount of known motion", "T²", "studentized", each("t2"), each("t2_limit")),
        chart("New kind of motion", "Reconstruction error, mm", "residual", each("error_mm"), each("error_limit_mm")),
    )
    return charts if len(scores) > settings.first_fractions else charts[:1]
