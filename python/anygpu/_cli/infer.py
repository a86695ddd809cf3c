"""`anygpu infer`."""

import argparse
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from anygpu.onnx import InferenceSession


def _load(path: Path) -> Any:
    try:
        loaded = np.load(path, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except MemoryError as error:
        raise RuntimeError(f"{path} is too large ({error})") from None
    except (ValueError, EOFError, zipfile.BadZipFile):
        problem = "is no whole .npy or .npz file of numbers; `anygpu detect` takes pictures"
        raise RuntimeError(f"{path} {problem}") from None


def read_inputs(words: list[str], names: list[str]) -> dict[str, Any]:
    """A .npz and NAME=FILE give inputs by name. Other files take those that are left, in order."""
    feed: dict[str, Any] = {}
    unnamed = []
    for word in words:
        name, _, path = word.partition("=")
        is_named = name in names and not Path(word).exists()
        loaded = _load(Path(path if is_named else word))
        if isinstance(loaded, dict):
            feed |= loaded
        elif is_named:
            feed[name] = loaded
        else:
            unnamed.append(loaded)
    left = [name for name in names if name not in feed]
    if len(unnamed) != len(left):
        raise RuntimeError(
            f"the model's inputs are {names}, and {len(feed) + len(unnamed)} were given"
        )
    return feed | dict(zip(left, unnamed, strict=True))


def _save(path: Path, outputs: dict[str, Any]) -> None:
    """The file is whole or as it was. np.savez would take an output named `file` for its own."""
    draft = path.with_name(f"{path.name}.{os.getpid()}.draft")
    try:
        with draft.open("wb") as file:
            if path.suffix.lower() == ".npy":
                np.save(file, next(iter(outputs.values())))
            else:
                with zipfile.ZipFile(file, "w") as archive:
                    for name, array in outputs.items():
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                            np.save(member, array)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def main(options: argparse.Namespace) -> int:
    target: Path = options.output
    if target.suffix.lower() not in (".npy", ".npz"):
        raise RuntimeError(f"the output {target} must end in .npy or .npz")
    if not target.parent.is_dir():
        raise RuntimeError(f"there is no folder {target.parent}")
    session = InferenceSession(options.model, weights=options.weights)
    names = [one.name for one in session.get_outputs()]
    if target.suffix.lower() == ".npy" and len(names) > 1:
        raise RuntimeError(f"the model has {len(names)} outputs: write them to a .npz file")
    feed = read_inputs(options.inputs, [one.name for one in session.get_inputs()])
    outputs = dict(zip(names, session.run(None, feed), strict=True))
    _save(target, outputs)
    for name, array in outputs.items():
        print(f"{name}: {array.dtype}{list(array.shape)}")
    return 0
