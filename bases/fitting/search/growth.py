"""Building a fit one mode or one frame at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from equirom.bases.fitting.fit import Fit
from equirom.bases.fitting.frame import Frame
from equirom.bases.fitting.problem import Problem
from equirom.bases.fitting.refine import best_modes, refine
from equirom.bases.fitting.search.sketching import SEARCH_TOLERANCE
from equirom.bases.fitting.search.tracking import track
from equirom.groups.low_rank import rough_svd
from equirom.groups.tensors import chunks, energy

LOOKAHEAD = 3  # A candidate path is judged by this many of its modes.
STRONG = 0.15  # A new frame starts with every mode that holds this share of the residual.
FRAME_MARGIN = 1.3  # A new frame must gain this much more than a new mode, which is cheaper.
LARGE = 12  # A fit with more modes approximates rather than explains: new poses gain it little.
NEGLIGIBLE = 1e-10  # A residual this small has nothing to track.

Linker = Callable[[Problem, Tensor, Sequence[Tensor]], Tensor]


@dataclass(frozen=True)
class Plan:
    """What size of fit is wanted: these `ranks`, or else the least that meets `tolerance`."""

    ranks: Sequence[int] | None
    tolerance: float = 0.0
    max_size: int = 0
    new_frames: bool = True

    @property
    def sketch_tolerance(self) -> float:
        """The share of the data's norm that the search may ignore."""
        return min(SEARCH_TOLERANCE, self.tolerance / 3) if self.ranks is None else SEARCH_TOLERANCE

    def admits(self, ranks: Sequence[int], problem: Problem) -> bool:
        """Return whether a fit with these ranks is the wanted one or can grow into it."""
        if self.ranks is None:
            return latent_size(ranks, problem) <= self.max_size and sum(ranks) <= min(problem.data.shape)
        # Only given poses say which frame is to have which rank.
        have, want = (sorted(r, reverse=True) if self.new_frames else r for r in (ranks, self.ranks))
        return len(have) <= len(want) and all(a <= b for a, b in zip(have, want, strict=False))


def latent_size(ranks: Sequence[int], problem: Problem) -> int:
    """Return the number of amplitudes and pose coordinates in one snapshot."""
    return sum(ranks) + len(ranks) * len(problem.group.identity())


def noise_ceiling(fit: Fit) -> float:
    """Return the most energy that one mode can take from a residual of white noise (Marchenko-Pastur)."""
    count, size = fit.residual.shape
    return 1.3 * min(fit.problem.noise, fit.loss / (count * size)) * (math.sqrt(count) + math.sqrt(size)) ** 2


def frame_along(problem: Problem, path: Tensor, fields: Tensor, rank: int) -> Frame:
    """Return the frame on `path` with the leading modes of `fields`."""
    seen = problem.action.at(path).adjoint(fields)
    amplitudes = rough_svd(seen, rank)[0]
    return Frame(path, amplitudes, amplitudes.mH @ seen)


def widened(fit: Fit, k: int, extra: int = 1) -> Fit:
    """Return the fit with more modes in frame `k`, taken from the residual."""
    old = fit.frames[k]
    new = frame_along(fit.problem, old.poses, fit.residual, extra)
    wide = Frame(old.poses, torch.cat([old.amplitudes, new.amplitudes], 1), torch.cat([old.modes, new.modes]))
    return Fit(fit.problem, [*fit.frames[:k], wide, *fit.frames[k + 1 :]], fit.motions)


def gains_along(problem: Problem, paths: Tensor, fields: Tensor, rank: int) -> Tensor:
    """Return the energies `(path, rank)` of the leading modes of `fields`, seen from `(time, path, p)`."""
    batches = (paths[:, part].transpose(0, 1) for part in chunks(paths.shape[1], fields.numel()))
    return torch.cat([rough_svd(problem.action.at(batch).adjoint(fields), rank)[1] for batch in batches])


def merits(problem: Problem, paths: Tensor, gains: Tensor) -> Tensor:
    """Rate paths by the energy of a few modes. Hopping between structures gains some, so bends cost some."""
    merit: Tensor = torch.linalg.vector_norm(gains, 1.5, dim=1) * (1 + problem.roughness(paths)) ** -0.02
    return merit


def candidate_paths(problem: Problem, fields: Tensor, link: Linker, attempt: int) -> Tensor:
    """Return the standing path, and paths that structures in `fields` may follow, `(time, path, p)`."""
    # A snapshot is a template for whatever it shows. Other attempts take other snapshots.
    centres = (torch.tensor([[0.3], [0.75]]) + 0.381 * attempt) % 1
    nearness = (
        -((torch.linspace(0, 1, len(fields)) - centres) / (0.1 if problem.action.decouples else 0.4)).square()
    ).exp()
    strengths = problem.action.clarity(fields)
    samples = fields[(strengths * nearness.to(strengths)).argmax(1)]
    found = link(problem, fields, [*problem.action.detectors(fields), *problem.action.excerpts(samples)])
    return torch.cat([problem.standing()[:, None], found], dim=1)


def polish(fit: Fit, frames: Sequence[Frame], iterations: int = 3) -> Fit:
    """Return a quickly refined fit from `frames`, a variation of `fit`."""
    return refine(best_modes(fit.problem, frames, fit.ridge), iterations, 0.03)


def grow(fit: Fit, plan: Plan, link: Linker = track, attempt: int = 0, most: int = -1) -> Fit:
    """Add whichever mode or frame gains most, until the plan is met, or `most` have been added."""
    problem, pool = fit.problem, None
    while most and (plan.ranks is not None or not fit.frames or fit.error > plan.tolerance):
        ranks, most = fit.ranks, most - 1
        roomy = [k for k, r in enumerate(ranks) if plan.admits([*ranks[:k], r + 1, *ranks[k + 1 :]], problem)]
        depth = sum(plan.new_frames and plan.admits([*ranks, r + 1], problem) for r in range(LOOKAHEAD))
        depth *= plan.ranks is not None or sum(ranks) <= LARGE
        if not (roomy or depth):
            break
        mode_gain, k, new = 0.0, 0, None
        if roomy:
            gains = gains_along(problem, fit.paths[:, roomy], fit.residual, 1)
            mode_gain, k = float(gains.max()), roomy[int(gains.argmax())]
        if depth and (not roomy or FRAME_MARGIN * mode_gain < 0.7 * fit.loss):
            if fit.error < NEGLIGIBLE:
                pool = problem.standing()[:, None]
            elif pool is None:
                pool = candidate_paths(problem, fit.residual, link, attempt)
            new = _new_frame(fit, pool, depth)
        frame_gain = 0.0 if new is None else float(energy(new.modes[0])) / FRAME_MARGIN
        if plan.ranks is None and ranks and max(mode_gain, frame_gain) <= noise_ceiling(fit):
            break
        if new is None or (roomy and mode_gain >= frame_gain):
            fit = polish(fit, widened(fit, k).frames, 2 if sum(ranks) < LARGE else int(sum(ranks) % 4 == 0))
        else:
            fit, pool = polish(fit, [*fit.frames, new], 2), None
    return fit


def _new_frame(fit: Fit, pool: Tensor, depth: int) -> Frame:
    """Return the frame that explains the residual best, on one of the paths in `pool`."""
    gains = gains_along(fit.problem, pool, fit.residual, depth)
    merit = merits(fit.problem, pool, gains)
    best = int((merit >= (1 - 1e-6) * merit.max()).nonzero()[0])  # The standing path wins ties.
    rank = max(1, int((gains[best] > STRONG * fit.loss).sum()))
    return frame_along(fit.problem, pool[:, best], fit.residual, rank)
