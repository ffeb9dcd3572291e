"""Reading CHASE_DB1, and preparing its photographs for a network."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor

SHRINK = 4  # Networks work at a quarter of the resolution, and their logits are enlarged again.
MULTIPLE = 4 * SHRINK  # Sizes must stay even through two poolings.
DARK = 12  # Red values below this, of 255, lie outside the field of view.
BACKGROUND, CONTRAST = 8.0, 18.0  # The widths in working pixels over which the mean and the spread are taken.


class Retinas(NamedTuple):
    """Prepared photographs `(n, 3, h, w)` and the first observer's labels `(n, 1, 4h, 4w)`."""

    images: Tensor
    labels: Tensor


def eyes(folder: Path, children: list[int]) -> list[Path]:
    """Return the photographs of these children."""
    paths = [folder / "images" / f"Image_{child:02}{eye}.jpg" for child in children for eye in "LR"]
    for path in paths:
        for needed in (path, label_path(path), label_path(path, second=True)):
            if not needed.is_file():
                raise FileNotFoundError(f"{needed} is missing; give the folder of CHASE_DB1")
    return paths


def label_path(photograph: Path, second: bool = False) -> Path:
    folder, suffix = ("second_observer", "2ndHO") if second else ("first_observer", "1stHO")
    return photograph.parents[1] / folder / f"{photograph.stem}_{suffix}.png"


def picture(path: Path, mode: str, degrees: float = 0) -> np.ndarray:
    """Return a picture, turned about its centre and padded with black to a multiple of `MULTIPLE`."""
    with Image.open(path) as image:
        width, height = (-(-size // MULTIPLE) * MULTIPLE for size in image.size)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        padded = image.convert(mode).crop((left, top, left + width, top + height))
    return np.array(padded.rotate(degrees, Image.Resampling.BICUBIC))


def label(path: Path, degrees: float = 0) -> Tensor:
    return torch.from_numpy(picture(path, "L", degrees) > 127)[None]


def prepared(photograph: np.ndarray) -> Tensor:
    """Shrink `(H, W, 3)`, and give each colour zero mean and unit spread locally, within the field of view."""
    colours = torch.nn.functional.avg_pool2d(
        torch.from_numpy(photograph).permute(2, 0, 1).float(), SHRINK
    ).numpy()
    seen = ndimage.binary_erosion(ndimage.binary_fill_holes(colours[0] > DARK), iterations=2).astype("f4")

    def local_mean(values: np.ndarray, width: float) -> np.ndarray:
        total = ndimage.gaussian_filter(values * seen, width, axes=(1, 2))
        return total / (ndimage.gaussian_filter(seen, width) + 1e-6)

    detail = (colours - local_mean(colours, BACKGROUND)) * seen
    return torch.from_numpy(detail / (local_mean(np.abs(detail), CONTRAST) + 0.5))


def read(paths: list[Path], degrees: float = 0) -> Retinas:
    images = [prepared(picture(path, "RGB", degrees)) for path in paths]
    return Retinas(torch.stack(images), torch.stack([label(label_path(path), degrees) for path in paths]))
