"""`DataParallel` would move a CPU program's model to our device, and scatter with CUDA."""

import functools
from typing import Any

import torch

from anygpu._torch import hooks
from anygpu._torch.libraries.choice import our_device


def adapt(module: Any, as_cuda: bool) -> None:
    kind = module.DataParallel
    create, scatter = kind.__init__, kind.scatter

    @functools.wraps(create)
    def init(self: Any, module: Any, *given: Any, **named: Any) -> None:
        is_on_device = any(weight.device == our_device() for weight in module.parameters())
        if hooks.has_own_accelerator() and not (is_on_device or as_cuda):
            create(self, module, *given, **named)
            return
        torch.nn.Module.__init__(self)
        self.module, self.device_ids = module, []
        if is_on_device or as_cuda:
            self.device_ids, self.output_device, self.src_device_obj = [0], 0, our_device()
            self.to(our_device())

    def move(self: Any, inputs: Any, named: Any, device_ids: Any) -> Any:
        if self.src_device_obj != our_device():
            return scatter(self, inputs, named, device_ids)
        from anygpu._torch.tensors import map_tensors

        return map_tensors(lambda x: x.to(our_device()), ((inputs,), (named or {},)))

    kind.__init__, kind.scatter = init, move
