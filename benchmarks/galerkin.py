"""Error and speed of Galerkin forecasts on one thread. Times are CPU seconds, compared within one run."""

import argparse
import importlib.util
import itertools
import time

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import equirom as er
from equirom.roms import solvers


def clocked(function, *args, **options):
    """Return the result of a call, and its CPU time."""
    start = time.process_time()
    return function(*args, **options), time.process_time() - start


def error(found, data):
    return float((torch.as_tensor(found) - data.fields).norm() / data.fields.norm())


def fitted(data, rhs, group="translation", **options):
    """Return a model, and the times of fitting its basis and of preparing its equations."""
    basis = er.basis("steerable_pod", group, progress=False, **options)
    rom, whole = clocked(er.model("galerkin", basis, rhs=rhs).fit, data)
    _, prepared = clocked(rom.fit_dynamics, rom.states)
    return rom, whole - prepared, prepared


def replay(rom, data):
    """Return the error and the time of a forecast from the first training snapshot, decoding included."""
    found, seconds = clocked(rom.predict, data.times, rom.state[0])
    return error(found, data), seconds


def slice_poses(data):
    """Return the shifts that align each snapshot with cos x."""
    return np.unwrap(np.angle(data.fields.numpy() @ np.exp(1j * data.grid.axes[0].numpy())))


def sr_opinf(data):
    """Return the forecast of sr-opinf's Galerkin model. The offset is a sixth mode, held constant."""
    from SROpInf.grids.grid1d import Grid1DUniformSpectral
    from SROpInf.models.ks import KuramotoSivashinsky
    from SROpInf.models.model import SymmetryReducedScaledFullOrderModel

    x, grid, shifts = data.grid.axes[0].numpy(), Grid1DUniformSpectral(2 * np.pi, 256), slice_poses(data)
    scaled = grid.apply_sqrt_inner_product_mass
    aligned = scaled(grid.shift_x(data.fields.numpy().T, -shifts))
    mean = aligned.mean(1, keepdims=True)
    modes = np.linalg.qr(np.hstack([np.linalg.svd(aligned - mean, full_matrices=False)[0][:, :5], mean]))[0]
    full = SymmetryReducedScaledFullOrderModel(
        grid, KuramotoSivashinsky(grid, 4 / 87), scaled(-np.sin(x)), scaled(-np.cos(x))
    )
    rom = full.project([1, 2], modes)
    for index in (0, 1, -1):  # The linear, quadratic and advective rates of the amplitudes.
        rom.tensors[index][-1] = 0
    first = np.append(modes[:, :5].T @ aligned[:, 0], modes[:, 5] @ mean)
    path = rom.solve(first, shifts[0], data.times.numpy())
    return grid.shift_x(scaled(modes @ path[:-1], action="inverse"), path[-1]).T


def ks():
    k = np.arange(129)

    def rhs(u):
        return np.fft.irfft(-0.5j * k * np.fft.rfft(u * u) + (k**2 - 4 / 87 * k**4) * np.fft.rfft(u))

    peer = importlib.util.find_spec("SROpInf") and importlib.import_module("SROpInf.models.ks")
    for burn_in in (120, 121.3, 125, 133.7, 150):
        data, cells = solvers.kuramoto_sivashinsky(burn_in=burn_in).data, []
        for label, poses in (("poses found", None), ("poses given", slice_poses(data)[:, None, None])):
            rom, basis, prepared = fitted(data, rhs, ranks=[5], offset=True, poses=poses)
            miss, forecast = replay(rom, data)
            cells.append(f"{label} {miss:.2%}, basis {basis:.2f} s, dynamics {prepared + forecast:.2f} s")
        if peer:
            found, seconds = clocked(sr_opinf, data)
            cells.append(f"sr-opinf {error(found, data):.2%} in {seconds:.2f} s")
        print(f"burn-in {burn_in}: {'; '.join(cells)}", flush=True)


def acoustics():
    problem, future = solvers.acoustics(), solvers.acoustics(times=np.linspace(0, 5, 201)).data
    for label, rhs in (("function", problem.rhs), ("equation", problem.equation)):
        miss, seconds = replay(fitted(problem.data, rhs, ranks=[1, 1])[0], future)
        print(f"ten training spans, {label}: error {miss:.1e} in {seconds:.2f} s")


def kdv():
    for speeds, ranks in itertools.product([(2, 0.6), (2, 1), (1.5, 0.3)], [[4, 4], [3, 3], [2, 2]]):
        problem = solvers.kdv(speeds=speeds)
        rom, basis, _ = fitted(problem.data, problem.rhs, ranks=ranks)
        miss, seconds = replay(rom, problem.data)
        print(
            f"speeds {speeds}, ranks {ranks}: fit {rom.basis.error:.1e} in {basis:.1f} s, "
            f"forecast {miss:.1e} in {seconds:.1f} s",
            flush=True,
        )


def grids():
    """Forecast one solution from copies on ever finer grids."""
    problem, times = solvers.kdv(512, np.linspace(0, 4, 11)), {}
    poses = er.basis("steerable_pod", "translation", ranks=[2, 2]).fit_encode(problem.data)[0].poses
    models = {}
    for size in (512, 4096, 65536):
        fields = torch.fft.irfft(torch.fft.rfft(problem.data.fields), size) * size / 512
        grid = er.Grid(np.arange(size) * 64 / size - 32, periodic=True)
        data = er.Snapshots(fields, grid, problem.data.times)
        models[size] = fitted(data, problem.equation, ranks=[2, 2], poses=poses)[0]
    for _, (size, rom) in itertools.product(range(5), models.items()):
        times[size] = min(times.get(size, np.inf), clocked(rom.forecast, [4.0], rom.state[0])[1])
    for size, seconds in times.items():
        print(
            f"{size} points: precomputed {models[size].precomputed}, {seconds / times[512]:.2f} of the time on 512"
        )


def vortices(size=512):
    data, equation = solvers.vortex_pair(size, np.linspace(0, 1, 21))
    rom, basis, prepared = fitted(data, equation, "so2", ranks=[6])
    miss, seconds = min((replay(rom, data) for _ in range(3)), key=lambda pair: pair[1])
    print(
        f"basis {basis:.0f} s, tables {prepared:.1f} s; forecast: error {miss:.1e} in {seconds:.3f} s",
        flush=True,
    )
    for steps in itertools.count(5):  # Per snapshot. A step that is too long overflows at once.
        try:
            found, slow = clocked(
                solvers.solve, equation, data.fields[0], data.grid, data.times, step=0.05 / steps
            )
        except ValueError:
            continue
        if (miss := error(found.fields, data)) < 1e-2:
            print(
                f"solver, {20 * steps} steps: error {miss:.1e} in {slow:.1f} s, or {slow / seconds:.0f} forecasts"
            )
            return


if __name__ == "__main__":
    parts = {part.__name__: part for part in (ks, acoustics, kdv, grids, vortices)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for name in parser.parse_args().parts or parts:
            print(f"== {name}")
            parts[name]()
