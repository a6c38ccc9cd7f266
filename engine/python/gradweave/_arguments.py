"""Arrays, tensors and strings as the library takes them."""

import functools
import os
import sys
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, Union

import numpy as np
from numpy.typing import NDArray

from ._native import ffi, lib

if TYPE_CHECKING:
    import torch

Array: TypeAlias = Union[NDArray[Any], "torch.Tensor"]
ArrayT = TypeVar("ArrayT", bound=Array)
_NumberT = TypeVar("_NumberT", int, float)
FilePath: TypeAlias = str | os.PathLike[str]

FLOATS: dict[str, int] = {
    "float32": lib.GW_F32,
    "float64": lib.GW_F64,
    "float16": lib.GW_F16,
    "bfloat16": lib.GW_BF16,
}
REDUCIBLE: dict[str, int] = FLOATS | {
    "int8": lib.GW_I8,
    "uint8": lib.GW_U8,
    "int32": lib.GW_I32,
    "uint32": lib.GW_U32,
    "int64": lib.GW_I64,
    "uint64": lib.GW_U64,
    "bool": lib.GW_U8,
}
HAS_CUDA: bool = bool(lib.GW_PY_CUDA)


def text(value: str) -> bytes:
    if not isinstance(value, str):
        raise TypeError(f"names and options are strings, not {type(value).__name__}")
    if "\0" in value:
        raise ValueError(f"{value!r} has a null character")
    return value.encode()


def option(options: str, key: str) -> str:
    """The value of `key`, or "". A bad string has none: the call that takes it reports it."""
    value = ffi.new("char[1024]")
    lib.gw_option_get(text(options), text(key), value, len(value))
    return os.fsdecode(ffi.string(value))


def number(c_type: str, value: _NumberT) -> _NumberT:
    """Raises now what a call would that takes `value` as a `c_type`."""
    converted: _NumberT = ffi.new(f"{c_type} *", value)[0]
    return converted


def file_path(path: FilePath) -> bytes:
    encoded = os.fsencode(path)
    if b"\0" in encoded:
        raise ValueError(f"{path!r} has a null character")
    return encoded


def plain(
    array: Array, what: str, *, writes: bool, dtypes: tuple[str, ...] | None = tuple(REDUCIBLE)
) -> Any:
    """Checks an array of any strides, and gives a view of it. `dtypes=None` takes any values."""
    torch = sys.modules.get("torch")
    if isinstance(array, np.ndarray):
        values = _of_array(array, what, writes)
    elif torch is not None and isinstance(array, torch.Tensor):
        values = _of_tensor(array, what)
    else:
        raise TypeError(f"{what} is a {type(array).__name__}, not a NumPy array or a torch tensor")
    if dtypes is not None and (dtype := type_name(values.dtype)) not in dtypes:
        raise TypeError(f"{what} has type {dtype}; it must be {' or '.join(dtypes)}")
    return values


@functools.lru_cache
def type_name(dtype: Any) -> str:
    """The same for a type of NumPy's and its counterpart in PyTorch."""
    return str(dtype).removeprefix("torch.")


def address(values: Any) -> int:
    return int(values.ctypes.data if isinstance(values, np.ndarray) else values.data_ptr())


def pointer(values: Any) -> Any:
    return ffi.cast("void *", address(values))


def _of_array(array: NDArray[Any], what: str, writes: bool) -> Any:
    dtype = array.dtype
    if dtype.hasobject or not dtype.isnative:
        raise TypeError(f"{what} has type {dtype}, not plain values in this machine's byte order")
    if writes and not array.flags.writeable:
        raise ValueError(f"{what} is read-only")
    return np.asarray(array)


def _of_tensor(tensor: Any, what: str) -> Any:
    if tensor.layout != sys.modules["torch"].strided or tensor.is_nested:
        raise TypeError(f"{what} is sparse or nested; it must be a dense tensor")
    if tensor.is_cuda and not HAS_CUDA:
        raise ValueError(f"{what} is on a GPU, and this build of gradweave has no CUDA")
    if tensor.device.type not in ("cpu", "cuda") or (tensor.data_ptr() == 0 and tensor.numel() > 0):
        raise ValueError(f"{what} has no memory on the CPU or on a CUDA device")
    return tensor.detach()  # keeps the storage even if the caller assigns to `data`


def note_write(values: Any) -> None:
    """Has autograd refuse a backward pass that needs a tensor's earlier values."""
    if isinstance(values, np.ndarray) or values.is_inference():
        return
    if increment := getattr(sys.modules["torch.autograd.graph"], "increment_version", None):
        increment(values)
    else:  # PyTorch 1
        values.as_strided((0,), (1,)).zero_()


def follow_stream(gpu: Any) -> None:
    """Orders this thread's next calls against PyTorch's current stream on `gpu`, if it is one."""
    if gpu is not None:
        stream = sys.modules["torch"].cuda.current_stream(gpu).cuda_stream
        lib.gw_cuda_set_stream(ffi.cast("struct CUstream_st *", stream))
