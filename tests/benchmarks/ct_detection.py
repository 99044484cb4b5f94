"""CT detection and false alarms, simulated: python -m tests.benchmarks.ct_detection [faults|clean|refits]"""

import sys

import numpy as np
import pandas as pd

from tests.ct.hospital import MODEL_FLAGS, audited, flagged, kind, nightly, of, scaled, since, usable
from tests.ct.simulated import Design, simulate

HOSPITALS = {
    "2 scanners, 8 protocols": {"exams": 8000, "scanners": 2, "protocols": 8},
    "4 scanners, 60 protocols": {"exams": 20_000, "scanners": 4, "protocols": 60},
    "6 scanners, half unweighed": {"exams": 40_000, "scanners": 6, "protocols": 100, "weighed_share": 0.5},
    "diameters, 15% children": {"exams": 30_000, "protocols": 30, "diameter_share": 0.7, "child_share": 0.15},
    "14 scanners, noisier": {"exams": 60_000, "scanners": 14, "protocols": 200, "noise": 0.14},
}
EDITS = (1.15, 1.2, 1.25, 1.3, 1.4, 0.75)
WEIGHT_BANDS_KG = (0, 56.5, 79.5, 102.5, 136.5, 999)


def faults():
    for seed, (name, mix) in enumerate(HOSPITALS.items(), 101):
        hospital = simulate(Design(days=546, edit_ratios=EDITS, edits_from=0.72, seed=seed, **mix))
        events, faulty = usable(hospital.events), hospital.events["event_id"].isin(hospital.faults["event_id"])
        edited = [of(events, e.scanner, e.protocol) & since(events, e.from_date) for e in hospital.edits.itertuples()]
        kept = ~np.any(edited, axis=0)
        dose = events[kept].groupby(["scanner", "protocol"])["ctdivol_mgy"]
        limits = events["ctdivol_mgy"][kept] > dose.transform("mean") + 3 * dose.transform("std")
        f1 = [
            2 * (hits & faulty[kept]).sum() / (hits.sum() + faulty[kept].sum())
            for hits in (flagged(audited(events))[kept], limits)
        ]
        drifts, delays = kind(audited(events, "2026-01-01"), "drift"), []
        for rows in (events[mask] for mask in edited):
            alarms = [d.detected_at for d in drifts if of(rows, d.scanner, d.protocol).any()]
            delays += [count] if (count := alarms and (rows["acquired_at"] <= min(alarms)).sum()) else []
        print(
            f"{name}: F1 {f1[0]:.2f} (per-stream limits {f1[1]:.2f}); {len(delays)} of 6 edits, "
            f"median {np.median(delays):g} events; {len(drifts) - len(delays)} other drifts"
        )


def false_alarms(events, hits):
    hits = pd.Series(hits, events.index)
    bands = hits.groupby(pd.cut(events["weight_kg"], WEIGHT_BANDS_KG, right=False), observed=True).mean()
    thin = hits[events.groupby(["scanner", "protocol"])["case"].transform("size") < 20]
    return f"{hits.mean():.2%}; by weight band {', '.join(f'{share:.2%}' for share in bands)}; thin {thin.mean():.2%}"


def clean_events(**mix):
    usual = {"exams": 40_000, "days": 546, "scanners": 8, "protocols": 200, "child_share": 0}
    return usable(simulate(Design(fault_share=0, edit_ratios=(), seed=7, **usual | mix)).events)


def clean():
    events = clean_events()
    print("clean:", false_alarms(events, flagged(audited(events))))
    no_size = dict.fromkeys(["weight_kg", "height_cm", "age_years"], np.nan)
    unsized = events.assign(**no_size, sex="")
    fallen = scaled(unsized, (events["scanner"] == "CT2") & since(events, "2026-02-01"), 0.7)
    tables = {
        "no size": audited(unsized),
        "heavy tails": audited(clean_events(tail_degrees=2.5, noise=0.25).assign(**no_size)),
        "only a DLP": audited(usable(events[["acquired_at", "scanner", "protocol", "dlp_mgycm"]])),
        "a scanner falls by 30%": audited(fallen),
        "the same, against a baseline": audited(fallen, "2026-01-01"),
    }
    for name, result in tables.items():
        print(f"{name}: {flagged(result).mean():.2%} flagged, {len(kind(result, 'drift'))} drift findings")


def refits():
    events = clean_events(exams=16_000, days=200, scanners=4, protocols=100)
    nights = list(nightly(events, "2025-04-11"))
    hits = [night.scores["flags"].str.contains(MODEL_FLAGS).to_numpy() for night in nights]
    scored = events[since(events, "2025-04-11")]
    print(f"{len(nights)} nightly refits:", false_alarms(scored, np.concatenate(hits)))
    causes = {finding.cause for night in nights for finding in kind(night, "drift")}
    print(f"the last 25 nights: {np.concatenate(hits[-25:]).mean():.2%}; {len(causes)} drift findings in all")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("faults", "clean", "refits"):
        {"faults": faults, "clean": clean, "refits": refits}[part]()
