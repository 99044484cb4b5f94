"""The pelvic paper's four experiments, on several independent draws of simulated cohorts of its sizes."""

from dataclasses import replace

import numpy as np

from monitor.plans.model.dvh_pca.organ import organ_table
from monitor.plans.validation.paper_methods import ADDED, GROUP_PLANS, contamination, first_harmful, separation
from tests.plans.cohorts import simulate_record

DRAWS = 5
GROUPS = {
    "gland": ("prostate", GROUP_PLANS, None),
    "nodes": ("prostate_nodes", GROUP_PLANS, None),
    "bed": ("prostate_bed", GROUP_PLANS, None),
    "arcs": ("prostate", 10, "conformal_arc"),
}


def with_one_target(record, which):
    """The paper's features describe a single target, where the default has both the union and the highest."""
    relations = {name: getattr(organ, which) for name, organ in record.organs.items()}
    return replace(
        record, organs={name: replace(record.organs[name], union=one, highest=one) for name, one in relations.items()}
    )


def main():
    draws = [
        {
            name: [simulate_record(site, 1000 * draw + 500 * bool(fault) + seed, fault) for seed in range(count)]
            for name, (site, count, fault) in GROUPS.items()
        }
        for draw in range(DRAWS)
    ]
    print("Features for both targets")
    report(draws)
    for which in ("union", "highest"):
        print(f"Features for one target: {which}")
        report([{name: [with_one_target(r, which) for r in group] for name, group in draw.items()} for draw in draws])


def report(draws):
    for organ in ("Bladder", "Rectum"):
        for own, other in (("bed", "nodes"), ("nodes", "bed"), ("gland", "arcs")):
            pairs = [(organ_table(draw[own], organ), organ_table(draw[other], organ)) for draw in draws]
            diagnostic, added = ("studentized", range(1, 11)) if other == "arcs" else ("leverage", ADDED)
            found = [separation(*pair, diagnostic) for pair in pairs]
            harm = [contamination(*pair, added) for pair in pairs]
            inlier, outlier, auc = np.mean([(f.inliers.mean(), f.outliers.mean(), f.roc()[0]) for f in found], axis=0)
            clean, *_, spoilt = np.mean([list(errors.values()) for errors in harm], axis=(0, 2))
            print(
                f"{organ}, {other} into {own}: inliers {inlier:.2f}, outliers {outlier:.2f}, AUC {auc:.2f}; "
                f"WSAR {clean:.2f} to {spoilt:.2f}, harmful from {[first_harmful(errors) for errors in harm]}"
            )


if __name__ == "__main__":
    main()
