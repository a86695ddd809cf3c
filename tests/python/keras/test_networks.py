"""Whole networks against JAX on the CPU."""

import json

import numpy as np
import pytest
from anygpu import _core
from anygpu._bench import check, models
from anygpu._cli.main import main


@pytest.mark.parametrize("name", ["vgg19", "mobilenet", "resnet50"])
def test_logits_and_gradients_agree_with_the_cpu(name, on_device):
    if name == "vgg19" and _core.open_device()["memory_bytes"] < 2**31:
        pytest.skip("its weights and their gradients need 2 GiB")
    model = models.build(name)
    with on_device():
        found = check.compare_with_cpu(model, *models.batch_for(model, 2))
    assert set(found) == {"logits", "gradients"}
    assert all(agreement.holds for agreement in found.values()), found


def corrupt_one_convolution(monkeypatch):
    """On our device alone, one tap of one filter, halfway through the network, is lost."""
    run_on = check.run_on

    def corrupted(platform, function, trainable, *rest):
        if platform == "ocl":
            filters = [i for i, weight in enumerate(trainable) if weight.ndim == 4]
            victim = filters[len(filters) // 2]
            trainable = list(trainable)
            trainable[victim] = np.array(trainable[victim])
            trainable[victim][0, 0, :, 0] = 0
        return run_on(platform, function, trainable, *rest)

    monkeypatch.setattr(check, "run_on", corrupted)


@pytest.mark.parametrize("name", ["vgg19", "mobilenet", "resnet50"])
def test_one_corrupted_convolution_fails_the_check(name, monkeypatch):
    model = models.build(name, input_shape=(64, 64, 3), classes=16)
    images, _ = models.batch_for(model, 2)
    assert check.compare_with_cpu(model, images)["logits"].holds
    corrupt_one_convolution(monkeypatch)
    assert not check.compare_with_cpu(model, images)["logits"].holds


def test_one_corrupted_convolution_fails_anygpu_bench(monkeypatch, capsys):
    monkeypatch.setenv("ANYGPU_TUNE", "keep")  # Else the command sets it for all later tests.
    arguments = ["bench", "keras", "mnist_cnn", "--train", "--batch-size", "32", "--examples", "32"]
    assert main(arguments) == 0
    assert "correctness: PASS" in capsys.readouterr().out
    corrupt_one_convolution(monkeypatch)
    assert main(arguments) == 1
    report = capsys.readouterr().out
    assert "correctness: FAIL" in report
    assert "gradients" in report


def test_a_driver_that_spoils_only_a_backward_kernel_fails_anygpu_bench(install_driver, command):
    backward = "transpose(jvp(conv2d_1))/select_n"
    install_driver(type=2, only_in=backward, replace=") ? v", by=") ? 1.001f * v")
    arguments = ["keras", "mnist_cnn", "--train", "--batch-size", "32", "--examples", "32"]
    done = command("bench", *arguments, "--json", status=1, ANYGPU_DEVICE="cpu")
    errors = json.loads(done.stdout)["errors"]
    assert errors["logits"]["from_cpu"] < 1e-5 and 1e-4 < errors["gradients"]["from_cpu"] < 1e-2
