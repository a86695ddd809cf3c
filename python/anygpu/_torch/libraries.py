"""The libraries that know only the devices on their own list, and how each is told of ours."""

import functools
import os
from collections.abc import Callable
from typing import Any

import torch

from anygpu._devices import say
from anygpu._imports import when_imported
from anygpu._torch import hooks, ocl


def _adapt_data_parallel(module: Any, as_cuda: bool) -> None:
    """`DataParallel` would move a CPU program's model to our device, and scatter with CUDA."""
    kind = module.DataParallel
    create, scatter = kind.__init__, kind.scatter

    @functools.wraps(create)
    def init(self: Any, module: Any, *given: Any, **named: Any) -> None:
        is_on_device = any(weight.device == _device() for weight in module.parameters())
        if hooks.has_own_accelerator() and not (is_on_device or as_cuda):
            create(self, module, *given, **named)
            return
        torch.nn.Module.__init__(self)
        self.module, self.device_ids = module, []
        if is_on_device or as_cuda:
            self.device_ids, self.output_device, self.src_device_obj = [0], 0, _device()
            self.to(_device())

    def move(self: Any, inputs: Any, named: Any, device_ids: Any) -> Any:
        if self.src_device_obj != _device():
            return scatter(self, inputs, named, device_ids)
        from anygpu._torch.tensors import map_tensors

        return map_tensors(lambda x: x.to(_device()), ((inputs,), (named or {},)))

    kind.__init__, kind.scatter = init, move


def _device() -> Any:
    return torch.device(hooks.NAME, 0)


def _lightning_accelerator(base: Any) -> Any:
    class OpenCLAccelerator(base):  # type: ignore[misc]
        name = staticmethod(lambda: hooks.NAME)
        is_available = staticmethod(ocl.is_available)
        auto_device_count = staticmethod(lambda: 1)
        setup_device = staticmethod(lambda _device: ocl.init())
        teardown = staticmethod(ocl.empty_cache)
        get_device_stats = staticmethod(ocl.memory_stats)

        @staticmethod
        def parse_devices(devices: Any) -> int:
            """Each process calls its device `ocl:0`, so only their number matters."""
            count = len(devices) if isinstance(devices, list | tuple) else int(devices)
            return 1 if count == -1 else count

        @staticmethod
        def get_parallel_devices(devices: int) -> list[Any]:
            return [_device()] * devices

    return OpenCLAccelerator


def _adapt_lightning(module: Any) -> None:
    """Lightning has a registry of accelerators, but chooses only among its own."""
    connector = getattr(module, "_AcceleratorConnector", None) or module._Connector
    registry = getattr(module, "AcceleratorRegistry", None)
    registry = module.ACCELERATOR_REGISTRY if registry is None else registry
    accelerator = _lightning_accelerator(module.Accelerator)
    registry.register(hooks.NAME, accelerator, description="OpenCL", override=True)
    choose_any, choose_gpu = (
        connector._choose_auto_accelerator,
        connector._choose_gpu_accelerator_backend,
    )
    choose_strategy, choose_precision = (
        connector._choose_strategy,
        connector._check_and_init_precision,
    )

    def is_ours_best() -> bool:
        return choose_any() == "cpu" and ocl.is_available()

    def strategy(self: Any) -> Any:
        chosen = choose_strategy(self)
        if isinstance(self.accelerator, accelerator) and not isinstance(chosen, str):
            return module.SingleDeviceStrategy(device=_device())
        return chosen

    def precision(self: Any) -> Any:
        flag = getattr(self, "_precision_flag", None) or getattr(self, "_precision_input", None)
        is_given = getattr(self, "_precision_plugin_flag", None) or getattr(
            self, "_precision_instance", None
        )
        if is_given or not isinstance(self.accelerator, accelerator) or "mixed" not in str(flag):
            return choose_precision(self)
        scaler = torch.amp.GradScaler(hooks.NAME) if flag == "16-mixed" else None
        return module.MixedPrecision(flag, hooks.NAME, scaler)

    connector._choose_auto_accelerator = staticmethod(
        lambda: hooks.NAME if is_ours_best() else choose_any()
    )
    connector._choose_gpu_accelerator_backend = staticmethod(
        lambda: hooks.NAME if is_ours_best() else choose_gpu()
    )
    connector._choose_strategy, connector._check_and_init_precision = strategy, precision


def _adapt_safetensors(module: Any) -> None:
    """It refuses our name, and takes a bare index for PyTorch's accelerator."""
    theirs = module.safe_open

    class Kind(type):
        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, theirs)

    def new(
        _kind: type, filename: Any, framework: str, device: Any = "cpu", *given: Any, **named: Any
    ) -> Any:
        if str(device).partition(":")[0] == hooks.NAME:
            device = torch.device(device).index or 0
        return theirs(filename, framework, device, *given, **named)

    module.safe_open = Kind("safe_open", (), {"__new__": new, "__doc__": theirs.__doc__})


def _adapt_hub_kernels(module: Any) -> None:
    """It has no kernels for our device, and then leaves a model as it is."""
    validate = module._validate_device_type
    module._validate_device_type = lambda kind: None if kind == hooks.NAME else validate(kind)


def _if_known(adapt: Callable[[Any], None], module: Any) -> None:
    """A version that we do not know must still import."""
    try:
        adapt(module)
    except (AttributeError, TypeError) as error:
        say(f"{module.__name__} is of a version that we cannot tell of 'ocl' ({error})")


def install(as_cuda: bool) -> None:
    if as_cuda:  # transformers would download kernels that are compiled for CUDA.
        os.environ.setdefault("USE_HUB_KERNELS", "NO")
    adapters: dict[str, Callable[[Any], None]] = {
        "torch.nn.parallel.data_parallel": functools.partial(_adapt_data_parallel, as_cuda=as_cuda),
        "lightning.pytorch.trainer.connectors.accelerator_connector": _adapt_lightning,
        "lightning.fabric.connector": _adapt_lightning,
        "pytorch_lightning.trainer.connectors.accelerator_connector": _adapt_lightning,
        "safetensors._safetensors_rust": _adapt_safetensors,
        "kernels._internals.layer.kernelize": _adapt_hub_kernels,
    }
    for name, adapt in adapters.items():
        when_imported(name, functools.partial(_if_known, adapt))
