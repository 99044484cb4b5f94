import math

import pandas as pd
import pytest

from monitor.ct.dose_limits import limits_in_force
from monitor.ct.report.reference_levels import benchmarks, reference_section
from monitor.ct.streams import sort_into_streams
from monitor.errors import UserError
from tests.ct.hospital import PACKS, assessed, audited, clean, kind, of, scaled, usable, with_site_rules


def one(packs=PACKS, **fields):
    return assessed(usable(pd.DataFrame([{"acquired_at": "2025-01-01"} | fields])), None, packs=packs)[0]


@pytest.mark.parametrize(
    ("fields", "limit_mgy"),
    [
        ({"protocol": "Routine_Head"}, 80),
        ({"phantom_cm": 16}, 80),
        ({"region": "Abdomen", "age_years": 40}, 50),
        ({"protocol": "Head", "age_years": 1.9}, 50),
        ({"protocol": "Head", "age_years": 2}, 60),
        ({"protocol": "Chest", "age_years": 6, "phantom_cm": 16}, 25),
        ({"protocol": "Chest", "age_years": 6, "phantom_cm": 32}, 10),
        ({"protocol": "Brain perfusion", "acquisition_type": "stationary"}, 600),
        ({"protocol": "Coronary CTA"}, 150),
        ({"protocol": "Coronary CTA", "acquisition_type": "sequenced"}, 50),
        ({"protocol": "Chest", "acquisition_type": "stationary"}, 1000),
        ({"protocol": "Knee"}, 1000),
    ],
)
def test_dose_check_values_apply_without_a_model(fields, limit_mgy):
    assert not one(ctdivol_mgy=limit_mgy, **fields).findings
    (finding,) = one(ctdivol_mgy=limit_mgy + 1, **fields).findings
    assert (finding.kind, finding.urgent) == ("limit", limit_mgy == 1000)
    assert f"{limit_mgy:,} mGy" in finding.summary


def test_events_that_nothing_covers_are_counted():
    assert list(one(protocol="Knee", ctdivol_mgy=5).counts.values()) == [1]


def test_a_protocol_that_always_passes_a_limit_is_one_finding():
    events = clean()
    heads = of(events, "CT1", "Head routine")
    (finding,) = kind(audited(scaled(events, heads, 3)), "limit")
    assert len(finding.cases) > 0.95 * heads.sum()


def test_a_range_for_one_scanner_overrides_the_protocols():
    general = '[[range]]\nprotocol = "chest"\nmin_ctdivol_mgy = 2\nmax_ctdivol_mgy = 9\n'
    packs = with_site_rules(general + '[[range]]\nprotocol = "Chest"\nscanner = "CT2"\nmax_dlp_mgycm = 900')
    cases = [("CT1", 1, 50), ("CT1", 5, 2000), ("CT1", 10, 50), ("CT2", 10, 50), ("CT2", 10, 901)]
    flags = [
        one(packs, protocol="Chest", scanner=s, ctdivol_mgy=c, dlp_mgycm=d).scores["flags"][0] for s, c, d in cases
    ]
    assert flags == ["limit", "", "limit", "", "limit"]
    assert [
        row[2]
        for row in limits_in_force(
            clean()[:50].assign(protocol="Chest", region="", scanner="CT1", phantom_cm=32), packs
        ).rows
    ] == [1000, 9, 2, 50]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[range]]\nprotocol = "A"\nmax_ctdivol = 3', 'Did you mean "max_ctdivol_mgy"'),
        ('[[range]]\nprotocol = "A"', "sets no limit"),
        ('[[range]]\nprotocol = "A"\nmin_dlp_mgycm = 9\nmax_dlp_mgycm = 3', "minimum above its maximum"),
        ('[[rename]]\nto = "A"\ndate = 2025-01-01', "does not say what was renamed"),
    ],
)
def test_a_mistake_in_a_pack_names_the_mend(text, message):
    with pytest.raises(UserError, match=message):
        one(with_site_rules(text), ctdivol_mgy=5)


@pytest.mark.parametrize(
    ("protocol", "phantom_cm", "diameter_cm", "factor"),
    [
        ("Abdomen", 32, 25, 1.479),
        ("Abdomen", 16, 20, 0.864),
        ("Head", 16, 17, 0.869),
        ("Abdomen", math.nan, 25, math.nan),
    ],
)
def test_ssde_follows_the_aapm_fits(protocol, phantom_cm, diameter_cm, factor):
    scores = one(protocol=protocol, phantom_cm=phantom_cm, diameter_cm=diameter_cm, ctdivol_mgy=10).scores
    assert scores["ssde_mgy"][0] == pytest.approx(10 * factor, abs=0.01, nan_ok=True)


def test_reference_levels_apply_to_the_median_adult_exam():
    rows = {"acquired_at": "2025-01-01", "protocol": "CT_Chest", "ctdivol_mgy": 10, "dlp_mgycm": 160}
    table = pd.DataFrame(rows | {"exam_id": [f"E{row // 2}" for row in range(100)], "age_years": [50] * 50 + [8] * 50})
    levels = benchmarks(sort_into_streams(usable(table), PACKS), PACKS)
    assert levels[["pack", "median", "level"]].round(6).to_numpy().tolist() == [
        ["UK", 10, 8.5],
        ["UK", 320, 290],
        ["US", 10, 12],
        ["US", 320, 443],
    ]
    assert reference_section(sort_into_streams(usable(table), PACKS), PACKS).tables[0].rows[0][-1] == "UK"
    assert not reference_section(sort_into_streams(usable(table[:38]), PACKS), PACKS).tables
