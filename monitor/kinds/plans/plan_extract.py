"""One plan's import as a worker does it. Kept apart so that workers need not load the store."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from monitor.kinds.plans.importing import import_plan
from monitor.plans.streams import stream_of
from monitor.rulepacks import RulePacks
from monitor.store.packing import pack


@dataclass(frozen=True)
class PackedPlan:
    body: bytes
    stream: str
    patient_id: str
    patient_name: str


def extract_plan(listing: Mapping[str, Any], packs: RulePacks) -> PackedPlan:
    plan = import_plan(listing, packs)
    return PackedPlan(pack(plan.record), stream_of(plan.record), plan.patient_id, plan.patient_name)
