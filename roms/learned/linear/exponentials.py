"""Signals as sums of exponentials and a polynomial: the solutions of a linear system with hidden states.

Delay embedding suggests the rates, and variable projection refines them on the true times.
Time is in units of the training span.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from equirom.roms.learned.linear.flow import ROUND_OFF, Array, quantile
from equirom.roms.learned.linear.pencil import Pencil
from equirom.roms.learned.timeline import KEPT_WEIGHT, MARGIN, STAGES, trimmed_mean

ORDERS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32)
FASTEST_DECAY, FASTEST_GROWTH = 60.0, 12.0
CANCELLATION = 1e4  # The most that a term may exceed the signal by.
STEADY, FADING, GROWING = 0, 1, 2  # Rates that are imaginary, have no positive real part, or are free.
HANDICAPS = (1.0, 1.2, 4.0)
TREND_HANDICAP = 1.3  # Per degree past the lowest.
FEWEST_TO_RETRY = 40  # Kept rows.
SHORTLIST, NEWTON_STEPS = 5, 25
CONFIRMED = 0.3  # Two fits of a growth may differ by this share of it, one span ahead.
TRUST = 3.0  # Rows count less past this multiple of the usual residual.


class Terms(NamedTuple):
    """The functions `1, t, ..., t^degree`, then `Re e^(λt)` for each rate, then `Im e^(λt)` for complex ones."""

    degree: int
    rates: Array
    regime: int = STEADY

    @property
    def size(self) -> int:
        """The number of functions."""
        return self.degree + 1 + len(self.rates) + int((self.rates.imag != 0).sum())

    def at(self, times: Array) -> Array:
        """Return the functions' values, `(..., size)`."""
        waves = np.exp(times[..., None] * self.rates)
        powers = times[..., None] ** np.arange(self.degree + 1)
        return np.concatenate([powers, waves.real, waves[..., self.rates.imag != 0].imag], -1)

    def generator(self) -> Array:
        """Return `M`, for which the values obey `φ' = φ M`."""
        generator, powers = np.zeros((self.size, self.size)), np.arange(1, self.degree + 1)
        generator[powers - 1, powers] = powers
        real = self.degree + 1 + np.arange(len(self.rates))
        turning = self.rates.imag != 0
        imaginary, partners = np.arange(self.size)[self.size - turning.sum() :], real[turning]
        generator[real, real], generator[imaginary, imaginary] = self.rates.real, self.rates.real[turning]
        generator[partners, imaginary] = self.rates.imag[turning]
        generator[imaginary, partners] = -self.rates.imag[turning]
        return generator


class Fit(NamedTuple):
    """Terms, their coefficients `(run, size, channel)`, and the residuals `(run, row, channel)`."""

    terms: Terms
    coefficients: Array
    residuals: Array


class Series:
    """Signals with common rates, and coefficients of their own in each run.

    Parameters
    ----------
    times, values, stages, trust
        `(row,)`, `(row, channel)`, each row's entry of `Timeline.stages`, and its first weight.
    runs
        The rows of each trajectory. They are padded to one length, with weight 0.
    """

    def __init__(
        self, times: Array, values: Array, stages: Array, trust: Array, runs: Sequence[Array]
    ) -> None:
        places = np.arange(max(map(len, runs)))
        rows = np.stack([run[np.minimum(places, len(run) - 1)] for run in runs])
        self.present = places < np.array([[len(run)] for run in runs])
        self.times, self.values, self.stages = times[rows], values[rows], stages[rows]
        self.kept = self.present & (self.stages == 0)
        self.trust, self.floor = trust[rows], 1e2 * ROUND_OFF * abs(values).max(initial=0) + 1e-300
        self.extent, self.may_grow = float(np.linalg.norm(np.ptp(values, axis=0))), True

    def choose(self, degrees: Sequence[int], goal: float, hints: Sequence[Terms] = ()) -> list[Fit]:
        """Return the simplest terms that forecast the held-out rows well, fitted to the rows up to each stage.

        The search ends once the error is down to `goal`. `hints` are tried first.
        """
        fits = self._staged(degrees, goal := max(goal, self.floor), hints)
        if fits[-1].terms.regime != GROWING or self._confirms(fits[0], fits[-1]):
            return fits
        bounded = copy.copy(self)
        bounded.may_grow = False
        return bounded._staged(degrees, goal, [hint for hint in hints if hint.regime != GROWING])

    def _confirms(self, early: Fit, final: Fit) -> bool:
        """Return whether a growth is real. Growing terms also imitate any bend, and then soon explode."""
        ahead = [fit.terms.at(self.times[:, -1:] + 1) @ fit.coefficients for fit in (early, final)]
        size = max(float(np.linalg.norm(ahead[1])), self.extent)
        agree = np.linalg.norm(ahead[0] - ahead[1]) <= CONFIRMED * size
        return bool(agree and final.terms.rates.real.max(initial=0) < FASTEST_GROWTH)

    def _staged(self, degrees: Sequence[int], goal: float, hints: Sequence[Terms]) -> list[Fit]:
        fits = self._extended(self._select(degrees, goal, hints))
        if self._misses(fits[-1], goal) and self.kept.sum() >= FEWEST_TO_RETRY:
            # Under noise, the kept rows may be too few to tell slow rates apart. Rates from more rows are
            # taken if they leave nothing but noise.
            longer = copy.copy(self)
            longer.kept = self.present & (self.stages < STAGES)
            trial = longer._select(degrees, goal, ())
            final = self.refine(trial.terms, self.present, self.present * self.trust)
            if self._tame(final) and not self._misses(final, goal):
                masks = (self.present & (self.stages <= stage) for stage in range(STAGES))
                return [
                    *(self.solve(trial.terms, self._trust(final.residuals, rows)) for rows in masks),
                    final,
                ]
        return fits

    def _misses(self, fit: Fit, goal: float) -> bool:
        return bool(trimmed_mean(np.linalg.norm(fit.residuals, axis=-1)[self.present]) > goal)

    def _select(self, degrees: Sequence[int], goal: float, hints: Sequence[Terms]) -> Fit:
        weights, values, found = self.kept * self.trust, self.values, []
        for _ in range(2):
            found += self._search(values, weights, degrees, goal, hints)
            score, best = min(found, key=lambda pair: pair[0])
            trust = self._trust(best.residuals, self.kept)
            if score <= goal or trust[self.kept].min() > 0.1:
                break
            # Wrong states mislead the delay embedding, so it is repeated with the fit in their place.
            weights, values, hints = trust, self.values - (1 - trust[..., None]) * best.residuals, ()
        least = min(score for score, _ in found)
        return min(
            (fit for score, fit in found if score <= max(MARGIN * least, goal)),
            key=lambda fit: (fit.terms.size, fit.terms.regime),
        )

    def _extended(self, trial: Fit) -> list[Fit]:
        fits, seen = [trial], self.kept
        for stage in range(1, STAGES + 1):
            rows = self.present & (self.stages <= stage)
            fit = self.refine(
                trial.terms, rows, np.where(seen, self._trust(trial.residuals, seen), rows * self.trust)
            )
            trial, seen = (fit, rows) if self._tame(fit) else (trial, seen)
            fits.append(trial)
        return fits

    def solve(self, terms: Terms, weights: Array) -> Fit:
        """Return the least-squares fit with these rates."""
        design = terms.at(self.times)
        coefficients = _projector(design, weights) @ self.values
        return Fit(terms, coefficients, self.values - design @ coefficients)

    def refine(self, terms: Terms, rows: Array, weights: Array) -> Fit:
        """Move the rates by Levenberg-Marquardt steps, while outlying `rows` lose their weight."""
        fit, damping, last = self.solve(terms, weights), 1e-9, math.inf
        for _ in range(NEWTON_STEPS):
            fit = self.solve(fit.terms, weights := self._trust(fit.residuals, rows))
            cost = _cost(fit, weights)
            if not (self.floor**2 < cost < math.inf) or 0.98 * last < cost < 1.02 * last:
                break
            last = cost
            if not len(terms.rates):
                continue
            gram, slope = self._normal_equations(fit, weights)
            while damping < 1e3:
                step = np.linalg.solve(gram + np.diag(damping * gram.diagonal() + 1e-300), slope)
                rates = fit.terms.rates + step[: len(terms.rates)] + 1j * step[len(terms.rates) :]
                trial = self.solve(_limited(terms._replace(rates=rates)), weights)
                if _cost(trial, weights) < cost and trial.terms.size == terms.size:
                    fit, damping = trial, damping / 100
                    break
                damping = max(100 * damping, 1e-8)
        return fit

    def _search(
        self, values: Array, weights: Array, degrees: Sequence[int], goal: float, hints: Sequence[Terms]
    ) -> list[tuple[float, Fit]]:
        def scored(fit: Fit) -> tuple[float, Fit]:
            errors = np.linalg.norm(fit.residuals, axis=-1)
            held, kept = (
                float(trimmed_mean(errors[rows])) for rows in (self.present & ~self.kept, self.kept)
            )
            error = held + KEPT_WEIGHT * kept if self._tame(fit) else math.inf
            handicap = HANDICAPS[fit.terms.regime] * TREND_HANDICAP ** (fit.terms.degree - degrees[0])
            return (error if error <= goal else handicap * error), fit

        found = []
        for terms in self._suggestions(values, degrees, hints):
            found.append(scored(self.solve(terms, weights)))
            if found[-1][0] <= goal:
                break
        # Rough rates may forecast badly although they are nearly right, which their fit then shows.
        by_fit = sorted(found, key=lambda pair: _cost(pair[1], weights) * 1.5 ** pair[1].terms.size)
        by_score = sorted(found, key=lambda pair: pair[0] * 1.05 ** pair[1].terms.size)
        shortlist = {id(fit): fit.terms for _, fit in by_score[:SHORTLIST] + by_fit[:2]}
        for terms in sorted(shortlist.values(), key=lambda terms: terms.size):
            if any(score <= goal and fit.terms.size <= terms.size for score, fit in found):
                break
            fit = self.refine(terms, self.kept, weights)
            found.append(scored(fit))
            if found[-1][0] <= MARGIN * min(score for score, _ in found):
                found += [scored(self.refine(less, self.kept, weights)) for less in self._simpler(fit)]
        return found

    def _simpler(self, fit: Fit) -> Iterator[Terms]:
        """Yield the terms without the rates that hardly show, and with those rates steady."""
        terms, noise = fit.terms, quantile(np.linalg.norm(fit.residuals, axis=-1)[self.kept])
        if not len(terms.rates):
            return
        waves = np.exp(self.times[..., None] * terms.rates) * self.kept[..., None]
        sizes = np.linalg.norm(waves, axis=1) * np.linalg.norm(_phasors(fit), axis=-1)
        visible = sizes.max(0) > noise * math.sqrt(self.kept.sum(1).max()) / 2
        if not visible.all():
            yield terms._replace(rates=terms.rates[visible])
        if terms.regime != STEADY:
            yield _limited(Terms(terms.degree, terms.rates[visible], STEADY))

    def _suggestions(self, values: Array, degrees: Sequence[int], hints: Sequence[Terms]) -> Iterator[Terms]:
        """Yield terms, roughly from simple to rich, with at most two unknowns for every three values."""
        count, breadth = int(self.kept.sum(1).min()), len(values) * values.shape[2]
        yield from (Terms(degree, np.zeros(0, complex)) for degree in degrees if degree + 2 <= count)
        yield from (hint._replace(degree=degrees[0]) for hint in hints if len(hint.rates))
        pencils = {degree: Pencil(self.times, values, self.kept, degree) for degree in degrees[:2]}
        for order in ORDERS:
            for degree, pencil in pencils.items():
                unknowns = degree + 1 + order + order / breadth
                if order > pencil.most or 1.5 * unknowns > count or (degree > degrees[0] and order > 6):
                    continue
                rates = pencil.rates(order)
                if rates.imag.all():
                    yield _limited(Terms(degree, rates, STEADY))
                yield _limited(Terms(degree, rates, FADING))
                if self.may_grow and (rates.real > 0.05).any():
                    yield _limited(Terms(degree, rates, GROWING))

    def _tame(self, fit: Fit) -> bool:
        """Return whether the terms stay below the Nyquist rate, hardly cancel, and hold on rows without weight."""
        if (fit.terms.rates.imag * quantile(np.diff(self.times)[self.present[:, 1:]], 0.5) > math.pi).any():
            return False
        size, extent = abs(self.values).max() + self.floor, self.extent + self.floor
        return bool(
            abs(fit.coefficients).max() <= CANCELLATION * size
            and abs(fit.residuals[self.kept]).max() <= 2 * extent
        )

    def _trust(self, residuals: Array, rows: Array) -> Array:
        sizes = np.linalg.norm(residuals, axis=-1)
        return np.asarray(rows / (1 + (sizes / (TRUST * quantile(sizes[rows], 0.6) + self.floor)) ** 4))

    def _normal_equations(self, fit: Fit, weights: Array) -> tuple[Array, Array]:
        """Return Kaufman's Gauss-Newton system for the rates' real parts, and then their imaginary parts."""
        terms, root = fit.terms, np.sqrt(weights)[..., None]
        design, slopes = (
            terms.at(self.times),
            self.times[..., None] * np.exp(self.times[..., None] * terms.rates),
        )
        slopes = root * (slopes - design @ (_projector(design, weights) @ slopes))
        # The column for a rate is Re(slope ⊗ phasor), so its inner products factor into rows and channels.
        slopes, phasors = np.concatenate([slopes, 1j * slopes], -1), np.tile(_phasors(fit), (1, 2, 1))
        gram = (slopes.mT @ slopes) * (phasors @ phasors.mT) + (slopes.mT @ slopes.conj()) * (
            phasors @ phasors.mT.conj()
        )
        slope = ((slopes.mT @ (root * fit.residuals)) * phasors).real.sum((0, 2))
        free = np.concatenate([np.full(len(terms.rates), terms.regime != STEADY), terms.rates.imag != 0])
        if terms.regime == FADING:  # A rate that presses against its limit stays there.
            free[: len(terms.rates)] = (terms.rates.real < 0) | (slope[: len(terms.rates)] < 0)
        return gram.real.sum(0) / 2 * np.outer(free, free) + np.diag(~free), slope * free


def _limited(terms: Terms) -> Terms:
    """Return the terms with their rates moved into the range of their regime."""
    ceiling, floor = FASTEST_GROWTH * (terms.regime == GROWING), -FASTEST_DECAY * (terms.regime != STEADY)
    rates = terms.rates.real.clip(floor, ceiling) + 1j * abs(terms.rates.imag)
    return terms._replace(rates=np.unique(rates[rates.imag != 0] if terms.regime == STEADY else rates))


def _projector(design: Array, weights: Array) -> Array:
    """Return the maps `(run, size, row)` from values to coefficients. They stay finite where terms coincide."""
    root, size = np.sqrt(weights)[..., None], design.shape[-1]
    norms = np.linalg.norm(root * design, axis=1, keepdims=True) + 1e-300
    guard = np.broadcast_to(1e-11 * np.eye(size), (len(design), size, size))
    q, r = np.linalg.qr(np.concatenate([root * design / norms, guard], 1))
    return np.asarray(np.linalg.inv(r) @ (q[:, :-size] * root).mT / norms.mT)


def _phasors(fit: Fit) -> Array:
    """Return the complex `c`, `(run, rate, channel)`, with which each rate adds `Re(c e^(λt))`."""
    real, imaginary = np.split(fit.coefficients[:, fit.terms.degree + 1 :], [len(fit.terms.rates)], 1)
    phasors = real.astype(complex)
    phasors[:, fit.terms.rates.imag != 0] -= 1j * imaginary
    return phasors


def _cost(fit: Fit, weights: Array) -> float:
    return float((weights * np.square(fit.residuals).sum(-1)).sum() / weights.sum())
