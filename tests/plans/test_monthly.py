import pandas as pd

from monitor.plans.profiles import MEAN, METRICS
from monitor.plans.report.monthly import review_plans


def test_the_committee_counts_each_plan_once_by_what_its_checks_find():
    flags = ["", "residual", "residual;studentized", "limit", "studentized;limit", "leverage", "technique"]
    doses = {"value": 40.0, "expected": 35.0, "low": 30.0, "high": 39.0}
    scores = pd.DataFrame({"case": range(len(flags)), "flags": flags, "structure": "Rectum", "metric": METRICS[MEAN]})
    section, [topic] = review_plans(scores.assign(stream="prostate", status="modelled", recent=True, **doses), "March")
    [row] = section.tables[0].rows
    counts = dict(zip(section.tables[0].columns, row, strict=True))
    assert [counts[name] for name in ("Plans", "Flagged", "Past a limit", "Unusual anatomy")] == [7, 3, 2, 1]
    assert "flagged in 4 of 7 plans" in topic.headline
