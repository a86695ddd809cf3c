"""The command `anygpu`."""

import argparse
import dataclasses
import io
import json
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from anygpu import _core
from anygpu._cli import doctor, profile, run, setup
from anygpu._devices import describe, devices, say
from anygpu.keras import _BACKENDS


def _list_devices(options: argparse.Namespace) -> int:
    try:
        chosen, problem = _core.choose_device(_core.requested_device()), None
    except RuntimeError as error:
        chosen, problem = None, str(error)
    found = devices()
    if options.json:
        rows = [dataclasses.asdict(d) | {"chosen": d.index == chosen} for d in found]
        print(json.dumps(rows, indent=2))
    else:
        for device in found:
            print("*" if device.index == chosen else " ", describe(device))
    if problem:
        say(problem)
    return 0


def _cache(options: argparse.Namespace) -> int:
    if options.action == "clear":
        _core.cache_clear()
    info = _core.cache_info()
    if options.json:
        print(json.dumps(info, indent=2))
    else:
        print(f"{info['folder']}: {info['files']} files, {info['bytes'] / 2**20:.1f} MiB")
    if options.action == "clear" and info["files"]:
        raise RuntimeError(f"some files in {info['folder']} could not be removed")
    return 0


def _benchmark(options: argparse.Namespace) -> int:
    from anygpu import _bench

    return _bench.main(options)


def _infer_files(options: argparse.Namespace) -> int:
    from anygpu._cli import infer

    return infer.main(options)


def _detect(options: argparse.Namespace) -> int:
    from anygpu._cli import detect  # Needs Pillow.

    return detect.main(options)


def _share(word: str) -> float:
    if not 0 <= float(word) <= 1:
        raise argparse.ArgumentTypeError(f"{word!r} is not from 0 to 1")
    return float(word)


def _named_size(word: str) -> tuple[str, int]:
    name, _, size = word.rpartition("=")
    return name.strip(), _positive(size.strip())


def _positive(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise argparse.ArgumentTypeError(f"{word!r} is not a positive whole number")
    return int(word)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="anygpu", description="Deep learning on any OpenCL or Vulkan GPU."
    )
    parser.add_argument("--version", action="version", version=metadata.version("anygpu"))
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    listing = commands.add_parser("devices", help="list the devices; * marks the chosen one")
    listing.set_defaults(run=_list_devices)

    setup_command = commands.add_parser(
        "setup", help="choose a device, test it and save the choice"
    )
    which = setup_command.add_mutually_exclusive_group()
    which.add_argument("--device", help="an index, part of a name, gpu or cpu")
    which.add_argument(
        "--fastest", action="store_true", help="time each GPU under each driver, and take the best"
    )
    setup_command.add_argument(
        "--keras",
        action=argparse.BooleanOptionalAction,
        help="set the backend in Keras's own settings, so that scripts need no `anygpu run`",
    )
    setup_command.add_argument(
        "-y", "--yes", action="store_true", help="ask nothing; take the defaults"
    )
    setup_command.set_defaults(run=setup.main)

    doctor_command = commands.add_parser("doctor", help="examine the drivers, and test each device")
    doctor_command.add_argument(
        "--report", type=Path, metavar="FILE", help="also check ops, time five, and write it all"
    )
    doctor_command.set_defaults(run=doctor.main)

    run_command = commands.add_parser("run", help="run a Python program on our device")
    run_command.set_defaults(run=run.run)

    profile_command = commands.add_parser(
        "profile", help="run a program, and time each of its kernels"
    )
    profile_command.add_argument("--trace", type=Path, default="anygpu-trace.json", metavar="FILE")
    profile_command.add_argument(
        "--rows", type=_positive, default=30, metavar="N", help="of the table"
    )
    profile_command.set_defaults(run=profile.main)

    tune = commands.add_parser("tune", help="run a program, and tune its kernels up front")
    tune.add_argument("--import", dest="source", metavar="FILE", help="add tuning results")
    tune.add_argument("--export", dest="target", metavar="FILE", help="write tuning results")
    tune.set_defaults(run=run.tune)

    for command in (run_command, profile_command, tune):
        command.add_argument(
            "--backend",
            choices=_BACKENDS,
            default="auto",
            help="Keras's backend; what auto picks may change between releases",
        )
        command.add_argument(
            "--cuda-as-ocl",
            action="store_true",
            help="give PyTorch our device where it asks for CUDA",
        )
        command.add_argument("-m", dest="is_module", action="store_true", help="as in python -m")
        command.add_argument(
            "program", nargs=argparse.REMAINDER, help="the script or module, and its arguments"
        )

    infer = commands.add_parser("infer", help="run an ONNX, Darknet or StableHLO model on files")
    infer.add_argument("model")
    infer.add_argument("inputs", nargs="*", metavar="input", help=".npy, NAME=FILE.npy, or .npz")
    infer.add_argument("-o", "--output", type=Path, default="outputs.npz", metavar="FILE")
    infer.set_defaults(run=_infer_files)

    detect = commands.add_parser("detect", help="find objects in pictures with a YOLO model")
    detect.add_argument("model", help="Darknet's .cfg, or an ONNX file")
    detect.add_argument("pictures", nargs="+", type=Path, metavar="picture")
    detect.add_argument("--draw", type=Path, metavar="FOLDER", help="save pictures with the boxes")
    detect.add_argument("--names", type=Path, metavar="FILE", help="of the classes, one on a line")
    detect.add_argument("--threshold", type=_share, default=0.25, help="the least score")
    detect.add_argument("--iou", type=_share, default=0.45, help="the most overlap in a class")
    detect.add_argument("--size", type=_positive, metavar="N", help="the network's, if it is open")
    detect.set_defaults(run=_detect)

    for command in (infer, detect):
        command.add_argument(
            "--weights", metavar="FILE", help="Darknet's, if not named as the .cfg is"
        )

    bench = commands.add_parser("bench", help="time a model, and check it against the CPU")
    bench.add_argument("framework", choices=["keras", "torch", "onnx"])
    bench.add_argument(
        "model", help="mnist_cnn, one of keras.applications or torchvision, or a file"
    )
    bench.add_argument(
        "--size", type=_named_size, action="append", default=[], metavar="NAME=N", help="of ONNX's"
    )
    bench.add_argument("--train", action="store_true", help="time training instead of inference")
    bench.add_argument("--batch-size", type=_positive, default=1, metavar="N")
    bench.add_argument("--examples", type=_positive, default=256, metavar="N")
    bench.set_defaults(run=_benchmark)

    cache = commands.add_parser("cache", help="show or clear the cache of compiled kernels")
    cache.add_argument("action", choices=["info", "clear"])
    cache.set_defaults(run=_cache)

    for command in (listing, setup_command, doctor_command, bench, cache):
        command.add_argument("--json", action="store_true", help="print JSON")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(sys.argv[1:] if arguments is None else arguments)
    if "program" not in options and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A pipe on Windows lacks most letters.
    try:
        return int(options.run(options))
    except (RuntimeError, OSError, MemoryError) as error:
        say(str(error).removeprefix("anygpu: "))
    except ValueError as error:
        if "program" in options:  # The user's own, who wants to see where.
            raise
        say(str(error))
    except ModuleNotFoundError as error:
        extras = {"jax": "'anygpu[keras]'", "keras": "'anygpu[keras]'", "PIL": "'anygpu[onnx]'"}
        package = extras.get(error.name or "", error.name)
        say(f"{error.name} is not installed: run `pip install {package}`")
    except KeyboardInterrupt:
        return 130
    return 1
