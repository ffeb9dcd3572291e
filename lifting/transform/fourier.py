"""Fourier transforms by the library that is faster at each length, and the order of their frequencies."""

import math
from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor

# MKL has code for prime factors up to 13. With one of these, SciPy takes about two thirds of its time.
# With a larger one both use Bluestein's method, at the same speed.
SCIPY_FACTORS = (17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61)
TORCH_FACTORS = (2, 3, 5, 7, 11, 13)


def transform(name: str, values: Tensor, axes: list[int]) -> Tensor:
    """Return `fftn`, `rfftn` or `ifftn` along these axes, if there are any. None of them is scaled."""
    if not axes:
        return values
    norm = "forward" if name == "ifftn" else "backward"
    if values.is_cpu and any(_suits_scipy(values.shape[axis]) for axis in axes):
        import scipy.fft

        run = getattr(scipy.fft, name)
        return torch.from_numpy(
            run(values.numpy(force=True), None, axes, norm, workers=torch.get_num_threads())
        )
    result: Tensor = getattr(torch.fft, name)(values, dim=axes, norm=norm)
    return result


@cache
def _suits_scipy(n: int) -> bool:
    depth = n.bit_length()
    rest = n // math.gcd(n, math.prod(TORCH_FACTORS) ** depth)
    return rest > 1 and math.prod(SCIPY_FACTORS) ** depth % rest == 0


def parts(n: int, count: int) -> list[slice]:
    """Split `n` rows into at most `count` slices."""
    step = math.ceil(n / count)
    return [slice(start, min(start + step, n)) for start in range(0, n, step)]


def halves(n: int, rows: slice) -> list[tuple[int, slice, slice]]:
    """Return where the frequencies `rows`, from 0 to `n // 2`, and their negatives lie among all `n`.

    Each is a sign, its places, and the rows that go there: backwards, if the sign is negative.
    """
    start, stop = max(rows.start, 1), min(rows.stop, (n + 1) // 2)
    negative = [(-1, slice(n - stop + 1, n - start + 1), slice(start, stop))] if start < stop else []
    return [(1, rows, rows), *negative]


def mirror(spectrum: Tensor, target: slice, source: slice) -> None:
    """Fill rows of a real image's spectrum, `(last axis, image, *other axes)`, from the opposite rows."""
    others = list(range(2, spectrum.ndim))
    if not spectrum.is_cpu:
        spectrum[target] = negated(spectrum[source].flip(0), others).conj()
        return
    # NumPy reads an array backwards without copying it. Frequency zero stays first.
    values = spectrum.numpy()
    for sides in product([(slice(1), slice(1)), (slice(1, None), slice(None, 0, -1))], repeat=len(others)):
        ahead, behind = [side[0] for side in sides], [side[1] for side in sides]
        np.conjugate(values[source][::-1, :, *behind], out=values[target, :, *ahead])


def negated(spectrum: Tensor, axes: list[int]) -> Tensor:
    """Return the values at minus each frequency along these axes."""
    return spectrum.flip(axes).roll([1] * len(axes), axes) if axes else spectrum
