"""Segment the vessels of CHASE_DB1 with five small networks: `python examples/vessels/segment.py FOLDER`.

Each network trains for the same processor time on children 1 to 10, and is scored on children 11 to 14. With
`--validate` it trains on 1 to 8 and is scored on 9 and 10, which is the way to choose settings.
"""

import argparse
import math
from pathlib import Path
from time import process_time

import torch
from matplotlib.figure import Figure
from networks import NETWORKS
from retinas import SHRINK, Retinas, eyes, label, label_path, picture, read
from soap import Soap
from torch import Tensor, nn

from equirom.groups.storage import atomic_path, writable

BATCH, PATCH = 4, 36  # In working pixels.
RATE = 0.015
WARM_UP, COOLING = 0.03, 0.8  # The shares of the time over which the rate rises, and falls.
THRESHOLDS = torch.linspace(-3, 3, 25)  # On the logits.
LATEST = 6  # The threshold is chosen on the last training eyes, since labels are narrower from child 8 on.
DEGREES = 45


def logits(network: nn.Module, images: Tensor) -> Tensor:
    return nn.functional.interpolate(network(images), scale_factor=SHRINK, mode="bicubic")


def dice(found: Tensor, labels: Tensor) -> Tensor:
    """Return twice the overlap over the sum of both areas, with the pixels of all images pooled."""
    return 2 * (found * labels).sum() / (found.sum() + labels.sum()).clamp(min=1)


def patches(data: Retinas, vessels: Tensor) -> tuple[Tensor, Tensor]:
    """Draw patches that hold a vessel, mirrored at random and with a random gain on each colour."""
    images, labels = [], []
    size = min(PATCH, *data.images.shape[2:])
    for eye, _, *place in vessels[torch.randint(len(vessels), (BATCH,))].tolist():
        starts = (index // SHRINK - int(torch.randint(size, ())) for index in place)
        top, left = (min(max(0, i), n - size) for i, n in zip(starts, data.images.shape[2:], strict=True))
        axes = [axis for axis in (1, 2) if torch.rand(()) < 0.5]
        for parts, whole, k in ((images, data.images, 1), (labels, data.labels, SHRINK)):
            parts.append(whole[eye, :, k * top : k * (top + size), k * left : k * (left + size)].flip(axes))
    gains = (0.2 * torch.randn(BATCH, 3, 1, 1)).exp()
    return torch.stack(images) * gains, torch.stack(labels).float()


def train(network: nn.Module, data: Retinas, seconds: float) -> tuple[int, float]:
    """Train for `seconds` of processor time, and return the steps and the time that were taken."""
    vessels = data.labels.nonzero()
    optimisers = [Soap(parameter) for parameter in network.parameters()]
    logits(network, patches(data, vessels)[0]).sum().backward()  # Compiling on first use is not training.
    network.zero_grad()
    start, steps = process_time(), 0
    while (done := (process_time() - start) / seconds) < 1:
        rate = RATE * min(done / WARM_UP, 1, (1 - done) / COOLING)
        images, labels = patches(data, vessels)
        found = logits(network, images)
        loss = nn.functional.binary_cross_entropy_with_logits(found, labels) - dice(found.sigmoid(), labels)
        loss.backward()
        for optimiser in optimisers:
            optimiser.step(rate)
        steps += 1
    return steps, process_time() - start


@torch.no_grad()
def predict(network: nn.Module, data: Retinas) -> Tensor:
    return torch.cat([logits(network.eval(), image[None]) for image in data.images])


def best_threshold(network: nn.Module, data: Retinas) -> Tensor:
    found = predict(network, data)
    return max(THRESHOLDS, key=lambda level: dice(found > level, data.labels))


def draw(path: Path, photograph: Path, labels: Tensor, results: dict[str, Tensor]) -> None:
    """Draw one photograph, and each network's hits in white, misses in blue and false alarms in orange."""
    palette = torch.tensor([[0, 0, 0], [0.2, 0.6, 1], [1, 0.6, 0], [1, 1, 1]])
    panels = {photograph.stem: picture(photograph, "RGB")}
    panels |= {title: palette[labels + 2 * found].numpy() for title, found in results.items()}
    columns = min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(4 * columns, 4.2 * rows), layout="constrained")
    for place, (title, panel) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(rows, columns, place, title=title, xticks=[], yticks=[])
        axes.imshow(panel)
    figure.supxlabel("white: found    blue: missed    orange: false alarm")
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=120)


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds images/, first_observer/ and second_observer/")
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--seconds", type=float, default=240, help="processor time for training each network")
    parser.add_argument("--validate", action="store_true", help="leave the test children unread")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--picture", type=Path, default=Path("vessels.png"))
    options = parser.parse_args(arguments)
    if not 0 < options.seconds < math.inf:
        parser.error(f"--seconds must be positive and finite, got {options.seconds}")
    split, last = (8, 10) if options.validate else (10, 14)
    try:
        writable(options.picture)
        paths = eyes(options.folder, list(range(1, last + 1)))
    except (FileNotFoundError, ValueError) as error:
        parser.error(str(error))
    unseen = paths[2 * split :]
    training, upright, turned = read(paths[: 2 * split]), read(unseen), read(unseen, DEGREES)
    second = torch.stack([label(label_path(path, second=True)) for path in unseen])
    print(f"The two observers agree at Dice {dice(second, upright.labels):.4f}")
    print(f"{'network':14}{'parameters':>11}{'steps':>7}{'seconds':>9}{'Dice':>8}{f'at {DEGREES}°':>8}")

    results = {}
    for name in options.networks:
        torch.manual_seed(options.seed)
        network = NETWORKS[name]()
        steps, seconds = train(network, training, options.seconds)
        threshold = best_threshold(network, Retinas(*(part[-LATEST:] for part in training)))
        found = predict(network, upright) > threshold
        scores = dice(found, upright.labels), dice(predict(network, turned) > threshold, turned.labels)
        count = sum(parameter.numel() for parameter in network.parameters())
        print(f"{name:14}{count:11}{steps:7}{seconds:9.0f}{scores[0]:8.4f}{scores[1]:8.4f}", flush=True)
        results[f"{name}: Dice {scores[0]:.3f} on all eyes"] = found[0, 0]
    draw(options.picture, unseen[0], upright.labels[0, 0], results)


if __name__ == "__main__":
    main()
