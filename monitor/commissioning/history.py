"""A site's own records, read back for validation."""

import pandas as pd

from monitor.config.site import Config
from monitor.kinds.ct.scoring import window_start
from monitor.kinds.plans.stored import load_cases, training_sets
from monitor.plans.records import PlanCase
from monitor.site import open_site
from monitor.store import ct, findings


def ct_history(config: Config) -> pd.DataFrame:
    """The CT training window as the models see it, in time order."""
    with open_site(config) as site, site.store.read() as db:
        since = window_start(ct.newest(db) or site.clock(), config.ct)
        events = ct.window(db, since, config.ct.window_events, config.zone, config.ct.predictors)
        events = events.assign(
            new=False, corrected=False, trainable=~events["case"].isin(findings.untrainable(db, "ct"))
        )
    return events.sort_values(["acquired_at", "version"], ignore_index=True)


def plan_history(config: Config) -> dict[str, list[PlanCase]]:
    """Each stream's training plans, oldest first."""
    with open_site(config) as site, site.store.read() as db:
        return {stream: load_cases(db, site, plans) for stream, plans in training_sets(db, site).items()}
