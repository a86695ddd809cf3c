"""torchao asks for a recent CUDA card before it uses PyTorch's int4 product, which we have."""

from contextlib import nullcontext
from typing import Any

import torch

from anygpu._torch.libraries.choice import our_device


def adapt_int4(module: Any) -> None:
    from unittest import mock  # It imports much.

    kind = module.Int4TilePackedTo4dTensor
    theirs = kind.from_hp.__func__

    def from_hp(cls: type, hp_tensor: Any, *given: Any, **named: Any) -> Any:
        capable = mock.patch.object(torch.cuda, "get_device_capability", lambda: (8, 0))
        with capable if hp_tensor.device == our_device() else nullcontext():
            return theirs(cls, hp_tensor, *given, **named)

    kind.from_hp = classmethod(from_hp)
