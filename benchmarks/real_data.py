"""Default fits of public data sets beside POD: the table of docs/real-data.md.

Usage: python benchmarks/real_data.py FOLDER [FILE ...]
"""

import argparse
import math
import time
from pathlib import Path

import torch

import equirom as er

SIMULATED = ("kdv_two_solitons.mat", "burgers.mat", "nls_collision.mat", "ks_beating.mat", "ks_chaotic.mat")
MEASURED = ("hovmoeller.nc", "storm_wind.cdf", "traffic.npy")
AXES = {"traffic.npy": "x,t"}  # A bare array cannot say.
HELD_OUT = 0.1


def pod_rank_of_equal_storage(rom, data):
    """Return the least rank at which POD stores as many numbers as the model's modes and state."""
    stored = sum(frame.modes.numel() for frame in rom.basis.frames) + len(data) * rom.state.size
    return math.ceil(stored / (data.fields[0].numel() + len(data)))


def row(name, data):
    known = scored = ~data.fields.isnan()
    training = data
    if name in MEASURED:
        scored = known & (torch.rand(known.shape, generator=torch.Generator().manual_seed(0)) < HELD_OUT)
        training = er.Snapshots(data.fields.masked_fill(scored, math.nan), data.grid, data.times)

    def error(fields, where=scored):
        return float((fields - data.fields)[where].double().norm() / data.fields[where].double().norm())

    def pod(rank):
        basis = er.basis("pod", ranks=min(rank, len(data), data.fields[0].numel()))
        return error(basis.decode(basis.fit_encode(training)[0]))

    start = time.process_time()
    rom = er.fit(training)
    seconds, fields = time.process_time() - start, rom.decode(rom.state)
    size, storage = rom.state.size, pod_rank_of_equal_storage(rom, data)
    line = (
        f"{name}: ranks {rom.basis.ranks}, latent size {size}, error {error(fields):.3g}; "
        f"POD at equal size {pod(size):.3g}, at equal storage {pod(storage):.3g} (rank {storage})"
    )
    if name in MEASURED:
        # More modes can make POD worse on held-out entries, so it also gets its best rank, chosen on those.
        best, rank = min((pod(rank), rank) for rank in {*range(4, storage, 4), size, storage})
        line += f", at best {best:.3g} (rank {rank}); training error {error(fields, known & ~scored):.3g}"
    return f"{line}; {seconds:.0f} s of CPU" + ", not converged" * (not rom.basis.converged)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("files", nargs="*", default=SIMULATED + MEASURED)
    arguments = parser.parse_args()
    for file in arguments.files:
        print(row(file, er.read(arguments.folder / file, axes=AXES.get(file))), flush=True)
