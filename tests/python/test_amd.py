import json
import shutil
import subprocess

import pytest

LLVMS = 2 if shutil.which("micromamba") else 1


@pytest.fixture
def check_amd(root):
    def run(*arguments):
        command = [root / "scripts/check-amd", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]

    return run


def test_both_examples_kernels_compile_for_an_rx_580(check_amd):
    sums = check_amd("examples", "--targets", "gfx803")
    assert len(sums) == LLVMS
    assert all(one["contractions"] > 20 and one["with scratch"] == 0 for one in sums)


def test_a_sample_of_the_benchmarks_kernels_compiles_for_every_card(check_amd):
    names = ["matmul_4096", "mobilenet_train_16", "lstm_train"]
    sums = check_amd(*names, "--sample", "12", "--mesa")
    assert [one["kernels"] for one in sums] == [12] * 6 * (LLVMS + 2)
    on_gcn = [one for one in sums if one["target"] in ("gfx803", "gfx900")]
    assert min(one["main product"][0]["share"] for one in on_gcn) >= 0.75


def test_rdna3_multiplies_float16_on_its_matrix_units(check_amd):
    sums = check_amd("matmul_float16", "--targets", "gfx1100", "--mesa")
    assert [one["with v_wmma"] for one in sums] == [1] * LLVMS + [0, 1]
    assert [one["compiler"] for one in sums[-2:]] == ["rusticl", "RADV"]


def test_rdna2_and_later_multiply_bytes_with_dot_products(check_amd):
    sums = check_amd("int8", "--targets", "gfx1030", "gfx1100", "--mesa")
    assert [one["with v_dot4"] for one in sums] == [3, 3] * LLVMS + [0, 0, 3, 3]


def test_mesas_hidden_card_is_found_and_its_local_memory_used(root, monkeypatch):
    for name in ("RUSTICL_ENABLE", "ANYGPU_DEV_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    program = (
        "import anygpu; print(anygpu.devices()[0].name, anygpu._core.limits(0)['local_bytes'])"
    )
    command = [root / "scripts/with-mesa", "polaris10", root / ".venv/bin/python", "-c", program]
    said = subprocess.check_output(command, text=True)
    assert "Radeon RX 580" in said
    assert int(said.split()[-1]) > 32_000
