"""Reading an image file at its full depth, as channels of floats that stand upright."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import imagecodecs
import numpy as np
import tifffile
import torch
from numpy.typing import NDArray
from PIL import ExifTags, UnidentifiedImageError
from PIL import Image as Pillow
from torch import Tensor

# Pillow knows more formats, but cuts some of them to 8 bits and hands others to outside programs.
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "JPEG2000", "PPM")
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
DEEP_GREY = ("I", "F", "I;16", "I;16B", "I;16L")
# For each EXIF orientation: whether to transpose, and the axes to reverse afterwards.
UPRIGHT = {
    2: (False, [-1]),
    3: (False, [-2, -1]),
    4: (False, [-2]),
    5: (True, []),
    6: (True, [-1]),
    7: (True, [-2, -1]),
    8: (True, [-2]),
}

Admit = Callable[[tuple[int, ...]], None]


class Image(NamedTuple):
    """Pixels `(channel, row, column)` or `(channel, page, row, column)`, and what was done to get them."""

    pixels: Tensor
    notes: list[str]


class Stored(NamedTuple):
    """Samples `(page, row, column, channel)` as a file holds them, and how they are meant."""

    samples: NDArray[Any]
    pages: int
    white: int | None = None  # The value of full intensity, if the type's largest is not.
    alpha: bool = False  # Whether the last channel is opacity.
    premultiplied: bool = False
    ink: bool = False  # Whether more is darker: CMYK, or grey with white at zero.
    orientation: int = 1


class Refusal(ValueError):
    """A sound file that cannot be read as asked."""


def read_image(
    path: str | os.PathLike[str], page: int | None = None, volume: bool = False, admit: Admit | None = None
) -> Image:
    """Read a local PNG, JPEG, TIFF, BMP, GIF, WebP, JPEG 2000 or Netpbm file, whatever its suffix.

    Unsigned integers of up to 16 bits are scaled to `[0, 1]` in float32. Floats and other integers keep their
    values, in float64 where float32 could not hold them.

    Parameters
    ----------
    page
        The page or frame to read, from 0. A file that has several needs this or `volume`.
    volume
        Whether to stack all pages along a third axis of space.
    admit
        Is given the shape `(page, row, column, channel)` before any pixel is decoded, and may raise.
    """
    if not (source := Path(path).expanduser()).is_file():
        raise FileNotFoundError(f"there is no image file {path}; give the path of a local file")

    def choose(count: int, *shape: int) -> range:
        if volume and (page is not None or count == 1):
            raise Refusal("a volume needs all the pages of a file that has several; lift one page in 2-D")
        if not volume and (count > 1 if page is None else not 0 <= page < count):
            raise Refusal(f"it has {count} page(s); set page from 0 to {count - 1}, or use a 3-D kernel")
        pages = range(count) if volume else range(page or 0, (page or 0) + 1)
        try:
            if admit:
                admit((len(pages), *shape))
        except ValueError as error:
            raise Refusal(error) from None
        return pages

    with source.open("rb") as file, _explained(path):
        is_tiff = file.read(4) in TIFF_MAGIC
        file.seek(0)
        stored = (_read_tiff if is_tiff else _read_picture)(file, choose)
        pixels, notes = _interpret(stored)
    if stored.pages > 1:
        notes.append(f"Stacked {stored.pages} pages." if volume else f"Took page {page} of {stored.pages}.")
    return Image((pixels if volume else pixels[:, 0]).contiguous(), notes)


@contextmanager
def _explained(path: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except ImportError:
        raise
    except Refusal as error:
        raise ValueError(f"cannot use {path}: {error}") from None
    except (MemoryError, Pillow.DecompressionBombError):
        raise ValueError(f"cannot read {path}: it is too large for memory; crop or shrink it") from None
    except UnidentifiedImageError:
        raise ValueError(
            f"cannot read {path}: it is empty, or none of TIFF, {', '.join(FORMATS)}; save it as PNG or TIFF"
        ) from None
    except Exception as error:  # Given bad bytes, decoders raise almost every built-in type.
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise ValueError(
            f"cannot read {path}: it is truncated or damaged ({reason}); copy it again"
        ) from error


def _read_picture(file: BinaryIO, choose: Callable[..., range]) -> Stored:
    with Pillow.open(file, formats=FORMATS) as picture:
        # The further frames of a camera's JPEG are previews and depth maps.
        count = 1 if picture.format == "MPO" else getattr(picture, "n_frames", 1)
        grey = Pillow.getmodebase(picture.mode) == "L"
        pages = choose(count, picture.height, picture.width, 1 if grey else 3)
        alpha, white = picture.has_transparency_data, None
        if deep := _read_deep(picture, file, count):
            samples, white = deep[0].reshape(1, picture.height, picture.width, -1), deep[1]
            alpha = samples.shape[-1] in (2, 4)
        else:
            alpha = alpha and picture.mode not in DEEP_GREY
            mode = picture.mode if picture.mode in DEEP_GREY else ("L" if grey else "RGB") + "A" * alpha
            frames = []
            for index in pages:
                picture.seek(index)
                frames.append(np.atleast_3d(np.asarray(picture.convert(mode))))
            samples = np.stack(frames)
            if picture.mode == "I":  # Pillow stretches a deep PGM to 16 bits, and holds it in 32.
                samples = samples.astype(np.uint16)
        orientation = picture.getexif().get(ExifTags.Base.Orientation, 1)
    return Stored(samples, count, white, alpha, orientation=orientation)


def _read_deep(picture: Any, file: BinaryIO, count: int) -> tuple[NDArray[Any], int | None] | None:
    """Return the samples and the white level of a picture that Pillow would cut to 8 bits."""
    if picture.format not in ("PNG", "PPM", "JPEG2000"):
        return None
    tile = picture.tile[0]
    file.seek(0)
    if picture.format == "PNG" and "16" in str(tile.args):
        if count > 1:
            raise Refusal("the frames of a 16-bit animated PNG cannot be read in full; save them as TIFF")
        return imagecodecs.png_decode(file.read()), None
    if picture.format == "PPM" and picture.mode == "RGB" and tile.codec_name != "raw" and tile.args[-1] > 255:
        file.seek(tile.offset)
        plain, size = tile.codec_name == "ppm_plain", 3 * picture.height * picture.width
        values = np.array(file.read().split(), "u2") if plain else np.frombuffer(file.read(), ">u2", size)
        return values, tile.args[-1]
    if picture.format == "JPEG2000" and picture.mode in ("RGB", "RGBA", "LA"):
        data = file.read()
        bits = (data[data.index(b"\xff\x4f\xff\x51") + 42] & 127) + 1  # From the codestream's SIZ segment.
        return (imagecodecs.jpeg2k_decode(data), 2**bits - 1) if bits > 8 else None
    return None


def _read_tiff(file: BinaryIO, choose: Callable[..., range]) -> Stored:
    kinds, extras = tifffile.PHOTOMETRIC, tifffile.EXTRASAMPLE
    with tifffile.TiffFile(file) as tiff:
        # A file may keep each page as a series of its own. Pyramids and thumbnails do not count.
        parts = [series for series in tiff.series if not series.keyframe.is_reduced] or tiff.series
        if not parts:
            raise EOFError("it has no pages")
        shapes = [_page_shape(series) for series in parts]
        counts = [series.size // math.prod(shape) for series, shape in zip(parts, shapes, strict=True)]
        places = [(series, i) for series, count in zip(parts, counts, strict=True) for i in range(count)]
        pages = choose(len(places), *max(shapes, key=math.prod))
        series, index = places[pages[0]]
        if len(pages) == 1:
            samples = _tiff_pages(series, index)
        else:
            _check_stack(tiff, parts)
            samples = np.concatenate([_tiff_pages(part, None) for part in parts])
        first = series.keyframe
        kind, bits, extra = first.photometric, first.bitspersample, first.extrasamples
        white = 2**bits - 1 if isinstance(bits, int) and samples.dtype.kind == "u" and bits <= 16 else None
        if kind == kinds.PALETTE:
            colours = np.asarray(first.colormap).T
            white = 255 if colours.max() < 256 else 65535  # Some writers leave the table at 8 bits.
            samples, extra = colours[samples[..., 0].astype(np.intp)], ()
        elif kind not in (kinds.MINISBLACK, kinds.MINISWHITE, kinds.RGB, kinds.SEPARATED) and not (
            kind == kinds.YCBCR and first.compression in (6, 7)  # The JPEG decoder returns RGB.
        ):
            raise Refusal(f"its colours are stored as {getattr(kind, 'name', kind)}; save it as RGB or grey")
        alpha = bool(extra) and extra[-1] in (extras.ASSOCALPHA, extras.UNASSALPHA)
        ink = kind in (kinds.MINISWHITE, kinds.SEPARATED)
        orientation = first.tags.valueof("Orientation", 1)
        return Stored(
            samples, len(places), white, alpha, extra[-1:] == (extras.ASSOCALPHA,), ink, orientation
        )


def _outer_axes(series: Any) -> str:
    """Return the letters of the axes along which a series lays out its pages. Microscopes use C for channels."""
    return str(series.axes[: max(0, series.axes.find("Y") - series.keyframe.axes.find("Y"))])


def _page_shape(series: Any) -> tuple[int, int, int]:
    first, axes = series.keyframe, _outer_axes(series)
    channels = series.shape[axes.index("C")] if "C" in axes else 1
    return first.imagelength, first.imagewidth, channels * first.samplesperpixel


def _tiff_pages(series: Any, index: int | None) -> NDArray[Any]:
    """Return one page of a series, or all, as `(page, row, column, channel)`."""
    first, axes = series.keyframe, _outer_axes(series)
    alone = (
        index is not None
        and "C" not in axes
        and len(series) * first.size == series.size
        and first.imagedepth == 1
    )
    outer = () if alone else series.shape[: len(axes)]
    # The five inner axes are separate channels, depth, rows, columns and interleaved channels.
    samples: NDArray[Any] = series.asarray(key=index if alone else None)
    samples = np.moveaxis(samples.reshape(outer + first.shaped), -5, -1)
    if "C" in axes:
        samples = np.moveaxis(samples, axes.index("C"), -3)
    samples = samples.reshape(-1, *_page_shape(series))
    return samples if alone or index is None else samples[index : index + 1]


def _check_stack(tiff: Any, parts: list[Any]) -> None:
    if len({(_page_shape(part), part.dtype) for part in parts}) > 1:
        raise Refusal("its pages differ in size or type, so they make no volume; lift one page in 2-D")
    if len(_outer_axes(parts[0]).replace("C", "")) > 1:
        raise Refusal(f"it has the axes {parts[0].axes}, too many for a volume; save one time step")
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
        raise EOFError("its last pages are missing")


def _interpret(stored: Stored) -> Image:
    """Return floats `(channel, page, row, column)` that look as a viewer would show them."""
    samples = np.moveaxis(stored.samples, -1, 0)
    kind, size = samples.dtype.kind, samples.dtype.itemsize
    if kind == "c":
        raise Refusal("its pixels are complex; save their real part or their modulus")
    dtype = np.result_type(samples.dtype, np.float32)
    pixels = torch.from_numpy(np.array(samples, dtype, order="C"))
    largest = 1 if kind in "bf" else stored.white or np.iinfo(samples.dtype).max
    white, notes = largest, [f"Kept the {samples.dtype.name} values as they are."]
    if kind == "b" or (kind == "u" and size <= 2):
        white, notes = 1, [f"Scaled {largest.bit_length()}-bit values to the range 0 to 1."]
        pixels /= largest
    if not math.isfinite(pixels.sum()) and (bad := int((~pixels.isfinite()).sum())):
        raise Refusal(f"{bad} of its values are NaN or infinite; fill them in first")
    opacity = pixels[-1:] / white if stored.alpha else None
    pixels = pixels[: len(pixels) - stored.alpha]
    if opacity is not None and stored.premultiplied:
        pixels = pixels / opacity.where(opacity > 0, 1)
    if stored.ink:
        pixels = white - pixels
        notes.append("Converted CMYK to RGB." if len(pixels) == 4 else "Inverted it, since zero means white.")
        pixels = pixels[:3] * (pixels[3:] / white) if len(pixels) == 4 else pixels
    if opacity is not None and (opacity < 1).any():
        # A fixed background would erase a drawing of its own colour.
        dark = bool((pixels.mean(0) * opacity).sum() <= opacity.sum() * white / 2)
        pixels = pixels * opacity + (1 - opacity) * (white * dark)
        notes.append(f"Laid its transparent parts over {'white' if dark else 'black'}.")
    if stored.orientation in UPRIGHT:
        transpose, axes = UPRIGHT[stored.orientation]
        pixels = (pixels.mT if transpose else pixels).flip(axes)
        notes.append(f"Turned it upright, from orientation {int(stored.orientation)}.")
    return Image(pixels, notes)
