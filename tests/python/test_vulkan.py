"""A machine whose only driver is Vulkan's. scripts/check-vulkan runs these."""

import json
import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif("SPIRV_VAL" not in os.environ, reason="needs with-lavapipe")
WITH_POCL = {"OCL_ICD_VENDORS": "/etc/OpenCL/vendors/pocl.icd"}

JAX = """
import anygpu, jax, numpy as np
x = np.linspace(-3, 3, 4096, dtype="float32").reshape(64, 64)
y = jax.jit(lambda x: jax.nn.softmax(jax.numpy.sin(x) @ x / 64))(x)
expected = np.exp(np.sin(x) @ x / 64)
np.testing.assert_allclose(y, expected / expected.sum(1, keepdims=True), rtol=1e-4)
assert anygpu.stats()["kernels_launched"] > 0
is_loaded = "libvulkan_lvp" in open("/proc/self/maps").read()
print(y.device.platform, anygpu.stats()["kernels_built"], is_loaded)
"""


def test_the_doctor_passes_the_device_and_names_no_driver_to_install(command):
    report = json.loads(command("doctor", "--json").stdout)
    (device,) = report["devices"]
    assert (report["chosen"], device["platform"]) == (0, "Vulkan, llvmpipe")
    assert len(device["tests"]) > 10
    assert [test for test in device["tests"] if test["problem"]] == []
    assert report["problem"] is None


def test_jax_runs_and_a_second_process_builds_nothing(python, tmp_path):
    first, second = (python("-c", JAX, ANYGPU_CACHE_DIR=tmp_path / "cache") for _ in range(2))
    assert "(Vulkan, llvmpipe)" in first.stderr
    assert first.stdout.split()[0] == "ocl"
    assert int(first.stdout.split()[1]) > 0
    assert second.stdout.split()[1] == "0"


def test_opencls_devices_keep_their_indices_and_their_requests(command, python):
    listed = json.loads(command("devices", "--json", **WITH_POCL).stdout)
    assert [(d["index"], d["platform"][:6], d["chosen"]) for d in listed] == [
        (0, "Portab", True),
        (1, "Vulkan", False),
    ]
    assert python("-c", JAX, **WITH_POCL).stdout.split()[2] == "False"


def test_setup_saves_the_choice_of_vulkan(command, python):
    command("setup", "--yes", "--device", "vulkan", **WITH_POCL)
    assert "(Vulkan, llvmpipe)" in python("-c", JAX, ANYGPU_DEVICE=None, **WITH_POCL).stderr


def test_spirv_val_takes_the_kernels_of_real_programs(root, tmp_path, python):
    sys.path.insert(0, str(root / "benchmarks"))
    from amd_compilers import spirv_of
    from anygpu import _core

    names = ["matmul_4096", "loops", "mnist_cnn_fit"]
    python("-m", "anygpu", "run", root / "benchmarks/export.py", tmp_path, *names)
    programs = [(tmp_path / f"{name}.mlirbc").read_bytes() for name in names]
    kernels = [kernel for program in programs for kernel in _core.kernels_for(program, "")]
    assert len(kernels) > 50
    for kernel in kernels:
        command = [os.environ["SPIRV_VAL"], "--target-env", "vulkan1.2", "-"]
        subprocess.run(command, input=spirv_of(kernel["source"]), check=True)
