"""Linear dynamics with a memory: the amplitudes and the developed paths are sums of exponentials.

The state is their coefficients, most of which one row does not show. A forecast takes them from the moment
of the training data that looks most like the given rows, and corrects them as far as those rows demand.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from equirom.bases.state import State
from equirom.groups.base import Group
from equirom.roms.conditions import Start
from equirom.roms.learned.coordinates import Operators, as_operators, finish, frame_columns, history
from equirom.roms.learned.linear.exponentials import Fit, Series, Terms
from equirom.roms.learned.linear.flow import OUTLIER, Array, flow, quantile
from equirom.roms.learned.linear.poses import SUBSTEPS, commutes, follow
from equirom.roms.learned.record import Record

AMPLITUDE_TRENDS, PATH_TRENDS = (0, 1, 2), (1, 2, 3, 4)
HISTORY, GLANCE = 128, 4  # The most rows that a start is fitted to, and that choose its look-alike.
MOMENTS, ENSEMBLE = 4096, 96  # Training states among which look-alikes are sought, and that span corrections.
FADING_RATE = 1.0  # Per training span.
ZOOM = 32  # The factor by which each further look narrows a moment down.
LEVEL, NOVELTY = 0.1, 0.03  # The expected change of a signal's level, and of its other coefficients.
PRECISION = 1e-7  # No row is trusted further, so that its round-off is not taken for a change of state.
DOUBT = 0.4  # The evidence, in nats, that it takes to assume ten times the training noise.


class DelayFit(NamedTuple):
    """The operators, and the errors `(march, lead, signal)` of fits to no more than each march's past."""

    operators: Operators
    errors: Array

    @property
    def genuine(self) -> bool:
        """Whether the signals look like a linear system's. Many fading rates only imitate a nonlinear one."""
        fading = int((self.operators["rates"][:, 0].abs() > FADING_RATE).sum())
        return fading <= max(2, self.operators["whiten"].shape[1])


def fit_delays(record: Record, goal: float, bar: float) -> DelayFit | None:
    """Fit the amplitudes, and each frame's path, with rates of their own.

    An error of `goal` is good enough, and None means that the error would pass `bar`.
    """
    line, n, targets = record.line, len(record.spreads), record.line.marches.rows[:, 1:]
    blocks = [slice(0, n), *(slice(n + c.start, n + c.stop) for c in frame_columns(record.groups))]
    blocks = [block for block in blocks if block.stop > block.start]
    origins = record.signals[line.first] * (np.arange(record.signals.shape[1]) >= n)
    trials: list[Array] = []
    fits: list[Fit] = []
    for block in blocks:
        # The metric makes the channels comparable. Its weakest directions are lifted, to be undone later.
        axes, sizes, _ = np.linalg.svd(record.metric[block, block])
        sizes = np.maximum(sizes, 1e-7 * sizes[0]) if sizes[0] else np.ones_like(sizes)
        forth, back = axes * sizes, axes.T / sizes[:, None]
        series = Series(
            line.times, (record.signals - origins)[:, block] @ forth, line.stages, record.trust, record.runs
        )
        noise = np.linalg.norm(np.maximum(record.noise, record.doubt / 10)[block, None] * forth)
        degrees = AMPLITUDE_TRENDS if block.stop <= n else PATH_TRENDS
        *earlier, fit = series.choose(
            degrees, max(1.2 * float(noise), goal / 30), [f.terms for f in fits[:1]]
        )
        errors = np.stack([trial.residuals[series.present] for trial in earlier]) @ back
        errors += (record.smooth.values - record.signals)[:, block]
        trials.append(errors[(line.stages[targets[:, :1]] - 1).clip(0), targets])
        if line.marches.score(np.linalg.norm(trials[-1] @ forth, axis=-1)) > bar:
            return None
        fits.append(Fit(fit.terms, fit.coefficients @ back, fit.residuals[series.present] @ back))
    coefficients = np.stack([block_diag(*own) for own in zip(*(f.coefficients for f in fits), strict=True)])
    learned = {
        "coefficients": coefficients,
        "noise": quantile(abs(np.hstack([fit.residuals for fit in fits])).T),
        "began": [float(state.times[0]) for state in record.states],
        "lasted": [line.times[rows[-1]] for rows in record.runs],
        "blocks": [(f.terms.degree, len(f.terms.rates), f.coefficients.shape[2]) for f in fits],
        "rates": np.concatenate([np.stack([f.terms.rates.real, f.terms.rates.imag], 1) for f in fits]),
    }
    return DelayFit(record.operators(n) | as_operators(learned), np.concatenate(trials, -1))


class Recurrence:
    """The fitted terms, and what the training data shows of their coefficients `(term, signal)`."""

    def __init__(self, op: Operators) -> None:
        self.op, self.n = op, op["whiten"].shape[1]
        self.coefficients, self.lasted = op["coefficients"].numpy(), op["lasted"].numpy()
        degrees, counts, widths = op["blocks"].long().T.tolist()
        rates = torch.complex(*op["rates"].T).split(counts)
        self.terms = [Terms(degree, own.numpy()) for degree, own in zip(degrees, rates, strict=True)]
        sizes = [terms.size for terms in self.terms]
        self.generator = block_diag(*(terms.generator() for terms in self.terms))
        rows, columns = (np.split(np.arange(sum(s)), np.cumsum(s)[:-1]) for s in (sizes, widths))
        self.blocks = list(zip(rows, columns, strict=True))
        self.weights = op["weights"].numpy()
        self.noise = np.maximum(op["noise"].numpy(), PRECISION / self.weights)

    def at(self, times: Array) -> Array:
        """Return the values of all terms, `(..., term)`."""
        return np.concatenate([terms.at(times) for terms in self.terms], -1)

    def shifted(self, runs: Array, times: Array) -> Array:
        """Return the coefficients of training runs with time counted from `times`, and the paths from 0."""
        rows = self.coefficients[runs].transpose(0, 2, 1)
        moved = flow(self.generator.T, rows.reshape(-1, rows.shape[2]), times.repeat(rows.shape[1]))
        coefficients = moved.reshape(rows.shape).transpose(0, 2, 1)
        for terms, signals in self.blocks[bool(self.n) :]:
            origins = self.at(np.zeros(())) @ coefficients[..., signals]
            coefficients[:, terms[0], signals] -= origins
        return coefficients

    def moments(self, count: int) -> tuple[Array, Array]:
        """Return the runs and times of about `count` training states, spread without a period."""
        shares = np.arange(math.ceil(count / len(self.lasted))) * (math.sqrt(5) - 1) / 2 % 1
        return np.arange(len(self.lasted)).repeat(len(shares)), np.outer(self.lasted, shares).ravel()

    def reach(self) -> float:
        """Return how far amplitudes stray within four spans, in units of their training range."""
        runs, times = self.moments(ENSEMBLE)
        values = np.stack([self.at(times), self.at(self.lasted[runs] + 4 * times)])[:, :, None]
        y = (values @ self.coefficients[runs][..., : self.n] * self.weights[: self.n])[:, :, 0]
        ranges = np.linalg.norm(y, axis=-1).max(1)
        return float(np.nan_to_num(ranges[1] / (ranges[0] + 1e-300), nan=np.inf))

    def look_alike(self, time: float, leads: Array, seen: Array) -> tuple[int, float]:
        """Return the run and the time at which training comes nearest to `seen`, whose first lead is 0.

        The time of the start itself wins if it is about as near, so that a forecast can be resumed.
        """
        count = len(self.lasted)
        same = (time - self.op["began"].numpy()) / float(self.op["span"])
        times = np.column_stack([same, self.moments(MOMENTS)[1].reshape(count, -1)])
        ahead = flow(
            self.generator,
            np.tile(np.eye(len(self.generator)), (len(leads), 1)),
            leads.repeat(len(self.generator)),
        )
        maps = ahead.reshape(len(leads), -1, len(self.generator)) @ self.coefficients[:, None]

        def misfits(times: Array, maps: Array) -> Array:
            signals = self.at(times)[:, None] @ maps
            signals[..., self.n :] -= signals[:, :1, :, self.n :].copy()
            sizes = np.linalg.norm((signals - seen[:, None]) * self.weights, axis=(1, 3))
            return np.where(np.isnan(sizes), np.inf, sizes)

        found = misfits(times, maps)
        run, column = np.unravel_index(found.argmin(), found.shape)
        moment, least = times[run, column], found.min()
        for width in 2 * self.lasted.sum() / MOMENTS / ZOOM ** np.arange(2.0):
            nearby = moment + width * np.arange(-ZOOM, ZOOM + 1)[None] / ZOOM
            closer = misfits(nearby, maps[[run]])[0]
            moment, least = nearby[0, closer.argmin()], closer.min()
        if found[:, 0].min() <= 2 * least + 3 * math.sqrt(len(leads)) * np.linalg.norm(
            self.noise * self.weights
        ):
            run = found[:, 0].argmin()
            moment = same[run]
        return int(run), float(moment)

    def corrections(self, leads: Array, misfit: Tensor, ensemble: Array) -> Tensor:
        """Return the change of coefficients that explains `misfit`, `(row, signal)`, and is least surprising.

        The changes that training shows come first. What they leave is fitted signal by signal.
        """
        design, trust, units = self.at(leads), np.ones((len(leads), 1)), torch.from_numpy(self.noise)
        levels = np.zeros((len(self.noise), *ensemble.shape[1:]))
        for terms, signals in self.blocks:
            levels[signals, terms[0], signals] = LEVEL / self.weights[signals]
        usual = np.concatenate([ensemble, levels])
        for last in (len(leads) <= GLANCE, True):
            columns = ((design @ usual) * trust / self.noise).reshape(len(usual), -1).T
            shares = _shrunk(
                columns, (misfit * torch.from_numpy(trust) / units).reshape(-1, 1), len(leads) == 1
            )
            change: Tensor = torch.tensordot(shares[:, 0], torch.from_numpy(usual), 1)
            rest = misfit - torch.from_numpy(design) @ change
            sizes = np.sqrt(np.square(rest.numpy(force=True) / self.noise).mean(1, keepdims=True))
            if last:
                break
            trust = 1 / (1 + (sizes / (OUTLIER * max(float(quantile(sizes[:, 0], 0.5)), 1))) ** 2)
        if len(leads) > 1:
            for terms, signals in self.blocks:
                scale = self.weights[signals]
                noise = math.sqrt(np.square(self.noise[signals] * scale).mean())
                target = rest[:, signals] * torch.from_numpy(trust * scale / noise)
                novel = NOVELTY * _shrunk(design[:, terms] * trust * (NOVELTY / noise), target)
                places = torch.from_numpy(terms)[:, None], torch.from_numpy(signals)
                change = change.index_put(places, novel / torch.from_numpy(scale), accumulate=True)
        return change


@np.errstate(all="ignore")  # Overflow is reported with its time.
def advance_delays(
    op: Operators, groups: Sequence[Group], starts: Sequence[Start], times: Tensor
) -> list[State]:
    """Return the forecasts, in closed form."""
    system = Recurrence(op)
    ensemble = system.shifted(*system.moments(ENSEMBLE))
    spread = (ensemble - ensemble.mean(0)).reshape(len(ensemble), -1) / math.sqrt(len(ensemble))
    mixes, sizes, _ = np.linalg.svd(spread * np.tile(system.weights, ensemble.shape[1]), full_matrices=False)
    ensemble = (mixes[:, sizes > 1e-10 * sizes[0]].T @ spread).reshape(-1, *ensemble.shape[1:])
    return [_forecast(system, ensemble, groups, start, times, row) for row, start in enumerate(starts)]


def _forecast(
    system: Recurrence, ensemble: Array, groups: Sequence[Group], start: Start, times: Tensor, row: int
) -> State:
    op, n = system.op, system.n
    leads, seen = history(op, groups, start)
    if len(leads) > HISTORY:  # Ever sparser rows have no period behind which a rate could hide.
        rows = np.unique((np.linspace(0, 1, HISTORY) ** 2 * (len(leads) - 1)).astype(int))
        leads, seen = leads[rows], seen[rows]
    glance = np.linspace(0, min(len(leads) - 1, 3 * GLANCE), min(len(leads), GLANCE)).astype(int)
    run, moment = system.look_alike(float(start.state.times), leads[glance], seen.numpy(force=True)[glance])

    def trained(leads: Array) -> Tensor:
        signals = system.at(moment + np.append(0, leads)) @ system.coefficients[run]
        return torch.from_numpy(signals[1:] - signals[0] * (np.arange(signals.shape[1]) >= n))

    change = system.corrections(leads, seen - trained(leads), ensemble)

    def fitted(leads: Array) -> Tensor:
        return trained(leads) + torch.from_numpy(system.at(leads)) @ change

    # The forecast leaves from the given row, and sheds that row's noise within a step.
    noise = seen[0] - fitted(np.zeros(1))[0]

    def signals(leads: Array, columns: slice) -> Tensor:
        fading = np.exp(-((2 * leads / float(op["step"])) ** 2))
        return (fitted(leads) + noise * torch.from_numpy(fading)[:, None])[:, columns]

    durations = ((times - start.state.times) / op["span"]).numpy()
    ahead, motions = signals(durations, slice(None)), []
    for group, columns in zip(groups, frame_columns(groups), strict=True):
        lie, own = group.continuous, slice(n + columns.start, n + columns.stop)
        if commutes(lie):
            motions.append(lie.exp(ahead[:, own]))
        else:
            step = float(op["step"]) / SUBSTEPS
            motions.append(follow(lie, partial(signals, columns=own), durations, step))
    return finish(op, groups, start.state, ahead[:, :n] - seen[0, :n], motions, times, row)


def _shrunk(design: Array, target: Tensor, sure: bool = False) -> Tensor:
    """Return the posterior mean of `w` in `target ≈ design @ w`, for `w` and noise of about unit size.

    Both sizes are adjusted to the evidence, so rows that fit no training state cannot cause wild weights.
    A single row is no evidence, so it is taken as `sure`.
    """
    left, values, right = np.linalg.svd(np.nan_to_num(design, posinf=0, neginf=0), full_matrices=False)
    plain = target.numpy(force=True)
    inside = left.T @ plain
    outside, spare = np.square(plain - left @ inside).sum(), plain.size - inside.size
    decades = np.arange(0, 0.1 if sure else 8, 0.5)[:, None]
    noise, prior = np.broadcast_arrays(100.0**decades, 100.0 ** np.arange(0 if sure else -6, 3))
    variances = noise[..., None] + prior[..., None] * values**2
    surprise = (np.square(inside).sum(1) / variances + plain.shape[1] * np.log(variances)).sum(-1)
    surprise += outside / noise + spare * np.log(noise) + 2 * DOUBT * decades + 2 * np.log(prior).clip(0)
    best = np.unravel_index(surprise.argmin(), surprise.shape)
    gains = prior[best] * values / variances[best] * (values > 1e-10 * values[0])
    return torch.from_numpy(right.T * gains) @ (torch.from_numpy(left.T) @ target)
