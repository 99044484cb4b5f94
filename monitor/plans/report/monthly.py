"""Organ doses by treatment site for the committee, from the plans' stored scores."""

from collections.abc import Iterator

import pandas as pd

from monitor.findings.committee import Topic
from monitor.findings.figures import Cell, Chart, Section, Series, Table
from monitor.plans.checks import leverage
from monitor.plans.checks.scoring import checks
from monitor.plans.profiles import MEAN, METRICS
from monitor.plans.report.pictures import capitalised, plain_name

TITLE = "Plans by site"
MOST_CHARTS = 6  # keeps the report short
CHARTED_ORGANS = 4  # as many colours as can be told apart
NO_STREAM = "other plans"
COLUMNS = ("Organ", "Plans", "Q1", "Median", "Q3", "Expected range", "Above expected", "Flagged", "Past a limit")


def _with_failures(scores: pd.DataFrame) -> pd.DataFrame:
    """With a column for each kind of failure that the committee counts, true where a row has one."""
    counted = [check for check in checks() if check.for_committee]
    flags = {kind: {check.flag for check in counted if check.kind == kind} for kind in ("outlier", "limit")}
    flags["unusual"] = {leverage.CHECK.flag}
    raised = scores["flags"].str.split(";")
    return scores.assign(**{column: ~raised.map(wanted.isdisjoint) for column, wanted in flags.items()})


def _plans_with(scores: pd.DataFrame, *failures: str) -> list[int]:
    return [int(scores.loc[scores[failure], "case"].nunique()) for failure in failures]


def _organ_means(scores: pd.DataFrame) -> pd.DataFrame:
    is_target = scores["structure"].str.match("[PCG]TV")
    return scores[(scores["metric"] == METRICS[MEAN]) & scores["value"].notna() & ~is_target]


def _organ_rows(scores: pd.DataFrame) -> Iterator[tuple[Cell, ...]]:
    for organ, means in _organ_means(scores).groupby("structure"):
        judged = means.dropna(subset="expected")
        expected = excess = None
        if len(judged):
            expected = f"{judged['low'].median():.1f}–{judged['high'].median():.1f}"
            excess = round(float((judged["value"] - judged["expected"]).median()), 1) + 0.0  # never -0.0
        quartiles = means["value"].quantile([0.25, 0.5, 0.75]).round(1).tolist()
        flagged = _plans_with(scores[scores["structure"] == organ], "outlier", "limit")
        yield str(organ), len(means), *quartiles, expected, excess, *flagged


def _chart(stream: str, scores: pd.DataFrame) -> Chart | None:
    means = _organ_means(scores).dropna(subset="expected")
    organs = means.groupby("structure")["expected"].sum().nlargest(CHARTED_ORGANS).index
    means = means[means["structure"].isin(organs)].round(1).sort_values("expected")
    if means.empty:
        return None
    series = [
        Series("points", "category", own["expected"].tolist(), own["value"].tolist(), str(organ))
        for organ, own in means.groupby("structure")
    ]
    ends = [float(means["expected"].min()), float(means["expected"].max())]
    series.append(Series("line", "limit", ends, ends, "equal"))
    return Chart(capitalised(stream), "Expected for the anatomy, Gy", "Planned mean dose, Gy", tuple(series))


def _topics(stream: str, recent: pd.DataFrame) -> Iterator[Topic]:
    flagged = recent[(recent["outlier"] | recent["limit"]) & (recent["structure"] != "")]
    by_organ = flagged.groupby("structure")["case"].nunique()
    if (by_organ > 1).any():
        count = int(by_organ.max())
        plans = recent["case"].nunique()
        yield Topic(
            "plans",
            f"{capitalised(stream)}: the {plain_name(str(by_organ.idxmax()))} was flagged in {count} of {plans} plans",
            "Its dose was above what the anatomy explains, or past a constraint. Do the planning "
            "objectives need a change?",
            TITLE,
            2 * count / plans,
            ("", stream),
        )


def review_plans(scores: pd.DataFrame, span: str) -> tuple[Section, list[Topic]]:
    """`scores` has the rows of every plan in `span`, with `stream`, `status` and `recent` (in the report's period)."""
    scores = _with_failures(scores.assign(stream=scores["stream"].replace("", NO_STREAM)))
    streams = sorted(scores.groupby("stream"), key=lambda pair: (pair[0] == NO_STREAM, -pair[1]["case"].nunique()))
    overview, tables, charts, topics = [], [], [], list[Topic]()
    for stream, own in streams:
        name = capitalised(str(stream))
        recent = own[own["recent"]]
        modelled = recent[recent["status"] == "modelled"]
        flagged = _plans_with(recent, "outlier", "limit", "unusual")
        overview.append((name, recent["case"].nunique(), modelled["case"].nunique(), *flagged))
        if stream != NO_STREAM:
            tables.append(Table(COLUMNS, tuple(_organ_rows(own)), f"{name}: mean organ dose in Gy, {span}"))
            charts.append(_chart(str(stream), own))
            topics += _topics(str(stream), recent)
    text = (
        f"The charts and organ doses cover {span}. The expected range is the median of the plans' own 95% bands, and "
        '"above expected" the median of planned less expected. The benchmarks are the constraints in the rule packs.'
    )
    columns = ("Site", "Plans", "Modelled", "Flagged", "Past a limit", "Unusual anatomy")
    first = Table(columns, tuple(overview), "In this period")
    return Section(TITLE, text, (first, *tables), tuple(filter(None, charts))[:MOST_CHARTS]), topics
