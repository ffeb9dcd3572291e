"""Checks of `DiscreteSubgroup`."""

from equirom.plugins.conformance.report import Checklist
from equirom.plugins.conformance.samples import Samples

CHECKS = Checklist[Samples]()
