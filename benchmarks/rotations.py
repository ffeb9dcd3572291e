"""Time batches of rotations against scipy.ndimage on one thread: `python benchmarks/rotations.py`.

Errors are relative L2 errors against the closed form of a few Gaussians. scipy runs at order 5, its most
accurate, so the comparison is at equal accuracy wherever our error is no larger than its error.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from equirom.groups import Grid, LieGroup
from equirom.groups.lie.so2 import SO2
from equirom.groups.lie.so3 import SO3

CASES = [((64, 64), 256), ((128, 128), 64), ((512, 512), 16), ((48, 48, 48), 8), ((96, 96, 96), 2)]
WIDTH = 2.5  # In cells.
REPEATS = 3


def timed(run: Callable[[], Tensor]) -> tuple[Tensor, float]:
    """Return a result, and the least CPU time that it took."""
    seconds = []
    for _ in range(REPEATS):
        start = time.process_time()
        result = run()
        seconds.append(time.process_time() - start)
    return result, min(seconds)


def blobs(points: Tensor, centres: Tensor) -> Tensor:
    """Return one sum of Gaussians per image, for points `(*space, d)` and centres `(image, blob, d)`."""
    distances = torch.cdist(centres, points.flatten(0, -2)[None])
    return (-0.5 * (distances / WIDTH) ** 2).exp().sum(1).view(-1, *points.shape[:-1])


def scipy_rotations(group: LieGroup, g: Tensor, images: Tensor) -> Tensor:
    """Rotate each image about its centre with quintic splines."""
    centre = (np.array(images.shape[1:]) - 1) / 2
    matrices = group.act(g[:, None], torch.eye(len(centre), dtype=g.dtype)).expand(len(images), -1, -1)
    turned = [
        ndimage.affine_transform(image, matrix, centre - matrix @ centre, order=5)
        for image, matrix in zip(images.numpy(), matrices.numpy(), strict=True)
    ]
    return torch.from_numpy(np.stack(turned))


def compare(shape: tuple[int, ...], count: int, angles: int, periodic: bool) -> str:
    """Return one row of the table."""
    rng, group = np.random.default_rng(0), SO2() if len(shape) == 2 else SO3()
    grid = Grid(*(np.arange(n) - (n - 1) / 2 for n in shape), periodic=periodic)
    g = group.exp(torch.from_numpy(rng.uniform(-np.pi, np.pi, (angles, group.dim))))
    reach = (min(shape) / 2 - 7 * WIDTH) / len(shape) ** 0.5
    centres = torch.from_numpy(rng.uniform(-reach, reach, (count, 4, len(shape))))
    images, exact = blobs(grid.points(), centres), blobs(grid.points(), group.act(g[:, None], centres))
    theirs, slow = timed(lambda: scipy_rotations(group, g, images))
    ours, fast = timed(lambda: group.transform(g, images, grid))
    errors = [float((result - exact).norm() / exact.norm()) for result in (theirs, ours)]
    return (
        f"| {count} × {' × '.join(map(str, shape))} | {angles} | {1e3 * slow:.0f} | {1e3 * fast:.0f} "
        f"| {slow / fast:.1f} | {errors[0]:.1e} | {errors[1]:.1e} |"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--periodic", action="store_true", help="use periodic grids, and so the longer kernel"
    )
    periodic = parser.parse_args().periodic
    torch.set_num_threads(1)
    print("| Batch | Angles | scipy (ms) | equirom (ms) | Ratio | scipy's error | equirom's error |")
    print("|---" * 7 + "|")
    for shape, count in CASES:
        for angles in (1, count):
            print(compare(shape, count, angles, periodic), flush=True)
