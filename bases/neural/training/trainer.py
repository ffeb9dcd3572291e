"""The training loop: add units, take second-order steps, and keep what earns its parameters."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from torch import Tensor

from equirom.bases.neural.samples import Chance, Samples
from equirom.bases.neural.training.descent import Descent
from equirom.bases.neural.training.growth import grown
from equirom.bases.neural.training.scene import Scene
from equirom.bases.neural.training.search import Finder
from equirom.bases.neural.training.smoothing import smooth_functions, smoothed, steadied
from equirom.bases.neural.training.spins import spun
from equirom.bases.neural.training.start import Start

GROWTH = 0.4  # A round adds this share of units.
STEPS = 10
SLOW = 0.04  # Two steps that each gain less than this share of the loss end a round.
STALLED = 0.85  # A round has stalled if it leaves this share of the loss,
DEAR = 500  # and is asked for twice the gain at this many parameters.
MOST_PARAMETERS = 2000  # The cost of a step grows with their square.
SAMPLES_PER_PARAMETER, LEAST_SAMPLES = 16, 3000
INDEPENDENT = 2000  # What a network misses is no noise, so no more samples than this count as evidence.
PRIOR = 4.0  # The precision of an output weight, for fields and amplitudes of size 1.
ASTRAY, MOST_ASTRAY = (
    8.0,
    16,
)  # Snapshots with this many times the median relative loss are searched for again.
FIRST_UNITS, MOST_TIED = (
    4,
    1000,
)  # Units in time of tied states, and the most coefficients that they may have.
TRIAL_ROUNDS = 3
ROUGH = math.log(4)  # Rough states must halve the error of smooth ones: a symmetric frame may jump in them.


@dataclass(frozen=True)
class Course:
    """Where one way of training has got to.

    Attributes
    ----------
    freedom
        The number of units in time of which the states' steps are sums. 0 holds them, and infinity frees them.
    anchored
        Whether the first poses stay where they are.
    handicap
        What is added to the score.
    score, evidence
        Schwarz's criterion, which is lower for a better scene, and the number of samples that it counts.
    stalls
        The number of rounds in a row that have gained little.
    """

    scene: Scene
    freedom: float
    anchored: bool
    handicap: float = 0.0
    error: float = 1.0
    score: float = math.inf
    evidence: float = 1.0
    stalls: int = 0


class Trainer:
    """Trains networks that start empty, on a `pool` of samples from trajectories with these `times`.

    Attributes
    ----------
    best
        The best course so far, if there is one. It is valid at any moment.
    """

    def __init__(
        self,
        start: Start,
        pool: Samples,
        times: Sequence[Tensor],
        tolerance: float,
        max_units: int,
        chance: Chance,
        report: Callable[[float], None],
    ) -> None:
        self._start, self._pool, self._times, self._chance, self._report = start, pool, times, chance, report
        self._tolerance, self._max_units, self._levelled = tolerance, max_units, bool(start.level.any())
        self._total, self._count = float(pool.energies().sum()) or 1.0, max(int((pool.roots > 0).sum()), 1)
        self._occupied = _spread((pool.values * pool.roots).abs())
        self._free = start.scene.free(start.moving)
        self.best: Course | None = None

    def run(self, sparse: bool) -> None:
        """Train until the tolerance, or until units stop helping.

        If the samples are `sparse`, the start's states may be rough, and smooth ones compete with them.
        """
        scene, courses = balanced(self._start.scene), []
        if sparse and self._start.error > self._tolerance and (ties := self._ties(FIRST_UNITS)) is not None:
            smooth = Course(smoothed(scene, ties, self._times, self._free), FIRST_UNITS, anchored=False)
            courses.append(self._followed(smooth, TRIAL_ROUNDS, loosen=False))
            turned = spun(courses[0].scene, self._pool, self._times, self._start.moving, self._chance)
            if turned is not None:
                smooth = replace(smooth, scene=replace(turned, frames=scene.frames))
                courses.append(self._followed(smooth, TRIAL_ROUNDS, loosen=False))
            smooth = min(courses, key=lambda course: course.score)
            courses = [self._followed(replace(smooth, stalls=0), 1)]
        if all(course.error > self._tolerance for course in courses):
            rough = Course(scene, 0, anchored=True, handicap=ROUGH * bool(courses))
            courses.append(self._followed(rough, TRIAL_ROUNDS))
        self._followed(min(courses, key=lambda course: course.score), len(scene.frames) * self._max_units)
        self._finish()

    def _finish(self) -> None:
        """Polish the best course, and take from it what the samples do not ask for."""
        assert self.best is not None
        if self.best.error > self._tolerance:
            self._round(replace(self.best, freedom=self.best.freedom or math.inf), 2 * STEPS)
        best, none = self.best, -self._start.level / self._start.scales
        size = float(((best.scene.level - none)[:, None] * self._pool.roots).norm()) / math.sqrt(self._total)
        if self._levelled and size < max(best.error / 2, self._tolerance):
            # A level that the error drowns would only keep the fields from vanishing, and vectors from turning.
            self._levelled, self.best = False, replace(best, score=math.inf)
            self._round(replace(best, scene=replace(best.scene, level=none)), 2)
        best = self.best
        if best.error > self._tolerance and (ties := self._ties(best.freedom)) is not None:
            scene = steadied(best.scene, self._pool, self._times, self._free, ties.shape[1], best.evidence)
            self.best = replace(best, scene=scene)

    def _ties(self, freedom: float) -> Tensor | None:
        """Return the functions of time for a `freedom`, or None if they would hardly tie anything."""
        if not 0 < (freedom + 2) * len(self._times) <= min(len(self._pool) / 2, MOST_TIED / len(self._free)):
            return None
        return smooth_functions(self._times, int(freedom)).to(self._pool.roots) if freedom else None

    def _new_units(self, scene: Scene) -> int:
        count = max(2 * len(scene.frames), round(GROWTH * scene.units))
        if not scene.units:
            return count
        spare = min(MOST_PARAMETERS, self._count // 2) / parameters(scene) - 1
        return min(count, len(scene.frames) * self._max_units - scene.units, int(spare * scene.units))

    def _ended(self, course: Course) -> bool:
        return course.error <= self._tolerance or course.stalls > 1 or self._new_units(course.scene) < 1

    def _followed(self, course: Course, rounds: int, loosen: bool = True) -> Course:
        for _ in range(rounds):
            if self._ended(course):
                break
            course = self._advanced(course, loosen)
        return course

    def _advanced(self, before: Course, loosen: bool) -> Course:
        """Add units and train them. If that gains little, and with `loosen`, give the states more freedom."""
        scene = before.scene
        room = [self._max_units - len(frame.network) for frame in scene.frames]
        scene = grown(scene, self._subset(scene, LEAST_SAMPLES), self._new_units(scene), room, self._chance)
        course = self._round(replace(before, scene=scene), STEPS)
        bar = STALLED ** (1 + parameters(scene) / DEAR) * before.error**2

        def stalled() -> bool:
            return course.error**2 > bar or course.score > before.score

        # States that are better than the networks can show yet would only be bent to hide their faults.
        ripe = not course.freedom and course.error < 2 * self._start.error
        if loosen and course.error > self._tolerance and (ripe or stalled()):
            for freedom in [2 * course.freedom] * (self._ties(2 * course.freedom) is not None) + [math.inf]:
                freer = replace(course, freedom=freedom)
                freer = self._round(self._rescued(freer) if freedom == math.inf else freer, STEPS)
                if freer.score < course.score or not course.freedom:
                    course = freer
                    break
        return replace(course, stalls=(before.stalls + 1) * stalled())

    def _subset(self, scene: Scene, size: int) -> Samples:
        width = max(math.ceil(size / self._pool.values.shape[:2].numel()), 16 * len(self._free))
        if width >= self._pool.width or not all(len(frame.network) for frame in scene.frames):
            return self._pool.thinned(width, self._chance)
        return self._pool.thinned(width, self._chance, scene.residual(self._pool))

    def _round(self, course: Course, steps: int) -> Course:
        """Take some steps on fresh samples."""
        scene, ties, free = balanced(course.scene), self._ties(course.freedom), None
        samples = self._subset(scene, max(LEAST_SAMPLES, SAMPLES_PER_PARAMETER * parameters(scene)))
        if course.freedom:
            free = self._free.repeat(len(samples), 1)
            free[0] = scene.free([False] * len(scene.frames)) if course.anchored else free[0]
        share = min(max(course.error, self._tolerance), 0.1) ** 2
        ridge = PRIOR * share * self._total / min(self._count, INDEPENDENT)
        descent, losses = Descent(samples, ridge, self._levelled, free, share, ties), [math.inf]
        try:
            for reached, loss in islice(descent.steps(scene), steps + 1):
                scene, losses = reached, [*losses[-2:], loss]
                self._report(error := math.sqrt(loss / self._total))
                if error < self._tolerance / 2 or loss > (1 - SLOW) ** 2 * losses[0]:
                    break
        finally:  # An interruption must not lose the steps that were taken.
            course = self._judged(
                replace(course, scene=scene), len(samples) if ties is None else ties.shape[1]
            )
        return course

    def _judged(self, course: Course, rows: int) -> Course:
        """Return a course with its error and its score, for states that have the freedom of this many rows."""
        residual = course.scene.residual(self._pool).abs()
        error = float(residual.norm()) / math.sqrt(self._total)
        # Samples of empty space are no evidence, unless they hold noise. For Gaussian noise all count.
        count = min(max(self._occupied, math.pi / 2 * _spread(residual), 8), self._count + 8)
        unknowns = parameters(course.scene) + rows * int(self._free.sum())
        score = math.log(error**2 + 1e-300) + unknowns * math.log(count) / count + course.handicap
        course = replace(course, error=error, score=score, evidence=count)
        self.best = course if self.best is None or score < self.best.score else self.best
        return course

    def _rescued(self, course: Course) -> Course:
        """Search for the poses of the snapshots that are fitted far worse than the rest."""
        scene, energies = course.scene, self._pool.energies()
        losses = scene.losses(self._pool)
        shares = losses / (energies + 0.1 * energies.mean() + 1e-300)
        rows = shares.argsort(descending=True)[
            : min(MOST_ASTRAY, int((shares > ASTRAY * shares.median()).sum()))
        ]
        if not len(rows) or not self._free.all() or not any(frame.geometry.dim for frame in scene.frames):
            return course
        finder = Finder(scene, float(shares.median().sqrt()), self._chance)
        found, reached = finder.searched(scene[rows], self._pool[rows])
        better = reached < 0.3 * losses[rows]
        scene = scene.with_rows(rows[better], found[better])
        return replace(course, scene=scene, anchored=course.anchored and 0 not in rows[better])


def _spread(sizes: Tensor) -> float:
    """Return the number of entries over which some sizes are spread."""
    return float(sizes.sum() / (sizes.norm() + 1e-300)) ** 2


def parameters(scene: Scene) -> int:
    """Return the number of real parameters in the frames' networks."""
    networks = [frame.network for frame in scene.frames]
    return sum(n.natural_steps().numel() + n.weights.numel() * (1 + n.weights.is_complex()) for n in networks)


def balanced(scene: Scene) -> Scene:
    """Return the same fields from amplitudes whose largest modulus is 1 in each mode."""
    sizes = [a.abs().amax(0) for a in scene.amplitudes]
    sizes = [size.where(size > 0, 1) for size in sizes]
    frames = [
        frame.with_weights(frame.network.weights * frame.factors(size[None])[0, :, None, None])
        for frame, size in zip(scene.frames, sizes, strict=True)
    ]
    return replace(
        scene, frames=frames, amplitudes=[a / s for a, s in zip(scene.amplitudes, sizes, strict=True)]
    )
