"""Closed-form fields and measures that several test files share."""

import numpy as np

import equirom as er


def error(approximation, truth):
    approximation, truth = np.asarray(approximation), np.asarray(truth)
    assert approximation.shape == truth.shape
    return np.linalg.norm(approximation - truth) / np.linalg.norm(truth)


def fit_error(rom, data):
    return error(rom.decode(rom.state), data.fields)


def pod_error(fields, modes):
    values = np.linalg.svd(np.asarray(fields).reshape(len(fields), -1), compute_uv=False)
    return np.linalg.norm(values[modes:]) / np.linalg.norm(values)


def unit(count):
    return np.arange(count) / count


def offset(x, centre):
    """Return the signed distance on the unit circle, (time, x)."""
    return (x - np.reshape(centre, (-1, 1)) + 0.5) % 1 - 0.5


def bell(x, centre, width=0.04):
    return np.exp(-((offset(x, centre) / width) ** 2))


def dipole(x, centre, width=0.05):
    return (0.3 + 2 * offset(x, centre) / width) * bell(x, centre, width)


def pair(first, second, times=None, amplitudes=(1.0, 0.8), points=128):
    """Return a bell and a dipole on the given paths."""
    x = unit(points)
    a, b = (np.reshape(amplitude, (-1, 1)) for amplitude in amplitudes)
    return er.Snapshots(a * bell(x, first) + b * dipole(x, second), er.Grid(x, periodic=True), times)


def travelling_pair(times):
    return pair(0.2 + 0.73 * times, 0.7 - 0.41 * times, times)
