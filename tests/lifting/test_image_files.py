"""Image files come back at their full depth, as a viewer would show them, or are refused with the cause."""

import struct
import zlib
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

from equirom.lifting.images import read_image

DEEP = np.random.default_rng(0).integers(0, 65536, (9, 14, 4), dtype=np.uint16)
BYTES = (DEEP >> 8).astype(np.uint8)
RGB, GREY = BYTES[..., :3], BYTES[..., 0]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def holds(path, expected, tolerance=2e-7, **options):
    pixels = read_image(path, **options).pixels.numpy()
    np.testing.assert_allclose(np.moveaxis(pixels, 0, -1), np.atleast_3d(expected), rtol=0, atol=tolerance)


def write_deep_png(path, samples):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    rows, columns, channels = samples.shape
    header = struct.pack(">IIBBBBB", columns, rows, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in samples))
    parts = chunk(b"IHDR", header), chunk(b"IDAT", data), chunk(b"IEND", b"")
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(parts))


@pytest.mark.parametrize("name", ["a.png", "A.PNG", "a.bmp", "A.TIF", "a.ppm", "a.jp2"])
@pytest.mark.parametrize("samples", [GREY, RGB], ids=["grey", "colour"])
def test_bytes(name, samples):
    Image.fromarray(samples).save(name)
    holds(name, samples / 255)
    holds(Path(name).rename("misnamed.jpg"), samples / 255)


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.bmp", "a.tif"])
def test_a_palette_gives_colours_not_indices(name):
    picture = Image.fromarray(GREY % 5)
    picture.putpalette(RGB[0, :5].tobytes())
    picture.save(name)
    holds(name, RGB[0][GREY % 5] / 255, 4e-3 if name == "a.tif" else 2e-7)


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.tif", "a.pbm"])
def test_one_bit(name):
    Image.fromarray(GREY > 100).save(name)
    holds(name, GREY > 100)


@pytest.mark.parametrize("channels", [1, 3])
def test_sixteen_bits_are_kept(channels):
    samples = np.ascontiguousarray(DEEP[..., :channels])
    kind = "rgb" if channels == 3 else "minisblack"
    write_deep_png("a.png", samples)
    tifffile.imwrite("a.tif", samples.squeeze(), photometric=kind, compression="lzw", byteorder=">")
    Path("a.pnm").write_bytes(b"P%d 14 9 65535\n" % (5 + channels // 3) + samples.astype(">u2").tobytes())
    Path("plain.pnm").write_text(f"P{2 + channels // 3} 14 9 65535\n" + " ".join(map(str, samples.flat)))
    Path("a.jp2").write_bytes(imagecodecs.jpeg2k_encode(samples.squeeze(), reversible=True))
    for name in ("a.png", "a.tif", "a.pnm", "plain.pnm", "a.jp2"):
        holds(name, samples / 65535)


def test_tiff_layouts():
    tifffile.imwrite("planar.tif", np.moveaxis(RGB, -1, 0), photometric="rgb", planarconfig="separate")
    holds("planar.tif", RGB / 255)
    tifffile.imwrite("negative.tif", GREY, photometric="miniswhite")
    holds("negative.tif", 1 - GREY / 255)
    tifffile.imwrite("trailing.tif", RGB.reshape(3, 9, 14, 1), photometric="minisblack")
    holds("trailing.tif", RGB.reshape(3, 9, 14, 1) / 255, volume=True)
    tifffile.imwrite("bands.tif", DEEP, photometric="minisblack", planarconfig="contig")
    holds("bands.tif", DEEP / 65535)
    with tifffile.TiffWriter("preview.tif") as file:
        file.write(GREY)
        file.write(GREY[::2, ::2], subfiletype=1)
    holds("preview.tif", GREY / 255)


@pytest.mark.parametrize(
    ("stored", "read"), [("f2", "f4"), ("f4", "f4"), ("f8", "f8"), ("i2", "f4"), ("i4", "f8")]
)
def test_measurements_keep_their_values(stored, read):
    samples = (DEEP[..., 0] / 3 - 9000).astype(stored)
    tifffile.imwrite("a.tif", samples)
    assert read_image("a.tif").pixels.numpy().dtype == read
    holds("a.tif", samples, 0)


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_transparency_stays_visible(ink):
    Image.fromarray(np.dstack([np.full_like(RGB, ink), GREY])).save("a.png")
    holds("a.png", np.dstack([GREY / 255 if ink else 1 - GREY / 255] * 3))


def test_alpha_at_sixteen_bits_and_premultiplied():
    samples = DEEP // np.array([2, 2, 2, 1], np.uint16)
    colour, opacity = samples[..., :3] / 65535, samples[..., 3:] / 65535
    expected = colour * opacity + 1 - opacity
    write_deep_png("a.png", samples)
    write_deep_png("grey.png", samples[..., 2:])
    tifffile.imwrite("a.tif", np.dstack([colour * opacity, opacity]), photometric="rgb", extrasamples=[1])
    holds("a.png", expected)
    holds("grey.png", expected[..., 2])
    holds("a.tif", expected)


@pytest.mark.parametrize("name", ["a.tif", "a.jpg"])
def test_cmyk(name):
    Image.new("CMYK", (14, 9), (255, 51, 0, 102)).save(name)
    holds(name, np.broadcast_to([0, 0.48, 0.6], (9, 14, 3)), 1e-2)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_orientation(name, orientation):
    picture = Image.fromarray(RGB)
    picture.getexif()[274] = orientation
    picture.save(name, exif=picture.getexif(), lossless=True)
    with Image.open(name) as saved:
        holds(name, np.asarray(ImageOps.exif_transpose(saved if name == "a.jpg" else picture)) / 255)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "imagej.tif", "series.tif"])
def test_pages(name):
    pages = np.moveaxis(BYTES, -1, 0)
    if name == "imagej.tif":
        tifffile.imwrite(name, pages, imagej=True, truncate=True, metadata={"axes": "ZYX"})
    elif name == "series.tif":
        for page in pages:
            tifffile.imwrite(name, page, append=True)
    else:
        first, *rest = map(Image.fromarray, pages)
        first.save(name, save_all=True, append_images=rest)
    holds(name, pages[2] / 255, page=2)
    holds(name, pages[..., None] / 255, volume=True)
    for page in (None, 4, -1):
        with pytest.raises(ValueError, match=r"4 page.*from 0 to 3"):
            read_image(name, page)


def test_a_microscope_stack_keeps_its_channels_apart():
    stack = BYTES.reshape(3, 2, 6, 14)
    tifffile.imwrite("a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    holds("a.tif", np.moveaxis(stack, 1, -1) / 255, volume=True)
    holds("a.tif", np.moveaxis(stack[2], 0, -1) / 255, page=2)
    tifffile.imwrite("a.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(ValueError, match="TZYX, too many"):
        read_image("a.tif", volume=True)


def test_a_stack_that_lost_its_last_pages_is_refused():
    for _ in range(6):
        tifffile.imwrite("a.tif", GREY, append=True)
    with tifffile.TiffFile("a.tif") as file:
        end = file.pages[4].offset
    Path("a.tif").write_bytes(Path("a.tif").read_bytes()[:end])
    with pytest.raises(ValueError, match="last pages are missing"):
        read_image("a.tif", volume=True)


def test_refusals_name_the_cause():
    Path("empty.png").touch()
    Path("text.png").write_text("no picture")
    tifffile.imwrite("nan.tif", np.where(np.eye(9), np.nan, 1))
    tifffile.imwrite("complex.tif", GREY * 1j)
    tifffile.imwrite("lab.tif", RGB, photometric="cielab")
    causes = {"empty.png": "none of TIFF", "text.png": "none of TIFF", "nan.tif": "9 of its values are NaN"}
    causes |= {"complex.tif": "are complex", "lab.tif": "CIELAB"}
    for name in ("cut.png", "cut.tif", "cut.jpg"):
        Image.fromarray(RGB).save(name)
        Path(name).write_bytes(Path(name).read_bytes()[:-60])
        causes[name] = "truncated"
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            read_image(name)


def test_only_local_files_are_opened():
    Image.fromarray(GREY).save("a.png")
    for name in (Path("a.png").resolve().as_uri(), "."):
        with pytest.raises(FileNotFoundError, match="local file"):
            read_image(name)


def test_the_shape_is_offered_before_any_pixel_is_decoded():
    def admit(shape):
        raise ValueError(f"too large: {shape}")

    Image.fromarray(RGB).save("a.png")
    Path("a.png").write_bytes(Path("a.png").read_bytes()[:60])
    with pytest.raises(ValueError, match=r"too large: \(1, 9, 14, 3\)"):
        read_image("a.png", admit=admit)
    Image.fromarray(RGB).save("a.png")
    assert read_image("a.png").pixels.dtype == torch.float32
