"""Measure the lift: `python benchmarks/lift.py [accuracy] [speed] [others] [memory]`.

Times are the least of several calls, as ratios to the plain lift `ifft2(fft2(x)[:, None] * W)` in the same run.
`accuracy` needs scikit-image for its picture, and `speed` times DIPlib if it is installed.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

import equirom as er
from equirom.lifting import Lift

MODES = ("reflect", "periodic", "zeros")
CASES = [
    (1, (256, 256), 8),
    (1, (255, 255), 8),
    (1, (257, 257), 8),
    (1, (252, 383), 8),
    (1, (512, 512), 8),
    (8, (512, 512), 16),
]
SECONDS = 0.3  # Spent on each timing, beyond two calls.


def timed(run: Callable[[], object]) -> float:
    """Return the least time that a call takes: processor time on one thread, and wall time on more."""
    clock, seconds = time.process_time if torch.get_num_threads() == 1 else time.perf_counter, list[float]()
    while len(seconds) < 2 or sum(seconds) < SECONDS:
        start = clock()
        run()
        seconds.append(clock() - start)
    return min(seconds)


def plain_time(images: Tensor, planes: int) -> float:
    """Time the plain lift of `(batch, 1, *space)`."""
    filters, axes = torch.rand(planes, *images.shape[2:]), list(range(2 - images.ndim, 0))
    return timed(lambda: torch.fft.ifftn(torch.fft.fftn(images, dim=axes) * filters, dim=axes))


def error(found: Tensor, expected: Tensor) -> float:
    return float((found - expected).norm() / expected.norm())


def eighth_turn(lift: Lift, picture: np.ndarray) -> float:
    """Return the equivariance error at 45°, within the disc outside which the picture is tapered to zero."""
    centred = np.indices(picture.shape) - (np.array(picture.shape)[:, None, None] - 1) / 2
    radius = np.hypot(*centred) / (min(picture.shape) / 2)
    image = (
        ndimage.gaussian_filter(picture, 2) * (1 + np.cos(np.pi * np.clip((radius - 0.6) / 0.25, 0, 1))) / 2
    )
    turn = partial(ndimage.rotate, angle=45, axes=(-2, -1), reshape=False, order=5)
    score, turned = lift(np.stack([image, turn(image)])[None])[0]
    return error(turned[:, radius < 0.85], torch.from_numpy(turn(score.roll(1, 0).numpy()))[:, radius < 0.85])


def accuracy() -> None:
    from skimage.data import camera

    print("Sum over the fibre on white noise, worst of all boundaries, sizes, real and complex")
    for name in ("cake", "von_mises", "multiscale_cake", "cake3d", "cylinder"):
        kernel = er.kernel(name)
        sizes = [(256, 256), (255, 255), (252, 383)] if kernel.dim == 2 else [(32, 32, 32), (21, 25, 30)]
        lifts = [Lift(kernel, real, mode) for real in (False, True) for mode in MODES]
        for dtype in (torch.float32, torch.float64):
            images = [torch.randn(1, 1, *size, dtype=dtype) for size in sizes]
            print(f"  {name:16} {dtype}  {max(error(f(x).sum(2), x) for f in lifts for x in images):.0e}")
    picture = camera().reshape(256, 2, 256, 2).mean((1, 3)) / 255
    line = np.exp(-((np.indices((256, 256))[1] - 128) ** 2) / 8)[None, None]
    print("kernel    boundary  90°    45° at 256², 255², 201 × 256, 128²  selectivity")
    for name in ("cake", "von_mises"):
        for mode in MODES:
            lift = Lift(er.kernel(name), boundary=mode)
            images = [torch.randn(1, 1, *size) for size in [(256, 256), (255, 255), (252, 383)]]
            quarter = max(
                error(lift(x.rot90(1, (2, 3))), lift(x).rot90(1, (3, 4)).roll(2, 2)) for x in images
            )
            pictures = picture, picture[1:, 1:], picture[:201], picture[::2, ::2]
            eighths = "  ".join(f"{eighth_turn(lift, each):.0e}" for each in pictures)
            planes = lift(line)[0, 0, :, 128, 128].abs()
            print(f"{name:9} {mode:9} {quarter:.0e}  {eighths}          {planes[2] / planes[0]:.3f}")


def speed() -> None:
    print("Periodic cake: times faster than the plain lift, and the complex lift than DIPlib")
    for batch, size, planes in CASES:
        images, kernel = torch.randn(batch, 1, *size), er.kernel("cake", orientations=planes)
        real, whole = (timed(partial(Lift(kernel, flag, "periodic"), images)) for flag in (True, False))
        plain = plain_time(images, planes)
        text = f"real {plain / real:.1f}  complex {plain / whole:.1f}"
        if find_spec("diplib"):
            import diplib

            diplib.SetNumberOfThreads(torch.get_num_threads())
            peer = timed(partial(diplib.OrientationSpace, images[0, 0].numpy(), orientations=planes))
            text += f"  DIPlib {batch * peer / whole:.1f}"
        print(f"  {batch} × {size} × {planes:2}: plain {1e3 * plain:6.1f} ms  {text}")
    images = torch.randn(1, 1, 512, 512)
    for name in ("cake", "von_mises"):
        for real in (True, False):
            make = partial(Lift, er.kernel(name), real, "periodic")
            lifts = timed(lambda make=make: make()(images)) / timed(partial(make(), images)) - 1
            print(f"Building the filters of {name} at 512², real={real}: {lifts:.1f} lifts")


def others() -> None:
    print("Times faster than the periodic plain lift with as many planes: real, complex")
    flat, solid = torch.randn(4, 1, 256, 256), torch.randn(1, 1, 64, 64, 64)
    cases = [("cake", {}, mode, flat) for mode in MODES] + [
        ("multiscale_cake", {}, "periodic", flat),
        ("cake3d", {}, "periodic", solid),
        ("cake3d", {}, "reflect", solid),
        ("cake3d", {"orientations": 60}, "periodic", solid),
        ("cylinder", {}, "periodic", flat),
    ]
    for name, options, mode, images in cases:
        kernel = er.kernel(name, **options)
        times = [timed(partial(Lift(kernel, real, mode), images)) for real in (True, False)]
        plain = plain_time(images, kernel.planes)
        print(f"  {name:16}{kernel.planes:3} planes  {mode:9}", *(f"{plain / each:5.1f}" for each in times))
    for real in (True, False):
        score = (lift := Lift(er.kernel("cake"), real, "periodic"))(leaf := flat.clone().requires_grad_())
        backward = timed(partial(torch.autograd.grad, score, leaf, score.detach(), retain_graph=True))
        print(
            f"The backward pass of cake, real={real}: {backward / timed(partial(lift, flat)):.1f} forward passes"
        )


def peak(batch: int, side: int, planes: int, real: bool, mode: str) -> float:
    """Return the rise of this process's peak memory in a first call, filters included, over the score's size."""
    lift, images = Lift(er.kernel("cake", orientations=planes), real, mode), torch.randn(batch, 1, side, side)
    lift(images[:1, :, :32, :32])
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    size = lift(images).nbytes
    return 1024 * (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / size


def memory() -> None:
    print("Peak memory of a first call over the size of its score: real, complex")
    for *case, mode in [
        (8, 512, 16, "periodic"),
        (8, 512, 16, "reflect"),
        (1, 2048, 8, "periodic"),
        (1, 2048, 8, "reflect"),
        (1, 1024, 8, "periodic"),
    ]:
        # A child of the fork server starts with a peak of its own.
        with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
            ratios = [pool.apply(peak, (*case, real, mode)) for real in (True, False)]
        print("  {} × {}² × {}".format(*case), mode, *(f"{ratio:.2f}" for ratio in ratios))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (accuracy, speed, others, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    for part in arguments.parts:
        parts[part]()
