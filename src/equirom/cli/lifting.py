"""The command for orientation scores: `lift`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import equirom as er
from equirom.cli.application import app, check_outputs, key_value, plain_errors, say

if TYPE_CHECKING:
    from torch import Tensor

    from equirom.lifting import Lift, LiftingKernel

HEADROOM = 2  # A score may take half of the memory: the filters, the image and the picture need room too.


@app.command()
def lift(
    image: Annotated[
        Path, typer.Argument(help="A PNG, JPEG, TIFF, BMP, GIF, WebP, JPEG 2000 or Netpbm file.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help=".npy or .npz. [default: IMAGE's stem-score.npy]")
    ] = None,
    figure: Annotated[Path | None, typer.Option(help="[default: the output's stem.png]")] = None,
    kernel: Annotated[str, typer.Option(help="A kernel's name, or a file that holds one.")] = "equirom:cake",
    orientations: Annotated[int | None, typer.Option(help="How many. [default: the kernel's own]")] = None,
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=VALUE", help="An option for the kernel. VALUE is JSON, or else text."),
    ] = None,
    real: Annotated[bool, typer.Option("--real", help="Keep the real part of the score alone.")] = False,
    boundary: Annotated[
        str, typer.Option(help="reflect, zeros or periodic, or one for each axis.")
    ] = "reflect",
    page: Annotated[
        int | None, typer.Option(help="The page or frame of a file that has several, from 0.")
    ] = None,
) -> None:
    """Lift an image to an orientation score. Save the score and a picture of it."""
    with plain_errors():
        from equirom.groups.storage import atomic_path
        from equirom.lifting.figure import draw
        from equirom.lifting.images import read_image
        from equirom.roms.figure import check_format

        output = output or Path(f"{image.stem}-score.npy")
        if output.suffix.lower() not in (".npy", ".npz"):
            raise ValueError(f"cannot write the score to {output}; end the name in .npy or .npz")
        figure = figure or output.with_suffix(".png")
        picture_format, saved = check_format(figure), _saved(kernel)
        check_outputs([output, figure], [image, saved])
        options = dict(map(key_value, option or []))
        options |= {} if orientations is None else {"orientations": orientations}
        chosen = _load(saved, options) if saved else er.kernel(kernel, **options)
        if chosen.dim not in (2, 3):
            raise ValueError(
                f"--kernel must have 2 axes, or 3 for a stack of pages, but {chosen!r} has {chosen.dim}"
            )
        modes = [mode.strip() for mode in boundary.split(",")]
        module = er.lifting.Lift(chosen, real=real, boundary=modes if len(modes) > 1 else modes[0])

        pixels, notes = read_image(
            image, page, chosen.dim == 3, lambda shape: _admit(module, math.prod(shape))
        )
        say(f"Read {image}: {' x '.join(map(str, pixels.shape[1:]))} pixels, {len(pixels)} channel(s)")
        for note in notes:
            say(f"  {note}")
        _admit(module, pixels.numel(), pixels.itemsize)
        score = module(pixels[None])[0]
        say(f"Lifted with {chosen!r}")
        if chosen.sums_to_one:
            say(f"The planes sum to the image with an error of {_error(module, pixels, score):.1e}")
        with atomic_path(figure) as scratch:
            draw(chosen, pixels, score, image.name).savefig(scratch, format=picture_format, dpi=100)
            _write(output, score, chosen)
        layout = f"(channel, plane, {'page, ' * (chosen.dim == 3)}row, column) = {tuple(score.shape)}"
        say(f"Saved the score, {score.numpy().dtype} {layout}, to {output} and the picture to {figure}")


def _saved(kernel: str) -> Path | None:
    """Return the file that --kernel names, if it is not a kernel's name."""
    path = Path(kernel).expanduser()
    is_path = (
        path.suffix == ".equirom" or path.name != kernel or (path.is_file() and not kernel.isidentifier())
    )
    return path if is_path else None


def _load(path: Path, options: dict[str, Any]) -> "LiftingKernel":
    if options:
        raise ValueError(f"the kernel in {path} is fixed; leave out --orientations and --option")
    loaded: object = er.load(path)
    if not isinstance(loaded, er.lifting.LiftingKernel):
        raise ValueError(f"{path} holds a {type(loaded).__name__}, not a kernel; give one from kernel.save")
    return loaded


def _admit(module: "Lift", samples: int, itemsize: int = 4) -> None:
    import torch

    from equirom.lifting.transform.memory import fits

    size = samples * module.kernel.planes * itemsize * (1 if module.real else 2)
    if not fits(HEADROOM * size, torch.device("cpu")):
        raise ValueError(
            f"the score is too large for memory: its {size / 2**30:,.1f} GiB are more than half of what there "
            "is; crop or shrink the image, or use --real or fewer --orientations"
        )


def _error(module: "Lift", pixels: "Tensor", score: "Tensor") -> float:
    """Return the relative error of the sum over the fibre, taken in strips to spare memory."""
    from equirom.groups.tensors import chunks

    unit, miss, total = float(pixels.abs().max()) or 1.0, 0.0, 0.0
    for rows in chunks(pixels.shape[1], score[:, :, 0].numel()):
        strip = pixels[:, rows].double() / unit
        miss += float((module.project(score[None, :, :, rows])[0].double() / unit - strip).square().sum())
        total += float(strip.square().sum())
    return math.sqrt(miss / (total or 1.0))


def _write(path: Path, score: "Tensor", kernel: "LiftingKernel") -> None:
    import numpy as np

    from equirom.groups.storage import atomic_path

    with atomic_path(path) as scratch, scratch.open("wb") as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, score=score.numpy(), elements=kernel.subgroup.table.numpy())
        else:
            np.save(file, score.numpy())
