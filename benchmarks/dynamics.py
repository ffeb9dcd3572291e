"""Forecast errors of the learned dynamics, and their fitting times as a share of the basis's."""

import argparse
import statistics
import time

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import equirom as er
from equirom.roms.assessment import assess
from equirom.roms.problems import TRANSPORT, transport
from equirom.roms.solvers import Equation, solve
from equirom.roms.solvers.problems import kuramoto_sivashinsky

BURN_INS = (120.0, 121.3, 135.0, 150.7, 200.0)
MODELS = ("opinf", "neural_ode")


def error(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


def fits(basis, data):
    """Yield each model's name, the model, the time of its dynamics, and that of the basis, which they share."""
    start = time.process_time()
    states = basis.fit_encode(data)
    shared = time.process_time() - start
    basis.fit_encode = lambda _: states
    for name in MODELS:
        start = time.process_time()
        rom = er.model(name, basis).fit(data)
        yield name, rom, time.process_time() - start, shared


def row(case, name, figure, rom, own, shared):
    print(f"{case:26}{name:12}{figure:10.1e}{own:7.2f} s {own / shared:6.2f} bases   {', '.join(rom.terms)}")


def continued(case, basis, data, count):
    """Fit to the first `count` snapshots, and forecast the others."""
    for name, rom, *seconds in fits(basis, data[:count]):
        row(case, name, error(rom.predict(data.times[count:]), data.fields[count:]), rom, *seconds)


def transport_problems():
    for name in TRANSPORT:
        continued(name, er.basis("steerable_pod"), transport(name).data, 150)


def beating_wave():
    """An offset and five modes, forecast from the first snapshot over the training times."""
    errors = {name: [] for name in MODELS}
    for burn_in in BURN_INS:
        data = kuramoto_sivashinsky(burn_in=burn_in).data
        for name, rom, *seconds in fits(er.basis("steerable_pod", ranks=[5], offset=True), data):
            report = assess(rom, data)
            errors[name].append(report.forecast_error)
            row(
                f"KS {burn_in:g}, basis {report.projection_error:.1e}",
                name,
                report.forecast_error,
                rom,
                *seconds,
            )
    print("Medians:", {name: f"{statistics.median(found):.1e}" for name, found in errors.items()})


def other_groups():
    x, t = np.linspace(-10, 10, 256), np.linspace(0, 3, 80)[:, None]
    heat = np.exp(-((x - 0.5 * t) ** 2) / (1 + t)) / np.sqrt(1 + t)
    continued(
        "heat kernel", er.basis("steerable_pod", "affine", [1]), er.Snapshots(heat, er.Grid(x), t[:, 0]), 60
    )
    x, t = np.linspace(-1, 1, 64), np.linspace(0, 1, 60)
    z = (x[:, None] + 1j * x + (0.4 + 0.2j) * (1 - 2 * t[:, None, None])) * np.exp(-5j * t[:, None, None])
    blob = np.exp(-((z.real / 0.2) ** 2) - (z.imag / 0.1) ** 2) * (1 + 3 * z.real)
    continued(
        "straight spin", er.basis("steerable_pod", "se2", [1]), er.Snapshots(blob, er.Grid(x, x), t), 45
    )


def burgers():
    """Six trajectories of POD amplitudes, and a forecast from one new snapshot at a new viscosity."""
    x, rng, runs = np.arange(128) * 2 * np.pi / 128, np.random.default_rng(0), []
    for nu in [*np.linspace(0.1, 0.3, 6), 0.17]:
        start = rng.uniform([0.7, -0.3, -0.3], [1.3, 0.3, 0.3]) @ np.stack(
            [np.sin(x), np.cos(2 * x), np.sin(2 * x)]
        )
        equation, grid = Equation("-dx(u**2)/2 + nu*u_xx", nu=nu), er.Grid(x, periodic=True)
        run = solve(equation, start, grid, np.linspace(0, 2, 81), step=0.005)
        runs.append(er.Snapshots(run.fields, grid, run.times, parameters=[nu]))
    for name, rom, *seconds in fits(er.basis("pod", ranks=12), runs[:-1]):
        row("Burgers, new viscosity", name, assess(rom, runs[-1]).forecast_error, rom, *seconds)


SUITES = {"transport": transport_problems, "ks": beating_wave, "groups": other_groups, "burgers": burgers}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, help="by default all of them")
    chosen = parser.parse_args().suite
    torch.set_num_threads(1)
    with threadpool_limits(1):
        for suite in [SUITES[chosen]] if chosen else SUITES.values():
            suite()
