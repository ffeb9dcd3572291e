"""Example problems with closed forms.

The four transport problems follow the shifted POD examples of Krah, Reiss, Zorawski and others.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from equirom.bases.snapshots import Snapshots
from equirom.groups.grid import Grid

Array = NDArray[np.float64]
TRANSPORT = ("crossing", "multilinear", "sine", "cubic")


class Example(NamedTuple):
    """Snapshots, with the ranks and the poses `(time, frame, p)` that they were made from."""

    data: Snapshots
    ranks: list[int]
    poses: Array


def transport(name: str) -> Example:
    """Return one of `TRANSPORT`: two frames, 200 times and 400 points."""
    x, times = np.arange(400) / 400, np.arange(200) / 400
    t = times[:, None]

    def pulses(wave: np.ufunc, count: int, start: float, shift: Array) -> Array:
        r = np.arange(1, count + 1)[:, None, None]
        return np.asarray(
            np.sum(wave(4 * np.pi * r * t) * np.exp(-(((x - start - 0.1 * r - shift) / 0.0125) ** 2)), axis=0)
        )

    if name == "crossing":
        ranks, shifts = [1, 1], [t, -t]
        u = np.exp(-((((x - t) % 1 - 0.1) / 0.015) ** 2)) + np.exp(-((((x + t) % 1 - 0.9) / 0.015) ** 2))
    elif name == "multilinear":
        ranks, shifts = [4, 2], [-t, t]
        u = pulses(np.sin, 4, 0.5, -t) + pulses(np.cos, 2, 0.2, t)
    elif name == "sine":
        ranks, shifts = [4, 1], [0.25 * np.cos(7 * np.pi * t), t]
        u = pulses(np.sin, 4, 0.25, shifts[0]) + np.exp(-(((x - 0.2 - t) / 0.0125) ** 2))
    elif name == "cubic":
        x, times = np.arange(400.0), np.linspace(-10, 10, 200)
        t = times[:, None]
        ranks, shifts = [1, 1], [0.15 * t**3 + 0.8 * t, -18 * t]
        u = np.sin(np.pi * t / 10) * np.exp(-((x - 201.5 - shifts[0]) ** 2) / 32)
        u += np.cos(np.pi * t / 10) * np.exp(-((x - 202 - shifts[1]) ** 2) / 32)
    else:
        raise ValueError(f"name must be one of {', '.join(TRANSPORT)}, got {name!r}")
    return Example(Snapshots(u, Grid(x, periodic=True), times), ranks, np.stack(shifts, axis=1))


def two_pulses() -> Snapshots:
    """Return a steady pulse and a breathing one, which cross at fractional speeds and wrap around."""
    x, times = np.arange(256) * 10 / 256, np.arange(240) / 10
    t = times[:, None]
    steady, breathing = ((x - start - speed * t + 5) % 10 - 5 for start, speed in ((2, 0.83), (7, -0.47)))
    bell = np.exp(-((breathing / 0.4) ** 2))
    u = np.cosh(steady / 0.2) ** -2 + bell * (
        0.7 * np.cos(1.3 * t) + 0.5 * np.sin(1.3 * t) * np.cos(9 * breathing)
    )
    return Snapshots(u, Grid(x, periodic=True), times)


def curved_crossing(size: int = 256, count: int = 200) -> Example:
    """Return two lopsided blobs on a square torus, on curved paths that cross at fractional speeds."""
    x, times = np.arange(size) / size, np.linspace(0, 1, count)
    swing = np.sin(2 * np.pi * times)
    first = np.stack([0.83 * times, 0.41 * times + 0.13 * swing], axis=1)
    second = np.stack([-0.57 * times + 0.09 * swing, 0.2 * times + 0.5 * times**2], axis=1)
    u = np.zeros((count, size, size))
    for path, start, (w0, w1), sign in (
        (first, (0.1, 0.3), (0.03, 0.05), 1),
        (second, (0.8, 0.28), (0.045, 0.03), -0.8),
    ):
        y0, y1 = ((x - start[i] - path[:, i, None] + 0.5) % 1 - 0.5 for i in range(2))
        along, across = np.exp(-((y0 / w0) ** 2)) * (1 + 0.5 * y0 / w0), np.exp(-((y1 / w1) ** 2))
        u += (sign * (1 + 0.3 * np.cos(5 * sign * times[:, None] + sign)) * along)[:, :, None] * across[
            :, None
        ]
    return Example(Snapshots(u, Grid(x, x, periodic=True), times), [1, 1], np.stack([first, second], axis=1))


def random_transport(
    seed: int,
    shape: tuple[int, ...] = (256,),
    count: int = 160,
    noise: float = 0.0,
    frames: int | None = None,
) -> Example:
    """Return a seeded problem of one to four frames, each of rank one to three, on the unit torus.

    Shapes are pulses, dipoles, wave packets, plateaus or waves that fill the domain. Amplitudes may
    change sign, and speeds are fractional and may change. `noise` is relative to the field's norm.
    """
    rng = np.random.default_rng(seed)
    axes = [np.arange(n) / n for n in shape]
    points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
    t = np.linspace(0, 1, count)
    ranks = rng.integers(1, 4, frames or rng.integers(1, 5)).tolist()
    speeds = rng.permutation(np.linspace(-1.2, 1.2, 7))[:, None] + rng.uniform(-0.1, 0.1, (7, 1))
    speeds = np.hstack([speeds, rng.uniform(-1, 1, (7, len(shape) - 1))])
    waves = np.stack(np.meshgrid(*(np.fft.fftfreq(n, 1 / n) for n in shape), indexing="ij"), axis=-1)
    space = tuple(range(1, len(shape) + 1))
    u, paths = np.zeros((count, *shape)), []
    for rank, speed in zip(ranks, speeds, strict=False):
        path = _random_path(rng, t, speed)
        modes = np.fft.fftn(_random_modes(rng, points, rank), axes=space) * (
            np.abs(waves) < np.array(shape) / 2
        ).all(-1)
        spectra = np.tensordot(_random_amplitudes(rng, t, rank), modes, 1)
        u += np.fft.ifftn(spectra * np.exp(-2j * np.pi * np.tensordot(path, waves, (1, -1))), axes=space).real
        paths.append(path)
    u += noise * np.sqrt(np.mean(u**2)) * rng.standard_normal(u.shape)
    return Example(Snapshots(u, Grid(*axes, periodic=True), t), ranks, np.stack(paths, axis=1))


def _random_path(rng: np.random.Generator, t: Array, speed: Array) -> Array:
    size = rng.uniform(-1, 1, len(speed))
    swing = 0.08 * np.sin(2 * np.pi * (rng.uniform(0.5, 2) * t + rng.uniform()))
    return np.outer(t, speed) + np.outer([0 * t, 0.4 * t**2, swing][rng.integers(3)], size)


def _random_amplitudes(rng: np.random.Generator, t: Array, rank: int) -> Array:
    cycles = rng.permutation(4)[:rank] + rng.uniform(0.5, 1.2, rank)
    amplitudes = np.sin(2 * np.pi * (np.outer(t, cycles) + rng.uniform(size=rank))) * rng.uniform(
        0.2, 0.8, rank
    )
    leading = amplitudes[:, 0]
    amplitudes[:, 0] = [1 + 0 * t, 1 + 0.5 * leading, leading / np.abs(leading).max()][rng.integers(3)]
    return amplitudes * float(rng.choice([-1, 1]) * rng.uniform(0.4, 1.2))


def _random_modes(rng: np.random.Generator, points: Array, rank: int) -> Array:
    dim, cell = points.shape[-1], 1 / min(points.shape[:-1])
    centre, width = rng.uniform(size=dim), rng.uniform(3 * cell, max(0.04, 4 * cell))
    family, modes = rng.choice(["derivatives", "nested", "apart", "filling"], p=[0.3, 0.3, 0.3, 0.1]), []
    for j in range(rank):
        spread = {"nested": 1.0, "apart": 5.0}.get(family, 0.0) * width * rng.uniform(-1, 1, dim)
        y = ((points - centre - spread + 0.5) % 1 - 0.5) / width
        s, r = y[..., 0], np.linalg.norm(y, axis=-1)
        bell = np.exp(-(r**2) / 2)
        if family == "derivatives":
            mode = bell * np.polynomial.hermite_e.hermeval(s, np.eye(rank)[j])
        elif family == "filling":
            phases = points @ rng.integers(-9, 10, (dim, 8)) + rng.uniform(size=8)
            mode = np.cos(2 * np.pi * phases) @ rng.standard_normal(8)
        else:
            packet = np.exp(-(r**2) / 6) * np.cos(rng.uniform(1.5, 2.5) * s + rng.uniform(0, 6))
            plateau = 1 - np.tanh(1.5 * (r**2 - 4) / np.sqrt(r**2 + 12))
            mode = [bell, np.cosh(r) ** -2, s * bell, bell * (1 + np.tanh(s)), packet, plateau][
                rng.integers(6)
            ]
        modes.append(mode / np.abs(mode).max())
    return np.stack(modes)


def planar_pair(
    seed: int, size: int = 128, count: int = 100, growing: bool = False, vector: bool = False
) -> Example:
    """Return two random lopsided shapes that turn as they follow curved paths, which often meet.

    The grid is open and in cells. Poses are in `se2`, or with `growing` in `sim2`, where each scale
    changes twofold. Each carries its shape from where its centroid is the origin.
    """
    rng, cell = np.random.default_rng(seed), size / 128
    x, times = np.arange(size) - (size - 1) / 2, np.linspace(0, 1, count)
    t, fields, poses = times[:, None, None], np.zeros((count, size, size), complex), []
    for _ in range(2):
        blobs = rng.integers(2, 5)
        centres = cell * rng.uniform(4, 10, blobs) * np.exp(2j * np.pi * rng.random(blobs))
        widths = max(cell, 0.7) * rng.uniform(2.5, 5, blobs)
        heights = rng.uniform(0.5, 1, blobs) * rng.choice([-1, 1], blobs, p=[0.25, 0.75])
        centres -= np.average(centres, weights=abs(heights) * widths**2)
        heights = heights * np.exp(2j * np.pi * rng.random(blobs) * vector)
        start, bend, end = cell * rng.uniform(-32, 32, (3, 2)) @ [1, 1j]
        shift = start * (1 - t) ** 2 + 2 * bend * t * (1 - t) + end * t**2
        angle = rng.uniform(-7, 7) * t + rng.uniform(0, 0.6) * np.sin(
            rng.uniform(2, 7) * t + rng.uniform(0, 6)
        )
        growth = np.log(2) * rng.choice([-1, 1]) * (t - 0.5) * growing
        z = (x[:, None] + 1j * x - shift) * np.exp(-growth - 1j * angle)
        for height, centre, width in zip(heights, centres, widths, strict=True):
            fields += height * np.exp(1j * angle * vector) * np.exp(-(abs(z - centre) ** 2) / (2 * width**2))
        poses.append(np.column_stack([part.ravel() for part in (shift.real, shift.imag, angle, growth)]))
    u = np.stack([fields.real, fields.imag], axis=1) if vector else fields.real.copy()
    return Example(Snapshots(u, Grid(x, x), times), [1, 1], np.stack(poses, axis=1)[..., : 3 + growing])
