"""The picture of a lift: the image, its dominant orientation, and each plane with its kernel."""

import math

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from equirom.groups.tensors import chunks
from equirom.lifting.design.sphere import Sphere
from equirom.lifting.kernel import LiftingKernel, WindowKernel
from equirom.lifting.kernels.planar import line_angle
from equirom.lifting.transform.twins import Twins

MAX_PLANES = 8  # How many stay legible side by side.
LARGE, SMALL = 800, 400  # Pixels along the longer side of the two upper panels, and of a plane.
SAMPLES, SHOWN = 128, 12  # A kernel is sampled on this many frequencies a side, and drawn out to this radius.
CLIP = 0.995  # The share of values that a colour scale spans, so that a few hot pixels do not set it.
WIDTH = 14.0  # Inches.
BACKGROUND = 6.0  # Pixels over which brightness is averaged to give the background.
BLIND = 1e-6  # A tuning this small beside the kernel's gain is rounding.


def dominant_orientation(kernel: LiftingKernel, score: Tensor) -> Tensor:
    """Return `energy · exp(2iθ)`, `(H, W)`, for lines at angle `θ` from axis 0 in a score `(C, N, H, W)`.

    It is the mean of `exp(2iθ)` over all plane waves, weighted by how well each explains the pixel's fibre.
    The local background is left out, so dark and bright lines count alike.
    """
    radii = math.pi * torch.logspace(-6, 0, 25, base=2, dtype=torch.float64)
    waves = (radii[:, None, None] * Sphere(radii.new_tensor([0, 1]), 360).directions).flatten(0, 1)
    responses = _responses(kernel, torch.cat([waves[:1] * 0, waves]), real=not score.is_complex())
    flat, responses = responses[:, :1], responses[:, 1:]
    tuning = (responses * torch.exp(2j * line_angle(waves))) @ responses.mH / responses.norm() ** 2
    tuning = (tuning * (tuning.norm() > BLIND)).to(score.device, score.dtype.to_complex())
    brightness = (flat.pinverse().to(tuning) @ score.flatten(2).to(tuning)).view(
        len(score), 1, *score.shape[2:]
    )
    background = torch.from_numpy(gaussian_filter(brightness.numpy(force=True), BACKGROUND, axes=(2, 3)))
    parts = []
    for rows in chunks(score.shape[2], score[:, :, 0].numel()):
        fibres = score[:, :, rows].flatten(2) - flat.to(tuning) * background[:, :, rows].flatten(2).to(tuning)
        parts.append((fibres.conj() * (tuning @ fibres)).sum((0, 1)))
    return torch.cat(parts).view(score.shape[2:])


def draw(kernel: LiftingKernel, image: Tensor, score: Tensor, title: str = "") -> Figure:
    """Return the figure of an image `(C, H, W)` and its score `(C, N, H, W)`. Of a volume, the middle page."""
    if kernel.dim == 3:
        middle = image.shape[1] // 2
        image, score, title = image[:, middle], score[:, :, middle], f"{title}, page {middle}"
    stride = math.ceil(max(image.shape[1:]) / LARGE)
    sparse = score[..., ::stride, ::stride].detach().cpu()
    # In units of the largest pixel, so that squares neither overflow nor vanish.
    sparse = sparse / (float(image.abs().max()) or 1.0)
    shown = _distinct_planes(kernel, sparse)
    aspect, columns = min(max(image.shape[1] / image.shape[2], 0.25), 1.25), max(len(shown), 4)
    heights = [min(5.0, 0.45 * WIDTH * aspect), *[WIDTH / MAX_PLANES] * 2, WIDTH / columns * aspect]
    figure = Figure(figsize=(WIDTH, sum(heights) + 1.6))
    rows = figure.add_gridspec(
        4, 1, height_ratios=heights, left=0.03, right=0.99, bottom=0.01, top=0.96, hspace=0.14
    )
    top = rows[0].subgridspec(1, 3, width_ratios=(5, 5, 1), wspace=0.03)
    left, right, key = (figure.add_subplot(top[i]) for i in range(3))

    colours = _shrunk(image.detach().cpu(), LARGE)
    colours = colours.permute(1, 2, 0) if len(colours) == 3 else colours.mean(0)
    low, high = _span(colours)
    _show(left, ((colours - low) / (high - low)).clamp(0, 1), (0, 1), "gray", title)
    _show(right, _hues(dominant_orientation(kernel, sparse)), (0, 1), None, "Dominant orientation")
    offsets = torch.linspace(-1, 1, 65, dtype=torch.float64)
    spokes = torch.complex(*torch.meshgrid(offsets, offsets, indexing="ij"))
    _show(key, _hues(spokes.sgn() ** 2 * (spokes.abs() <= 1)), (0, 1), None, "Key")

    planes = torch.stack([_shrunk(score[:, j].detach().real, SMALL).mean(0).cpu() for j in shown])
    planes -= planes.mean((1, 2), keepdim=True)  # Coarse planes hold the brightness, and fine ones none.
    panels = [*_kernel_panels(kernel, shown), ("plane, real part", planes, _span(planes), "gray")]
    for row, (label, pictures, span, palette) in enumerate(panels, 1):
        cells = rows[row].subgridspec(1, len(shown), wspace=0.03)
        for column, (j, picture) in enumerate(zip(shown, pictures, strict=True)):
            axes = figure.add_subplot(cells[column])
            _show(axes, picture, span, palette, f"plane {j} of {kernel.planes}" if row == 1 else "")
            if column == 0:
                axes.text(-0.02, 0.5, label, transform=axes.transAxes, rotation=90, ha="right", va="center")
    return figure


def _responses(kernel: LiftingKernel, frequencies: Tensor, real: bool = False) -> Tensor:
    """Return complex responses `(N, ...)` to waves `(..., 2)` along the last two axes."""
    frequencies = pad(frequencies, (kernel.dim - 2, 0))
    values = kernel.responses(frequencies).detach().to(torch.complex128)
    return (values + kernel.responses(-frequencies).detach().conj()) / 2 if real else values


def _distinct_planes(kernel: LiftingKernel, score: Tensor) -> list[int]:
    """Return the planes that vary most, leaving out those whose real part repeats another's."""
    planes = torch.arange(kernel.planes)
    if not isinstance(kernel, WindowKernel):
        planes = Twins(kernel.directions).sources(mirrored=True).unique()
    strength = score.real[:, planes].var((2, 3), correction=0).sum(0)
    return sorted(planes[strength.argsort(descending=True, stable=True)[:MAX_PLANES]].tolist())


def _kernel_panels(
    kernel: LiftingKernel, shown: list[int]
) -> list[tuple[str, Tensor, tuple[float, float], str]]:
    """Return the label, the pictures, the span and the palette of the rows for frequency and for space."""
    axis = math.tau * torch.fft.fftfreq(SAMPLES, dtype=torch.float64)
    grid = torch.stack(torch.meshgrid(axis, axis, indexing="ij"), -1)
    responses = _responses(kernel, grid)[shown]
    near = slice(SAMPLES // 2 - SHOWN, SAMPLES // 2 + SHOWN + 1)
    if isinstance(kernel, WindowKernel):
        weights = kernel.windows(pad(grid % math.tau, (kernel.dim - 2, 0), value=math.pi))[shown]
    else:
        # What all planes share is a spike at the centre, which would hide the rest.
        weights = torch.fft.fftshift(torch.fft.ifft2(responses).real, (1, 2))[:, near, near]
        peaks = weights.abs().flatten(1).topk(2).values
        weights = (
            weights / torch.where(peaks[:, 1] > BLIND * peaks[:, 0], peaks[:, 1], peaks[:, 0])[:, None, None]
        )
    spectra = torch.fft.fftshift(responses.abs(), (1, 2))
    return [
        ("kernel, spectrum", spectra, (0, float(spectra.max()) or 1.0), "magma"),
        ("kernel, real part", (weights.sign() * weights.abs().sqrt()).nan_to_num(), (-1, 1), "RdBu_r"),
    ]


def _shrunk(fields: Tensor, size: int) -> Tensor:
    """Return means over blocks of `(C, H, W)`, so that no side is longer than `size` and thin lines survive."""
    step = math.ceil(max(fields.shape[1:]) / size)
    return avg_pool2d(fields, [min(step, side) for side in fields.shape[1:]]).double()


def _span(values: Tensor) -> tuple[float, float]:
    low, high = np.quantile(values.numpy(), [1 - CLIP, CLIP]).tolist()
    if low == high:
        low, high = float(values.min()), float(values.max())
    return low, high if high > low else low + (abs(low) or 1.0)


def _hues(orientation: Tensor) -> NDArray[np.float64]:
    """Return colours `(H, W, 3)` whose hue is the angle and whose brightness is the amplitude."""
    amplitude = orientation.abs().sqrt()
    brightness = (amplitude / max(_span(amplitude)[1], BLIND)).clamp(max=1)
    hue = orientation.angle() / math.tau % 1
    return hsv_to_rgb(torch.stack([hue, torch.ones_like(hue), brightness], -1).double().numpy())


def _show(
    axes: Axes,
    values: Tensor | NDArray[np.float64],
    span: tuple[float, float],
    palette: str | None,
    title: str,
) -> None:
    axes.imshow(np.asarray(values), cmap=palette, vmin=span[0], vmax=span[1])
    axes.set_axis_off()
    if title:  # File names must not be read as formulas.
        axes.set_title(title, parse_math=False, fontsize="medium", y=1)
