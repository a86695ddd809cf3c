"""Lightning has a registry of accelerators, but chooses only among its own."""

from typing import Any

import torch

from anygpu._torch import hooks, ocl
from anygpu._torch.libraries.choice import our_device


def _accelerator(base: Any) -> Any:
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
            return [our_device()] * devices

    return OpenCLAccelerator


def adapt(module: Any) -> None:
    connector = getattr(module, "_AcceleratorConnector", None) or module._Connector
    registry = getattr(module, "AcceleratorRegistry", None)
    registry = module.ACCELERATOR_REGISTRY if registry is None else registry
    accelerator = _accelerator(module.Accelerator)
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
            return module.SingleDeviceStrategy(device=our_device())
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
