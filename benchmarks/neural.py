"""Measure the basis `neural` on one thread: `python benchmarks/neural.py [packet] [nif] [grid] [scattered]`.

Errors are relative L2 errors against closed forms. Times are CPU seconds for the basis and `opinf` together.
"""

import argparse
import time

import torch
from torch import Tensor

import equirom as er

SE2 = er.group("se2")
SIZE, COUNT, SHARE = 128, 40, 0.05
SENSORS, TRIALS = 200, 10


def error(found: Tensor, truth: Tensor) -> float:
    return float((found - truth).norm() / truth.norm())


def packet(basis: str) -> None:
    """Pan's wave packet, on an open axis of 200 points, from 10 snapshots."""
    x, t, later = (
        torch.arange(200).double() / 200,
        10 * torch.arange(10).double(),
        torch.arange(100, 121).double(),
    )
    print("| w | Speed | Training | Between points | t = 100..120 | The same, between points | Seconds |")
    for waves in (4, 400):
        for speed in (0.006, 0.00613):

            def field(x: Tensor, t: Tensor, waves: int = waves, speed: float = speed) -> Tensor:
                s = x - 0.2 - speed * t[:, None]
                return torch.exp(-1000 * s**2) * torch.sin(waves * s)

            start = time.process_time()
            rom = er.fit(er.Snapshots(field(x, t), er.Grid(x), t), basis=basis, ranks=[1])
            seconds, states = time.process_time() - start, (rom.state, rom.forecast(later))
            errors = [
                f"{error(rom.basis.decode(state, points=at), field(at, state.times)):.0e}"
                for state in states
                for at in (x, x + 0.0025)
            ]
            print(f"| {waves} | {speed} | {' | '.join(errors)} | {seconds:.1f} |")


def structures(points: Tensor, poses: list[Tensor]) -> Tensor:
    """Return a crescent and a lopsided spot at poses `(time, 3)`, for points `(..., point, 2)`."""
    (a, b), (c, d) = (SE2.act(SE2.inverse(g)[:, None], points).unbind(-1) for g in poses)
    crescent = (1 + 2 * a) * torch.exp(-((a / 0.16) ** 2) - ((b - 2.5 * a**2) / 0.08) ** 2)
    return crescent + (0.6 + 10 * c + 60 * c * d) / torch.cosh(c.hypot(d) / 0.07) ** 2


def sparse(scattered: bool) -> None:
    """Two structures that shift and turn, seen at 5% of a grid's points or at as many random ones."""
    generator, t = torch.Generator().manual_seed(0), torch.linspace(0, 1, COUNT).double()
    grid = er.Grid(*[torch.linspace(-1, 1, SIZE).double()] * 2)
    first = torch.stack([0.9 * t - 0.5, 0.3 * t - 0.4 + 0.1 * (4 * t).sin(), 2 * t], 1)
    paths = [first, torch.stack([0.5 - 0.8 * t, 0.45 - 0.2 * t**2, 1 - 3 * t], 1)]

    def uniform(*shape: int) -> Tensor:
        return 2 * torch.rand(shape, generator=generator, dtype=torch.float64) - 1

    def on_grid(poses: list[Tensor]) -> Tensor:
        return structures(grid.points().flatten(0, 1), poses).view(-1, SIZE, SIZE)

    if scattered:
        points = uniform(COUNT, round(SHARE * SIZE**2), 2)
        data = er.Snapshots(structures(points, paths), points=points, times=t)
    else:
        data = er.Snapshots(
            on_grid(paths).where(uniform(COUNT, SIZE, SIZE).abs() < SHARE, torch.nan), grid, t
        )
    start = time.process_time()
    rom = er.model("opinf", er.basis("neural", SE2, ranks=[1, 1])).fit(data)
    seconds, whole = (
        time.process_time() - start,
        error(rom.basis.decode(rom.state, points=grid), on_grid(paths)),
    )
    print(
        f"{'Scattered' if scattered else 'Grid'}: error {whole:.1e}, units {rom.basis.units}, {seconds:.0f} s"
    )
    poses, sensors = (
        [uniform(TRIALS, 3) * t.new_tensor([0.6, 0.6, torch.pi]) for _ in paths],
        uniform(SENSORS, 2),
    )
    start = time.process_time()
    state = rom.encode(er.Snapshots(structures(sensors, poses), points=sensors))
    seconds = (time.process_time() - start) / TRIALS
    errors = sorted(map(error, rom.basis.decode(state, points=grid), on_grid(poses)))
    print(
        f"  Random poses from {SENSORS} sensors, {seconds:.1f} s each: {', '.join(f'{e:.0e}' for e in errors)}"
    )


def main() -> None:
    cases = {
        "packet": lambda: packet("neural"),
        "nif": lambda: packet("nif"),
        "grid": lambda: sparse(False),
        "scattered": lambda: sparse(True),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}; by default all")
    chosen = parser.parse_args().cases or list(cases)
    if unknown := set(chosen) - set(cases):
        parser.error(f"unknown cases {sorted(unknown)}")
    torch.set_num_threads(1)
    for name in chosen:
        cases[name]()


if __name__ == "__main__":
    main()
