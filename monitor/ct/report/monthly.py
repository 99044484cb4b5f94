"""A period's CT doses for the committee: by protocol and scanner, against size, and between scanners."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from monitor.ct.checks.scoring import flagged_by
from monitor.ct.control.peers import compare_doses
from monitor.ct.report.reference_levels import TITLE, benchmarks, reference_section
from monitor.ct.report.wording import SIZE_AXES, dose_axis, listed
from monitor.ct.size import UNMEASURED, Sizes, measurements, patient_sizes
from monitor.ct.streams import UNITS, Scans, sort_into_streams
from monitor.findings.committee import Topic
from monitor.findings.figures import Chart, Section, Series, Table
from monitor.findings.wording import counted, figure
from monitor.rulepacks import RulePacks
from monitor.stats.contrast import Contrast
from monitor.stats.groups import split_by

DOSES, SIZE, SCANNERS = "CT doses by protocol and scanner", "CT dose against size", "Differences between scanners"
SIZE_CHARTS, CHARTED_SCANNERS = 8, 8
EVENTS_PER_BIN, MOST_BINS = 5, 8
MOST_COMPARED = 1500  # events of one protocol
NOTABLE_RATIO, LISTED_DIFFERENCES = 1.1, 30
COLUMNS = ("Protocol", "Scanner", "Events", "Q1", "Median", "Q3", "Expected range", "Benchmark", "Flagged")
THIN_COLUMNS, LEAST_FOR_QUARTILES = (0, 1, 2, 4, 6, 8), 5


def _names(scans: Scans, stream: int) -> tuple[str, str]:
    """The protocol, with whatever tells it from others of that name, and the scanner."""
    scanner = scans.streams["scanner"].iloc[stream] or "Unnamed scanner"
    return scans.title(stream).removeprefix(f"{scanner}, "), scanner


def _subject(scans: Scans, stream: int) -> tuple[str, str]:
    return scans.streams["scanner"].iloc[stream], scans.streams["protocol"].iloc[stream]


def _dose_section(scans: Scans, levels: pd.DataFrame) -> Section:
    by_dlp = scans.in_streams("measure", "DLP")
    low = np.where(by_dlp, scans.numbers("low_dlp_mgycm"), scans.numbers("low_mgy"))
    high = np.where(by_dlp, scans.numbers("high_dlp_mgycm"), scans.numbers("high_mgy"))
    flagged = flagged_by(scans.events["flags"], lambda check: check.raises)
    groups = pd.DataFrame({"dose": scans.dose, "flagged": flagged, "low": low, "high": high}).groupby(scans.stream)
    quartiles = groups["dose"].quantile(np.array([0.25, 0.5, 0.75])).unstack()
    summary = groups.agg({"dose": "size", "flagged": "sum", "low": "median", "high": "median"})
    own = levels[levels["measure"].to_numpy() == scans.streams["measure"].to_numpy()[levels["stream"].to_numpy(int)]]
    marks = own["pack"] + "\u00a0" + own["level"].map(figure) + np.where(own["median"] > own["level"], "▲", "")
    benchmark = marks.groupby(own["stream"]).agg("\u00a0·\u00a0".join) if len(own) else {}
    rows: dict[str, list[tuple[Any, ...]]] = {measure: [] for measure in UNITS}
    for stream, events, flags, low, high in summary.itertuples():
        expected = f"{figure(low)}–{figure(high)}" if math.isfinite(low + high) else None
        cells = (int(events), *quartiles.loc[stream].tolist(), expected, benchmark.get(stream), int(flags))
        rows[scans.streams["measure"].iloc[stream]].append((*_names(scans, stream), *cells))
    text = (
        "Q1 and Q3 are the quartiles. The expected range is the median of the events' own 3σ limits. "
        "▲ marks a median above a national reference level. A dash means that no model, or no level, applies."
    )
    tables = []
    for measure, cells_of in rows.items():
        ordered = sorted(cells_of, key=lambda row: (str(row[0]).casefold(), row[1]))
        caption = dose_axis(measure)
        thin = tuple(tuple(row[n] for n in THIN_COLUMNS) for row in ordered if row[2] < LEAST_FOR_QUARTILES)
        tables.append(Table(COLUMNS, tuple(row for row in ordered if row[2] >= LEAST_FOR_QUARTILES), caption))
        thin_columns = tuple(COLUMNS[n] for n in THIN_COLUMNS)
        tables.append(Table(thin_columns, thin, f"{caption}: groups too small for quartiles"))
    return Section(DOSES, text, tuple(tables))


def _benchmark_topics(scans: Scans, levels: pd.DataFrame) -> Iterator[Topic]:
    """A group that is above every pack's level ranks before one that is above only the strictest."""
    levels = levels.assign(ratio=levels["median"] / levels["level"])
    for stream, own in levels.groupby("stream"):
        worst = own.loc[own["ratio"].idxmax()]
        if worst["ratio"] > 1:
            unit = UNITS[worst["measure"]]
            yield Topic(
                "benchmark",
                f"{scans.title(stream)} is above the {worst['pack']} reference level",
                f"Its median {worst['measure']} is {figure(worst['median'])} {unit} over "
                f"{counted(int(worst['exams']), 'exam')}, "
                f"against {figure(worst['level'])} for {worst['examination']}. Can the protocol be brought down?",
                TITLE,
                2 * math.log(own.groupby("pack")["ratio"].max().prod()) / own["pack"].nunique(),
                _subject(scans, stream),
            )


def _size_chart(scans: Scans, rows: np.ndarray, sizes: dict[str, np.ndarray]) -> Chart | None:
    axis = max(SIZE_AXES, key=lambda name: np.isfinite(sizes[name][rows]).sum())
    rows = rows[np.isfinite(sizes[axis][rows])]
    rows = rows[np.argsort(sizes[axis][rows], kind="stable")]
    lines = {}
    for stream in pd.Series(scans.stream[rows]).value_counts().index[:CHARTED_SCANNERS]:
        own = rows[scans.stream[rows] == stream]
        if len(own) >= 2 * EVENTS_PER_BIN:
            bins = np.array_split(own, min(len(own) // EVENTS_PER_BIN, MOST_BINS, int(len(own) ** 0.5 / 1.5)))
            x, y = (np.array([np.median(values[part]) for part in bins]) for values in (sizes[axis], scans.dose))
            line = Series("line", "category", listed(x), listed(y), _names(scans, stream)[1][:30])
            lines[scans.streams["scanner_code"].iloc[stream]] = line
    if not lines:
        return None
    # While there are colours enough, an empty line holds an absent scanner's, so that each keeps its own.
    scanners = scans.streams["scanner_code"].nunique()
    codes = range(scanners) if scanners <= CHARTED_SCANNERS else sorted(lines)
    series = [lines.get(code, Series("line", "category", [], [])) for code in codes]
    title = _names(scans, scans.stream[rows[0]])[0]
    return Chart(title, SIZE_AXES[axis], dose_axis(scans.named("measure", rows[0])), tuple(series), y_scale="log")


def _size_section(scans: Scans, protocols: list[np.ndarray]) -> Section:
    sizes = measurements(scans)
    drawn = (_size_chart(scans, rows, sizes) for rows in protocols[: 4 * SIZE_CHARTS])
    charts = tuple(islice(filter(None, drawn), SIZE_CHARTS))
    if not charts:
        return Section(SIZE, "Too few events record the patient's weight or diameter.")
    text = "The busiest protocols. Each line joins a scanner's median doses in groups of patients of like size."
    return Section(SIZE, text, charts=charts)


def _differences(scans: Scans, sizes: Sizes, rows: np.ndarray) -> Iterator[tuple[int, Contrast, bool]]:
    """Each stream of one protocol against the others, and whether most of the patients have a size."""
    rows = rows[:: len(rows) // MOST_COMPARED + 1]
    streams = np.unique(scans.stream[rows])
    sized = bool(np.mean(sizes.measure[rows] != UNMEASURED) >= 0.5)
    for stream in streams.tolist() if len(streams) > 1 else ():
        if found := compare_doses(scans, sizes, rows, scans.stream[rows] == stream, np.zeros(len(rows), int)):
            yield stream, found, sized


def _scanner_part(scans: Scans, protocols: list[np.ndarray]) -> tuple[Section, list[Topic]]:
    sizes = patient_sizes(scans)
    compared = [found for rows in protocols for found in _differences(scans, sizes, rows)]
    rows, topics = [], []
    for stream, found, sized in sorted(compared, key=lambda difference: -difference[1].low):
        ratio, low, high = np.exp([found.estimate, found.low, found.high]).tolist()
        if low > 1 and ratio >= NOTABLE_RATIO:
            figures = (found.second, found.first, f"{ratio:.2f}", f"{low:.2f}–{high:.2f}", "yes" if sized else "no")
            rows.append((*_names(scans, stream), *figures))
            headline = f"{scans.title(stream)} uses {ratio - 1:.0%} more dose than the other scanners"
            detail = (
                f"That is {'at equal patient size' if sized else 'with most sizes unrecorded'} (95% interval "
                f"{low - 1:.0%} to {high - 1:.0%}, {counted(found.second, 'exam')}). Could it take their settings?"
            )
            topics.append(Topic("scanners", headline, detail, SCANNERS, 2 * found.low, _subject(scans, stream)))
    text = "No protocol has enough exams on two scanners to compare them."
    if compared:
        text = (
            f"Each scanner is compared with the others that run the same protocol, at equal patient size. "
            f"In {len(rows):,} of {counted(len(compared), 'comparison')} its dose is clearly higher, "
            f"by {NOTABLE_RATIO - 1:.0%} or more."
        )
    columns = ("Protocol", "Scanner", "Exams", "Others' exams", "Dose ÷ others", "95% interval", "Sizes known")
    caption = f"The {LISTED_DIFFERENCES} largest" if len(rows) > LISTED_DIFFERENCES else ""
    return Section(SCANNERS, text, (Table(columns, tuple(rows[:LISTED_DIFFERENCES]), caption),)), topics


def review_doses(events: pd.DataFrame, packs: RulePacks) -> tuple[list[Section], list[Topic]]:
    """`events` are usable ones, with their scores; there is at least one."""
    scans = sort_into_streams(events, packs)
    protocol = pd.factorize(scans.streams["protocol_key"])[0][scans.stream]
    protocols = sorted(split_by(np.arange(len(scans)), protocol), key=len, reverse=True)
    levels = benchmarks(scans, packs)
    scanners, topics = _scanner_part(scans, protocols)
    references = reference_section(scans, packs)
    sections = [references, scanners, _size_section(scans, protocols), _dose_section(scans, levels)]
    return sections, [*_benchmark_topics(scans, levels), *topics]
