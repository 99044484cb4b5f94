import gzip
import os
from itertools import product

import numpy as np
import pandas as pd
import pytest

from monitor.errors import UserError
from monitor.sources.reading import read_paths
from tests.sources.ct_files import events, read_text

TABLE = events()


def csv(frame=TABLE, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def dated(spelling):
    return csv(date_format=spelling)


def with_line(position, line):
    lines = csv().splitlines()
    lines.insert(position, line)
    return "\n".join(lines) + "\n"


SAVED = {
    "semicolons and decimal commas": csv(sep=";", decimal=","),
    "quoted decimal commas": csv(decimal=","),
    "tabs": csv(sep="\t"),
    "sep line": "sep=;\n" + csv(sep=";"),
    "title": 'Dose export, March\n"Filter: CT; all"\n\n' + csv(),
    "empty rows": csv().replace("\ne1", "\n\n,,,,,,,,,\n  \ne1") + "\n\n",
    "header again": with_line(9, csv().splitlines()[0]),
    "total row": csv() + "Total,,,,,,3120,6800,360,34200\n",
    "units row": with_line(1, ",,,,,years,[kg],cm,mGy,mGy.cm"),
    "capitals": csv(TABLE.rename(columns=str.upper)),
    "padding": csv(sep="|").replace("|", " | "),
    "a space before each quote": csv().replace(',"', ', "'),
    "short rows": csv(TABLE.assign(note=["x", "", "", ""] * 10)).replace(",\n", "\n"),
    "lines in a cell": csv(TABLE.assign(note=["a,b,c,d,e,f,g,h,i,j,k\nl", '5" disk'] * 20)),
    "trailing separator": csv().replace("\n", ",\n").replace(",\n", "\n", 1),
    "Windows": b"\xef\xbb\xbf" + csv().replace("\n", "\r\n").encode(),
    "old Mac": csv().replace("\n", "\r"),
    "Windows-1252": csv().encode("cp1252"),
    "Unicode text": csv(sep="\t").encode("utf-16"),
    "day first": dated("%d/%m/%Y %H:%M:%S"),
    "month first": dated("%m/%d/%y %I:%M:%S %p"),
    "dots": dated("%d.%m.%Y %H.%M.%S"),
    "month names": dated("%a, %d %b %Y %H:%M:%S"),
    "DICOM": dated("%Y%m%d%H%M%S"),
    "with offset": dated("%Y-%m-%dT%H:%M:%S+02:00"),
    "date and time apart": csv(
        TABLE.assign(
            StudyDate=TABLE["acquired_at"].dt.strftime("%Y%m%d"),
            StudyTime=TABLE["acquired_at"].dt.strftime("%H%M%S").astype(int),
        ).drop(columns="acquired_at")
    ),
    "serial dates": csv(
        TABLE.assign(acquired_at=(TABLE["acquired_at"] - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1))
    ),
    "grouped digits": csv(TABLE.assign(dlp_mgycm=TABLE["dlp_mgycm"].map("{:,.1f}".format))),
    "units in cells": csv(
        TABLE.assign(
            age_years=TABLE["age_years"].map("{:03d}Y".format), weight_kg=TABLE["weight_kg"].astype(str) + " kg"
        )
    ),
    "units in headers": csv(
        TABLE.assign(weight_kg=TABLE["weight_kg"] / 0.45359237, ctdivol_mgy=TABLE["ctdivol_mgy"] / 10).rename(
            columns={"weight_kg": "Patient weight (lbs)", "ctdivol_mgy": "CTDIvol [cGy]"}
        )
    ),
    "metres": csv(TABLE.assign(height_cm=TABLE["height_cm"] / 100).rename(columns={"height_cm": "PatientSize"})),
}


def assert_is_table(read):
    assert (read["status"] == "").all()
    read = read.assign(acquired_at=read["acquired_at"].dt.tz_localize(None))
    pd.testing.assert_frame_equal(read[TABLE.columns], TABLE, check_dtype=False, rtol=1e-9)


@pytest.mark.parametrize("how", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, how):
    (tmp_path / "export.csv").write_bytes(SAVED[how] if isinstance(SAVED[how], bytes) else SAVED[how].encode())
    assert_is_table(read_paths([tmp_path]).events)


def test_a_compressed_table_reads_the_same(tmp_path):
    (tmp_path / "export.CSV.gz").write_bytes(gzip.compress(csv().encode()))
    assert_is_table(read_paths([tmp_path]).events)


def test_a_workbook_is_read_across_its_sheets_and_mixed_cells(tmp_path):
    typed_in = TABLE.astype({"ctdivol_mgy": object})
    typed_in.loc[3, "ctdivol_mgy"] = str(TABLE.loc[3, "ctdivol_mgy"]).replace(".", ",")
    with pd.ExcelWriter(tmp_path / "export.xlsx") as book:
        pd.DataFrame({"About": ["Exported in March"]}).to_excel(book, sheet_name="Cover")
        typed_in[:25].to_excel(book, sheet_name="One", index=False, startrow=3, startcol=1)
        typed_in[25:].to_excel(book, sheet_name="Two", index=False)
    assert_is_table(read_paths([tmp_path]).events)
    assert len(read_paths([tmp_path], sheet="two").events) == 15


def test_events_repeated_on_another_sheet_count_once(tmp_path):
    with pd.ExcelWriter(tmp_path / "export.xlsx") as book:
        TABLE.drop(columns="event_id").to_excel(book, sheet_name="Everything", index=False)
        TABLE.drop(columns="event_id")[:9].to_excel(book, sheet_name="Abdomen", index=False)
    assert len(read_paths([tmp_path]).events) == len(TABLE)


def test_another_code_page_is_named_by_the_encoding_setting(tmp_path):
    (tmp_path / "export.csv").write_bytes("date,protocol,dlp\n2025-01-05,Głowa,700\n".encode("cp1250"))
    assert read_paths([tmp_path], encoding="windows-1250").events["protocol"].tolist() == ["Głowa"]


def test_radimetrics_columns_give_the_phantom(tmp_path):
    read = read_text(
        tmp_path,
        "Accession #,Date Performed,Device,Acquisition Protocol Name,CTDIvol Body mGy,CTDIvol Head mGy,DLP Body mGy-cm,"
        "DLP Head mGy-cm,Mean mAs\nA1,2025-01-05,CT1,Chest,7.5,,300,,90\nA2,2025-01-05,CT1,Brain,0,51,0,800,300\n",
    ).events
    assert read[["ctdivol_mgy", "dlp_mgycm", "phantom_cm"]].to_numpy().tolist() == [[7.5, 300, 32], [51, 800, 16]]
    assert read[["accession", "scanner", "protocol"]].iloc[1].tolist() == ["A2", "CT1", "Brain"]


def test_dosewatch_headers_are_known(tmp_path):
    row = read_text(
        tmp_path,
        "DoseWatch\nCT export\nFrom 2025\nStudy date (YYYY-MM-DD),Study time,Patient weight (kg),Patient size (cm),"
        "Study protocol name,Series protocol name,Series type,Mean CTDI vol (mGy),Total DLP (mGy.cm),DLP (mGy.cm)\n"
        "2025-02-03,9:05,70,172,Body,Liver,Helical,11.2,900,410\n",
    ).events.iloc[0]
    assert row["acquired_at"] == pd.Timestamp("2025-02-03 09:05", tz="UTC")
    wanted = ["weight_kg", "height_cm", "protocol", "acquisition_type", "ctdivol_mgy", "dlp_mgycm"]
    assert row[wanted].tolist() == [70, 172, "Liver", "spiral", 11.2, 410]


def test_a_birth_date_stands_in_for_an_age(tmp_path):
    text = "Date,DOB,DLP\n20/01/25,01/07/20,90\n21/01/25,01/07/45,400\n21/01/25,01/01/1900,400\n"
    np.testing.assert_allclose(read_text(tmp_path, text).events["age_years"], [4.56, 79.56, np.nan], atol=0.02)


def test_a_total_dlp_is_only_an_events_when_the_exam_has_one_row(tmp_path):
    text = "accession,date,ctdivol,total dlp\nA,2025-01-05,5,900\nA,2025-01-05,7,900\nB,2025-01-05,,410\n"
    np.testing.assert_equal(read_text(tmp_path, text).events["dlp_mgycm"].to_numpy(), [np.nan, np.nan, 410])


def test_a_wide_table_gives_one_row_for_each_event(tmp_path):
    read = read_text(
        tmp_path,
        "\ufeffDisplay name,Station name,Study date,Test patient?,E1 Type,E1 CTDIvol,E1 Comments,E2 Type,E2 CTDIvol\n"
        ',CT9,2025-01-05,,Constant Angle Acquisition,0.1,"two\nlines",Spiral Acquisition,9.00000000\n'
        "Room 1,CT1,2025-01-06,ID: phy*,Sequenced Acquisition,40\n",
    ).events
    assert read[["scanner", "acquisition_type", "ctdivol_mgy", "status"]].to_numpy().tolist() == [
        ["CT9", "localiser", 0.1, ""],
        ["CT9", "spiral", 9, ""],
        ["Room 1", "sequenced", 40, "excluded"],
    ]


def test_a_sites_own_names_come_through_a_mapping(tmp_path):
    text = "Datum;Dosis (cGy);Raum;Model;Kontrast\n2025-01-05;0,75;CT1;Force;ja\n"
    assert "--map acquired_at=COLUMN" in read_text(tmp_path, text).skipped[0].reason
    mapping = {"acquired_at": "datum", "ctdivol_mgy": "Dosis (cGy)", "scanner": "Raum"}
    read = read_text(tmp_path, text, mapping=mapping, predictors=["kontrast"]).events
    assert read[["ctdivol_mgy", "scanner", "kontrast"]].iloc[0].tolist() == [7.5, "CT1", "ja"]
    with pytest.raises(UserError, match='protocol is mapped to "Protokol", but no column'):
        read_text(tmp_path, text, mapping=mapping | {"protocol": "Protokol"})
    with pytest.raises(UserError, match='"dose" is not a field'):
        read_text(tmp_path, text, mapping={"dose": "Dosis"})


@pytest.mark.parametrize(
    ("text", "message", "settled", "field", "value"),
    [
        ("Day,dlp\n01/02/2025,5\n", r'"Day".*date_order', {"date_order": "mdy"}, "acquired_at", "2025-01-02"),
        (
            "Day,dlp\n13/02/2025,5\n02/13/2025,6\n01/02/2025,7\n",
            "date_order",
            {"date_order": "dmy"},
            "acquired_at",
            "2025-02-13",
        ),
        ("Day;DLP\n2025-01-05;1.234\n", r'"DLP".*decimal', {"decimal": ","}, "dlp_mgycm", "1234"),
        ("Day;DLP\n2025-01-05;1,234\n", r'"DLP".*decimal', {"decimal": ","}, "dlp_mgycm", "1.234"),
        ("Day,DLP (R)\n2025-01-05,2\n", r'"DLP \(R\)".*units', {"units": {"dlp_mgycm": "cGy.cm"}}, "dlp_mgycm", "20"),
    ],
)
def test_an_ambiguity_names_its_column_and_the_setting_that_settles_it(tmp_path, text, message, settled, field, value):
    with pytest.raises(UserError, match=message):
        read_text(tmp_path, text, mapping={"acquired_at": "Day"})
    assert str(read_text(tmp_path, text, mapping={"acquired_at": "Day"}, **settled).events[field][0]).startswith(value)


@pytest.mark.parametrize(
    ("field", "unit", "factor", "looks_like"),
    [
        ("weight_kg", "lb", 1 / 0.45359237, "pounds"),
        ("height_cm", "in", 1 / 2.54, "inches"),
        ("ctdivol_mgy", "cGy", 0.1, "cGy"),
    ],
)
def test_values_in_a_likely_other_unit_stop_the_read_until_it_is_declared(tmp_path, field, unit, factor, looks_like):
    text = csv(TABLE.assign(**{field: TABLE[field] * factor}))
    with pytest.raises(UserError, match=f'{field} has a median of .* looks like {looks_like}.*{field} = "{unit}"'):
        read_text(tmp_path, text)
    assert_is_table(read_text(tmp_path, text, units={field: unit}).events)


def test_one_heavy_patient_does_not_stop_the_read(tmp_path):
    assert (read_text(tmp_path, csv(TABLE.assign(weight_kg=180))).events["weight_kg"] == 180).all()


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("x,1,yesterday,CT1,Chest,50,70,170,7,300", "acquired_at is missing or cannot be read"),
        ("x,1,1900-01-01,CT1,Chest,50,70,170,7,300", "acquired_at is missing or cannot be read"),
        ("x,1,2025-03-02,CT1,Chest,50,70,170,high,300", "the dose is not a number"),
        ("x,1,2025-03-02,CT1,Chest,50,70,170,7,5,300", "the row has more cells than the header"),
        ('x,1,2025-03-02,CT1,"Chest,50,70,170,7,300', "the row has a quote that is never closed"),
        ('x,1,2025-03-02,CT1,Chest,50,70,170,7,"300', "the row has a quote that is never closed"),
    ],
)
def test_a_bad_row_is_rejected_and_the_others_go_on(tmp_path, line, reason):
    read = read_text(tmp_path, with_line(5, line)).events
    assert read.loc[4, ["status", "reason"]].tolist() == ["rejected", reason]
    assert_is_table(read.drop(index=4).reset_index(drop=True))


def test_two_stray_quotes_do_not_swallow_the_rows_between_them(tmp_path):
    text = 'date,protocol,dlp\n2025-01-05,"Head,1\n2025-01-05,Neck,2\n2025-01-05,"Head,3\n2025-01-05,Neck,4\n'
    read = read_text(tmp_path, text).events
    assert read["dlp_mgycm"].tolist() == [1, 2, 3, 4]
    assert read["reason"].tolist() == ["the row has a quote that is never closed", ""] * 2


@pytest.mark.parametrize("column", range(4))
@pytest.mark.parametrize("between", [0, 1, 30])
@pytest.mark.parametrize("marks", [('"{}', '{}"'), ('"', '"')])
def test_quotes_that_open_and_close_in_one_column_hide_no_row(tmp_path, column, between, marks):
    rows = [["2025-01-05", "Head", str(number), "note"] for number in range(1, between + 5)]
    for row, mark in zip((rows[1], rows[-2]), marks, strict=True):
        row[column] = mark.format(row[column])
    read = read_text(tmp_path, "\n".join(["date,protocol,dlp,comment", *map(",".join, rows), ""])).events
    assert set(read["dlp_mgycm"][read["status"] == ""]) >= {1, *range(3, between + 3), between + 4}
    assert read["status"][1] == "rejected"
    assert len(read) == len(rows) or (column, between, marks) == (0, 0, ('"', '"'))  # two rows that have no date


@pytest.mark.parametrize("column", range(3))
@pytest.mark.parametrize("quoting", [0, 1])
def test_a_quoted_comment_is_one_cell_whatever_its_lines_and_commas(tmp_path, column, quoting):
    parts = ["large patient", "arms down, repeated", "told Dr X, ext 12345, again, twice", "on 5 Jan 2025, 1500, ok"]
    parts += ["2025-01-06, physicist called, no injury", "Prior scans, 2024-02-20, 2024-02-27", "2024-02-20,48,790"]
    comments = ["\n".join(lines) for count in (2, 3) for lines in product(parts, repeat=count)]
    table = pd.DataFrame({"date": "2025-01-05 10:00", "dlp": range(1, len(comments) + 1)})
    table.insert(column, "comment", comments)
    read = read_text(tmp_path, table.to_csv(index=False, quoting=quoting)).events
    assert read["dlp_mgycm"].tolist() == table["dlp"].tolist() and set(read["status"]) == {""}


def test_a_comment_that_starts_a_line_with_a_date_like_the_tables_is_still_one_cell(tmp_path):
    text = 'date,dlp,comment\n2025-01-05,1,ok\n2025-01-05,2,"Repeated\n2025-01-06, physicist called, no injury"\n'
    read = read_text(tmp_path, text).events
    assert read["dlp_mgycm"].tolist() == [1, 2] and set(read["status"]) == {""}


def test_a_row_beyond_the_limit_is_named(tmp_path):
    assert "longer than 2 MB" in read_text(tmp_path, csv() + "x" * 5_000_000 + "\n").skipped[0].reason


def test_a_file_cut_off_in_a_number_does_not_give_a_smaller_dose(tmp_path):
    read = read_text(tmp_path, "date,ctdivol,dlp\n2025-01-05,12.5,400\n2025-01-06,1").events
    assert read["reason"].tolist() == ["", "the file ends in the middle of this row"]


def test_an_unreadable_weight_is_missing_and_counted(tmp_path):
    found = read_text(tmp_path, "date,dlp,Weight\n2025-01-05,400,heavy\n2025-01-06,400,n/a\n")
    assert found.events["weight_kg"].isna().all()
    assert found.notes == ['1 cells of column "Weight" are not numbers, and count as missing.']


def test_overlapping_exports_without_ids_count_each_event_once(tmp_path):
    table = pd.concat([TABLE, TABLE[20:21]]).sort_index().drop(columns="event_id")  # two real events may be equal
    table[:30].assign(weight_kg=np.nan).to_csv(tmp_path / "march.csv", index=False)
    table[10:].to_excel(tmp_path / "april.xlsx", index=False)
    read = read_paths([tmp_path]).events
    assert sorted(read["ctdivol_mgy"]) == sorted(table["ctdivol_mgy"])
    assert read["weight_kg"].count() == 31


def test_the_newer_export_corrects_the_older(tmp_path):
    TABLE.to_csv(tmp_path / "b.csv", index=False)
    os.utime(tmp_path / "b.csv", (0, 1e9))
    TABLE[:1].assign(ctdivol_mgy=3.0, weight_kg=np.nan).to_csv(tmp_path / "a.csv", index=False)
    read = read_paths([tmp_path]).events.set_index("key")
    assert len(read) == len(TABLE)
    assert read.loc["e0", ["ctdivol_mgy", "weight_kg"]].tolist() == [3, TABLE["weight_kg"][0]]


@pytest.mark.parametrize("ids", [["1.23E+15"] * 40, [1, 2] * 20, [""] * 40], ids=["mangled", "per exam", "blank"])
def test_ids_that_identify_nothing_lose_no_event(tmp_path, ids):
    assert read_text(tmp_path, csv(TABLE.assign(event_id=ids))).events["key"].nunique() == 40


def test_the_key_of_a_row_without_an_id_never_changes(tmp_path):
    text = "date,scanner,age,ctdivol\n2025-01-05,CT1,50,7.1\n2025-01-05,CT1,50,7.1\n2025-01-05 10:00,CT1,50,7.1\n"
    assert read_text(tmp_path, text).events["key"].tolist() == [
        "row-1724489165767880537-0",
        "row-1724489165767880537-1",
        "row-4346225217387871034-0",
    ]


def test_the_shared_real_table_is_read_whole(shared_data):
    path = shared_data / "ct_tables" / "covid_ctset.csv"
    read, plain = read_paths([path]).events, pd.read_csv(path)
    np.testing.assert_allclose(read["ctdivol_mgy"], plain["CTDIvol"])
    np.testing.assert_allclose(read["age_years"], plain["PatientAge"].str[:3].astype(float))
    assert ((read["status"] == "rejected") == plain["StudyDate"].isna()).all()
