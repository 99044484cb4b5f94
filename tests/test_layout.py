"""The rules of docs/development.md that import-linter cannot state."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

from monitor.config.kinds import KINDS

MONITOR = Path(__file__).parents[1] / "monitor"
JOBS = ("service", "review", "committee", "archive", "commissioning", "oneoff", "web", "daemon.py", "health.py")
KIND = "|".join(KINDS)


def modules(*names):
    paths = [MONITOR / name for name in names]
    assert all(path.exists() for path in paths)
    return [file for path in paths for file in ([path] if path.is_file() else sorted(path.rglob("*.py")))]


def imported(node):
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def kinds_named(source):
    """As a string to compare with, as an attribute such as config.ct, or as a module such as store.ct_events."""
    named = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Constant) and node.value in KINDS:
            named.append(node.value)
        if isinstance(node, ast.Attribute) and node.attr in KINDS:
            named.append(node.attr)
        named += [name for name in imported(node) if re.search(rf"\.({KIND})(\.|_|$)", name)]
    return named


@pytest.mark.parametrize(
    "source",
    [
        'if source.records == "ct": pass',
        'NOUNS = {"plans": "plan"}',
        "settings = config.anatomy",
        "from monitor.ct.assess import assess",
        "from monitor.store import ct_events",
        "import monitor.kinds.plans.kind",
    ],
)
def test_each_way_of_naming_a_kind_is_seen(source):
    assert kinds_named(source)


def test_no_command_package_names_a_kind():
    named = {file.relative_to(MONITOR).as_posix(): kinds_named(file.read_text("utf-8")) for file in modules(*JOBS)}
    assert {file: names for file, names in named.items() if names} == {}


def test_only_the_store_and_the_sources_hold_sql():
    def is_sql(name):
        return name.startswith(("sqlalchemy", "monitor.store.schema")) and name != "sqlalchemy.Connection"

    files = modules(*(path.name for path in MONITOR.iterdir() if path.name not in ("store", "sources")))
    trees = {file: ast.parse(file.read_text("utf-8")) for file in files if file.suffix == ".py"}
    assert [file for file, tree in trees.items() for node in ast.walk(tree) if any(map(is_sql, imported(node)))] == []


def test_a_kind_is_not_imported_until_it_is_needed():
    script = "import sys, monitor.service.run, monitor.oneoff.audit, monitor.web.app; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=MONITOR.parent).split()
    assert {entry.module for entry in KINDS.values()}.isdisjoint(loaded)
