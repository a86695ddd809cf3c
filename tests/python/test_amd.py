import json
import subprocess

import pytest


@pytest.fixture
def check_amd(root):
    def run(*arguments):
        command = [root / "scripts/check-amd", *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]

    return run


def test_both_examples_kernels_compile_for_an_rx_580(check_amd):
    (sums,) = check_amd("examples", "--targets", "gfx803")
    assert sums["contractions"] > 20
    assert sums["with scratch"] == 0


def test_a_sample_of_the_benchmarks_kernels_compiles_for_every_card(check_amd):
    names = ["matmul_4096", "mobilenet_train_16", "lstm_train"]
    sums = {one["target"]: one for one in check_amd(*names, "--sample", "12", "--mesa")}
    assert len(sums) == 12
    assert all(one["kernels"] == 12 for one in sums.values())
    assert min(sums[target]["main product"][0]["share"] for target in ("gfx803", "gfx900")) >= 0.75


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
