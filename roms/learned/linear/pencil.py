"""The rates of a signal's exponentials, from its delay embedding: the matrix pencil of Hua and Sarkar."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from equirom.roms.learned.linear.flow import Array, quantile

MOST_DELAYS, MOST_WINDOWS = 64, 600
BELOW_NYQUIST = 0.98


class Pencil:
    """The delay embedding of the kept rows, on even times, with a polynomial of `degree` taken out.

    `times` and `kept` are `(run, row)`, with the kept rows first, and `values` is `(run, row, channel)`.
    `most` is the highest order that `rates` takes.
    """

    def __init__(self, times: Array, values: Array, kept: Array, degree: int) -> None:
        from scipy.interpolate import CubicSpline

        counts = kept.sum(1)
        self.step = float(quantile(np.diff(times)[kept[:, 1:]], 0.5))
        lengths = (times[np.arange(len(times)), counts - 1] / self.step + 1e-6).astype(int) + 1
        lengths = np.minimum(lengths, 4 * counts)
        self.delays = int(
            min(MOST_DELAYS, float(quantile(lengths, 0.5)) * (0.5 if values[:, 0].size < 3 else 0.66))
        )
        # Delays that are spread over a long run tell slow rates apart, and a shift by one row names them.
        lag = max(1, int(quantile(lengths, 0.5)) // (3 * MOST_DELAYS))
        lags = np.unique(np.arange(self.delays) * lag + np.arange(self.delays) ** 2 % lag)
        blocks = [np.zeros((0, 2, len(lags)))]
        for own, signal, count, length in zip(times, values, counts, lengths, strict=True):
            if len(lags) < 2 or (windows := length - lags[-1] - 1) <= degree + 1:
                continue
            even = CubicSpline(own[:count], signal[:count])(self.step * np.arange(length))
            starts = np.unique(np.linspace(0, windows - 1, MOST_WINDOWS // len(times) + 8).astype(int))
            table = sliding_window_view(even, lags[-1] + 2, axis=0)[starts][..., np.stack([lags, lags + 1])]
            trend = np.linalg.qr(np.vander(starts / windows, degree + 1))[0]
            table = table.reshape(len(starts), -1)
            blocks.append((table - trend @ (trend.T @ table)).reshape(-1, 2, len(lags)))
        table = np.concatenate(blocks)
        self.most = min(len(table), len(lags)) - 1
        if self.most > 0:
            # The dominant patterns in time, as seen through one set of delays and through the next.
            square = np.linalg.qr(table.reshape(len(table), -1), mode="r")
            patterns = np.linalg.svd(square, full_matrices=False)[2].T
            self.now, self.next = np.split(patterns, 2)

    def rates(self, order: int) -> Array:
        """Return the rates of the `order` strongest exponentials, with one of each conjugate pair."""
        gains = np.linalg.eigvals(np.linalg.lstsq(self.now[:, :order], self.next[:, :order])[0]).astype(
            complex
        )
        # At the Nyquist rate the samples do not show a sine, which could then be anything between them.
        gains = gains[(gains.imag >= 0) & (abs(np.angle(gains)) < BELOW_NYQUIST * math.pi)]
        return np.asarray((np.log(abs(gains) + 1e-300) + 1j * abs(np.angle(gains))) / self.step)
