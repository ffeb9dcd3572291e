"""Checks that a group, a kernel, a basis or a model keeps the promises of its interface. See docs/plugins.md."""

from equirom.plugins.conformance.basis import check_basis
from equirom.plugins.conformance.catalogue import Subject, subjects
from equirom.plugins.conformance.group import check_group
from equirom.plugins.conformance.kernel import check_kernel
from equirom.plugins.conformance.model import check_model
from equirom.plugins.conformance.report import Report, Result

__all__ = [
    "Report",
    "Result",
    "Subject",
    "check_basis",
    "check_group",
    "check_kernel",
    "check_model",
    "subjects",
]
