"""A user's right-hand side, in torch or in NumPy, made to take a batch of tensors."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from equirom.groups.tensors import as_tensor
from equirom.roms.conditions import Conditions

EXTRAS = ("t", "time", "parameters", "inputs")
AGREEMENT = 1e-3  # Between two ways to compute one rate, and between a real rate and its real part.


class Extras(NamedTuple):
    """What goes with each field of a batch: `(row,)`, `(row, parameter)` and `(row, input)`."""

    times: Tensor
    parameters: Tensor
    inputs: Tensor

    def rows(self, index: Any) -> "Extras":
        """Return those of some rows."""
        return Extras(*(part[index] for part in self))


def extras_at(conditions: Sequence[Conditions], times: Tensor, asked: dict[str, bool]) -> Extras:
    """Return the extras at `(trial, batch)` times, as rows. Those that are not asked for are empty."""
    parameters = inputs = times.new_zeros(times.numel(), 0)
    if "parameters" in asked and (known := [c.parameters for c in conditions if c.parameters is not None]):
        parameters = torch.stack(known).repeat(len(times), 1)
    if "inputs" in asked:
        columns = [c.inputs(own.contiguous()) for c, own in zip(conditions, times.T, strict=True)]
        inputs = torch.stack(columns, 1).flatten(0, 1)
    return Extras(times.flatten(), parameters, inputs)


def arguments(function: Callable[..., Any]) -> tuple[str | None, dict[str, bool]]:
    """Return the field's keyword, or None if it comes first, and whether each extra that is named is required."""
    try:
        target = function.forward if isinstance(function, torch.nn.Module) else function
        listed = list(inspect.signature(target).parameters.values())
    except ValueError:  # A built-in has no signature.
        return None, {}
    extras = {p.name: p.default is p.empty for p in listed if p.name in EXTRAS}
    others = [p for p in listed if p.name not in EXTRAS]
    unknown = [
        p.name for p in others[1:] if p.default is p.empty and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
    ]
    if unknown or not others:
        raise TypeError(
            f"rhs must take the fields, and may also take {', '.join(EXTRAS)}, but it takes "
            f"({', '.join(p.name for p in listed)}); rename its arguments, or give them values"
        )
    return None if others[0] is listed[0] else others[0].name, extras


class RightHandSide:
    """Finds out from sample fields how `function` can be called, and checks what it returns.

    Attributes
    ----------
    dtype
        The precision in which the function works.
    differentiable
        Whether gradients pass through it.
    """

    def __init__(self, function: Callable[..., Any], fields: Tensor, extras: Extras) -> None:
        self.function, (self._keyword, self._named) = function, arguments(function)
        self._fields, self._extras = fields.detach(), Extras(*(part.detach() for part in extras))
        single = torch.complex64 if fields.is_complex() else torch.float32
        failures: list[Exception] = []
        for self.dtype in dict.fromkeys((fields.dtype, single)):
            # The first way that works is the best: with gradients, on arrays, on tensors.
            for self.differentiable, self._numpy in ((True, False), (False, True), (False, False)):
                for self._axes in (None, 1):
                    try:
                        rates = self._probe()
                    except (
                        Exception
                    ) as error:  # Anything may go wrong in a function given the wrong kind of array.
                        failures.append(error)
                    else:
                        self._check(rates)
                        return
        errors = dict.fromkeys(f"{type(e).__name__}: {e}" for e in failures[2:6])
        raise ValueError(
            f"rhs must map fields of shape (..., {', '.join(map(str, fields.shape[1:]))}) to du/dt of the same "
            f"shape, but fails on both arrays and tensors. {'. '.join(list(errors)[:3])}"
        ) from failures[2]

    def _probe(self) -> Tensor:
        """Return the samples' rates, from one field at a time."""
        with torch.enable_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fields = self._fields.clone().requires_grad_(self.differentiable)
            rates = torch.stack([self._one(u.clone(), self._extras.rows(i)) for i, u in enumerate(fields)])
        if self.differentiable and not rates.requires_grad:
            raise TypeError("its result has no gradient")
        return rates.detach()

    def _check(self, rates: Tensor) -> None:
        if not rates.isfinite().all():
            time = float(self._extras.times[~rates.flatten(1).isfinite().all(1).cpu()][0])
            raise ValueError(
                f"rhs returns NaN or infinity for the fitted field at time {time:g}; make it finite there. "
                "A fit can dip just below a field's least value"
            )
        spare = rates.imag.norm() if rates.is_complex() and not self._fields.is_complex() else 0
        if spare > AGREEMENT * rates.real.norm():
            raise TypeError(
                "rhs returns complex values for real fields; fit complex snapshots, or correct it"
            )
        # A function written for one field may raise on a batch, or silently mix its rows.
        extras = self._extras.rows(0)
        try:
            with torch.no_grad():
                together = self._call(self._fields.clone(), extras)
                apart = torch.stack([self._one(u.clone(), extras) for u in self._fields])
            self._batches = bool(
                (together - apart).norm() <= torch.finfo(self.dtype).eps ** 0.5 * apart.norm()
            )
        except Exception:
            self._batches = False

    def _one(self, field: Tensor, extras: Extras) -> Tensor:
        return self._call(field, extras) if self._axes is None else self._call(field[None], extras)[0]

    def _bound(self, extras: Extras) -> Callable[[Any], Any]:
        """Return the function with the extras of one row filled in."""
        given: dict[str, Any] = dict(zip(EXTRAS, (extras.times, *extras), strict=True))
        named = {name: given[name] for name in self._named if given[name].numel()}
        for name, value in named.items():
            value = value.to(self._fields.device, self.dtype.to_real()) if value.ndim else value
            named[name] = value.numpy(force=True)[()] if self._numpy else value
        if (keyword := self._keyword) is None:
            return partial(self.function, **named)
        return lambda u: self.function(**{keyword: u}, **named)

    def on_arrays(self, extras: Extras) -> Callable[[Any], Any]:
        """Return the function of one NumPy field in double precision, with as little overhead as can be."""
        function, real = self._bound(extras), not self._fields.is_complex()
        shape = (1,) * (self._axes or 0) + tuple(self._fields.shape[1:])

        def call(u: Any) -> Any:
            u = np.ascontiguousarray(u).reshape(shape)
            found = function(u if self._numpy else torch.from_numpy(u))
            found = found.numpy(force=True) if isinstance(found, Tensor) else np.asarray(found)
            return found.real if real else found

        return call

    def _call(self, fields: Tensor, extras: Extras) -> Tensor:
        u = fields.to(self.dtype)
        with np.errstate(all="ignore"):  # A trial step may overflow, and is then rejected.
            found = self._bound(extras)(u.numpy(force=True) if self._numpy else u)
        rates = as_tensor(found, "its result")
        if rates.shape != fields.shape:
            raise ValueError(f"it returns shape {tuple(rates.shape)} for {tuple(fields.shape)}")
        return rates.to(fields.device)

    def __call__(self, fields: Tensor, extras: Extras) -> Tensor:
        """Return the rates of `(row, *shape)` fields. Rows with the same extras go to the function together."""
        used = [extras[max(EXTRAS.index(name) - 1, 0)].reshape(len(fields), -1) for name in self._named]
        if not self.differentiable and any(part.requires_grad for part in (fields, *used)):
            raise TypeError(
                "gradients cannot pass through this rhs; write it with torch operations alone, "
                "or forecast under torch.no_grad()"
            )
        if not self._batches or any(part.requires_grad for part in used):
            rates = torch.stack([self._one(u.clone(), extras.rows(i)) for i, u in enumerate(fields)])
        elif not sum(part.numel() for part in used):
            rates = self._call(fields.clone() if fields.requires_grad else fields, extras.rows(0))
        else:
            _, labels, counts = torch.cat(used, 1).unique(dim=0, return_inverse=True, return_counts=True)
            order = labels.argsort()
            parts = [self._call(fields[rows], extras.rows(rows[0])) for rows in order.split(counts.tolist())]
            rates = torch.cat(parts)[order.argsort()]
        return (rates if fields.is_complex() else rates.real).to(fields.dtype)
