"""Reads a plan's linked files, with the dose as that of the whole course."""

from dataclasses import dataclass
from functools import reduce

from monitor.errors import Rejected
from monitor.geometry.dose import Dose
from monitor.plans.intake.delivery import Delivery
from monitor.plans.intake.structures import StructureSet
from monitor.sources.dicom_rt.doses import read_dose
from monitor.sources.dicom_rt.linking import PlanFiles
from monitor.sources.dicom_rt.plan import read_delivery
from monitor.sources.dicom_rt.structures import read_structures

LEAST_FRACTION_GY = 0.8  # no course peaks lower than this in each fraction


@dataclass(frozen=True)
class Loaded:
    structure_set: StructureSet
    dose: Dose | None
    notes: tuple[str, ...]  # fixed sentences, safe to mail


def load(files: PlanFiles, *, with_dose: bool, prescription_gy: float | None = None) -> Loaded:
    dose, notes = _course_dose(files, prescription_gy) if with_dose else (None, [])
    header = files.structure_set()
    named = {other.structure_set for other in files.headers} - {""}
    if named and header.uid not in named:
        notes.append("The structure set is not the one that the plan names, and was linked by its frame of reference.")
    return Loaded(read_structures(header.file.path).in_frame(files.frames), dose, tuple(notes))


def load_delivery(files: PlanFiles) -> Delivery:
    return read_delivery(files.plan.file.path) if files.plan else Delivery()


def _course_dose(files: PlanFiles, prescription_gy: float | None) -> tuple[Dose, list[str]]:
    headers = files.summed_doses()
    dose = reduce(Dose.plus, (read_dose(header.file.path) for header in headers))
    if not dose.max_gy > 0:
        raise Rejected("The dose is zero everywhere. Calculate it, and export it again.")
    summation = headers[0].summation
    notes = []
    if headers[0].dose_type == "EFFECTIVE":
        notes.append("The dose is effective (RBE-weighted), not physical.")
    alike = [other for other in files.doses if (other.summation, other.dose_type) == (summation, headers[0].dose_type)]
    if len(headers) == 1 and len(alike) > 1:
        notes.append("The plan has several doses, and the latest was used.")
    if summation in ("PLAN", "MULTI_PLAN"):
        return dose, notes
    if files.unverified_beams:
        notes.append(
            f"The dose is the sum of {len(headers)} per-beam files. Only the plan file can show that none is missing."
        )
    delivery = load_delivery(files)
    if summation.endswith("_SESSION") or _is_one_fraction(dose, delivery, prescription_gy):
        if len(delivery.group_fractions) != 1 or not delivery.fractions:
            raise Rejected("The dose is for one session, of an unknown number of fractions. Export the plan's dose.")
        notes.append(f"The dose is for one fraction, and was multiplied by {delivery.fractions}.")
        return dose.times(delivery.fractions), notes
    return dose, notes


def _is_one_fraction(dose: Dose, delivery: Delivery, prescription_gy: float | None) -> bool:
    """Planning systems disagree on whether a FRACTION or BEAM dose is for one fraction or for all."""
    fractions = delivery.fractions or 1
    stated_gy = prescription_gy or max((reference.dose_gy for reference in delivery.references), default=None)
    if fractions == 1:
        return False
    if stated_gy is None:
        return dose.max_gy / fractions < LEAST_FRACTION_GY
    # Well under the prescription as it is, and a believable hot spot once it is multiplied.
    return dose.max_gy < 0.8 * stated_gy and 0.9 <= dose.max_gy * fractions / stated_gy <= 1.7
