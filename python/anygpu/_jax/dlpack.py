"""DLPack, through the host, since no other library can read the device's memory."""

import functools
from typing import Any

import jax
import jax.dlpack
import numpy as np
from jax._src.array import ArrayImpl
from jax._src.typing import DLDeviceType


def _host_copy(array: Any) -> Any:
    """It is the consumer's own. NumPy does not export bfloat16 and the narrower types."""
    copy = np.array(array)
    is_numpys = copy.dtype.isbuiltin == 1
    return copy if is_numpys else jax.device_put(copy, jax.devices("cpu")[0])


def register(platform: str) -> None:
    export, locate = ArrayImpl.__dlpack__, ArrayImpl.__dlpack_device__
    take = jax.dlpack.from_dlpack

    def is_ours(array: Any) -> bool:
        return isinstance(array, ArrayImpl) and array.platform() == platform

    @functools.wraps(export)
    def export_a_copy(array: Any, *, copy: bool | None = None, **options: Any) -> Any:
        if not is_ours(array):
            return export(array, copy=copy, **options)
        if copy is False:
            raise BufferError(f"anygpu: DLPack needs a copy of an array on {array.device}")
        return _host_copy(array).__dlpack__(**options)

    @functools.wraps(locate)
    def locate_the_copy(array: Any) -> Any:
        return (DLDeviceType.kDLCPU, 0) if is_ours(array) else locate(array)

    @functools.wraps(take)
    def from_dlpack(external_array: Any, device: Any = None, copy: bool | None = None) -> Any:
        """What PyTorch or TensorFlow has on the device comes back to it."""
        if device is None and is_ours(external_array):
            return jax.device_put(external_array, external_array.device, may_alias=not copy)
        if device is None and platform in str(getattr(external_array, "device", "")).lower():
            device = jax.devices(platform)[0]
        return take(external_array, device, copy)

    ArrayImpl.__dlpack__ = export_a_copy
    ArrayImpl.__dlpack_device__ = locate_the_copy
    jax.dlpack.from_dlpack = from_dlpack
