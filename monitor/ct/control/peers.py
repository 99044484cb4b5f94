"""Doses compared at equal patient size: a stream with its peers, or any two sets of events."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import numpy as np
import pandas as pd

from monitor.config.methods import CtSettings
from monitor.ct.control.baselines import CtCharts, Points
from monitor.ct.model.fit import MEDIAN_ERROR
from monitor.ct.model.regression import Rows
from monitor.ct.rules import SiteRules
from monitor.ct.size import TERMS, Sizes
from monitor.ct.streams import DAY_S, EPOCH, Scans
from monitor.stats.contrast import Contrast, contrast
from monitor.stats.groups import Members, group_mean, group_median, group_sum, split_by
from monitor.stats.robust import SD_PER_MAD

_LATEST_EXAMS, _LATEST_DAYS = 200, 365  # enough to know a level well, and recent enough to be present practice
_LEAST_EXAMS, _LEAST_NEW_EXAMS = 20, 8  # a new stream has no chart yet, so it is compared sooner
PEER_RATIO, _ONLY_PEER_RATIO, _RENAME_RATIO = 1.3, 1.5, 1.1  # each must be passed by two standard errors
_NEW_AFTER_DAYS = 21
_WHOLE_SCANNER_STREAMS = 3

Basis = Literal["protocol", "family", "old scanner", "old protocol"]  # what the peers are
_LEAST_SD = 0.01  # of log dose: a fixed-current protocol has no spread at all
_ADJUSTED_FOR = (  # most important first, since small samples can afford only a few
    *("size", "no size recorded", "size squared"),
    *("male", "male, no size recorded"),
    *("diameter recorded", "size from diameter", "weight alone recorded", "size from weight alone"),
    *("age", "age, no size recorded"),
)


@dataclass(frozen=True)
class Excess:
    stream: int
    peers: np.ndarray
    ratio: float
    margin: float  # in logs, beyond the ratio that matters
    basis: Basis


@dataclass(frozen=True)
class AbovePeers:
    """One stream, or several of one scanner."""

    cause: str
    excesses: list[Excess]
    streams: pd.DataFrame  # all of them, with their levels

    @property
    def news(self) -> bool:
        return any(self.streams["news"][one.stream] for one in self.excesses)


def above_peers(
    scans: Scans, rows: Rows, points: Points, charts: CtCharts, site: SiteRules, settings: CtSettings
) -> Iterator[AbovePeers]:
    """All that hold now. One that stands already needs less evidence to go on."""
    streams = _levels(scans, rows, points, charts, site)
    ratio = max(PEER_RATIO, settings.min_dose_ratio)
    streams["new"] = _is_new(streams, scans, cut_short=len(scans) >= settings.window_events)
    standing = set(charts.standing)
    causes = "ct:peer:" + streams["key"]
    scanner_causes = "ct:peer:" + streams["scanner_key"]
    streams["errors"] = np.where(causes.isin(standing) | scanner_causes.isin(standing), -1, 2) * streams["error"]
    table = {name: streams[name].to_numpy() for name in streams}
    compared = (*_above_peers(table, ratio), *_above_predecessors(table, ratio))
    excesses = {one.stream: one for one in compared if one.margin > 0}
    for cause, found in scanner_causes[sorted(excesses)].groupby(scanner_causes):
        group = [excesses[stream] for stream in found.index]
        if len(group) >= (_WHOLE_SCANNER_STREAMS - 1 if cause in standing else _WHOLE_SCANNER_STREAMS):
            yield AbovePeers(str(cause), group, streams)
        else:
            yield from (AbovePeers(causes[one.stream], [one], streams) for one in group)


def _levels(scans: Scans, rows: Rows, points: Points, charts: CtCharts, site: SiteRules) -> pd.DataFrame:
    """Each stream's present log dose for a middling patient, by the model in force."""
    count = len(scans.streams)
    charted = np.flatnonzero(points.charted)
    first, last = np.zeros((2, count), np.intp)
    first[scans.stream[charted[::-1]]], last[scans.stream[charted]] = charted[::-1], charted
    since_s = np.maximum(points.curves.last_step_s, scans.seconds[last] - _LATEST_DAYS * DAY_S)
    recent = charted[scans.seconds[charted] >= since_s[scans.stream[charted]]][::-1]
    recent = recent[Members(scans.stream[recent], count).ranks() < _LATEST_EXAMS]
    stream, slopes = scans.stream[recent], points.curves.slopes
    adjusted = rows.y[recent] - sum(slopes[stream, term] * rows.terms[recent, term] for term in range(len(TERMS)))
    exams = group_sum(stream, None, count)
    today = EPOCH + timedelta(days=scans.last_day)
    streams = scans.streams.assign(
        level=group_median(stream, adjusted, count),
        error=MEDIAN_ERROR * group_mean(stream, points.sd[recent], count) / np.sqrt(np.maximum(exams, 1)),
        exams=exams,
        size=np.nan_to_num(group_mean(stream, rows.terms[recent, 0], count)),
        slope=slopes[:, 0],
        first=first,
        last=last,
        first_day=scans.day[first],
        last_day=scans.day[last],
        rate=group_sum(scans.stream[charted], None, count) / (scans.day[last] - scans.day[first] + 7),
        news=group_sum(scans.stream[points.news], None, count) > 0,
        today=scans.last_day,
    )
    names = zip(streams["scanner"].tolist(), streams["protocol"].tolist(), strict=True)
    streams["retired"] = [site.is_retired(scanner, protocol, today) for scanner, protocol in names]
    # A drift is a finding of its own, and would make the others look out of line.
    drifting = streams["key"].isin([drift.stream for drift in charts.drifts])
    drifting |= streams["scanner_key"].isin([drift.scanner for drift in charts.drifts if not drift.stream])
    streams["comparable"] = ~drifting & (exams >= _LEAST_NEW_EXAMS) & (streams["acquisition_type"] != "stationary")
    return streams


def _is_new(streams: pd.DataFrame, scans: Scans, cut_short: bool) -> pd.Series:
    """A stream is new if, at its own rate, it would surely have been seen sooner."""
    watched_since = float(np.quantile(scans.day, 0.002))
    if cut_short and (busy := scans.members.counts > _LATEST_EXAMS).any():  # only thin streams reach further back
        watched_since = streams["first_day"][busy].min()
    unseen_days = streams["first_day"] - watched_since
    recent = streams["first_day"] > scans.last_day - _LATEST_DAYS
    return recent & (unseen_days >= _NEW_AFTER_DAYS) & (streams["rate"] * unseen_days >= _LEAST_NEW_EXAMS)


def _excess(table: dict[str, np.ndarray], stream: int, peers: np.ndarray, ratio: float, basis: Basis) -> Excess:
    """All are compared at the size of this stream's own patients."""
    at_size = table["level"][[stream, *peers]] + table["slope"][[stream, *peers]] * table["size"][stream]
    excess = at_size[0] - np.median(at_size[1:])
    doubt = np.hypot(table["errors"][stream], np.mean(table["errors"][peers]) / np.sqrt(len(peers)))
    # Peers that differ widely among themselves set no standard.
    spread = SD_PER_MAD * np.median(np.abs(at_size[1:] - np.median(at_size[1:])))
    margin = excess - np.sign(table["errors"][stream]) * doubt - max(np.log(ratio), 2 * spread)
    return Excess(stream, peers, float(np.exp(excess)), float(margin), basis)


def _above_peers(table: dict[str, np.ndarray], ratio: float) -> Iterator[Excess]:
    current = table["comparable"] & ~table["retired"] & (table["last_day"] > table["today"] - _LATEST_DAYS)
    named = np.flatnonzero(current & (table["protocol"] != ""))
    for members in split_by(named, table["protocol_key"][named]):
        for stream in members[((table["exams"] >= _LEAST_EXAMS) | table["new"])[members] & (len(members) > 1)]:
            peers = members[members != stream]
            yield _excess(table, stream, peers, ratio if len(peers) > 1 else max(ratio, _ONLY_PEER_RATIO), "protocol")


def _above_predecessors(table: dict[str, np.ndarray], ratio: float) -> Iterator[Excess]:
    """A new stream has no baseline yet. It may be an old one under a new name, or else is held against its family."""
    began, ended, rate = table["first_day"], table["last_day"], table["rate"]
    family, scanner, protocol = (pd.factorize(table[name])[0] for name in ("family", "scanner", "protocol_key"))
    stopped = table["comparable"] & (rate * (table["today"] - ended) >= 5)  # five exams overdue
    for stream in np.flatnonzero(table["new"] & table["comparable"] & ~table["retired"]).tolist():
        # It ended within a week of this one's start, or four of its own usual gaps sooner.
        handover = stopped & (ended <= began[stream] + 7) & (ended >= began[stream] - 7 - 4 / np.maximum(rate, 1e-9))
        kin = (family == family[stream]) & (began < began[stream])
        unlike_rate = np.abs(np.log(np.maximum(rate, 1e-9) / rate[stream]))
        related = kin & ((scanner == scanner[stream]) | (protocol == protocol[stream])) & (unlike_rate < np.log(3))
        if len(predecessors := np.flatnonzero(handover & related)):
            old = predecessors[[(unlike_rate + (protocol != protocol[stream]))[predecessors].argmin()]]
            basis: Basis = "old scanner" if protocol[old[0]] == protocol[stream] else "old protocol"
            yield _excess(table, stream, old, _RENAME_RATIO, basis)
        elif (table["comparable"] & (protocol == protocol[stream])).sum() == 1:
            peers = np.flatnonzero(kin & table["comparable"] & ~table["retired"])
            if len(peers) >= 2 and table["level"][stream] > table["level"][peers].max():
                yield _excess(table, stream, peers, ratio, "family")


def compare_doses(
    scans: Scans, sizes: Sizes, rows: np.ndarray, second: np.ndarray, stratum: np.ndarray
) -> Contrast | None:
    """The log of the dose of those `rows` that are `second`, over the others', within each stratum."""
    terms = sizes.terms[rows][:, [TERMS.index(name) for name in _ADJUSTED_FOR]]
    # Dose follows size steeply in the trunk, and hardly at all in the head.
    parts = pd.factorize(scans.streams["part"])[0][scans.stream[rows]]
    own_slopes = terms[:, :1] * (parts[:, None] == np.unique(parts)[1:])
    covariates = np.column_stack([terms[:, :1], own_slopes, terms[:, 1:]])
    return contrast(np.log(scans.dose[rows]), second, covariates, stratum, scans.exam[rows], _LEAST_SD)
