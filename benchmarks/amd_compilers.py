"""What LLVM's and Mesa's compilers for AMD cards make of kernels."""

import ctypes
import os
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

_FLAGS = ["-x", "cl", "-cl-std=CL1.2", "-O3", "-S", "-o", "-", "-w"]
# With Mesa's library of built-in functions. All cards' files link to this one.
DEBIANS_CLANG = [
    *[
        "clang-19",
        "-target",
        "amdgcn-mesa-mesa3d",
        "-nogpulib",
        "-Xclang",
        "-mlink-builtin-bitcode",
    ],
    *["-Xclang", "/usr/lib/clc/tahiti-amdgcn-mesa-mesa3d.bc"],
]
_STORES_NOTHING = "stores nothing, as if its behaviour were undefined"
_END_OF_PRELUDE = "FP_CONTRACT OFF\n"


@dataclass(frozen=True)
class Usage:
    registers: int = 0
    scratch: int = 0
    waves: int = 0
    """How many wavefronts a SIMD has room for."""
    share: float = 0
    """Of multiply-adds among the inner loop's vector instructions, those for memory included."""
    problem: str = ""
    is_packed: bool = False
    """Whether it has v_pk_fma_f16."""
    has_wmma: bool = False
    has_dots: bool = False


def _counts(block: str) -> Counter[str]:
    return Counter(
        all=len(re.findall(r"(?:\t|:: |= )(?:v|ds|flat|global|buffer)_", block)),
        madd=len(re.findall(r"v_(?:dual_)?(?:mac|mad|fma|fmac)_f32|v_pk_fma|v_dot4", block)),
    )


def _share(counts: Counter[str]) -> float:
    return round(counts["madd"] / max(counts["all"], 1), 3)


def _inner_share(assembly: str) -> float:
    """The inner loop is the one whose own blocks hold the most multiply-adds."""
    loops: dict[str, Counter[str]] = {}
    for block in re.split(r"\n(?=\.LBB\w+:|; %bb\.)", assembly):
        if header := re.search(r"in Loop: Header=(\w+)", block) or (
            "Loop Header" in block and re.match(r"\.L(BB\w+)", block)
        ):
            loops.setdefault(header[1], Counter()).update(_counts(block))
    return _share(max(loops.values(), key=lambda counts: counts["madd"], default=Counter()))


def _figure(report: str, name: str) -> int:
    return int(re.findall(rf"\b{name}: (\d+)", report)[0])


def newest_clang() -> list[str]:
    """From conda-forge, with ROCm's library. Remove its folder to get a later one."""
    folder = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "anygpu-llvm"
    if not (library := folder / "lib/amdgcn/bitcode").exists():
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", str(folder)]
        subprocess.run([*create, "clang", "rocm-device-libs"], check=True)
    clang = str((folder / "bin/clang").resolve())
    return [clang, "-target", "amdgcn-amd-amdhsa", f"--rocm-device-lib-path={library}"]


def with_llvm(sources: list[str], target: str, clang: list[str]) -> list[Usage]:
    """Each source is the same prelude and one kernel. Together they build faster."""
    program = sources[0] + "".join(source.split(_END_OF_PRELUDE)[1] for source in sources[1:])
    command = [*clang, *_FLAGS, f"-mcpu={target}", "-"]
    built = subprocess.run(command, input=program, capture_output=True, text=True)
    if built.returncode != 0:
        if len(sources) > 1:
            return [with_llvm([source], target, clang)[0] for source in sources]
        return [Usage(problem=f"does not compile:\n{built.stderr}")]
    usages = []
    for source in sources:
        name = re.findall(r"kernel void (\w+)", source)[0]
        code, notes = built.stdout.split(f"\n{name}:")[1].split("; Kernel info:")[:2]
        figures = [_figure(notes, figure) for figure in ("NumVgprs", "ScratchSize", "Occupancy")]
        problem = "calls a function" if "s_swappc" in code else ""
        if not re.search(r"\t(flat|global|buffer)_store", code):
            problem = _STORES_NOTHING
        share, is_packed = _inner_share(code), "v_pk_fma_f16" in code
        units = "v_wmma" in code, "v_dot4" in code
        usages.append(Usage(figures[0], figures[1], figures[2], share, problem, is_packed, *units))
    return usages


def spirv_of(source: str) -> bytes:
    """A kernel's last line is its words."""
    return b"".join(int(word, 16).to_bytes(4, "little") for word in source.splitlines()[-1].split())


def with_radv(sources: list[str], builder: list[str]) -> list[Usage]:
    """`builder` is the command that starts build_spirv under RADV."""
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.spv") for number in range(len(sources))]
        for file, source in zip(files, sources, strict=True):
            file.write_bytes(spirv_of(source))
        settings = os.environ | {"RADV_DEBUG": "cs,asm,shaderstats,nocache"}
        built = subprocess.run([*builder, *files], env=settings, capture_output=True, text=True)
    if built.returncode != 0:
        if len(sources) > 1:
            return [with_radv([source], builder)[0] for source in sources]
        return [Usage(problem=f"does not compile:\n{built.stderr[-2000:]}")]
    usages = []
    for report in built.stderr.split("\nbuilding ")[1:]:
        figures = [_figure(report, f) for f in ("VGPRs", "Scratch size", "Subgroups per SIMD")]
        # It may spill to local memory, and then reports no scratch.
        figures[1] = max(figures[1], 4 * _figure(report, "Spilled VGPRs"))
        inner = max(
            map(_counts, re.split(r"\nBB\d+:?\n", report)), key=lambda counts: counts["madd"]
        )
        problem = "" if re.search(r"\t(flat|global|buffer)_store", report) else _STORES_NOTHING
        share, is_packed = _share(inner), "v_pk_fma_f16" in report
        units = "v_wmma" in report, "v_dot4" in report
        usages.append(Usage(figures[0], figures[1], figures[2], share, problem, is_packed, *units))
    return usages


def with_mesa(sources: list[str]) -> list[Usage]:
    """On the first OpenCL device, whose driver writes its figures to standard error."""
    cl, pointer = ctypes.CDLL("libOpenCL.so.1"), ctypes.c_void_p
    cl.clCreateContext.restype = cl.clCreateProgramWithSource.restype = pointer
    platform, device = pointer(), pointer()
    cl.clGetPlatformIDs(1, ctypes.byref(platform), None)
    cl.clGetDeviceIDs(platform, ctypes.c_uint64(4), 1, ctypes.byref(device), None)
    context = pointer(cl.clCreateContext(None, 1, ctypes.byref(device), None, None, None))
    usages, standard_error = [], os.dup(2)
    for source in sources:
        text = ctypes.c_char_p(source.encode())
        program = pointer(cl.clCreateProgramWithSource(context, 1, ctypes.byref(text), None, None))
        with tempfile.TemporaryFile("w+") as said:
            os.dup2(said.fileno(), 2)
            status = cl.clBuildProgram(program, 0, None, b"-w", None, None)
            os.dup2(standard_error, 2)
            said.seek(0)
            report = said.read()
        cl.clReleaseProgram(program)
        if status != 0 or "SHADER STATS" not in report:
            usages.append(Usage(problem=f"does not compile: OpenCL error {status}"))
            continue
        report = report[report.index("SHADER STATS") :]
        figures = [_figure(report, figure) for figure in ("VGPRS", "Scratch", "Max Waves")]
        usages.append(Usage(figures[0], figures[1], figures[2]))
    return usages
