"""What a fitted model found, how it compares with POD, and where its frames are in doubt. See docs/reports.md."""

from equirom.roms.report.ambiguity import Ambiguity
from equirom.roms.report.frames import Frames
from equirom.roms.report.motion import Track
from equirom.roms.report.summary import Report

__all__ = ["Ambiguity", "Frames", "Report", "Track"]
