"""Error, speed and memory of the fit on one thread. Times are in SVDs of the same snapshots."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import equirom as er
from equirom.roms.files import write
from equirom.roms.problems import TRANSPORT, curved_crossing, random_transport, transport
from equirom.roms.report import Report

FILES = {
    "kdv_two_solitons": [[1, 1]],
    "burgers": [[1], [2], [4]],
    "nls_collision": [[2, 2], [4, 4]],
    "ks_beating": [[4]],
    "ks_chaotic": [[4, 4]],
}


def timed(repeats, function, *args, **options):
    """Return the result and the least time of a call."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function(*args, **options)
        times.append(time.perf_counter() - start)
    return result, min(times)


def svd_time(data, repeats=5):
    return timed(repeats, np.linalg.svd, data.fields.flatten(1).numpy(), full_matrices=False)[1]


def resident(field):
    """Return a memory figure of this process in bytes, on Linux."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def measured_fit(data, ranks):
    """Return a model, the time of its fit, and the peak extra memory in units of the data."""
    Path("/proc/self/clear_refs").write_text("5")
    before = resident("VmRSS")
    rom, seconds = timed(1, er.fit, data, ranks=ranks)
    return rom, seconds, (resident("VmHWM") - before) / data.fields.nbytes


def transport_problems(_):
    for name in TRANSPORT:
        data, ranks, poses = transport(name)
        svd = svd_time(data)
        cases = {
            "poses given": {"ranks": ranks, "poses": poses},
            "poses unknown": {"ranks": ranks},
            "no ranks": {},
        }
        for case, options in cases.items():
            rom, seconds = timed(3, er.fit, data, **options)
            print(f"{name:12} {case:14} error {Report(rom, data).error:.0e} in {seconds / svd:5.1f} SVDs")
        moved = er.Snapshots(data.fields.roll(77, 1), data.grid, data.times)
        encode, predict = timed(3, rom.encode, moved)[1], timed(3, rom.predict, data.times)[1]
        print(
            f"{name:12} encode {encode / svd:.1f} SVDs, predict {predict / svd:.1f}; an SVD takes {svd * 1e3:.1f} ms"
        )


def plane(_):
    data, ranks, _ = curved_crossing()
    rom, seconds, memory = measured_fit(data, ranks)
    svd, chosen = svd_time(data, 2), timed(1, er.fit, data)
    print(f"200 x 256 x 256: error {Report(rom, data).error:.0e} in {seconds / svd:.1f} SVDs of {svd:.1f} s")
    print(
        f"  extra memory {memory:.1f} times the data; no ranks: {chosen[0].basis.ranks} in {chosen[1] / svd:.1f} SVDs"
    )
    encode, predict = timed(1, rom.encode, data)[1], timed(1, rom.predict, data.times)[1]
    print(f"  encode {encode / svd:.1f} SVDs, predict {predict / svd:.2f}")


def scaling(_):
    for count, points in ((200, 512), (2000, 512), (20000, 512), (200, 5120), (200, 51200)):
        data, ranks, _ = random_transport(7001, (points,), count, frames=2)
        rom, seconds, _ = measured_fit(data, ranks)
        encode, predict = timed(1, rom.encode, data)[1], timed(1, rom.predict, data.times)[1]
        print(
            f"{count:6} x {points:6}: error {rom.basis.error:.0e}, fit {seconds:.2f} s, "
            f"encode {encode:.2f} s, predict {predict:.2f} s"
        )


def family(arguments):
    results = []
    for seed in range(*arguments.seeds):
        noise = (0, 0, 0.01, 0.05)[seed % 4]
        data, ranks, _ = random_transport(seed, noise=noise)
        rom, seconds = timed(1, er.fit, data, ranks=ranks)
        error = Report(rom, data).error
        results.append((len(ranks), error <= max(1e-4, 1.2 * noise), seconds))
        if not results[-1][1]:
            print(f"  seed {seed}, ranks {ranks}, noise {noise}: error {error:.0e}", flush=True)
    frames, reached, seconds = np.array(results).T
    for count in np.unique(frames):
        rows = frames == count
        print(
            f"{count:.0f} frames: {reached[rows].sum():.0f} of {rows.sum()} reach the target, "
            f"median {np.median(seconds[rows]):.1f} s, longest {seconds[rows].max():.0f} s"
        )


def files(arguments):
    for name, choices in FILES.items():
        data = er.read(arguments.folder / f"{name}.mat")
        for ranks in choices:
            rom, seconds = timed(1, er.fit, data, ranks=ranks)
            report = Report(rom, data)
            print(
                f"{name:17} {rom.basis.ranks}: error {report.error:.2g} in "
                f"{seconds:.1f} s; POD {report.pod_errors[sum(rom.basis.ranks)]:.2g} at equal modes, "
                f"{report.pod_errors[rom.state.size]:.2g} at equal size; forecast {report.forecast_error:.2g}"
            )


def command(_):
    program = Path(sys.executable).with_name("equirom")
    with tempfile.TemporaryDirectory() as folder:
        write(Path(folder, "line.npz"), transport("sine").data)
        write(Path(folder, "plane.npz"), curved_crossing().data)
        floor = timed(2, subprocess.run, [sys.executable, "-c", "import torch"], check=True)[1]
        print(f"importing torch: {floor:.1f} s")
        for words in (
            "--help",
            "fit line.npz",
            "predict line.equirom",
            "fit plane.npz",
            "predict plane.equirom",
        ):
            _, seconds = timed(
                2, subprocess.run, [program, *words.split()], cwd=folder, check=True, capture_output=True
            )
            print(f"equirom {words}: {seconds:.1f} s")


if __name__ == "__main__":
    parts = {"transport": transport_problems} | {
        f.__name__: f for f in (plane, scaling, family, files, command)
    }
    parser = argparse.ArgumentParser(description="Error, speed and memory of the fit.")
    parser.add_argument("part", choices=parts)
    parser.add_argument(
        "--seeds", type=int, nargs=2, default=(5000, 5200), help="the range of the family's seeds"
    )
    parser.add_argument("--folder", type=Path, default=Path(), help="where the MAT files lie")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        er.fit(transport("crossing").data)  # Loads every library before any timing.
        parts[arguments.part](arguments)
