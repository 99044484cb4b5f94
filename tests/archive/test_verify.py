import re
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa

from monitor.archive.verify import verify
from monitor.errors import UserError
from monitor.store import chain, reports, schema
from monitor.store.verify import CHAINED
from tests.archive.site import command, faults, finding_of, query, tamper
from tests.sites import parse_mail, text_of

OTHER = {
    str: "other",
    int: 999_999,
    float: 9.5,
    bytes: b"other",
    datetime: datetime(2001, 1, 1, tzinfo=UTC),
    bool: None,
}


@contextmanager
def undone(site, *statements):
    with site.store.dry_run():
        with site.store.write() as db:
            for statement in statements:
                db.execute(sa.text(statement) if isinstance(statement, str) else statement)
        yield


def other_value(column):
    if isinstance(column.type, sa.JSON):
        return {"other": {}}
    if isinstance(column.type, sa.Boolean):
        return ~column
    return OTHER[datetime if isinstance(column.type, schema.UtcTime) else column.type.python_type]


def emailed_heads(hospital):
    messages = (parse_mail(file.read_bytes()) for file in sorted(hospital.folder.glob("archive/*/*.eml")))
    return [re.search(r"Archive head: (\w+)", text_of(message))[1] for message in messages]


def test_a_change_to_any_column_of_any_chained_table_is_named(archived):
    assert command(archived, "erase", "--case", "C-000005", "--yes").exit_code == 0
    with archived.site() as site:
        for table in CHAINED:
            for column in table.columns[1:]:
                with undone(site, table.update().where(table.c.id == 1).values({column: other_value(column)})):
                    assert f"{table.name} row 1 was changed" in verify(site).faults, column
            with undone(site, table.delete().where(table.c.id == 1)):
                assert f"{table.name} row 1 was deleted" in verify(site).faults
        assert verify(site).faults == ()


@pytest.mark.parametrize(
    ("statements", "fault"),
    [
        (
            ["INSERT INTO rule_packs SELECT 900, run_id, at, name, text FROM rule_packs WHERE id = 1"],
            "rule_packs row 900 is not in",
        ),
        (["DELETE FROM chain WHERE id = 1"], "rule_packs row 1 is not in the chain"),
        (["DELETE FROM chain WHERE id = 2", "DELETE FROM rule_packs WHERE id = 2"], "chain link 2 was deleted"),
        (["UPDATE chain SET head = 'x' WHERE id = 3"], "chain link 3, for rule_packs row 3, does not follow"),
    ],
)
def test_inserted_and_unlinked_rows_are_named(original, statements, fault):
    with original.site() as site, undone(site, *statements):
        assert any(found.startswith(fault) for found in verify(site).faults)


def test_a_value_that_sqlite_should_not_hold_is_a_fault_and_no_crash(original):
    damage = ["UPDATE reviews SET at = 'soon' WHERE id = 2", "UPDATE findings SET onset = 7 WHERE id = 3"]
    with original.site() as site, undone(site, *damage):
        found = verify(site).faults
    assert "reviews row 2 was changed" in found
    assert any(fault.startswith("findings row 3 ") for fault in found)


def test_a_queue_row_that_disagrees_with_its_history_is_named(archived):
    number, own = finding_of(archived, disposition="incident").id, schema.findings
    name = f"findings row {number} (F-{number:04d})"
    bookkeeping = {"id", "known_severity", "news", "accepted", "case_count"}
    with archived.site() as site:
        for column in (column for column in own.columns if column.name not in bookkeeping):
            with undone(site, own.update().where(own.c.id == number).values({column: other_value(column)})):
                assert verify(site).faults == (f"{name} disagrees with its history in: {column.name}",)
        with undone(site, f"UPDATE finding_cases SET case_id = 1 WHERE finding_id = {number}"):
            assert verify(site).faults == (f"{name} disagrees with its history in: records (finding_cases)",)
        with undone(site, f"UPDATE findings SET id = 900 WHERE id = {number}"):
            assert set(verify(site).faults) == {
                f"{name} was deleted",
                "findings row 900 (F-0900) has no history in the chain",
            }


def test_changed_missing_and_foreign_files_are_named(archived):
    changed, missing = sorted(archived.folder.glob("archive/*/*"))[:2]
    changed.write_bytes(changed.read_bytes() + b" ")
    missing.rename(missing.with_name("extra.html"))
    result = command(archived, "verify")
    assert result.exit_code == 1
    assert result.output.splitlines()[:3] == [
        f"FAULT archive/2026/{changed.name} was changed",
        f"FAULT archive/2026/{missing.name} is missing",
        "FAULT archive/2026/extra.html is no report of this store",
    ]


def test_a_report_that_a_crash_left_unfiled_is_no_fault(archived):
    with archived.site() as site, site.store.write() as db:
        report = reports.add(db, b"page", ".html", audience="ct", title="Late", at=archived.now, run_id=None)
        file = site.archive / report.file
    file.with_name(f".{file.name}.partial").write_bytes(b"pa")
    assert faults(archived) == []
    tamper(archived, schema.unfiled.update().values(body=b"other"))
    assert faults(archived) == [f"unfiled row {report.id} is not the report that was archived"]


def test_every_emailed_head_is_accepted_as_it_is_pasted(original):
    heads = emailed_heads(original)
    assert len(set(heads)) == len(heads) > 6
    assert all(faults(original, head) == [] for head in heads)
    result = command(original, "verify", "--head", f"Archive head: {heads[0][:40].upper()}\r\n> {heads[0][40:]} ")
    assert result.exit_code == 0 and "The given head is that of link" in result.output
    with pytest.raises(UserError, match="64 letters and digits"):
        faults(original, heads[0][:20])


def test_only_a_head_shows_a_tail_that_was_cleanly_cut(archived):
    heads = emailed_heads(archived)
    last_page = "(SELECT max(id) - 1 FROM reports)"
    for (file,) in query(archived, f"SELECT file FROM reports WHERE id >= {last_page}"):
        (archived.folder / "archive" / file).unlink()
    tail = f"id >= (SELECT id FROM chain WHERE subject = 'reports' AND row_id = {last_page})"
    refits = f"DELETE FROM models WHERE id IN (SELECT row_id FROM chain WHERE subject = 'models' AND {tail})"
    tamper(archived, refits, f"DELETE FROM chain WHERE {tail}", f"DELETE FROM reports WHERE id >= {last_page}")
    assert faults(archived) == faults(archived, heads[0]) == []
    assert sum("its tail was cut off" in "".join(faults(archived, head)) for head in heads[-3:]) == 1


def test_only_a_head_shows_a_chain_that_was_rebuilt_around_an_edit(archived):
    head = emailed_heads(archived)[-1]
    tamper(archived, "UPDATE rule_packs SET text = 'lenient' WHERE id = 1")
    with archived.site() as site, site.store.write() as db:
        forged, edited = (
            chain.FIRST_HEAD,
            chain.row_digest(
                db.execute(sa.select(schema.rule_packs).where(schema.rule_packs.c.id == 1)).mappings().one()
            ),
        )
        for link in db.execute(sa.select(schema.chain).order_by(schema.chain.c.id)).all():
            digest = edited if link.id == 1 else link.digest
            forged = chain.next_head(forged, link.subject, link.row_id, digest)
            db.execute(schema.chain.update().where(schema.chain.c.id == link.id).values(digest=digest, head=forged))
    assert faults(archived) == []
    assert faults(archived, head)[0].startswith("the given head is not in the chain")
