"""Which variables and features a vector field has, and their scales on the training data."""

import itertools
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from equirom.roms.learned.coordinates import Operators, as_operators, frame_columns
from equirom.roms.learned.linear.affine import AffineFit
from equirom.roms.learned.linear.flow import Array
from equirom.roms.learned.nonlinear.field import Field
from equirom.roms.learned.record import Record
from equirom.roms.learned.smoothing import DEGREE, STENCIL, around, local_weights

MEMORY_SHARE = 1e-2  # Rates that vary by less than this share of the liveliest are no part of the state.
BUMPS = 20  # Per pair of frames.
RING = 0.7  # A coordinate that covers this share of its period enters as a sine and a cosine.
DEGREE_PENALTY = 4.0  # The factor by which each further degree is held back.
PRODUCT_VARIABLES = 20  # Only this many leading variables enter products.


class Structure(NamedTuple):
    """One candidate for the form of a vector field.

    Attributes
    ----------
    rank, degree
        The number of amplitude directions, and the polynomial's degree in the state.
    memory
        Whether the rates of amplitudes and paths are part of the state.
    coupling
        0 for none, 1 for relative poses in the polynomial, 2 for bumps of them as well.
    mixing
        The degree of the state in the terms that parameters and inputs multiply. At 2, they also multiply
        each other.
    """

    rank: int
    degree: int = 1
    memory: bool = False
    coupling: int = 0
    mixing: int = 0


class Blueprint:
    """Turns structures into operators, from what they all share: the record, and its affine fit."""

    def __init__(self, record: Record, affine: AffineFit) -> None:
        self.record, self.affine = record, affine
        self.affine_rank = int(np.flatnonzero(np.append(True, affine.generator[:, :-1].any(0)))[-1])

    @cached_property
    def slopes(self) -> tuple[Array, Array]:
        """The signals' rates on each row: from the rows around it, and as a forecast must, from those before."""
        width, degree = self.stencil
        estimates = []
        for before in (width // 2, width - 1):
            rows, times = around(self.record.runs, width, before), self.record.line.times
            weights = local_weights(times[rows] - times[:, None], degree)[1]
            estimates.append(np.einsum("rw,rwc->rc", weights, self.record.signals[rows]))
        return estimates[0], estimates[1]

    def columns(self, rank: int) -> Array:
        """Return the signals that a field of this rank models."""
        return np.delete(np.arange(self.record.signals.shape[1]), slice(rank, len(self.record.spreads)))

    def build(self, structure: Structure) -> tuple[Field, Tensor]:
        """Return a field that lacks only its coefficients, and the prior size of each of those."""
        record, used = self.record, self.columns(structure.rank)
        mean, axes, liveliness = np.zeros(len(used)), np.zeros((len(used), 0)), np.zeros(0)
        if structure.memory:
            slopes, metric = self.slopes[0][:, used], record.metric[np.ix_(used, used)]
            mean = slopes.mean(0)
            _, sizes, turn = np.linalg.svd(
                (slopes - mean) @ metric / math.sqrt(len(slopes)), full_matrices=False
            )
            live = sizes > max(MEMORY_SHARE * sizes.max(initial=0), 2 * self._slope_noise(used), 1e-9)
            axes, liveliness = metric @ turn[live].T / sizes[live], sizes[live] / sizes[:1]
        described = {
            "memory_mean": mean,
            "memory_axes": axes,
            "stencil": self.stencil,
            "condition_means": self.record.condition_rows.mean(0),
            "condition_axes": np.eye(len(self.record.varying))[:, self.record.varying]
            / self.record.condition_rows.std(0)[self.record.varying],
        } | (self._coupling if structure.coupling else _UNCOUPLED)
        coupled = len(described["rings"]) + int(np.sum(described["rings"]))
        shares = [record.spreads[: structure.rank] / record.spreads[:1], liveliness, np.ones(coupled)]
        sizes = np.sqrt(np.concatenate([[1.0], *shares, np.ones(self.record.varying.sum())]))
        monomials = self._monomials(structure, sizes[: len(sizes) - self.record.varying.sum()])
        described |= {"monomials": monomials, "bumps": np.zeros((0, 0)), "reaches": np.zeros((0, 0))}
        field = Field(record.operators(structure.rank) | as_operators(described), record.groups)
        priors = sizes[monomials].prod(1) / DEGREE_PENALTY ** np.count_nonzero(monomials, axis=1)
        if structure.coupling > 1:
            field.op |= self._bumps(field, len(sizes))
            priors = np.append(priors, np.full(len(field.op["bumps"]), 1 / DEGREE_PENALTY))
        return field, torch.from_numpy(priors)

    def centre(self, structure: Structure, shape: tuple[int, int]) -> Tensor:
        """Return the coefficients toward which the ridge pulls: the affine fit's, if the state holds its state."""
        centre, fit, rank = np.zeros(shape), self.affine, structure.rank
        if rank >= self.affine_rank and not structure.memory and not self.record.varying.any():
            shared = min(rank, len(fit.generator) - 1)
            rows = [-1, *range(shared)]
            centre[: shared + 1, :shared], centre[: shared + 1, rank:] = (
                fit.generator[rows, :shared],
                fit.velocities[rows],
            )
        return torch.from_numpy(centre * (self.record.line.span / float(fit.operators["span"])))

    def _slope_noise(self, used: Array) -> float:
        """Return the largest error that noise causes in the rate of any of these signals."""
        (width, degree), record = self.stencil, self.record
        gain = np.linalg.norm(
            local_weights((np.arange(width) - width // 2) * record.line.steps.mean(), degree)[1]
        )
        return float(gain * (record.noise * np.linalg.norm(record.metric, axis=1))[used].max(initial=0))

    def _monomials(self, structure: Structure, sizes: Array) -> Array:
        """Return the variables that each product multiplies, `(product, factor)`. Variable 0 is the constant."""
        state = range(1, len(sizes))
        leading = sorted(np.argsort(-sizes[1:], kind="stable")[:PRODUCT_VARIABLES] + 1)
        given = range(len(sizes), len(sizes) + self.record.varying.sum())

        def products(degree: int) -> list[tuple[int, ...]]:
            pools = [state if d == 1 else leading for d in range(degree + 1)]
            return [
                p for d, pool in enumerate(pools) for p in itertools.combinations_with_replacement(pool, d)
            ]

        terms = products(structure.degree)
        terms += [(c, *p) for c in given for p in products(min(structure.mixing, structure.degree))]
        if structure.mixing > 1:
            # A square needs four values of its condition: three to fit it, and one to tell.
            counts = dict(
                zip(
                    given,
                    (len(np.unique(c)) for c in self.record.condition_rows.T[self.record.varying]),
                    strict=True,
                )
            )
            both = itertools.combinations_with_replacement(given, 2)
            terms += [(c, d, *p) for c, d in both if c != d or counts[c] > 3 for p in products(1)]
        width = max(1, *map(len, terms))
        return np.array([(*term, *[0] * (width - len(term))) for term in terms])

    @cached_property
    def _coupling(self) -> dict[str, Array]:
        """The centre, unit and angular frequency of each coordinate of the relative poses."""
        record, columns, parts = self.record, frame_columns(self.record.groups), []
        for k, j in self.record.pairs:
            group = record.groups[k].continuous
            relative = group.between(record.poses[k], record.poses[j])
            identity = group.identity().double()
            turned = identity + math.tau * torch.eye(len(identity), dtype=torch.float64)
            periods = math.tau * (group.log(turned).norm(dim=1) < 1e-9).double().numpy()
            if len(identity) == group.dim:
                lengths = np.maximum(record.periods[columns[k]], record.periods[columns[j]])
                periods = np.where(lengths > 0, lengths, periods)
            values = relative.numpy()
            turns = math.tau / np.where(periods > 0, periods, np.inf)
            circular = np.angle(np.exp(1j * turns * values).mean(0)) / np.where(turns > 0, turns, 1)
            centres = np.where(turns > 0, circular, values.mean(0))
            offsets = values - centres - periods * np.round((values - centres) * turns / math.tau)
            rings = np.ptp(offsets, axis=0) * turns > RING * math.tau
            # A coordinate that only jitters must not be blown up to the size of those that vary.
            floor = 1e-2 * offsets.std(0).max() + 1e-3 / record.metric[len(record.spreads) :][columns[k]].max(
                initial=1e-300
            )
            parts.append((centres, np.maximum(offsets.std(0), floor), turns, rings))
        names = ("centres", "units", "turns", "rings")
        joined = {
            name: np.concatenate(part) for name, part in zip(names, zip(*parts, strict=True), strict=True)
        }
        return joined | {"pairs": np.array(self.record.pairs)}

    def _bumps(self, field: Field, count: int) -> Operators:
        """Return Gaussians that cover each pair's relative poses, placed by farthest-point sampling."""
        embedded = field.embedded(field.relative(self.record.poses)).numpy()
        owners = np.arange(len(self.record.pairs)).repeat(
            [self.record.poses[k].shape[1] for k, _ in self.record.pairs]
        )
        owners = np.append(owners, owners[field.op["rings"].bool().numpy()])
        bumps, reaches = np.zeros((2, len(self.record.pairs), BUMPS, count))
        for pair in range(len(self.record.pairs)):
            points, chosen = embedded[:, owners == pair], [0]
            distances = np.linalg.norm(points - points[0], axis=1)
            while len(chosen) < BUMPS:
                chosen.append(int(distances.argmax()))
                distances = np.minimum(distances, np.linalg.norm(points - points[chosen[-1]], axis=1))
            places = 1 + field.size + np.flatnonzero(owners == pair)
            bumps[pair][:, places], reaches[pair][:, places] = (
                points[chosen],
                (3 * distances.max() + 0.05) ** -2,
            )
        return as_operators({"bumps": bumps.reshape(-1, count), "reaches": reaches.reshape(-1, count)})

    @cached_property
    def stencil(self) -> tuple[int, int]:
        """The width and degree of the local polynomials that give rates: those that the liveliest signal follows."""
        record = self.record
        changes = np.diff(record.smooth.values, axis=0)[record.line.pairs].std(0) * np.linalg.norm(
            record.metric, axis=1
        )
        if width := int(record.smooth.widths[changes.argmax()]):
            return width, DEGREE
        width = min(STENCIL, *map(len, record.runs))
        return width, width - 1


_UNCOUPLED = {"pairs": np.zeros((0, 2))} | dict.fromkeys(("centres", "units", "turns", "rings"), np.zeros(0))
