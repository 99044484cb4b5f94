from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.sources.columns.identity import Tally
from monitor.sources.columns.numbers import NumberColumn
from monitor.sources.columns.schemas import CT
from monitor.sources.columns.times import TimeReader
from tests.sources.ct_files import LONDON

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
SPELLINGS = ["%Y/%m/%d %H:%M:%S", "%d-%b-%y %I:%M:%S %p", "%B %d, %Y %H:%M:%S", "%d/%m/%Y, %H:%M:%S", "%Y%m%dT%H%M%S"]


@quick
@given(st.lists(st.datetimes(datetime(1990, 1, 1), datetime(2060, 1, 1)), min_size=1), st.sampled_from(SPELLINGS))
def test_any_time_survives_being_written(times, spelling):
    read = TimeReader("Date", "dmy", None).read(pd.Series([time.strftime(spelling) for time in times]))
    assert read.dt.tz_localize(None).tolist() == [time.replace(microsecond=0) for time in times]


@quick
@given(st.lists(st.integers(0, 10**9), min_size=1), st.sampled_from([",.", ".,", " ,", "'."]), st.integers(0, 4))
def test_any_number_survives_being_written(wholes, marks, places):
    values = [whole / 10**places for whole in wholes]
    cells = pd.Series([f"{value:,.{places}f}".translate(str.maketrans(",.", marks)) for value in values])
    read, unreadable = NumberColumn(cells, "DLP", CT.fields["dlp_mgycm"]).read(1, marks[1], None)
    np.testing.assert_allclose(read, values)
    assert not unreadable.any()


@quick
@given(st.lists(st.lists(st.integers(0, 5))))
def test_a_tally_counts_across_batches_as_one_pass_would(batches):
    tally, seen = Tally(), []
    for batch in batches:
        wanted = [(seen + batch[:at]).count(value) for at, value in enumerate(batch)]
        assert tally.earlier(np.array(batch, np.uint64)).tolist() == wanted
        seen += batch


@pytest.mark.parametrize(
    ("cell", "utc"),
    [
        ("2025-07-01 12:00", "2025-07-01 11:00"),
        ("2025-07-01T12:00:00Z", "2025-07-01 12:00"),
        ("2025-07-01 12:00:00-05", "2025-07-01 17:00"),
        ("2025-07-01 12:00:00 BST", "2025-07-01 11:00"),
        ("2025-07-01 12:00:00 GMT", "2025-07-01 12:00"),
        ("20250701.0", "2025-06-30 23:00"),
        ("20,250,701", "2025-06-30 23:00"),
        ("2025/7/1 12h00", "2025-07-01 11:00"),
        ("2025 July 1", "2025-06-30 23:00"),
        ("1 Jan 70", "2070-01-01 00:00"),
        ("45839,5", "2025-07-01 11:00"),
        ("1751371200000", "2025-07-01 12:00"),
        ("1751371200", "2025-07-01 12:00"),
        ("2025-10-26 01:30", "2025-10-26 00:30"),  # this hour comes twice
        ("2025-03-30 01:30", "2025-03-30 01:30"),  # and this one never
    ],
)
def test_times_land_in_the_sites_zone(cell, utc):
    assert TimeReader("Date", None, LONDON).read(pd.Series([cell]))[0] == pd.Timestamp(utc, tz="UTC")


def test_a_header_can_state_the_date_order():
    assert TimeReader("Date (MM/DD/YYYY)", None, None).read(pd.Series(["01/02/2025"]))[0].month == 1


def test_ages_carry_their_own_unit():
    ages = NumberColumn(pd.Series(["053Y", "006M", "002W", "40"]), "Age", CT.fields["age_years"]).read(1, None, ".")[0]
    np.testing.assert_allclose(ages, [53, 0.5, 14 / 365.25, 40])
