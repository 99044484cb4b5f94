import struct
import sys
from datetime import UTC, date
from pathlib import Path

import numpy as np
import pytest
import SimpleITK
from pydicom import Dataset
from scipy.spatial.transform import Rotation

from monitor.anatomy.records import Field, coarsen, invert, jacobians, make_record, sample, transform
from monitor.demo.courses import CourseDesign, registration, write_course
from monitor.errors import Rejected
from monitor.sources.deformations.formats import read_field
from monitor.sources.deformations.listing import list_course, list_fields, numbers_in

# Everything here is in the files' own order, (x, y, z). The field is linear, so interpolation is exact.
SIZE, SPACING, ORIGIN = (12, 10, 8), np.array([4.0, 5.0, 6.0]), np.array([-20.0, 15.0, 100.0])
GRADIENT = np.array([[0.02, 0.01, 0], [0, -0.03, 0.01], [0.01, 0, 0.015]])
OBLIQUE = Rotation.from_euler("zx", [20, 10], degrees=True).as_matrix()
DIRECTIONS = [np.eye(3), np.diag([-1.0, 1, -1]), np.eye(3)[[1, 2, 0]], OBLIQUE]
TINY = CourseDesign(fractions=3, shape=(4, 4, 4), spacing_mm=(30.0, 30.0, 30.0))


def truth(points):
    return points @ GRADIENT.T + [1, 2, -3]


def positions(directions):
    return np.moveaxis(np.indices(SIZE[::-1])[::-1], 0, -1) * SPACING @ directions.T + ORIGIN


def write_itk(path, directions=DIRECTIONS[0], scale=1.0, offset=0.0):
    image = SimpleITK.GetImageFromArray(scale * truth(positions(directions)) + offset, isVector=True)
    image.SetOrigin(scale * ORIGIN), image.SetSpacing(scale * SPACING), image.SetDirection(directions.ravel())
    SimpleITK.WriteImage(image, str(path))
    return path


def write_dicom(path, directions=DIRECTIONS[0], edit=lambda dataset, item, grid: None, **matrices):
    dataset = registration(Field(np.eye(4), np.zeros((2, 2, 2, 3))), "P1", "1.2.3", date(2026, 3, 2))
    for part in (dataset.file_meta, dataset):
        for element in part.iterall():
            if element.keyword.endswith(("InstanceUID", "SourceFrameOfReferenceUID")):
                element.value = "1.2.5"  # a generated UID varies in length, which would move the seeded damage
    item = dataset.DeformableRegistrationSequence[0]
    grid = item.DeformableRegistrationGridSequence[0]
    grid.ImagePositionPatient, grid.GridResolution, grid.GridDimensions = list(ORIGIN), list(SPACING), list(SIZE)
    grid.ImageOrientationPatient = [*directions[:, 0].round(9), *directions[:, 1].round(9)]
    grid.VectorGridData = truth(positions(directions)).astype("<f4").tobytes()
    for name, matrix in matrices.items():
        holder = Dataset()
        holder.FrameOfReferenceTransformationMatrix = matrix.ravel().round(9).tolist()
        setattr(item, f"{name}DeformationMatrixRegistrationSequence", [holder])
    edit(dataset, item, grid)
    dataset.save_as(path, enforce_file_format=True)
    return path


def at(field, points):
    return sample(field, points[..., ::-1])[..., ::-1]


def matrix(linear, shift):
    return np.block([[linear, np.array(shift)[:, None]], [np.zeros(3), 1]])


@pytest.mark.parametrize("directions", DIRECTIONS)
@pytest.mark.parametrize("suffix", ["dcm", "mha", "mhd", "nrrd", "nhdr", "nii", "nii.gz"])
def test_every_format_and_orientation_gives_the_same_motion(tmp_path, suffix, directions):
    field = read_field((write_dicom if suffix == "dcm" else write_itk)(tmp_path / f"a.{suffix}", directions))
    points = positions(directions)[1:-1, 1:-1, 1:-1] + 0.7
    assert np.allclose(at(field, points), truth(points), atol=1e-4)
    assert np.allclose(at(coarsen(field, 12), points[2:4, 2:5, 2:6]), truth(points[2:4, 2:5, 2:6]), atol=1e-4)
    assert np.allclose(jacobians(field), np.linalg.det(np.eye(3) + GRADIENT), atol=1e-4)


@pytest.mark.parametrize("same_frame", [True, False])
def test_matrices_follow_the_standards_equation(tmp_path, same_frame):
    def edit(dataset, item, grid):
        item.SourceFrameOfReferenceUID = "1.2.3" if same_frame else "1.2.4"
        dataset.DeformableRegistrationSequence.insert(0, Dataset())

    pre, post = matrix(1.02 * OBLIQUE, [5, -200, 40]), matrix(OBLIQUE.T @ OBLIQUE.T, [1, 2, 3])
    field = read_field(write_dicom(tmp_path / "a.dcm", edit=edit, Pre=pre, Post=post))
    points = positions(np.eye(3))
    source = transform(field.alignment, (points + at(field, points))[..., ::-1])[..., ::-1]
    assert np.allclose(source, transform(post, transform(pre, points) + truth(points)), atol=1e-3)
    assert np.allclose(field.alignment, np.eye(4)) == same_frame
    assert (np.abs(field.vectors_mm).max() < 10) != same_frame


def test_inversion_returns_each_point_to_its_start(tmp_path):
    field = read_field(write_dicom(tmp_path / "a.dcm", Pre=matrix(OBLIQUE, [5, -200, 40])))
    start = positions(np.eye(3))[2:-2, 2:-2, 2:-2, ::-1]
    there, inverse = transform(field.alignment, start + sample(field, start)), invert(field)
    assert np.allclose(transform(inverse.alignment, there + sample(inverse, there)), start, atol=0.02)


def test_ras_vectors_and_other_units_are_converted(tmp_path):
    points = positions(np.eye(3))
    flip = [-1, -1, 1]
    nrrd = write_itk(tmp_path / "a.nrrd", scale=0.1)
    ras = b'right-anterior-superior\nspace units: "cm" "cm" "cm"'
    nrrd.write_bytes(nrrd.read_bytes().replace(b"left-posterior-superior", ras))
    assert np.allclose(at(read_field(nrrd), points * flip), truth(points) * flip, atol=1e-4)
    nifti = write_itk(tmp_path / "a.nii", scale=0.001)
    content = bytearray(nifti.read_bytes())
    content[68:70], content[123] = struct.pack("<h", 1006), 1  # NIFTI_INTENT_DISPVECT, which is RAS; metres
    nifti.write_bytes(content)
    assert np.allclose(at(read_field(nifti), points), truth(points) * flip, atol=1e-4)


def test_slicers_modelling_fields_are_inverted(tmp_path):
    nrrd = write_itk(tmp_path / "a.nrrd")
    nrrd.write_bytes(nrrd.read_bytes().replace(b"\nendian", b"\ndisplacement field type:=modeling\nendian"))
    points = positions(np.eye(3))[2:-2, 2:-2, 2:-2]
    assert np.allclose(at(read_field(nrrd), points + truth(points)), -truth(points), atol=0.02)


@pytest.mark.parametrize("share", [0, 0.02, 0.5, 0.98])
@pytest.mark.parametrize("suffix", ["dcm", "mha", "nrrd", "nii", "nii.gz"])
def test_a_file_cut_short_is_rejected_without_its_path(tmp_path, suffix, share, capfd):
    path = (write_dicom if suffix == "dcm" else write_itk)(tmp_path / f"SMITH.{suffix}")
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(Rejected, match=r"truncated|no deformation grid") as error:
        read_field(path)
    assert "SMITH" not in str(error.value) + "".join(capfd.readouterr())


@pytest.mark.parametrize("suffix", ["dcm", "mha", "nrrd", "nii"])
def test_damaged_bytes_give_a_field_or_a_rejection(tmp_path, suffix):
    path = (write_dicom if suffix == "dcm" else write_itk)(tmp_path / f"a.{suffix}")
    content, random, outcomes = path.read_bytes(), np.random.default_rng(0), set()
    for _ in range(60):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(700, size=3)] = random.integers(256, size=3)
        path.write_bytes(damaged.tobytes())
        try:
            outcomes.add(bool(np.isinf(make_record(read_field(path), None, 1).field.vectors_mm).any()))
        except Rejected:
            outcomes.add("rejected")
    assert outcomes == {False, "rejected"}


@pytest.mark.parametrize(
    ("keyword", "value", "cause"),
    [
        ("GridDimensions", [12, 10, 9], "do not fill the grid"),
        ("GridDimensions", [120, 8, 1], "not three-dimensional"),
        ("GridDimensions", [9000, 9000, 9000], "more vectors than"),
        ("GridResolution", [4.0, 0.0, 6.0], "spacing is missing or impossible"),
        ("GridResolution", [0.004, 0.005, 0.006], "looks like other units"),
        ("ImageOrientationPatient", [1, 0, 0, 1, 0, 0], "not perpendicular"),
        ("VectorGridData", np.full(2880, np.nan, "<f4").tobytes(), "undefined"),
        ("VectorGridData", np.full(2880, 200, "<f4").tobytes(), "looks like positions"),
    ],
    ids=range(8),
)
def test_an_impossible_grid_is_rejected_with_the_cause(tmp_path, keyword, value, cause):
    path = write_dicom(tmp_path / "a.dcm", edit=lambda dataset, item, grid: setattr(grid, keyword, value))
    with pytest.raises(Rejected, match=cause):
        make_record(read_field(path), None, 1)


def test_an_image_is_not_a_field(tmp_path):
    SimpleITK.WriteImage(SimpleITK.Image(SIZE, SimpleITK.sitkFloat32), str(tmp_path / "ct.mha"))
    with pytest.raises(Rejected, match="an image, not a field"):
        read_field(tmp_path / "ct.mha")


def test_without_simpleitk_the_error_gives_the_install_command(tmp_path, monkeypatch):
    path = write_itk(tmp_path / "a.mha")
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    with pytest.raises(Rejected, match=r'pip install "dosewarden\[itk\]"'):
        read_field(path)


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        ("fx1.mha fx10.mha fx2.nii.gz", [1, 10, 2]),
        ("p7_Fraction-03_20260304.dcm p7_Fraction-05_20260306.dcm", [3, 5]),
        ("c2/dvf_00.mha c2/dvf_01.mha c2/dvf_03.mha", [1, 2, 4]),
        ("fx2/dvf.mha fx11/dvf.mha", [2, 11]),
        ("fx9/d1.mha fx9/d2.mha fx9/mean.mha", [1, 2, None]),
        ("20260304.mha 20260305.mha", None),
        ("week1_day2.mha week2_day1.mha", None),
        ("monday.mha tuesday.mha", None),
    ],
)
def test_fraction_numbers_come_from_names(names, numbers):
    assert numbers_in([Path("/course", name) for name in names.split()]) == numbers


def test_unnumbered_files_keep_a_typed_order_but_not_a_shells(tmp_path):
    fields = write_course(tmp_path, TINY, start=date(2026, 3, 2), patient_id="P1", seed=0)
    c, a, b = (path.rename(tmp_path / f"{name}.dcm") for path, name in zip(fields, "cab", strict=True))
    assert list_course([b, a, c], None)[0]["path"].tolist() == [str(b), str(a), str(c)]
    assert list_course([a, b, c], None)[0]["path"].tolist() == [str(c), str(a), str(b)]


def test_a_folder_is_sorted_into_courses_with_their_structures(tmp_path):
    for name, patient, seed in [("first", "P1", 0), ("replan", "P1", 1), ("other", "P2", 0)]:
        for path in write_course(tmp_path / name, TINY, start=date(2026, 3, 2), patient_id=patient, seed=seed):
            path.rename(tmp_path / f"{name}_{path.name}")
    for day in ("fx1", "fx3"):
        (tmp_path / "itk" / day).mkdir(parents=True)
        write_itk(tmp_path / "itk" / day / "field.mhd")
    (tmp_path / "notes.txt").write_text("not a field")
    rows = list_fields([tmp_path], zone=UTC)
    courses = {
        (Path(course["structures"].iloc[0]).parent.name, *course["fraction"]) for _, course in rows.groupby("course_id")
    }
    assert courses == {("first", 1, 2, 3), ("replan", 1, 2, 3), ("other", 1, 2, 3), ("", 1, 3)}
    assert rows["key"].is_unique
