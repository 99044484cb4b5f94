"""From structures, dose and beams to what is kept of a plan."""

from collections.abc import Sequence
from dataclasses import dataclass

from monitor.errors import Rejected
from monitor.geometry.dose import Dose
from monitor.geometry.scanlines import Region
from monitor.geometry.solid import Solid
from monitor.plans.complexity import measure_complexity
from monitor.plans.dvh import dvh_of_region
from monitor.plans.intake.delivery import Delivery
from monitor.plans.intake.lattice import voxelise
from monitor.plans.intake.names import Matches, match_names
from monitor.plans.intake.organ_geometry import organ_geometry
from monitor.plans.intake.prescription import (
    FROM_DOSE,
    Prescription,
    TargetVolume,
    find_prescription,
    is_partial_course,
    target_names,
)
from monitor.plans.intake.sites import known_technique, site_of, unknown_words
from monitor.plans.intake.structures import Structure, StructureSet
from monitor.plans.metrics import evaluate
from monitor.plans.records import WHOLLY_COVERED, Dvh, PlanRecord, Target
from monitor.rulepacks import RulePacks


@dataclass(frozen=True)
class Given:
    """What the source's row says, which overrides the files."""

    site: str = ""
    technique: str = ""
    prescription_gy: float | None = None
    fractions: int | None = None


def extract(
    structure_set: StructureSet, dose: Dose | None, delivery: Delivery, given: Given, packs: RulePacks
) -> PlanRecord:
    drawn, solids = zip(*structure_set.drawn(), strict=True)
    names = [structure.name for structure in drawn]
    matches = match_names(names, packs, [structure.kind for structure in drawn])
    organs = _organ_regions(matches, solids)
    if not organs and not matches.targets:
        raise Rejected("No target or organ was recognised. Add this clinic's names to rules/plans/names.toml.")

    target_solids = [solids[index] for index in matches.targets]
    target_dvhs = [dvh_of_region(Region.of(solid), dose) if dose else None for solid in target_solids]
    volumes = [_target_volume(drawn[index], dvh) for index, dvh in zip(matches.targets, target_dvhs, strict=True)]
    # A row that has more fractions than the plan describes the course, of which this plan is a part.
    fewer_fractions = 0 < (delivery.fractions or 0) < (given.fractions or 0)
    prescription = find_prescription(volumes, delivery, None if fewer_fractions else given.prescription_gy)
    levels = dict(zip(target_names(len(prescription.levels), matches.target_kind), prescription.levels, strict=True))
    targets = tuple(Target(name, level.dose_gy, level.estimated) for name, level in levels.items())
    regions = {name: Region.of(*(target_solids[place] for place in level.volumes)) for name, level in levels.items()}
    regions |= organs
    if not regions:
        raise Rejected("The targets' dose is unknown. Give a prescription, or put it in their names, as in PTV_7000.")
    known = {name: target_dvhs[level.volumes[0]] for name, level in levels.items() if len(level.volumes) == 1}
    dvhs = {name: known.get(name) or dvh_of_region(region, dose) for name, region in regions.items() if dose}
    if dose and not any(dvh.covered for dvh in dvhs.values()):
        raise Rejected("The dose grid reaches none of the structures, so the files do not belong together.")

    site = site_of(given.site, organs, packs, names)
    fractions = delivery.fractions if fewer_fractions else given.fractions or delivery.fractions
    partial = fewer_fractions or prescription.below_names
    partial = partial or is_partial_course(site, prescription.dose_gy, fractions, delivery.label, packs)
    voxels = voxelise(regions, None if matches.body is None else Region.of(solids[matches.body]), dose)
    directions = delivery.directions()
    unknown = unknown_words(given.site, given.technique, packs)
    return PlanRecord(
        site=site,
        technique=known_technique(given.technique, packs) or delivery.technique,
        targets=targets,
        prescription_gy=prescription.dose_gy,
        fractions=fractions,
        dvhs={name: dvh for name, dvh in dvhs.items() if dvh.covered},
        organs=organ_geometry(voxels, targets, directions),
        voxels=voxels,
        beam_directions=directions,
        course="partial" if partial else "full",
        machine=delivery.machine,
        prescription_source=prescription.source,
        complexity=measure_complexity(delivery, prescription.dose_gy).values,
        notes=(
            *_structure_notes(structure_set, matches, packs),
            *_swapped_sides(organs),
            *_dose_notes(prescription, dvhs, partial),
            *unknown,
        ),
        unmatched=(*matches.unmatched, *unknown.values()),
    )


def _target_volume(structure: Structure, dvh: Dvh | None) -> TargetVolume:
    if dvh is None or not dvh.covered:
        return TargetVolume(structure.number, structure.name)
    return TargetVolume(structure.number, structure.name, evaluate(dvh, "D95%[Gy]"), evaluate(dvh, "D50%[Gy]"))


def _organ_regions(matches: Matches, solids: Sequence[Solid]) -> dict[str, Region]:
    """With both lungs together, and less the tumour, where the planner drew neither."""
    regions = {name: Region.of(solids[index]) for name, index in sorted(matches.organs.items())}
    if "Lungs" not in regions and "Lung_L" in regions and "Lung_R" in regions:
        regions["Lungs"] = Region(regions["Lung_L"].parts + regions["Lung_R"].parts)
    if "Lungs" in regions and matches.tumours:
        tumours = tuple(solids[index] for index in matches.tumours)
        regions.setdefault(f"Lungs-{matches.tumour_kind}", Region(regions["Lungs"].parts, tumours))
    return regions


def _structure_notes(structure_set: StructureSet, matches: Matches, packs: RulePacks) -> list[str]:
    notes = [f"Two structures could be {name}, so neither was used." for name in matches.ambiguous]
    unusable = [structure for structure in structure_set.structures if not structure.solid]
    for name, index in match_names([structure.name for structure in unusable], packs).organs.items():
        if name not in matches.organs:
            notes.append(f"{name} {unusable[index].problem}.")
    if not matches.targets:
        notes.append("No target was recognised.")
    if matches.body is None:
        notes.append("No body is contoured, so a margin around the structures stands in for it.")
    return notes


def _swapped_sides(organs: dict[str, Region]) -> list[str]:
    x_mm = {name: region.bounds_mm[:, 2].mean() for name, region in organs.items()}
    pairs = [(name, name.removesuffix("_L") + "_R") for name in organs if name.endswith("_L")]
    swapped = [(left, right) for left, right in pairs if x_mm[left] < x_mm.get(right, x_mm[left])]
    return [f"{left} lies to the patient's right of {right}. Check their names." for left, right in swapped]


def _dose_notes(prescription: Prescription, dvhs: dict[str, Dvh], partial: bool) -> list[str]:
    notes = [
        f"Only {dvh.covered:.0%} of {name} lies inside the dose grid."
        for name, dvh in dvhs.items()
        if dvh.covered < WHOLLY_COVERED
    ]
    if prescription.source == FROM_DOSE:
        notes.append("No prescription is stated, so it was estimated from the dose.")
    if prescription.untreated:
        notes.append("A target with no stated dose gets under half the prescription, and was left out as untreated.")
    if any(level.estimated for level in prescription.levels[1:]):
        notes.append("A lower target has no stated dose, so its level was estimated and its coverage not checked.")
    if partial:
        notes.append("A boost or a part of a course: course total not checked.")
    return notes
