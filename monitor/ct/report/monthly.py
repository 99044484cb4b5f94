"""A period's CT doses for the committee: by protocol and scanner, against size, and between scanners."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from monitor.ct.checks.scoring import flagged_by
from monitor.ct.control.comparison import compare_doses
from monitor.ct.report.reference_levels import TITLE, benchmarks, reference_section
from monitor.ct.report.wording import SIZE_AXES, dose_axis, figure, listed
from monitor.ct.size import UNMEASURED, Sizes, measurements, patient_sizes
from monitor.ct.streams import UNITS, Scans, sort_into_streams
from monitor.findings.agenda import Topic
from monitor.findings.figures import Chart, Section, Series, Table
from monitor.findings.wording import counted
from monitor.rulepacks import RulePacks
from monitor.stats.groups import Members

DOSES, SIZE, SCANNERS = "CT doses by protocol and scanner", "CT dose against size", "Differences between scanners"
SIZE_CHARTS, CHARTED_SCANNERS = 8, 8
EVENTS_PER_BIN, MOST_BINS = 5, 8
MOST_COMPARED = 1500  # events of one protocol
NOTABLE_RATIO, LISTED_DIFFERENCES = 1.1, 30
COLUMNS = ("Protocol", "Scanner", "Events", "Q1", "Median", "Q3", "Expected range", "Benchmark", "Flagged")
THIN_COLUMNS, LEAST_FOR_QUARTILES = (0, 1, 2, 4, 6, 8), 5


@dataclass(frozen=True)
class Difference:
    stream: int
    exams: int
    others: int
    ratio: float
    low: float
    high: float
    sized: bool


def _names(scans: Scans, stream: int) -> tuple[str, str]:
    """The protocol, with whatever tells it from its namesakes, and the scanner."""
    scanner = scans.streams["scanner"].iloc[stream] or "Unnamed scanner"
    return scans.title(stream).removeprefix(f"{scanner}, "), scanner


def _subject(scans: Scans, stream: int) -> tuple[str, str]:
    return scans.streams["scanner"].iloc[stream], scans.streams["protocol"].iloc[stream]


def _dose_section(scans: Scans, levels: pd.DataFrame) -> Section:
    by_dlp = scans.of_stream("measure") == "DLP"
    bands = {
        end: np.where(by_dlp, scans.numbers(f"{end}_dlp_mgycm"), scans.numbers(f"{end}_mgy")) for end in ("low", "high")
    }
    flagged = flagged_by(scans.events["flags"], lambda check: check.raises)
    groups = pd.DataFrame({"dose": scans.dose, "flagged": flagged, **bands}).groupby(scans.stream)
    quartiles = groups["dose"].quantile(np.array([0.25, 0.5, 0.75])).unstack()
    summary = groups.agg(
        events=("dose", "size"), flagged=("flagged", "sum"), low=("low", "median"), high=("high", "median")
    )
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
        tables.append(
            Table(tuple(COLUMNS[n] for n in THIN_COLUMNS), thin, f"{caption}: groups too small for quartiles")
        )
    return Section(DOSES, text, tuple(tables))


def _benchmark_topics(scans: Scans, levels: pd.DataFrame) -> Iterator[Topic]:
    """A group that is above every pack's level ranks before one that is above only the strictest."""
    levels = levels.assign(ratio=levels["median"] / levels["level"])
    for stream, own in levels.groupby("stream"):
        if (worst := own.loc[own["ratio"].idxmax()])["ratio"] > 1:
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
            scanner = _names(scans, stream)[1]
            lines[scans.streams["scanner_code"].iloc[stream]] = Series(
                "line", "category", listed(x), listed(y), scanner[:30]
            )
    # While there are colours enough, an empty line holds an absent scanner's, so that each keeps its own.
    scanners = scans.streams["scanner_code"].nunique()
    codes = range(scanners) if scanners <= CHARTED_SCANNERS else sorted(lines)
    series = [lines.get(code, Series("line", "category", [], [])) for code in codes]
    if not lines:
        return None
    measure = scans.streams["measure"].iloc[scans.stream[rows[0]]]
    return Chart(
        _names(scans, scans.stream[rows[0]])[0],
        SIZE_AXES[axis],
        dose_axis(measure),
        tuple(series),
        y_scale="log",
    )


def _size_section(scans: Scans, protocols: list[np.ndarray]) -> Section:
    sizes = measurements(scans)
    charts = [chart for rows in protocols[: 4 * SIZE_CHARTS] if (chart := _size_chart(scans, rows, sizes))][
        :SIZE_CHARTS
    ]
    text = "The busiest protocols. Each line joins a scanner's median doses in groups of patients of like size."
    return Section(
        SIZE, text if charts else "Too few events record the patient's weight or diameter.", charts=tuple(charts)
    )


def _differences(scans: Scans, sizes: Sizes, rows: np.ndarray) -> Iterator[Difference]:
    rows = rows[:: len(rows) // MOST_COMPARED + 1]
    streams, sized = np.unique(scans.stream[rows]), 2 * (sizes.measure[rows] != UNMEASURED).sum() >= len(rows)
    for stream in streams.tolist() if len(streams) > 1 else ():
        if found := compare_doses(scans, sizes, rows, scans.stream[rows] == stream, np.zeros(len(rows), int)):
            ratio, low, high = np.exp([found.estimate, found.low, found.high]).tolist()
            yield Difference(stream, found.second, found.first, ratio, low, high, bool(sized))


def _scanner_part(scans: Scans, protocols: list[np.ndarray]) -> tuple[Section, list[Topic]]:
    sizes = patient_sizes(scans)
    compared = [found for rows in protocols for found in _differences(scans, sizes, rows)]
    higher = sorted((d for d in compared if d.low > 1 and d.ratio >= NOTABLE_RATIO), key=lambda d: -d.low)
    rows = tuple(
        (
            *_names(scans, d.stream),
            d.exams,
            d.others,
            f"{d.ratio:.2f}",
            f"{d.low:.2f}–{d.high:.2f}",
            "yes" if d.sized else "no",
        )
        for d in higher[:LISTED_DIFFERENCES]
    )
    text = (
        "Each scanner is compared with the others that run the same protocol, at equal patient size. "
        f"In {len(higher):,} of "
        f"{counted(len(compared), 'comparison')} its dose is clearly higher, by {NOTABLE_RATIO - 1:.0%} or more."
        if compared
        else "No protocol has enough exams on two scanners to compare them."
    )
    columns = ("Protocol", "Scanner", "Exams", "Others' exams", "Dose ÷ others", "95% interval", "Sizes known")
    caption = f"The {LISTED_DIFFERENCES} largest" if len(higher) > len(rows) else ""
    topics = [
        Topic(
            "scanners",
            f"{scans.title(d.stream)} uses {d.ratio - 1:.0%} more dose than the other scanners",
            f"That is {'at equal patient size' if d.sized else 'with most sizes unrecorded'} (95% "
            f"interval {d.low - 1:.0%} to "
            f"{d.high - 1:.0%}, {counted(d.exams, 'exam')}). Could it take their settings?",
            SCANNERS,
            2 * math.log(d.low),
            _subject(scans, d.stream),
        )
        for d in higher
    ]
    return Section(SCANNERS, text, (Table(columns, rows, caption),)), topics


def review_doses(events: pd.DataFrame, packs: RulePacks) -> tuple[list[Section], list[Topic]]:
    """`events` are usable ones, with their scores; there is at least one."""
    scans = sort_into_streams(events, packs)
    codes, keys = pd.factorize(scans.streams["protocol_key"])
    members = Members(codes[scans.stream], len(keys))
    protocols = [members[code] for code in np.argsort(-members.counts, kind="stable")]
    levels, (scanners, topics) = benchmarks(scans, packs), _scanner_part(scans, protocols)
    sections = [
        reference_section(scans, packs),
        scanners,
        _size_section(scans, protocols),
        _dose_section(scans, levels),
    ]
    return sections, [*_benchmark_topics(scans, levels), *topics]
