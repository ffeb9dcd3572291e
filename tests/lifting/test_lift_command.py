"""`equirom lift`, and the orientations that its picture shows."""

import math
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from scipy.ndimage import gaussian_filter, map_coordinates
from scipy.optimize import minimize
from scipy.spatial import KDTree
from typer.testing import CliRunner

import equirom as er
from equirom.cli import app
from equirom.lifting.figure import dominant_orientation

PHOTO = np.random.default_rng(0).integers(0, 256, (21, 30, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PHOTO).save("photo.png")


def lift(*arguments, status=0):
    result = CliRunner().invoke(app, ["lift", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


def test_the_saved_score_is_the_lift_of_the_image():
    name = Path("photo.png").rename("$\\x{$ [b].PNG")
    assert "21 x 30 pixels, 3 channel(s)" in lift(name)
    pixels = torch.from_numpy(PHOTO / np.float32(255)).permute(2, 0, 1)
    score = np.load(f"{name.stem}-score.npy")
    np.testing.assert_array_equal(score, er.lifting.Lift(er.kernel("cake"))(pixels[None])[0].numpy())
    with Image.open(f"{name.stem}-score.png") as picture:
        assert picture.width == 1400


def test_a_saved_kernel_and_double_precision():
    tifffile.imwrite("deep.tif", values := PHOTO[..., 0] / 7)
    er.lifting.design_kernel(orientations=4).save("mine.equirom")
    lift("deep.tif", "--kernel", "mine.equirom", "--real", "--boundary", "zeros,periodic", "-o", "A.NPZ")
    with np.load("A.NPZ") as saved:
        assert saved["score"].dtype == np.float64
        assert saved["elements"].shape == (4, 1)
        np.testing.assert_allclose(saved["score"][0].sum(0), values, atol=1e-12)
    assert "leave out" in lift("deep.tif", "--kernel", "mine.equirom", "--orientations", 6, status=1)


@pytest.mark.parametrize("kernel", ["monogenic", "cylinder"])
def test_a_blank_image_and_kernels_of_other_kinds(kernel):
    Image.new("L", (16, 16)).save("blank.png")
    lift("blank.png", "--kernel", kernel)
    assert not np.load("blank-score.npy").any()


def test_pages_make_a_volume():
    tifffile.imwrite("stack.tif", pages := PHOTO.reshape(9, 15, 14))
    lift("stack.tif", "--kernel", "cake3d", "--orientations", 12, "--option", "sigma=1")
    np.testing.assert_allclose(np.load("stack-score.npy")[0].sum(0), pages / 255, atol=1e-6)
    assert "9 page(s)" in lift("stack.tif", status=1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.png", "no image file"),
        ("photo.png -o photo.npy", "already an input"),
        ("photo.png --figure ./photo.png", "already an input"),
        ("photo.png -o photo.png", ".npy or .npz"),
        ("photo.png -o nowhere/score.npy", "does not exist"),
        ("photo.png --figure score.doc", "picture format"),
        ("photo.png --kernel cakes", "von_mises"),
        ("photo.png --kernel missing.equirom", "missing.equirom"),
        ("photo.png --kernel cake3d", "a volume needs"),
        ("photo.png --orientations 0", "orientations"),
        ("photo.png --orientations 200", "too small"),
        ("photo.png --option colour=red", "colour"),
        ("photo.png --boundary wrap", "periodic"),
        ("photo.png --page 1", "1 page(s)"),
    ],
)
def test_bad_input_leaves_one_line_and_no_file(arguments, cause):
    before = Path("photo.png").read_bytes()
    assert cause in lift(*arguments.split(), status=1).splitlines()[-1]
    assert [(path.name, path.read_bytes()) for path in Path().iterdir()] == [("photo.png", before)]


def test_a_score_too_large_for_memory_is_refused_from_the_header():
    tifffile.imwrite("huge.tif", PHOTO[..., 0], metadata=None)
    with tifffile.TiffFile("huge.tif", mode="r+b") as file:
        for tag in ("ImageWidth", "ImageLength", "RowsPerStrip"):
            file.pages[0].tags[tag].overwrite(2_000_000, dtype=4)
    assert "too large for memory" in lift("huge.tif", status=1)


@pytest.mark.parametrize("name", ["cake", "gabor", "multiscale_cake", "monogenic"])
@pytest.mark.parametrize("contrast", [1, -1])
def test_the_dominant_orientation_of_a_line(name, contrast):
    i, j = torch.meshgrid(*[torch.arange(-32.0, 33)] * 2, indexing="ij")
    kernel = er.kernel(name)
    for angle in (0.0, 0.5, 2.0):
        line = 5 + contrast * torch.exp(-((j * math.cos(angle) - i * math.sin(angle)) ** 2) / 4)
        found = dominant_orientation(kernel, er.lifting.Lift(kernel)(line[None, None])[0])[30:35, 30:35].sum()
        assert abs(np.angle(found.numpy() * np.exp(-2j * angle))) / 2 < math.radians(2)


def test_the_orientation_is_strongest_on_the_line_itself():
    kernel, line = er.kernel("cake"), 1 - torch.exp(-(torch.arange(-16.0, 17) ** 2) / 6).expand(1, 1, 8, 33)
    across = dominant_orientation(kernel, er.lifting.Lift(kernel)(line)[0])[4].real
    assert across[16] > 0.8 * across.max()


def traced_spiral(image, start):
    """Return points `(n, 2)` and tangent angles of the Archimedean spiral that is darkest in `image`."""

    def curve(p, turn):
        return p[0] + 1j * p[1] + p[2] * turn / math.tau * np.exp(-1j * (turn + p[3]))

    def brightness(p):
        z = curve(p, np.linspace(4, 34, 400))
        return map_coordinates(smooth, [z.real, z.imag], order=1).mean()

    smooth = gaussian_filter(image, 2)
    z = curve(minimize(brightness, start, method="Nelder-Mead").x, np.linspace(4, 34, 8000))
    return np.stack([z.real, z.imag], -1), np.angle(np.gradient(z))


def crossings(image):
    """Return where two spirals, fitted without any lift, cross, and both their angles there."""
    (a, alpha), (b, beta) = (
        traced_spiral(image, [*centre, 21.6, 2.5]) for centre in ((130, 123), (134, 242))
    )
    gap, nearest = KDTree(b).query(a)
    found = 1 + np.flatnonzero((gap[1:-1] < 0.5) & (gap[1:-1] < gap[:-2]) & (gap[1:-1] <= gap[2:]))
    return a[found], np.stack([alpha[found], beta[nearest[found]]], -1)


def between(a, b):
    return np.degrees(np.abs(np.angle(np.exp(2j * (a - b))))) / 2


def fibres(score, points):
    """Return the real part of the planes of half a turn at `points`, and their angles."""
    count = len(score) // 2
    values = np.stack([map_coordinates(plane, points.T, order=1) for plane in score[:count].real], -1)
    return values, np.arange(count) * math.pi / count


def resolved(score, points, angles):
    """Count the crossings at which the two darkest dips along the fibre are within 22.5° of the two lines."""
    values, tuning = fibres(score, points)
    dips = (values < np.roll(values, 1, -1)) & (values <= np.roll(values, -1, -1))
    darkest = tuning[np.where(dips, values, np.inf).argsort(-1)[:, :2]]
    misses = between(angles[..., None], darkest[:, None]).min(-1)
    return int(((misses < 22.5).all(-1) & (dips.sum(-1) > 1)).sum())


def own_arms(score, points, angles):
    """Count the arms that, 6 pixels from a crossing, are darker in their own plane than in the other line's."""
    count = 0
    for own, other in angles.T, angles.T[::-1]:
        for step in (-6, 6):
            values, tuning = fibres(score, points + step * np.stack([np.cos(own), np.sin(own)], -1))
            mine, theirs = (
                values[range(len(a)), between(a[:, None], tuning).argmin(-1)] for a in (own, other)
            )
            count += int((mine < theirs).sum())
    return count


def test_crossing_lines_come_apart(shared_data):
    path = shared_data / "crossing_spirals.tif"
    points, angles = crossings(tifffile.imread(path))
    assert len(points) == 27
    lift(path, "--orientations", 16)
    score = np.load("crossing_spirals-score.npy")[0]
    assert resolved(score, points, angles) >= 24
    assert own_arms(score, points, angles) >= 106
    assert resolved(np.roll(score, 2, 0), points, angles) < 5
    assert own_arms(np.roll(score, 4, 0), points, angles) < 20
