"""A site's own history, scored as it came and again with faults injected."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from monitor.config.methods import CtSettings
from monitor.ct.assess import assess
from monitor.ct.events import DOSES
from monitor.ct.model.models import CtModel, fit
from monitor.ct.model.quantities import KVP_EXPONENT
from monitor.ct.streams import Scans, sort_into_streams
from monitor.errors import UserError
from monitor.findings.finding import Finding
from monitor.rulepacks import RulePacks

LEAST_EVENTS = 100
PERIODS = 4
EDIT_RATIOS = (1.1, 1.2, 1.3, 1.5)
_EDITED_STREAMS, _LEAST_EDITED_EXAMS = 6, 30
_assess_unseen = partial(assess, learnt=False, news_since=None, now=None)


@dataclass(frozen=True)
class Fault:
    name: str
    ratio: float  # of the dose
    setting: str | None = "tube_current_ma"  # what is recorded as having caused it
    power: float = 1.0

    def injected(self, events: pd.DataFrame) -> pd.DataFrame:
        changed = {name: events[name] * self.ratio for name in DOSES}
        if self.setting:
            changed[self.setting] = events[self.setting] * self.ratio ** (1 / self.power)
        return events.assign(**changed)


NO_FAULT = Fault("None injected", 1.0)
FAULTS = (
    *(Fault("Tube current", ratio) for ratio in (0.33, 0.5, 1.25, 1.5, 2.0, 3.0)),
    Fault("Tube voltage one step up", (140 / 120) ** KVP_EXPONENT, "kvp", KVP_EXPONENT),
    *(Fault("Dose misreported", ratio, None) for ratio in (1.5, 2.0)),
)


@dataclass(frozen=True)
class Period:
    """The model is fitted on all that came before."""

    before: pd.DataFrame
    events: pd.DataFrame
    model: CtModel | None
    findings: tuple[Finding, ...]


def backtest(events: pd.DataFrame, settings: CtSettings, packs: RulePacks) -> Iterator[Period]:
    """The first half is history. The second is scored in periods, with a refit between them."""
    if len(events) < LEAST_EVENTS:
        raise UserError(f"Validation needs at least {LEAST_EVENTS} usable CT events, and there are {len(events)}.")
    events = events.assign(flags="", corrected=False).reset_index(drop=True)
    charts = None
    edges = np.linspace(len(events) // 2, len(events), PERIODS + 1).astype(int)
    for start, end in pairwise(edges):
        window = events[:end].assign(new=np.arange(end) >= start)
        model = fit(window[:start], settings, packs)
        result, charts = _assess_unseen(window, model, charts, settings=settings, packs=packs)
        yield Period(window[:start], window[start:], model, result.findings)


def edit_delays(periods: list[Period], ratio: float, settings: CtSettings, packs: RulePacks) -> list[int | None]:
    """Raise the tube current of some busy streams, from staggered dates. The exams until each alarm, or None."""
    window = pd.concat([periods[0].before, *(period.events for period in periods)])
    scans = sort_into_streams(window, packs)
    start = len(periods[0].before)
    counts = np.bincount(scans.stream[start:], minlength=len(scans.streams))
    busy = scans.streams.assign(later=counts, earlier=scans.members.counts - counts)
    busy = busy.sort_values("later", ascending=False)
    busy = busy[(busy["later"] >= 2 * _LEAST_EDITED_EXAMS) & (busy["earlier"] >= _LEAST_EDITED_EXAMS)]
    # At most two to a scanner, so that they are not taken for one change to it.
    chosen = busy.drop_duplicates(["scanner", "protocol"]).groupby("scanner").head(2).head(_EDITED_STREAMS)
    edited = {}
    for order, stream in enumerate(chosen.index):
        later = scans.members[stream][-counts[stream] :]
        edited[stream] = later[len(later) * order // (2 * len(chosen)) :]
    if not edited:
        return []
    rows = np.concatenate(list(edited.values()))
    window.iloc[rows] = Fault("Protocol edit", ratio).injected(window.iloc[rows])
    window["new"] = np.arange(len(window)) >= start
    result, _ = _assess_unseen(window, periods[0].model, None, settings=settings, packs=packs)
    drifts = [finding for finding in result.findings if finding.kind == "drift"]
    return [_delay(scans.take(rows), drifts) for rows in edited.values()]


def _delay(edited: Scans, drifts: list[Finding]) -> int | None:
    own = (one.detected_at for one in drifts if np.isin(one.cases, edited.case).any())
    alarms = [time for time in own if time >= edited.time(0)]
    return len(np.unique(edited.exam[edited.seconds <= min(alarms).timestamp()])) if alarms else None
