"""`validate ct`: what the checks would raise, and what they would catch, on a site's own history."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from monitor.config.methods import CtSettings
from monitor.ct.assess import rescore
from monitor.ct.checks.scoring import flagged_by
from monitor.ct.report.wording import listed, long_date
from monitor.ct.streams import sort_into_streams
from monitor.ct.validation import paper_methods as paper
from monitor.ct.validation.injected_faults import EDIT_RATIOS, FAULTS, NO_FAULT, PERIODS, Period, backtest, edit_delays
from monitor.errors import UserError
from monitor.findings.figures import Chart, Document, Section, Series, Table
from monitor.progress import Progress
from monitor.rulepacks import RulePacks

DEFAULT, EVERY_EVENT, COHORT = "dosewarden", "all events", "the paper's cohort"
_RANKED, _PATHS = 15, 6
_INJECTED_EVENTS = 1000  # in each period


def validate(
    events: pd.DataFrame, settings: CtSettings, packs: RulePacks, methods: Sequence[str], progress: Progress
) -> tuple[Document, pd.DataFrame]:
    """The report, and the detection rates."""
    if unknown := [method for method in methods if method not in paper.METHODS]:
        raise UserError(f'"{unknown[0]}" is not one of the paper\'s methods. Choose from {", ".join(paper.METHODS)}.')
    with progress("Replaying the CT history", PERIODS + len(EDIT_RATIOS) + 1) as advance:
        periods, delays = [], {}
        for period in backtest(events, settings, packs):
            periods.append(period)
            advance(1)
        for ratio in EDIT_RATIOS:
            delays[ratio] = edit_delays(periods, ratio, settings, packs)
            advance(1)
        published = paper.fit_paper(_cohort(periods[0].before, packs))
        rates = _detection(periods, published, methods, settings, packs)
    parts = [_workload(periods), _faults(rates), _edits(delays), _predictors(published)]
    subtitle = f"{len(events):,} events. The faults are simulated, and this is no clinical validation."
    return Document("CT validation", subtitle, tuple(parts)), rates


def _cohort(events: pd.DataFrame, packs: RulePacks) -> pd.DataFrame:
    return events[paper.in_cohort(events, sort_into_streams(events, packs).in_streams("part", "head"))]


def _detection(
    periods: list[Period],
    published: paper.PaperModel | None,
    methods: Sequence[str],
    settings: CtSettings,
    packs: RulePacks,
) -> pd.DataFrame:
    rows = []
    for period in periods:
        sample = period.events.sample(min(len(period.events), _INJECTED_EVENTS), random_state=0)
        sample = sample.sort_index().drop(columns="adjustments", errors="ignore")
        cohort = sample.index.isin(_cohort(sample, packs).index)
        for fault in (NO_FAULT, *FAULTS):
            faulty = fault.injected(sample)
            scores = rescore(faulty, period.model, learnt=False, settings=settings, packs=packs)
            flags = {(EVERY_EVENT, DEFAULT): flagged_by(scores["flags"], lambda check: check.of_dose)}
            if published:
                flags[COHORT, DEFAULT] = flags[EVERY_EVENT, DEFAULT][cohort]
                flags |= {(COHORT, paper.METHODS[name]): published.flags(name, faulty[cohort]) for name in methods}
            for key, hits in flags.items():
                rows.append((*key, fault.name, round(fault.ratio, 2), len(hits), int(hits.sum())))
    keys = ["judged", "method", "fault", "dose_ratio"]
    totals = pd.DataFrame(rows, columns=[*keys, "events", "flagged"]).groupby(keys, sort=False, as_index=False).sum()
    return totals.assign(rate=totals["flagged"] / totals["events"])[totals["events"] > 0]


def _workload(periods: list[Period]) -> Section:
    first, last = periods[0].events["acquired_at"].iloc[0], periods[-1].events["acquired_at"].iloc[-1]
    weeks = ((last - first).days + 1) / 7
    findings = {finding.cause: finding for period in periods for finding in period.findings}.values()
    counts = [*sorted(Counter(finding.kind for finding in findings).items()), ("all", len(findings))]
    counts.append(("of which urgent", sum(finding.urgent for finding in findings)))
    text = (
        f"The first half of the events is history. The second half, from {long_date(first)} to {long_date(last)}, "
        f"is scored in {PERIODS} periods, each by a model fitted only on what came before. "
        "The counts include any real faults."
    )
    rows = tuple((kind, count, count / weeks) for kind, count in counts)
    return Section("Findings to expect", text, (Table(("Kind", "Findings", "Per week"), rows, "Findings to expect"),))


def _faults(rates: pd.DataFrame) -> Section:
    tables, charts = [], []
    for judged, part in rates.groupby("judged", sort=False):
        wide = 100 * part.pivot_table("rate", ["fault", "dose_ratio"], "method", sort=False)
        rows = tuple((*fault, *map(float, row)) for fault, row in zip(wide.index, wide.to_numpy(), strict=True))
        caption = f"Percent flagged, of {part['events'].iloc[0]:,} drawn from {judged}"
        tables.append(Table(("Fault", "Dose ratio", *wide.columns), rows, caption))
        curve = wide.loc[[NO_FAULT.name, FAULTS[0].name]].droplevel("fault").sort_index()
        lines = tuple(Series("line", "category", listed(curve.index), listed(curve[name]), name) for name in curve)
        charts.append(Chart(f"A wrong tube current, in {judged}", "Dose ratio", "Percent flagged", lines))
    text = (
        "Each fault is injected into the same events, which no model has seen. With none injected, the rate is an "
        "upper bound on false alarms. The paper's methods cover only body scans with a weight, and are fitted once, "
        "on the first half."
    )
    return Section("Detection of single faults", text, tuple(tables), tuple(charts))


def _edits(delays: dict[float, list[int | None]]) -> Section:
    title, rows = "Detection of protocol edits", []
    for ratio, tried in delays.items():
        found = [delay for delay in tried if delay is not None]
        if tried:
            rows.append((ratio, len(tried), len(found), float(np.median(found)) if found else None))
    if not rows:
        return Section(title, "No stream has enough exams in both halves to try an edit on.")
    text = "The tube current of the busiest streams is raised for good, with no change in any recorded reference mAs."
    columns = ("Dose ratio", "Streams", "Found", "Median exams until the alarm")
    return Section(title, text, (Table(columns, tuple(rows), title),))


def _predictors(published: paper.PaperModel | None) -> Section:
    title = "The paper's predictors"
    if published is None:
        needs = f"at least {paper.LEAST_EVENTS} body scans with a weight and a varying CTDIvol in the first half"
        return Section(title, f"The paper's methods could not be fitted. They need {needs}.")
    lasso, names = published.lasso, published.screened
    ranked = np.argsort(-np.abs(published.mean_coefficients))
    rows = tuple((names[index], float(published.mean_coefficients[index])) for index in ranked[:_RANKED])
    paths = [
        Series("line", "category", lasso.alphas.tolist(), listed(lasso.path[index]), names[index])
        for index in ranked[:_PATHS]
    ]
    span = [float(extreme(lasso.path[ranked[:_PATHS]])) for extreme in (np.min, np.max)]
    paths.append(Series("line", "limit", [lasso.alpha] * 2, span, "Chosen α"))
    fits = " and ".join(f"{plane.r_squared:.2f} for {paper.METHODS[name]}" for name, plane in published.planes.items())
    text = (
        f"{len(names)} of {len(published.encoding.names)} encoded predictors pass the correlation screen, and the "
        f"LASSO keeps {np.count_nonzero(lasso.coefficients)}. R² is {fits}. Cutoff: {published.cutoff_mgy:.3g} mGy."
    )
    caption = "Ranked by the mean LASSO coefficient of five runs"
    chart = Chart("The LASSO path", "Penalty α", "Coefficient, mGy", tuple(paths), "log")
    return Section(title, text, (Table(("Predictor", "mGy per standard deviation"), rows, caption),), (chart,))
