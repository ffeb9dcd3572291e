"""Commands for reduced models: `fit`, `predict` and `demo`."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

import equirom as er
from equirom.cli.application import app, plain_errors

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")
FLAGS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}

Variable = Annotated[
    str | None, typer.Option(help="The field's name in the file. Several (u,v) are channels.")
]
Axes = Annotated[str | None, typer.Option(help="The order of the stored axes, such as x,t.")]
Periodic = Annotated[str | None, typer.Option(help="yes or no, for all space axes or for each (yes,no).")]


@app.command()
def fit(
    file: Annotated[Path, typer.Argument(help="Snapshots: MAT, NetCDF, HDF5, NPY, NPZ or a text table.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="[default: FILE's stem.equirom]")
    ] = None,
    figure: Annotated[Path | None, typer.Option(help="[default: the model's stem-fit.png]")] = None,
    ranks: Annotated[str | None, typer.Option(help="Modes per frame, such as 2,1. [default: chosen]")] = None,
    tolerance: Annotated[float | None, typer.Option(help="The error to aim for. [default: 1e-3]")] = None,
    max_size: Annotated[
        int | None, typer.Option(help="The largest latent size to choose. [default: 32]")
    ] = None,
    group: Annotated[str, typer.Option(help="The group of the poses.")] = "equirom:translation",
    steps: Annotated[int | None, typer.Option(help="Whole steps per turn, for --group cylinder.")] = None,
    poses: Annotated[Path | None, typer.Option(help="Known poses (time, frame, p), as a .npy file.")] = None,
    refine: Annotated[bool, typer.Option("--refine", help="Take --poses as a first guess only.")] = False,
    basis: Annotated[str, typer.Option(help="The basis.")] = "equirom:steerable_pod",
    model: Annotated[str, typer.Option(help="The dynamics.")] = "equirom:opinf",
    until: Annotated[float | None, typer.Option(help="Train only on times up to this one.")] = None,
    variable: Variable = None,
    axes: Axes = None,
    periodic: Periodic = None,
) -> None:
    """Find moving frames and their dynamics in a file of snapshots. Save the model and a figure."""
    with plain_errors():
        output = output or Path(f"{file.stem}.equirom")
        figure = figure or output.with_name(f"{output.stem}-fit.png")
        wanted = _listed(ranks, int, "--ranks", "whole numbers such as 2,1")
        data = _read(file, variable, axes, periodic)
        _check_outputs([output, figure], [file, poses])
        known = None if poses is None else _read_poses(poses)
        if until is not None:
            if not until >= data.times[0]:
                raise ValueError(f"--until {until:g} is before the first time, {data.times[0]:g}; raise it")
            whole, data = len(data), data[data.times <= until]
            known = known[: len(data)] if known is not None and known.shape[:1] == (whole,) else known
        options: dict[str, Any] = {"tolerance": tolerance, "max_size": max_size, "refine": refine or None}
        options["poses"] = known
        options = {name: value for name, value in options.items() if value is not None}
        chosen = er.group(group, **({} if steps is None else {"steps": steps}))
        _fit_and_save(data, output, figure, group=chosen, ranks=wanted, basis=basis, model=model, **options)


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(help="A model that fit saved.")],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help=".npz, .npy, .nc, .mat or .csv. [default: MODEL's stem-forecast.npz]"
        ),
    ] = None,
    until: Annotated[
        float | None, typer.Option(help="The last time. [default: one training span ahead]")
    ] = None,
    step: Annotated[float | None, typer.Option(help="The time step. [default: that of training]")] = None,
    times: Annotated[str | None, typer.Option(help="Exact times, such as 25,30,40.")] = None,
    initial: Annotated[
        Path | None, typer.Option(help="Snapshots to go on from, not the training data.")
    ] = None,
    variable: Variable = None,
    axes: Axes = None,
) -> None:
    """Forecast with a saved model, from the end of its training data or of --initial."""
    with plain_errors():
        import torch

        from equirom.roms.files import write

        output = output or Path(f"{model.stem}-forecast.npz")
        listed = _listed(times, float, "--times", "numbers such as 25,30,40")
        if listed and (until, step) != (None, None):
            raise ValueError("--times already says when to forecast; leave out --until and --step")
        rom = er.load(model)
        _check_outputs([output], [model, initial])
        grid, start = rom.fitted_grid, rom.state
        if initial is not None:
            start = rom.encode(er.read(initial, variable=variable, axes=axes, periodic=grid.periodic))
        when = (
            torch.tensor(listed, dtype=torch.float64).unique() if listed else _ahead(rom, start, until, step)
        )
        write(output, er.Snapshots(rom.predict(when, start), grid, when))
        typer.echo(f"Wrote {len(when)} snapshots, t from {when[0]:g} to {when[-1]:g}, to {output}")


@app.command()
def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path(
        "equirom-demo"
    ),
) -> None:
    """Fit two pulses that cross, from half of the data, and forecast the other half."""
    with plain_errors():
        from equirom.roms.files import write
        from equirom.roms.problems import two_pulses
        from equirom.roms.report import Report

        data = two_pulses()
        past, future = data[: len(data) // 2], data[len(data) // 2 :]
        output.mkdir(parents=True, exist_ok=True)
        write(output / "pulses.npz", past)
        typer.echo(f"Made {output / 'pulses.npz'}: a steady pulse, and a breathing one that runs against it")
        rom = _fit_and_save(past, output / "pulses.equirom", output / "pulses-fit.png")
        error = Report(rom, future).error_of(rom.forecast(future.times))
        typer.echo(f"Forecast of {len(future)} snapshots that the fit never saw: error {error:.2e}")


def _fit_and_save(data: "er.Snapshots", output: Path, figure: Path, **options: Any) -> "er.ReducedModel":
    from equirom.roms.figure import check_format, save_figure
    from equirom.roms.report import Report

    check_format(figure)
    typer.echo(f"{len(data)} snapshots, t from {data.times[0]:g} to {data.times[-1]:g}, on {data.grid}")
    rom = er.fit(data, **options)
    rom.save(output)
    report = Report(rom, data)
    typer.echo(str(report))
    save_figure(report, figure)
    typer.echo(f"Saved the model to {output} and the figure to {figure}")
    return rom


def _read(file: Path, variable: str | None, axes: str | None, periodic: str | None) -> "er.Snapshots":
    flags = _listed(periodic, lambda word: FLAGS[word.lower()], "--periodic", "yes or no, or one per axis")
    data = er.read(
        file, variable=variable, axes=axes, periodic=flags[0] if flags and len(flags) == 1 else flags
    )
    typer.echo(f"Read {file}, and assumed:")
    for note in data.notes:
        typer.echo(f"  {note}")
    return data


def _read_poses(file: Path) -> Any:
    import numpy as np

    try:
        with file.open("rb") as stream:
            return np.lib.format.read_array(stream, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise ValueError(
            f"cannot read --poses {file}; save an array (time, frame, p) with numpy.save"
        ) from error


def _listed(text: str | None, convert: Callable[[str], T], option: str, expected: str) -> list[T] | None:
    """Return the items of an option that lists them with commas or spaces."""
    if text is None:
        return None
    try:
        return [convert(word) for word in re.split(r"[,\s]+", text.strip(" ,[]()"))]
    except (ValueError, KeyError):
        raise ValueError(f"{option} takes {expected}, got {text!r}") from None


def _check_outputs(outputs: list[Path], inputs: list[Path | None]) -> None:
    """Refuse, before any long work, outputs that cannot be written or would replace another file of this run."""
    from equirom.groups.storage import writable

    taken = [path.expanduser().resolve() for path in inputs if path]
    for path in outputs:
        target = writable(path)
        if any(
            target == other or (target.exists() and other.exists() and target.samefile(other))
            for other in taken
        ):
            raise ValueError(f"{path} is already an input or an output of this command; choose another name")
        taken.append(target)


def _ahead(rom: "er.ReducedModel", start: "er.State", until: float | None, step: float | None) -> "Tensor":
    """Return evenly spaced times after the last of `start`."""
    import torch

    from equirom.roms.files.contents import require_memory

    trained, last = rom.state.times, float(start.times[-1])
    span = float(trained[-1] - trained[0]) or 1.0
    step = span / max(1, len(trained) - 1) if step is None else step
    until = last + max(span, step) if until is None else until
    if not (0 < step < math.inf and last < until < math.inf):
        raise ValueError(f"--until must be after the last known time, {last:g}, and --step must be positive")
    count = max(1.0, (until - last) / step * (1 + 1e-9))
    require_memory(count * rom.decode(start[0]).nbytes, f"a forecast of {count:.0f} snapshots")
    return (last + step * torch.arange(1, int(count) + 1, dtype=torch.float64)).clamp_max(until)
