"""The only glue that knows the kind of record. Every other package reaches one through `kind_named`."""

from importlib import import_module
from typing import TYPE_CHECKING

from monitor.config.kinds import KINDS
from monitor.errors import NotFound

if TYPE_CHECKING:
    from monitor.kinds.record_kind import RecordKind


def kind_named(name: str) -> "RecordKind":
    if name not in KINDS:
        raise NotFound(f"There is no such kind of record. This release knows {', '.join(KINDS)}.")
    kind: RecordKind = import_module(KINDS[name].module).KIND
    return kind
