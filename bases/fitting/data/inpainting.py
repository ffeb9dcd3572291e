"""A first guess at missing values, from the sparsity of the spectrum in space and time."""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor

from equirom.groups.grid import Grid
from equirom.groups.tensors import energy

STEPS = 60
DEPTH = 1e-4  # The threshold falls to this share of the strongest wave.
HELD_OUT = 0.04  # The share of the known values that scores the guess.
PATIENCE = 8


def inpainted(values: Tensor, known: Tensor, grid: Grid) -> tuple[Tensor, float]:
    """Return `(time, channel, *space)` with its gaps filled, and the likely relative error of the whole.

    Moving structures fill few waves of the joint spectrum. The guess keeps those above a falling
    threshold, takes the known values back, and stops when held-out values say that only noise is left.
    """
    if known.all() or not values.any():
        return values, 0.0
    axes, wraps = [0, *range(2, values.ndim)], [False, *grid.periodic]
    sizes = [
        n if wrap or n == 1 else next_fast_len(n + n // 8 + 1, True)
        for n, wrap in zip([len(values), *grid.shape], wraps, strict=True)
    ]
    inside = tuple(slice(n) for n in values.shape)
    draws = torch.rand(values.shape, generator=torch.Generator().manual_seed(0)).to(known.device)
    held = known & (draws < HELD_OUT)
    used, whole = known & ~held, values.is_complex()
    forward, back = (torch.fft.fftn, torch.fft.ifftn) if whole else (torch.fft.rfftn, torch.fft.irfftn)
    unit = values.abs().max()
    target = (values / unit).to(torch.complex64 if whole else torch.float32)
    spots = held.nonzero(as_tuple=True)
    guess = previous = best = target.new_zeros(sizes[0], values.shape[1], *sizes[1:])
    momentum = (1 - math.sqrt(float(used.double().mean()) * values.numel() / guess.numel())) ** 1.5
    least, peak, stale = math.inf, None, 0
    for step in range(STEPS):
        ahead = torch.lerp(previous, guess, 1 + momentum)
        ahead[inside] = target.where(used, ahead[inside])
        spectrum = forward(ahead, dim=axes)
        power = spectrum.real.square() + spectrum.imag.square()
        for axis in axes[:-1]:
            power = power.roll(1, axis).add_(power.roll(-1, axis)).add_(power, alpha=2)
        peak = float(power.max()) if peak is None else peak
        gain = power.div_(power + (peak + 1e-30) * DEPTH ** (2 * (step + 1) / STEPS))
        previous, guess = guess, back(spectrum * gain, sizes, dim=axes)
        loss = float(energy(guess[spots] - target[spots]))
        stale = 0 if loss <= 0.99 * least else stale + 1
        if loss <= least:
            best, least = guess, loss
        if stale > PATIENCE and step > STEPS // 3:
            break
    filled = values.where(known, best[inside].to(values) * unit)
    missed = least / max(1, len(spots[0])) * float((~known).sum())
    return filled, math.sqrt(missed / float(energy(filled / unit)))
