"""Groups files into plans: dose to plan to structure set, by UID or else by frame of reference."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from monitor.errors import Incomplete, Rejected
from monitor.sources.dicom_rt.headers import Header


@dataclass(frozen=True)
class PlanFiles:
    """What belongs together. Any part may be missing, and there may be too many."""

    plan: Header | None
    doses: tuple[Header, ...]
    structure_sets: tuple[Header, ...]

    @property
    def headers(self) -> tuple[Header, ...]:
        return (*([self.plan] if self.plan else []), *self.doses, *self.structure_sets)

    @property
    def uid(self) -> str:
        """The plan's, even when only its dose has arrived."""
        first = self.headers[0]
        return first.plans[0] if len(first.plans) == 1 else first.uid or str(first.file.path)

    @property
    def label(self) -> str:
        return self.headers[0].label or self.headers[0].file.path.stem

    @property
    def frames(self) -> frozenset[str]:
        """The dose's frame of reference, or else the plan's or the structures'."""
        return next((header.frames for header in (*self.doses, *self.headers) if header.frames), frozenset())

    @property
    def unverified_beams(self) -> bool:
        return not self.plan and bool(self.doses) and self.summed_doses()[0].summation.startswith("BEAM")

    def structure_set(self) -> Header:
        if not self.structure_sets:
            raise Incomplete("No structure set was found for the plan, by reference or by frame of reference.")
        if len(self.structure_sets) > 1:
            raise Rejected("The plan's own structure set is missing, and several others share its frame of reference.")
        found = _undamaged(self.structure_sets[0])
        if any(found.frames and other.frames and not found.frames & other.frames for other in self.headers):
            raise Rejected("The structure set and the dose or plan are in different frames of reference.")
        return found

    def summed_doses(self) -> list[Header]:
        """The files that add up to the whole plan, once."""
        usable = [dose for dose in map(_undamaged, self.doses) if dose.dose_type != "ERROR"] or list(self.doses)
        if not usable:
            raise Incomplete("No dose file was found for the plan.")
        # Proton prescriptions are in effective dose, which is never added to physical dose.
        effective = [dose for dose in usable if dose.dose_type == "EFFECTIVE"]
        doses = sorted(effective or usable, key=lambda dose: (dose.dated or datetime.min, _age(dose)))
        if whole := [dose for dose in doses if dose.summation in ("PLAN", "MULTI_PLAN")]:
            return whole[-1:]
        if groups := [dose for dose in doses if dose.summation in ("FRACTION", "FRACTION_SESSION")]:
            needed = self.plan.groups if self.plan else frozenset()
            return _each_once({dose.groups: dose for dose in groups}, needed, "fraction group")
        if beams := [dose for dose in doses if dose.summation in ("BEAM", "BEAM_SESSION")]:
            if len(beams) > 1 and not all(dose.beams for dose in beams):
                raise Rejected("The doses are per beam, and do not say which beam each is for. Export the plan's dose.")
            needed = self.plan.beams if self.plan else frozenset()
            return _each_once({dose.beams: dose for dose in beams}, needed, "beam")
        raise Rejected("The dose covers only part of a beam or of a delivery. Export the plan's dose.")


def _undamaged(header: Header) -> Header:
    if header.damage:
        raise Incomplete(header.damage)
    return header


def _each_once(doses: dict[frozenset[int], Header], needed: frozenset[int], part: str) -> list[Header]:
    """Prefer the finest files: Oncentra adds an empty one that names every beam."""
    if frozenset() in doses and len(needed) <= 1:
        return [doses[frozenset()]]
    chosen: list[Header] = []
    covered: frozenset[int] = frozenset()
    for parts in sorted(doses, key=len):
        if parts and not parts & covered and (parts & needed or not needed):
            chosen.append(doses[parts])
            covered |= parts
    if needed - covered or not chosen:
        raise Incomplete(f"The doses are per {part}, and {len(needed - covered)} of {len(needed)} are missing.")
    return chosen


def _age(header: Header) -> tuple[int, str]:
    return header.file.modified_ns, str(header.file.path)


def link(headers: Iterable[Header]) -> list[PlanFiles]:
    """One group for each plan, each dose without a plan, and each structure set without either."""
    # A copy or a re-export has the same UID. Anonymisers reuse UIDs too, but between patients.
    ranked = sorted(headers, key=lambda header: (not header.damage, _age(header)))
    latest = {(h.kind, h.uid or h.file.path, h.patient_id, h.frames): h for h in ranked}
    ordered = sorted(latest.values(), key=lambda header: header.file.path)
    plans, doses, sets = (_Index([h for h in ordered if h.kind == kind]) for kind in ("plan", "dose", "structure set"))

    doses_of: dict[Header, list[Header]] = defaultdict(list)
    orphans: dict[object, list[Header]] = defaultdict(list)
    for dose in doses.headers:
        owners = plans.named(dose.plans[0], dose) if len(dose.plans) == 1 else []
        for owner in owners:
            doses_of[owner].append(dose)
        if not owners:
            orphans[_orphan_key(dose, doses)].append(dose)
    for key, group in list(orphans.items()):
        # A dose joins a plan that it does not name only when there is no other choice, and it names no other plan
        # or the plan's own link is broken too.
        near = plans.near(group[0])
        if len(near) == 1 and near[0] not in doses_of and set(doses.near(group[0])) <= set(group):
            anonymised = len(group[0].plans) == 1 and not sets.named(near[0].structure_set, near[0])
            if anonymised or not group[0].plans:
                doses_of[near[0]] = orphans.pop(key)

    linked = [PlanFiles(p, tuple(doses_of[p]), _structure_sets([p, *doses_of[p]], sets)) for p in plans.headers]
    linked += [PlanFiles(None, tuple(group), _structure_sets(group, sets)) for group in orphans.values()]
    used = {header for files in linked for header in files.structure_sets}
    return linked + [PlanFiles(None, (), (header,)) for header in sets.headers if header not in used]


def link_around(path: Path, neighbours: list[Header]) -> list[PlanFiles]:
    """The groups that one file, or a copy of it, belongs to. The file itself is preferred to its copies."""
    own = [header for header in neighbours if header.file.path == path]
    others = [header for header in neighbours if not any((header.kind, header.uid) == (h.kind, h.uid) for h in own)]
    groups = [files for files in link(own + others) if set(own) & set(files.headers)]
    if own and own[0].kind == "dose" and own[0].summation == "PLAN":
        return [replace(files, doses=(own[0],)) for files in groups]
    return groups


def _orphan_key(dose: Header, doses: "_Index") -> object:
    """Per-beam doses without their plan stay together, and with that plan's whole dose if it is there."""
    if not dose.plans:
        return (dose.file.path.parent, dose.frames) if dose.summation.startswith("BEAM") else dose
    per_beam = any(other.plans == dose.plans and other.summation.startswith("BEAM") for other in doses.near(dose))
    return (dose.plans, dose.patient_id) if per_beam else dose


def _structure_sets(referrers: Sequence[Header], sets: "_Index") -> tuple[Header, ...]:
    for referrer in referrers:
        if named := sets.named(referrer.structure_set, referrer):
            return tuple(named)
    return tuple(next(filter(None, map(sets.near, reversed(referrers))), ()))


class _Index:
    """Files of one kind, found in constant time."""

    def __init__(self, headers: list[Header]) -> None:
        self.headers = headers
        self._by: dict[object, list[Header]] = defaultdict(list)
        for header in headers:
            keys = [("uid", header.uid), ("folder", header.file.path.parent, header.patient_id)]
            for key in (*keys, *(("frame", frame) for frame in header.frames)):
                self._by[key].append(header)

    def named(self, uid: str, referrer: Header) -> list[Header]:
        return _closest(self._by.get(("uid", uid), []) if uid else [], referrer)

    def near(self, other: Header) -> list[Header]:
        """In its frame of reference; or else beside it, where a mismatch of frames can then be reported."""
        in_frame = [header for frame in other.frames for header in self._by.get(("frame", frame), [])]
        beside = self._by.get(("folder", other.file.path.parent, other.patient_id), [])
        # Another patient ID is believed only of a file in the same folder, or of the only one there is.
        in_frame = [
            header
            for header in dict.fromkeys(in_frame)
            if header.patient_id == other.patient_id
            or header.file.path.parent == other.file.path.parent
            or len(self.headers) == 1
        ]
        return _closest(in_frame, other) or beside


def _closest(headers: list[Header], other: Header) -> list[Header]:
    headers = [header for header in headers if header.patient_id == other.patient_id] or headers
    return [header for header in headers if header.file.path.parent == other.file.path.parent] or headers
