"""Learned dynamics on states made by hand, so that no test waits for a basis to be fitted."""

import numpy as np
import torch
from scipy.integrate import solve_ivp

import equirom as er
from equirom.roms.opinf import OperatorInference

T = np.linspace(0, 10, 120)
LATER = np.linspace(10, 15, 12)
CIRCLE = er.Grid(np.arange(4) * np.pi / 2, periodic=True)


class Given(er.SteerableBasis):
    """Fits to the states that it is given. Its fields show amplitudes and poses, and have the period 2π."""

    fit = encode = None

    def __init__(self, states, groups):
        self.states, self.groups, self.group = states, groups, groups[0]

    def frame_group(self, frame):
        return self.groups[frame % len(self.groups)]

    def fit_encode(self, data):
        return self.states

    def decode(self, state):
        size = state.amplitudes.abs().norm(dim=1, keepdim=True)
        waves = [size * wave(path) for path in state.frame_poses for wave in (torch.sin, torch.cos)]
        return torch.cat([state.amplitudes, *waves], 1)


def fitted(states, groups=("translation",), model=OperatorInference, parameters=None, inputs=None, **options):
    """Fit a model to states, with a list of `parameters`, and of `inputs` as functions, if there are any."""
    states = states if isinstance(states, list) else [states]
    groups = [er.group(group) if isinstance(group, str) else group for group in groups]
    data = [
        er.Snapshots(
            np.ones((len(state), 4)),
            CIRCLE,
            state.times,
            parameters=parameters and parameters[i],
            inputs=inputs and inputs[i](state.times.numpy()),
        )
        for i, state in enumerate(states)
    ]
    return model(Given(states, groups), **options).fit(data)


def on_a_line(amplitudes, paths, times):
    """One frame on a line for each entry of `paths`."""
    return er.State(np.stack(amplitudes, 1), [path[:, None] for path in paths], times)


def solved(rate, start, times):
    return solve_ivp(rate, (0, times[-1]), start, "DOP853", times, rtol=1e-10, atol=1e-11).y


def gap(found, wanted):
    """The largest difference in any amplitude or pose."""
    pairs = zip((found.amplitudes, *found.frame_poses), (wanted.amplitudes, *wanted.frame_poses), strict=True)
    return max(np.abs((a - b).numpy(force=True)).max(initial=0) for a, b in pairs)


def noisy(state, level, seed=0):
    rng = np.random.default_rng(seed)
    parts = [
        part.numpy() + level * rng.normal(size=part.shape) for part in (state.amplitudes, *state.frame_poses)
    ]
    return er.State(parts[0], parts[1:], state.times)


def standing(t):
    """One oscillating mode on a swaying path."""
    return on_a_line([np.cos(2 * t)], [0.5 * t + np.sin(1.3 * t)], t)


def logistic(start, t):
    """A frame whose amplitude saturates, and whose speed is that amplitude."""
    odds = 1 / start - 1
    return on_a_line([1 / (1 + odds * np.exp(-0.6 * t))], [np.log(np.exp(0.6 * t) + odds) / 0.6], t)


def limit_cycle(radius, t):
    """The normal form of a Hopf bifurcation, whose frame slows down as the cycle grows."""
    growth = 1 + radius**2 * np.expm1(t)
    r = radius * np.exp(t / 2) / np.sqrt(growth)
    return on_a_line([r * np.cos(2 * t), r * np.sin(2 * t)], [2 * t - np.log(growth)], t)


def phase_pair(apart, t):
    """Two frames that feel each other round the circle, as Kuramoto's oscillators do."""
    paths = solved(
        lambda _, x: [1 + 0.4 * np.sin(x[1] - x[0]), -0.3 - 0.2 * np.sin(x[1] - x[0])], [0, apart], t
    )
    return on_a_line([1 + 0 * t], paths, t)
