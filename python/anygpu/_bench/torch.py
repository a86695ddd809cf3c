"""`anygpu bench torch`."""

import argparse
import contextlib
import copy
import os
from typing import Any

from anygpu._bench import Subject
from anygpu._bench.agreement import Agreement, agreements

os.environ["_ANYGPU_TORCH"] = "1"
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

# Their gradients jump. The result of a clamp tells on which side its input was.
_CLAMPS = {"relu", "relu6", "hardtanh"}
_KINKS = {*_CLAMPS, "hardsigmoid", "hardswish", "leaky_relu", "max_pool2d"}


class _AtKinks(TorchFunctionMode):  # type: ignore[misc]
    """Notes the inputs of functions with kinks, or else gives them those that were noted.

    Rounding takes a few inputs across a kink, so that even correct gradients would differ.
    """

    def __init__(self, noted: list[Any] | None = None) -> None:
        super().__init__()
        self.noted: list[Any] = []
        self._given = None if noted is None else iter(noted)

    def __torch_function__(
        self, function: Any, _types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        name, options = getattr(function, "__name__", ""), options or {}
        if name not in _KINKS:
            return function(*arguments, **options)
        x, *rest = arguments
        if self._given is not None:
            return function(x - x.detach() + next(self._given).to(x), *rest, **options)
        before = None if name in _CLAMPS else x.detach().clone()
        result = function(x, *rest, **options)
        self.noted.append(result.detach() if before is None else before)
        return result


def build(name: str) -> tuple[Any, tuple[int, ...]]:
    """A model on the CPU whose weights keep a signal alive, and the shape of an example."""
    torch.manual_seed(0)
    if name == "mnist_cnn":
        stages = [m for n in (1, 32) for m in (nn.Conv2d(n, 32, 5), nn.ReLU(), nn.MaxPool2d(2))]
        model = nn.Sequential(
            *stages, nn.Flatten(), nn.Linear(512, 128), nn.ReLU(), nn.Linear(128, 10)
        )
    else:
        from torchvision import models

        known = models.list_models(models)
        if name.lower() not in known:
            raise RuntimeError(
                f"there is no model {name!r}: choose from mnist_cnn, {', '.join(known)}"
            )
        model = models.get_model(name.lower())
    for weight in model.parameters():
        if weight.dim() > 1:
            nn.init.kaiming_normal_(weight)
    return model, (1, 28, 28) if name == "mnist_cnn" else (3, 224, 224)


def results_of(model: Any, images: Any, labels: Any, to: Any) -> dict[str, list[Any]]:
    """The logits; with labels, those of training, and the gradients. Nothing is dropped out."""
    model = copy.deepcopy(model).to(to).eval()
    for module in model.modules():
        if labels is not None and isinstance(module, nn.BatchNorm2d):
            module.train()
    results = {"logits": [model(images.to(to))]}
    if labels is not None and torch.is_grad_enabled():
        logits = results["logits"][0]
        nn.functional.cross_entropy(logits, labels.to(logits.device)).backward()
        results["gradients"] = [p.grad for p in model.parameters() if p.grad is not None]
    return {name: [x.detach().cpu().numpy() for x in group] for name, group in results.items()}


def compare_with_cpu(model: Any, images: Any, labels: Any = None) -> dict[str, Agreement]:
    def on_the_cpu(dtype: Any) -> dict[str, list[Any]]:
        with torch.no_grad():
            results = results_of(model, images, labels, dtype)
        if labels is not None:
            with _AtKinks(kinks.noted):
                results["gradients"] = results_of(model, images, labels, dtype)["gradients"]
        return results

    kinks = _AtKinks()
    with contextlib.nullcontext() if labels is None else kinks:
        ours = results_of(model, images, labels, "ocl")
    return agreements(ours, on_the_cpu(torch.float32), lambda: on_the_cpu(torch.float64))


def subject(options: argparse.Namespace) -> Subject:
    if not hasattr(torch, "ocl"):
        raise RuntimeError("PyTorch has no device 'ocl': see `anygpu doctor`")
    device = torch.ocl.get_device_name()
    original, shape = build(options.model)
    model = copy.deepcopy(original).to("ocl").train(options.train)
    optimizer = torch.optim.RMSprop(model.parameters(), 1e-4)

    torch.manual_seed(1)
    labels = torch.randint(10, (options.batch_size,)) if options.train else None
    images = torch.randn(options.batch_size, *shape)

    def step() -> Any:
        if labels is None:
            with torch.no_grad():
                return model(images.to("ocl")).cpu()
        loss = nn.functional.cross_entropy(model(images.to("ocl")), labels.to("ocl"))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    return Subject(device, step, lambda: compare_with_cpu(original, images, labels))
