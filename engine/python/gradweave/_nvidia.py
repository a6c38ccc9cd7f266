"""Importing this loads the environment's CUDA libraries, before the extension module loads others.

A process keeps the first library of a name. The extension would load the system's CUDA runtime,
StarPU its cuBLAS, and a transport its NCCL. A PyTorch that is imported later would get those too,
and fail if they are older than the ones that were installed with it.
"""

import contextlib
import ctypes
import sys
from pathlib import Path


def _find(pattern: str) -> list[Path]:
    """In NVIDIA's wheels, and then where conda has them."""
    wheels = [file for site in sys.path for file in Path(site).glob(f"nvidia/*/lib/{pattern}")]
    return [*wheels, *Path(sys.prefix, "lib").glob(pattern)]


def _linked_runtime() -> str | None:
    """Its name. None in a build without CUDA, or if the environment has another major release."""
    for runtime in _find("libcudart.so.*"):
        for extension in Path(__file__).parent.glob("_native*.so"):
            if runtime.name.encode() + b"\0" in extension.read_bytes():
                return runtime.name
    return None


def _preload(*choices: Path | str) -> None:
    for library in choices:
        with contextlib.suppress(OSError):
            ctypes.CDLL(str(library))
            return


def _load() -> None:
    # The wheel has a runtime for machines without one, and its StarPU needs no cuBLAS.
    own = next(Path(__file__).parent.glob("cuda/libcudart.so.*"), None)
    if own is not None:
        _preload(*_find(own.name), own.name, own)
    elif (runtime := _linked_runtime()) is not None:
        # cuBLAS has the runtime's major number, and needs cuBLASLt.
        for name in ("cudart", "cublasLt", "cublas"):
            _preload(*_find(runtime.replace("cudart", name)))
    else:
        return
    _preload(*_find("libnccl.so.2"))


_load()
