"""Fits over general groups and imperfect data. See docs/benchmarks.md.

python benchmarks/general.py cases [DATA_FOLDER]
python benchmarks/general.py family FIRST_SEED COUNT
"""

import itertools
import sys
import time
from pathlib import Path

import numpy as np
import torch

import equirom as er
from equirom.groups.lie.translation import VectorGroup
from equirom.roms.problems import planar_pair, transport


class Shear(VectorGroup):
    """The example plugin's group."""

    def identity(self):
        return torch.zeros(1, dtype=torch.float64)

    def act(self, g, points):
        return points + g * points[..., 1:] * points.new_tensor([1, 0])


def error(approximation, truth):
    return np.linalg.norm(np.asarray(approximation) - np.asarray(truth)) / np.linalg.norm(truth)


def timed(data, **options):
    wall, processor = time.perf_counter(), time.process_time()
    rom = er.fit(data, progress=False, **options)
    return rom, f"{time.perf_counter() - wall:5.1f} s ({time.process_time() - processor:5.1f} s of processor)"


def show(name, data, truth, where=..., **options):
    rom, seconds = timed(data, **options)
    print(f"{name:42} {error(rom.decode(rom.state).numpy()[where], np.asarray(truth)[where]):8.1e} {seconds}")
    return rom


def cases(folder=None):
    rng = np.random.default_rng(0)
    x, t = np.linspace(-1, 1, 96), np.linspace(0, 1, 60)[:, None, None]
    z = x[:, None] - 1.2 * np.sin(3 * t) * x + 1j * x
    u = np.exp(-(abs(z - 0.1 - 0.3j) ** 2) / 0.012) + 0.6 * np.exp(-(abs(z + 0.1 - 0.4j) ** 2) / 0.02)
    show("shear, a plugin's group", er.Snapshots(u, er.Grid(x, x)), u, group=Shear(), ranks=[1])

    x, t = np.linspace(-10, 10, 256), np.linspace(0.2, 2, 80)[:, None]
    u = np.exp(-((x + 3 - 2.5 * t) ** 2) / (2 * t)) / np.sqrt(t)
    show("heat kernel, affine", er.Snapshots(u, er.Grid(x), t[:, 0]), u, group="affine", ranks=[1])

    x, t = np.linspace(0, 1, 200), np.linspace(0, 1, 120)
    u = np.exp(-(((x + 0.3 - 1.7 * t[:, None]) / 0.04) ** 2))
    rom = show("pulse through an open domain", er.Snapshots(u, er.Grid(x), t), u, ranks=[1])
    print(f"  largest value forecast for 10 spans: {rom.predict(np.linspace(1, 11, 500)).abs().max():.1e}")

    data = transport("crossing").data
    gaps = rng.random(data.fields.shape) < 0.5
    half = er.Snapshots(np.where(gaps, np.nan, data.fields), data.grid, data.times)
    show("crossing, on the missing half", half, data.fields, gaps, ranks=[1, 1])

    data = transport("sine").data
    spoilt = er.Snapshots(
        np.where(rng.random(data.fields.shape) < 0.2, 1, data.fields), data.grid, data.times
    )
    show("sine, 20% outliers, from the clean field", spoilt, data.fields, ranks=[4, 1])

    data = transport("multilinear").data
    x, t = data.grid.axes[0].numpy(), data.times.numpy()[:, None]
    first = sum(
        np.sin(4 * np.pi * r * t) * np.exp(-(((x - 0.5 - 0.1 * r + t) / 0.0125) ** 2)) for r in range(1, 5)
    )
    rom = show("multilinear", data, data.fields, ranks=[4, 2])
    parts = enumerate((first, data.fields.numpy() - first))
    print("  each frame alone:", *(f"{error(rom.basis.decode(rom.state, k), part):.1e}" for k, part in parts))

    if folder:
        data = er.read(Path(folder) / "burgers.mat")
        show("burgers, affine, rank 2", data, data.fields, group="affine", ranks=[2])
        data = er.read(Path(folder) / "nls_collision.mat")
        show("nls_collision, ranks (4, 4)", data, data.fields, ranks=[4, 4])


def family(first, count):
    kinds = itertools.cycle(itertools.product(("se2", "sim2"), (False, True)))
    for seed, (name, vector) in zip(range(int(first), int(first) + int(count)), kinds, strict=False):
        data, ranks, poses = planar_pair(seed, growing=name == "sim2", vector=vector)
        rom, seconds = timed(data, group=name, ranks=ranks)
        truth, found = torch.from_numpy(poses), rom.state.poses
        misses = []
        for order in ([0, 1], [1, 0]):
            places = rom.basis.group.act(found[:, order], truth[0, :, :2]) - truth[..., :2]
            angles = found[:, order, 2] - (truth[..., 2] - truth[0, :, 2])
            misses.append((float(places.norm(dim=-1).max()), float(angles.abs().max().rad2deg())))
        kind, (cells, degrees) = "vector" if vector else "scalar", min(misses)
        print(
            f"{seed} {name:4} {kind} {rom.basis.error:.1e} {cells:.1e} px {degrees:.1e} deg {seconds}",
            flush=True,
        )


if __name__ == "__main__":
    {"cases": cases, "family": family}[sys.argv[1]](*sys.argv[2:])
