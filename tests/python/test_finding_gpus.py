"""With no variable set, the best device is found and chosen."""

import importlib.metadata
import json
import os

import pytest

SUM = "import jax; x = jax.numpy.arange(4).sum(); print(x, x.device.device_kind)"


def chosen(command, **variables):
    listed = json.loads(command("devices", "--json", **variables).stdout)
    return [(row["name"], row["platform"]) for row in listed if row["chosen"]]


@pytest.mark.parametrize("gallium", ["radeonsi", "freedreno"])
def test_a_device_that_rusticl_hides(gallium, install_driver, command, python):
    install_driver(fault="hidden", hidden_unless=gallium, platform="rusticl")
    assert chosen(command) == [("Pretend GPU", "rusticl")]
    assert chosen(command, RUSTICL_ENABLE="llvmpipe") == []
    python(
        "-c",
        "import anygpu, os; anygpu.devices(); assert os.system('test -z $RUSTICL_ENABLE') == 0",
    )


def test_a_driver_that_is_not_registered(install_driver, python, command):
    driver = install_driver(file_name="libnvidia-opencl.so.1", vendor="NVIDIA", units=999)
    found = {"OCL_ICD_VENDORS": None, "LD_LIBRARY_PATH": driver.folder}
    assert python("-c", SUM, **found).stdout == "6 Pretend GPU\n"
    assert "launch" in driver.take_log()
    assert python("-c", SUM, **found, ANYGPU_DEVICE="cpu").stdout.startswith("6 ")
    assert "launch" not in driver.take_log()
    # Registered too, it is still listed once.
    assert command("devices", LD_LIBRARY_PATH=driver.folder).stdout.count("Pretend GPU") == 1


def test_empty_and_broken_platforms_beside_a_good_one(install_driver, command, tmp_path):
    install_driver(fault="empty", units=64)
    install_driver(fault="broken", units=64)
    install_driver(name="Good GPU")
    (tmp_path / "vendors/removed.icd").write_text(f"{tmp_path}/removed.so\n")
    assert chosen(command) == [("Good GPU", "Pretend")]


@pytest.mark.parametrize(
    "ranking",
    [("rusticl", "Clover"), ("AMD Accelerated Parallel Processing", "rusticl", "OpenCLOn12")],
)
def test_one_card_under_several_drivers(ranking, install_driver, command):
    for platform in ranking[1:] + ranking[:1] + ranking[1:]:
        install_driver(platform=platform)
    assert chosen(command) == [("Pretend GPU", ranking[0])]


def test_a_discrete_card_beats_graphics_that_count_more_units(install_driver, command):
    install_driver(name="Iris Xe", vendor="Intel", units=96, integrated=1)
    install_driver(name="Radeon RX 550")
    install_driver(name="Microsoft Basic Render Driver", vendor="Microsoft", units=99)
    assert chosen(command) == [("Radeon RX 550", "Pretend")]


def test_an_apu_under_mesa_has_half_of_the_hosts_memory_and_comes_second(install_driver, command):
    names = [f"AMD Radeon (radeonsi, {chip}, LLVM 19.1.7)" for chip in ("rembrandt", "polaris12")]
    for name, units in zip(names, (12, 8), strict=True):
        install_driver(name=name, platform="rusticl", units=units, memory=2**29)
    assert chosen(command) == [(names[1], "rusticl")]
    listed = json.loads(command("devices", "--json").stdout)
    half = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 2
    assert {row["name"]: row["memory_bytes"] for row in listed} == {names[0]: half, names[1]: 2**29}


def test_children_see_all_drivers_under_a_loader_that_cuts_its_list_short(install_driver, python):
    """NVIDIA's does. Its wheel is among the tests' requirements."""
    loader = importlib.metadata.distribution("nvidia-cuda-opencl-cu12").locate_file(
        "nvidia/cuda_opencl/lib"
    )
    listed = f"{install_driver(fault='empty').path}:{install_driver().path}"
    program = "import anygpu, os; assert anygpu.devices(); os.system('echo $OCL_ICD_FILENAMES')"
    done = python("-c", program, OCL_ICD_FILENAMES=listed, LD_LIBRARY_PATH=loader)
    assert done.stdout.strip() == listed
