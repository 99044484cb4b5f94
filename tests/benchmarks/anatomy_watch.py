"""How often simulated 30-fraction courses get a finding: `python -m tests.benchmarks.anatomy_watch [COURSES]`.

Each course has its own grid, smoothness, noise, onset and step. Every other one is watched in three balls only.
"""

import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

from monitor.anatomy.assess import assess
from monitor.anatomy.records import Fraction, Organs, centres_mm, grid_axes, length, make_record
from monitor.config.methods import AnatomySettings
from monitor.demo.courses import BALLS, CourseDesign, simulate_course

START = datetime(2026, 3, 2, tzinfo=UTC)
FIRST_SEED = 10_000  # the limits were set on lower ones
MOTIONS = {
    "2 mm, 1 to 12 modes": {},
    "2 mm, a new field each day": {"modes": None},
    "2 mm on each axis, 1 to 12 modes": {"daily_mm": 3.46},
    "2 mm on each axis, translation": {"setup_mm": 2.0, "daily_mm": 1.0},
    "2 mm on each axis, a new field each day": {"modes": None, "daily_mm": 3.46},
    "2 mm, each day 0.3 like the last": {"autocorrelation": 0.3},
    "2 mm, planned on one such day": {"planned_on_a_day": True},
}
CHANGES = {"none": 0.0, "local step": 6.0, "global step": 6.0, "shrinkage": 8.0}


def draw_design(seed):
    random = np.random.default_rng([seed, 1])
    spacing = random.uniform(8, 12, 3).round(1)
    return CourseDesign(
        shape=tuple((random.uniform(110, 150, 3) / spacing).astype(int).tolist()),
        spacing_mm=tuple(spacing.tolist()),
        modes=int(random.integers(1, 13)),
        smoothness_mm=random.uniform(15, 40),
        noise_mm=random.uniform(0, 0.5),
        onset=int(random.integers(6, 26)),
        step_width_mm=random.uniform(15, 35),
    )


def first_signal(design, seed):
    """The fraction that opened the finding, and the share of fractions with a flag."""
    points = centres_mm(grid_axes(design.grid), design.shape)
    masks = {name: length(points - centre) < radius for name, (centre, radius) in BALLS.items()}
    organs = Organs(design.grid, masks, "CTV") if seed % 2 else None
    fields = enumerate(simulate_course(design, seed), start=1)
    fractions = [Fraction(n, START + timedelta(n), make_record(field, organs, n)) for n, field in fields]
    result = assess(fractions, "Course", AnatomySettings())
    opened = (result.findings[0].detected_at - START).days if result.findings else np.nan
    return opened, (result.scores["flags"] != "").mean()


def main(courses):
    print("| Daily motion | Stable: finding | Stable: fractions flagged | Local step | Global step | Shrinkage |")
    for row, (name, motion) in enumerate(MOTIONS.items()):
        cells = []
        for change, size_mm in CHANGES.items():
            seeds = FIRST_SEED * (row + 1) + np.arange(courses if change == "none" else courses // 4)
            designs = [replace(draw_design(seed), change=change, change_mm=size_mm, **motion) for seed in seeds]
            opened, flagged = np.array([first_signal(*pair) for pair in zip(designs, seeds, strict=True)]).T
            found = f"{np.isfinite(opened).sum()}/{len(seeds)}"
            needed = opened - [design.onset - 1 if "step" in change else 0 for design in designs]
            cells += [found, f"{flagged.mean():.1%}"] if change == "none" else [f"{found} ({np.nanmedian(needed):.0f})"]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    print("In brackets: the median number of changed fractions seen when the finding opened.")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 120)
