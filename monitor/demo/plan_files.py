"""Write a simulated plan as a planning system would export it: a structure set, a plan and a dose."""

from datetime import datetime
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

from monitor.demo.plan_simulator import GANTRY_DEG, LEAF_EDGES_MM, MACHINE, Arc, SimulatedPlan
from monitor.plans.records import BODY
from monitor.sources.dicom_rt.writer import add_dose, item, reference

GY_PER_COUNT = 0.002  # 16 bits then reach 131 Gy


def contour(xyz_mm: np.ndarray) -> Dataset:
    return item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(xyz_mm), ContourData=xyz_mm)


def write_plan(plan: SimulatedPlan, folder: Path, *, patient_id: str, approved_at: datetime | None) -> None:
    """Write RS.dcm, RP.dcm and RD.dcm. Without `approved_at` the plan is unapproved."""

    def new_uid(part: str) -> str:
        return uid.generate_uid(entropy_srcs=[patient_id, folder.name, part])

    files = {"RS": _structure_set(plan, new_uid("frame")), "RP": _plan(plan, approved_at), "RD": Dataset()}
    add_dose(files["RD"], plan.anatomy.grid, plan.dose_gy, GY_PER_COUNT)
    for name, dataset in files.items():
        dataset.SOPInstanceUID, dataset.SeriesInstanceUID = new_uid(name), new_uid(f"{name} series")
        dataset.StudyInstanceUID, dataset.FrameOfReferenceUID = new_uid("study"), new_uid("frame")
        dataset.PatientID, dataset.PatientName = patient_id, f"Simulated^{patient_id}"
        dataset.Manufacturer = "dosewarden simulator"
    files["RP"].ReferencedStructureSetSequence = reference(uid.RTStructureSetStorage, new_uid("RS"))
    files["RD"].ReferencedRTPlanSequence = reference(uid.RTPlanStorage, new_uid("RP"))
    folder.mkdir(parents=True, exist_ok=True)
    for name, dataset in files.items():
        dataset.save_as(folder / f"{name}.dcm", implicit_vr=True, enforce_file_format=True)


def _structure_set(plan: SimulatedPlan, frame_uid: str) -> Dataset:
    anatomy, grid = plan.anatomy, plan.anatomy.grid
    names, outlines, kinds = [], [], []
    for number, structure in enumerate((*anatomy.targets, *anatomy.tumours, *anatomy.organs, anatomy.body), 1):
        name = structure.aliases[plan.planner % len(structure.aliases)]
        kind = "PTV" if structure.dose_gy else {BODY: "EXTERNAL", "GTV": "GTV"}.get(structure.name, "ORGAN")
        contours = [contour(points[:, ::-1]) for part in structure.parts for points in part.contours_mm(grid)]
        names.append(item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid))
        outlines.append(item(ReferencedROINumber=number, ContourSequence=contours))
        kinds.append(item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType=kind))
    return item(
        SOPClassUID=uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        StructureSetLabel=anatomy.label,
        StructureSetROISequence=names,
        ROIContourSequence=outlines,
        RTROIObservationsSequence=kinds,
    )


def _plan(plan: SimulatedPlan, approved_at: datetime | None) -> Dataset:
    prescriptions = [
        item(
            DoseReferenceNumber=number,
            DoseReferenceStructureType="VOLUME",
            ReferencedROINumber=number,
            DoseReferenceType="TARGET",
            TargetPrescriptionDose=target.dose_gy,
        )
        for number, target in enumerate(plan.anatomy.targets, 1)
    ]
    fractions = item(
        FractionGroupNumber=1,
        NumberOfFractionsPlanned=plan.anatomy.fractions,
        NumberOfBeams=1,
        ReferencedBeamSequence=[item(ReferencedBeamNumber=1, BeamMeterset=round(plan.arc.monitor_units, 1))],
    )
    dataset = item(
        SOPClassUID=uid.RTPlanStorage,
        Modality="RTPLAN",
        RTPlanLabel=plan.anatomy.label,
        RTPlanGeometry="PATIENT",
        ApprovalStatus="APPROVED" if approved_at else "UNAPPROVED",
        DoseReferenceSequence=prescriptions,
        FractionGroupSequence=[fractions],
        PatientSetupSequence=[item(PatientSetupNumber=1, PatientPosition="HFS")],
        BeamSequence=[_beam(plan.arc)],
    )
    if approved_at:
        dataset.RTPlanDate = dataset.ReviewDate = f"{approved_at:%Y%m%d}"
        dataset.RTPlanTime = dataset.ReviewTime = f"{approved_at:%H%M%S}"
    return dataset


def _beam(arc: Arc) -> Dataset:
    points = [
        item(
            ControlPointIndex=index,
            GantryAngle=round(gantry_deg, 1),
            CumulativeMetersetWeight=round(index / (len(GANTRY_DEG) - 1), 5),
            BeamLimitingDevicePositionSequence=[item(RTBeamLimitingDeviceType="MLCX", LeafJawPositions=leaves_mm)],
        )
        for index, (gantry_deg, leaves_mm) in enumerate(zip(GANTRY_DEG.tolist(), arc.leaves_mm, strict=True))
    ]
    devices = [item(RTBeamLimitingDeviceType="MLCX", NumberOfLeafJawPairs=60, LeafPositionBoundaries=LEAF_EDGES_MM)]
    for jaw, jaws_mm in zip(("ASYMX", "ASYMY"), arc.jaws_mm, strict=True):
        devices.append(item(RTBeamLimitingDeviceType=jaw, NumberOfLeafJawPairs=1))
        points[0].BeamLimitingDevicePositionSequence.append(
            item(RTBeamLimitingDeviceType=jaw, LeafJawPositions=jaws_mm)
        )
    points[0].update(item(NominalBeamEnergy=6, IsocenterPosition=arc.isocentre_mm[::-1]))
    points[0].update(item(GantryRotationDirection="CW", BeamLimitingDeviceAngle=0, PatientSupportAngle=0))
    return item(
        BeamNumber=1,
        BeamName="Arc 1",
        BeamType="DYNAMIC",
        RadiationType="PHOTON",
        TreatmentDeliveryType="TREATMENT",
        TreatmentMachineName=MACHINE,
        PrimaryDosimeterUnit="MU",
        SourceAxisDistance=1000,
        ReferencedPatientSetupNumber=1,
        BeamLimitingDeviceSequence=devices,
        FinalCumulativeMetersetWeight=1,
        NumberOfControlPoints=len(points),
        ControlPointSequence=points,
    )
