"""From the arguments of `equirom fit` to trajectories and groups."""

import os
import re
from pathlib import Path
from typing import Any

import equirom as er
from equirom.cli.application import listed, say

FLAGS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}
STILL = ("none", "still")
Source = Path | list[Path]


def sources_of(
    files: list[Path], series: bool | None, variable: str | None, axes: str | None
) -> list[Source]:
    """Return what to read for each trajectory. Several files are one series if each holds one snapshot."""
    from equirom.roms.files.pieces import Choice, holds_one_snapshot
    from equirom.roms.files.series import members

    if series is None and len(files) > 1 and members(files[0], []) is None:
        series = holds_one_snapshot(files[0], Choice.of(variable, axes))
        if series is None:
            raise ValueError(
                f"{files[0]} does not say whether it holds one snapshot or many; add --series if the files "
                "make up one trajectory, or --trajectories if each is one"
            )
    if series is None:
        return [*files]
    return [files_in([*files])] if series else [*files_in([*files])]


def files_in(sources: list[Source]) -> list[Path]:
    """Return all files that these lists, folders and patterns stand for."""
    from equirom.roms.files.series import members

    return [Path(file) for source in sources for file in members(source, []) or [source]]


def stem_of(sources: list[Source]) -> str:
    """Return a name for the outputs: that of the one file or folder, or what all files' names start with."""
    if len(sources) == 1 and isinstance(sources[0], Path) and sources[0].exists():
        return sources[0].stem if sources[0].is_file() else sources[0].resolve().name
    files = files_in(sources)
    start = os.path.commonprefix([file.stem for file in files]).rstrip("0123456789-_.= ")  # noqa: RUF071
    return start or files[0].resolve().parent.name or "model"


def read_runs(sources: list[Source], periodic: str | None, **choice: Any) -> "list[er.Snapshots]":
    """Read the trajectories, and print what was assumed. An axis is periodic only if it is so in all of them."""
    flags = listed(periodic, lambda word: FLAGS[word.lower()], "--periodic", "yes or no, or one per axis")
    runs = [er.read(source, periodic=flags, **choice) for source in sources]
    verdicts = [run.grid.periodic for run in runs]
    if len(runs) > 1:
        say(f"Took the {len(runs)} inputs as separate trajectories; --series would join them in time.")
    for i, (source, run) in enumerate(zip(sources, runs, strict=True)):
        say(f"Read {source if isinstance(source, Path) else 'the files as one trajectory'}, and assumed:")
        for note in run.notes:
            say(f"  {note}")
        agreed = tuple(map(all, zip(*verdicts, strict=False)))
        if len(agreed) == run.grid.ndim and agreed != run.grid.periodic:
            say("  An axis that is open in another trajectory is taken as open here too.")
            runs[i] = er.read(source, periodic=agreed, **choice)
    return runs


def read_array(file: Path, option: str, shape: str) -> Any:
    """Return the array in an NPY file."""
    import numpy as np

    try:
        with file.expanduser().open("rb") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise ValueError(f"cannot read {option} {file}; save an array {shape} with numpy.save") from error


def weighted(runs: "list[er.Snapshots]", weights: list[str]) -> "list[er.Snapshots]":
    """Return the trajectories with the weights in some files, or with the volumes of their cells."""
    if len(weights) not in (1, len(runs)):
        raise ValueError(f"give --weights once, or once for each of the {len(runs)} trajectories")
    shape, found = "that broadcasts with (time, channel, *space)", []
    for run, name in zip(runs, weights * len(runs), strict=False):
        values = run.grid.weights() if name == "cells" else read_array(Path(name), "--weights", shape)
        found.append(er.Snapshots(run.fields, run.grid, run.times, weights=values))
    return found


def groups_of(names: str, options: dict[str, Any]) -> "er.Group | list[er.Group | None]":
    """Return one group, or one per frame. Each takes those of the options that it knows."""
    from equirom.plugins.plugin import signature
    from equirom.plugins.registry import find

    words, groups, unused = re.split(r"[,\s]+", names.strip()), list[er.Group | None](), set(options)
    for name in words:
        if name.lower() in STILL:
            groups.append(None)
            continue
        known = options if len(words) == 1 else signature(find("group", name).factory).parameters
        groups.append(er.group(name, **{key: value for key, value in options.items() if key in known}))
        unused -= set(known)
    if unused:
        raise ValueError(f"none of the groups {names} takes {', '.join(sorted(unused))}; leave it out")
    return groups[0] if len(groups) == 1 and groups[0] is not None else groups
