"""Compose a model from its parts, and compare its forecast with that of POD at the same latent size."""

import equirom as er
from equirom.roms.problems import two_pulses
from equirom.roms.report import Report

data = two_pulses()
past, future = data[:120], data[120:]

for basis in (er.basis("steerable_pod", er.group("translation"), ranks=[2, 1]), er.basis("pod", ranks=5)):
    rom = er.model("opinf", basis).fit(past)
    error = Report(rom, future).error_of(rom.forecast(future.times))
    print(f"{type(basis).__name__}: latent size {rom.state.size}, forecast error {error:.1e}")
