"""Commands for reduced models: `fit`, `predict` and `demo`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import equirom as er
from equirom.cli import inputs
from equirom.cli.application import app, check_outputs, key_value, listed, plain_errors, say

if TYPE_CHECKING:
    from torch import Tensor

    from equirom.roms.report import Report

Variable = Annotated[
    str | None, typer.Option(help="The field's name in the file. Several (u,v) are channels.")
]
Axes = Annotated[str | None, typer.Option(help="The order of the stored axes, such as x,t.")]
Periodic = Annotated[str | None, typer.Option(help="yes or no, for all space axes or for each (yes,no).")]


@app.command()
def fit(
    files: Annotated[
        list[Path],
        typer.Argument(
            help="Snapshots: MAT, NetCDF, HDF5, NPY, NPZ or text. A folder or a quoted pattern is a series of "
            "one file per snapshot. Several arguments are several trajectories, unless each holds one snapshot."
        ),
    ],
    series: Annotated[
        bool | None,
        typer.Option("--series/--trajectories", help="Join all files in time, or take each apart."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="[default: the files' stem.equirom]")
    ] = None,
    figure: Annotated[Path | None, typer.Option(help="[default: the model's stem-fit.png]")] = None,
    animation: Annotated[Path | None, typer.Option(help="Also write a .gif of the fit.")] = None,
    channel: Annotated[int | None, typer.Option(help="The channel that pictures show, from 0.")] = None,
    filled: Annotated[Path | None, typer.Option(help="Also write the data with their gaps filled.")] = None,
    ranks: Annotated[str | None, typer.Option(help="Modes per frame, such as 2,1. [default: chosen]")] = None,
    tolerance: Annotated[float | None, typer.Option(help="The error to aim for. [default: 1e-3]")] = None,
    max_size: Annotated[
        int | None, typer.Option(help="The largest latent size to choose. [default: 32]")
    ] = None,
    max_iterations: Annotated[int | None, typer.Option(help="The most steps of the last refinement.")] = None,
    group: Annotated[
        str,
        typer.Option(
            help="The group of the poses, or one per frame (se2,none). A frame of none stands still."
        ),
    ] = "equirom:translation",
    centre: Annotated[str | None, typer.Option(help="x,y or fit: the fixed point of --group so2.")] = None,
    steps: Annotated[int | None, typer.Option(help="Whole steps per turn, for --group cylinder.")] = None,
    group_option: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="An option for the groups, such as order=8.")
    ] = None,
    components: Annotated[
        str | None,
        typer.Option(help="How channels turn: scalar, vector, or a list of blocks (vector,scalar)."),
    ] = None,
    offset: Annotated[bool, typer.Option("--offset", help="Give each frame a field of amplitude 1.")] = False,
    outliers: Annotated[
        bool | None,
        typer.Option("--outliers/--no-outliers", help="Ignore gross errors. [default: if evident]"),
    ] = None,
    weights: Annotated[
        list[str] | None,
        typer.Option(help="A .npy file of weights or a mask, or cells for the cells' volumes."),
    ] = None,
    poses: Annotated[
        list[Path] | None, typer.Option(help="Known poses (time, frame, p), as a .npy file per trajectory.")
    ] = None,
    refine: Annotated[bool, typer.Option("--refine", help="Take --poses as a first guess only.")] = False,
    basis: Annotated[str, typer.Option(help="The basis.")] = "equirom:steerable_pod",
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="An option for the basis, such as balance=false."),
    ] = None,
    model: Annotated[str, typer.Option(help="The dynamics.")] = "equirom:opinf",
    until: Annotated[float | None, typer.Option(help="Train only on times up to this one.")] = None,
    variable: Variable = None,
    axes: Axes = None,
    periodic: Periodic = None,
) -> None:
    """Find moving frames and their dynamics in snapshots. Save the model and a figure."""
    with plain_errors():
        from equirom.roms.figure import check_animation, check_format, save_animation
        from equirom.roms.files import write
        from equirom.roms.files.writing import check_writable

        wanted = listed(ranks, int, "--ranks", "whole numbers such as 2,1")
        pivot = (
            centre
            if centre == "fit"
            else listed(centre, float, "--centre", "two numbers such as 0.5,0, or fit")
        )
        chosen = inputs.groups_of(
            group, _given(centre=pivot, steps=steps) | dict(map(key_value, group_option or []))
        )
        blocks = listed(
            components, lambda word: int(word) if word.isdecimal() else word, "--components", "names"
        )
        options = _given(
            tolerance=tolerance, max_size=max_size, max_iterations=max_iterations, outliers=outliers
        )
        options |= _given(refine=refine or None, offset=offset or None) | dict(map(key_value, option or []))
        options |= {"components": blocks if len(blocks) > 1 else blocks[0]} if blocks else {}

        sources = inputs.sources_of(files, series, variable, axes)
        runs = inputs.read_runs(sources, periodic, variable=variable, axes=axes)
        runs = inputs.weighted(runs, weights) if weights else runs
        output = output or Path(f"{inputs.stem_of(sources)}.equirom")
        figure = figure or output.with_name(f"{output.stem}-fit.png")
        films, fills = (_numbered(path, len(runs)) for path in (animation, filled))
        read = [*inputs.files_in(sources), *(poses or []), *map(Path, weights or [])]
        check_outputs([output, figure, *films, *fills], read)
        check_format(figure)
        for film in films:
            check_animation(film)
        for path, run in zip(fills, runs, strict=False):
            check_writable(path, run)
        if channel is not None and channel not in range(count := runs[0].channel_fields.shape[1]):
            raise ValueError(f"--channel must be from 0 to {count - 1}, got {channel}")

        known = [inputs.read_array(file, "--poses", "(time, frame, p)") for file in poses or []]
        training = runs if until is None else [_until(run, until) for run in runs]
        for i, (path, whole, part) in enumerate(zip(known, runs, training, strict=False)):
            known[i] = path[: len(part)] if path.shape[:1] == (len(whole),) else path
        options |= {"poses": known if len(known) > 1 else known[0]} if known else {}
        options |= {"group": chosen, "ranks": wanted, "basis": basis, "model": model}
        report = _fit_and_save(training, output, figure, channel, options)
        for i, film in enumerate(films):
            save_animation(report, film, trajectory=i, channel=channel)
            say(f"Saved the animation to {film}")
        for path, run in zip(fills, runs, strict=False):
            write(path, report.fill(run))
            say(f"Saved the data, with their gaps filled from the model, to {path}")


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
        exact = listed(times, float, "--times", "numbers such as 25,30,40")
        if exact and (until, step) != (None, None):
            raise ValueError("--times already says when to forecast; leave out --until and --step")
        rom = er.load(model)
        if not isinstance(rom, er.ReducedModel):
            raise ValueError(
                f"{model} holds a lifting kernel, not a model; use it with equirom lift --kernel"
            )
        check_outputs([output], [model, *inputs.files_in([initial] if initial else [])])
        grid, start = rom.fitted_grid, rom.state
        if initial is not None:
            start = rom.encode(er.read(initial, variable=variable, axes=axes, periodic=grid.periodic))
        when = torch.tensor(exact, dtype=torch.float64).unique() if exact else _ahead(rom, start, until, step)
        write(output, er.Snapshots(rom.predict(when, start), grid, when))
        say(f"Wrote {len(when)} snapshots, t from {when[0]:g} to {when[-1]:g}, to {output}")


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
        say(f"Made {output / 'pulses.npz'}: a steady pulse, and a breathing one that runs against it")
        rom = _fit_and_save([past], output / "pulses.equirom", output / "pulses-fit.png", None, {}).model
        error = Report(rom, future).error_of(rom.forecast(future.times))
        say(f"Forecast of {len(future)} snapshots that the fit never saw: error {error:.2e}")


def _fit_and_save(
    runs: "Sequence[er.Snapshots]", output: Path, figure: Path, channel: int | None, options: dict[str, Any]
) -> "Report":
    from equirom.roms.figure import save_figure
    from equirom.roms.report import Report

    for run in runs:
        say(f"{len(run)} snapshots, t from {run.times[0]:g} to {run.times[-1]:g}, on {run.grid}")
    rom = er.fit(runs if len(runs) > 1 else runs[0], **options)
    rom.save(output)
    report = Report(rom, runs)
    for line in str(report).split("\n"):
        say(line)
    save_figure(report, figure, channel=channel)
    say(f"Saved the model to {output} and the figure to {figure}")
    return report


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _numbered(path: Path | None, count: int) -> list[Path]:
    """Return one output for each trajectory."""
    if path is None:
        return []
    return [path] if count == 1 else [path.with_stem(f"{path.stem}-{i}") for i in range(count)]


def _until(run: "er.Snapshots", until: float) -> "er.Snapshots":
    if not until >= run.times[0]:
        raise ValueError(f"--until {until:g} is before the first time, {run.times[0]:g}; raise it")
    return run[run.times <= until]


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
