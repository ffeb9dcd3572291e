"""The model file: a safetensors file whose metadata describes a tree of objects. See docs/model-files.md."""

import json
import os
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from equirom.groups.storage import Storable, atomic_path

FORMAT_VERSION = 2
MAX_DEPTH = 64  # Real models nest about ten levels deep.

Builder = Callable[[dict[str, Any], dict[str, Any]], Storable]


def class_path(cls: type) -> str:
    """Return the label by which a class is recognised among the registered ones. It is never imported."""
    return f"{cls.__module__}.{cls.__qualname__}"


def write_archive(root: Storable, path: str | os.PathLike[str]) -> None:
    """Write `root` and everything that it holds."""
    tensors: dict[str, Tensor] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, Storable):
            label = {"kind": value.kind, "class": class_path(type(value))}
            label |= value.origin._asdict() if value.origin else {}
            config, fitted = describe(value.saved_config()), describe(value.export())
            return {"object": label, "config": config, "fitted": fitted}
        if isinstance(value, Tensor):
            key, plain = str(len(tensors)), value.detach().cpu().resolve_conj()
            real = torch.view_as_real(plain) if plain.is_complex() else plain
            tensors[key] = real.clone(memory_format=torch.contiguous_format)
            return {"tensor": key, "complex": plain.is_complex()}
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {"dict": {key: describe(item) for key, item in value.items()}}
        if isinstance(value, list | tuple):
            return [describe(item) for item in value]
        if value is None or isinstance(value, str | int | float):
            return value
        raise TypeError(f"cannot save a {type(value).__name__}; export tensors and JSON values only")

    tree = json.dumps(describe(root))
    metadata = {"equirom_format": str(FORMAT_VERSION), "tree": tree, "crc32": _checksum(tree, tensors)}
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, metadata))


def read_archive(path: str | os.PathLike[str], build: Builder) -> Any:
    """Return the object in a model file. `build(label, config)` makes each object from its label."""
    if not (source := Path(path).expanduser()).is_file():
        raise FileNotFoundError(f"there is no model file {path}")
    try:
        with safetensors.safe_open(source, framework="pt") as file:
            metadata = file.metadata() or {}
            tensors = {key: file.get_tensor(key).clone() for key in file.offset_keys()}
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is truncated or is not an equirom model ({error}); copy it again, or save it with fit"
        ) from error
    if (version := metadata.get("equirom_format")) is None:
        raise ValueError(f"{path} holds tensors but is not an equirom model; give a file that fit saved")
    if version not in map(str, range(1, FORMAT_VERSION + 1)):
        raise ValueError(f"{path} has format version {version}, newer than {FORMAT_VERSION}; upgrade equirom")
    if metadata.get("crc32") != _checksum(metadata.get("tree", ""), tensors):
        raise ValueError(f"{path} is damaged: its checksum does not match; copy it again, or fit again")

    def rebuild(node: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise RecursionError(f"it nests more than {MAX_DEPTH} levels deep")
        match node:
            case list():
                return [rebuild(item, depth + 1) for item in node]
            case {"tensor": key, "complex": is_complex}:
                return torch.view_as_complex(tensors[key]) if is_complex else tensors[key]
            case {"dict": items}:
                return {key: rebuild(item, depth + 1) for key, item in items.items()}
            case {"object": label, "config": config, "fitted": fitted}:
                built = build(label, rebuild(config, depth + 1))
                built.restore(rebuild(fitted, depth + 1))
                return built
        return node

    try:
        return rebuild(json.loads(metadata["tree"]), 0)
    except (AttributeError, KeyError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"{path} does not describe a valid model ({error!r}); check load's options, or save it again"
        ) from error


def _checksum(tree: str, tensors: dict[str, Tensor]) -> str:
    crc = zlib.crc32(tree.encode())
    for key in sorted(tensors):
        crc = zlib.crc32(tensors[key].reshape(-1).view(torch.uint8).numpy().data, crc)
    return f"{crc:08x}"
