"""A pytest plugin under which gradweave takes PyTorch's CPU tensors for a GPU's.

GRADWEAVE_EMULATED names the extension module as .ci/python builds it on the CUDA stand-in. To
the package, and to no other code, a tensor then says `is_cuda`, and its `data_ptr()` is that of a
twin on the stand-in's GPU. Its `device` stays the CPU. NumPy's arrays, and the tensors that
torch.from_numpy() makes of them, are the host's.

- Twins lie end to end in one allocation, as the blocks of PyTorch's caching allocator do.
- Before each call into the library, what PyTorch has written is queued on its current stream.
  After the call, PyTorch gets what the library has written, or has queued on that stream.
- Each backward pass runs on autograd's own thread, and on a new stream.
- A test fails if the library writes outside the tensors, and a session if no kernel is launched.

PyTorch itself still computes on the CPU. So its CUDA futures, NCCL, and an operation that mixes a
host's tensor with a GPU's go untested here; real_gpu.py is for those.
"""

import ctypes
import functools
import importlib.util
import math
import os
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_bool, c_int, c_size_t, c_void_p

import pytest

EXTENSION = os.environ["GRADWEAVE_EMULATED"]
ARENA_BYTES = 128 << 20
BLOCK_BYTES = 512  # to which the caching allocator rounds
# Finite and unlike the peers', so that a reduction of free memory changes it.
GARBAGE = 0x50 + int(os.environ.get("OMPI_COMM_WORLD_RANK", "0"))


def load_extension():
    spec = importlib.util.spec_from_file_location("gradweave._native", EXTENSION)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


# Before PyTorch, whose own CUDA runtime would otherwise get the library's calls.
native = load_extension()
c = ctypes.CDLL(EXTENSION)
for name, result, *arguments in [
    ("twins_open", c_void_p, c_size_t, c_int),
    ("twins_upload", None, c_void_p, c_size_t, c_size_t, c_void_p, c_bool),
    ("twins_fetch", c_size_t, c_size_t, c_size_t, c_void_p),
    ("twins_next_stream", c_void_p, c_void_p),
    ("twins_launches", c_size_t),
    ("standin_queued", c_size_t, c_void_p),
    ("cudaStreamSynchronize", c_int, c_void_p),
]:
    getattr(c, name).restype, getattr(c, name).argtypes = result, arguments

import torch  # noqa: E402
from torch.multiprocessing.reductions import StorageWeakRef  # noqa: E402


def storage_of(tensor):
    return (
        tensor.untyped_storage()
        if hasattr(tensor, "untyped_storage")
        else tensor.storage().untyped()
    )


class Twin:
    def __init__(self, storage, at):
        self.reference = StorageWeakRef(storage)
        self.pointer, self.bytes, self.at = storage.data_ptr(), storage.nbytes(), at
        self.fresh = True

    def storage(self):
        """None once its memory has been freed."""
        found = torch.UntypedStorage._new_with_weak_ptr(self.reference.cdata)
        same = found is not None and (found.data_ptr(), found.nbytes()) == (
            self.pointer,
            self.bytes,
        )
        return found if same else None


class Gpu:
    def __init__(self):
        self.lock = threading.RLock()
        self.arena = c.twins_open(ARENA_BYTES, GARBAGE)
        assert self.arena
        self.stream = c.twins_next_stream(None)
        self.twins = {}  # by the address of PyTorch's storage object
        self.on_host = {}  # likewise; a reference keeps the address from being used again
        self.last_end = self.stray_bytes = 0
        self.recorded = []  # the streams that the caching allocator has been told of

    def living(self):
        """Yields the twins, each while its tensor cannot be freed, and forgets the others."""
        for key, twin in list(self.twins.items()):
            if (_held := twin.storage()) is not None:
                yield twin
            else:
                del self.twins[key]

    def gaps(self):
        start = 0
        for twin in sorted(self.living(), key=lambda twin: twin.at):
            yield start, twin.at
            start = twin.at + twin.bytes
        yield start, ARENA_BYTES

    def allocate(self, size):
        """Right after the last allocation if there is room, whatever earlier tests have left."""
        for lowest in (self.last_end, 0):
            for start, end in self.gaps():
                at = math.ceil(max(start, lowest) / BLOCK_BYTES) * BLOCK_BYTES
                if at + size <= end:
                    self.stray_bytes += c.twins_fetch(at, size, None)
                    self.last_end = at + size
                    return at
        raise MemoryError("the emulated GPU is full")

    def holds(self, tensor):
        if tensor.device.type != "cpu" or tensor.layout != torch.strided or tensor.is_nested:
            return False
        return storage_of(tensor)._cdata not in self.on_host

    def address(self, tensor, pointer):
        storage = storage_of(tensor)
        with self.lock:
            twin = self.twins.get(storage._cdata)
            if twin is None or twin.storage() is None:
                twin = self.twins[storage._cdata] = Twin(storage, self.allocate(storage.nbytes()))
        return self.arena + twin.at + pointer - twin.pointer

    def upload(self):
        for twin in self.living():
            c.twins_upload(self.stream, twin.at, twin.bytes, twin.pointer, twin.fresh)
            twin.fresh = False

    def next_stream(self):
        with self.lock:
            self.upload()
            self.stream = c.twins_next_stream(self.stream)

    def call(self, function, *arguments):
        if os.getpid() != PID:  # a forked child shares the GPU's memory
            return function(*arguments)
        with self.lock:
            self.upload()
            stream, queued = self.stream, c.standin_queued(self.stream)
        try:
            return function(*arguments)
        finally:
            with self.lock:
                # Otherwise PyTorch's writes stay queued, and only a wait for them brings them.
                if c.standin_queued(stream) > queued:
                    c.cudaStreamSynchronize(stream)
                for twin in self.living():
                    if not twin.fresh:
                        c.twins_fetch(twin.at, twin.bytes, twin.pointer)

    def take_stray_bytes(self):
        with self.lock:
            found, self.stray_bytes = self.stray_bytes, 0
            return found + sum(c.twins_fetch(a, b - a, None) for a, b in self.gaps())


PID = os.getpid()
gpu = Gpu()
autograd_thread = ThreadPoolExecutor(1, "autograd")


def asked_by_package():
    return sys._getframe(2).f_globals.get("__name__", "").startswith("gradweave.")


def disguise_tensors():
    data_ptr, from_numpy = torch.Tensor.data_ptr, torch.from_numpy

    def is_cuda(tensor):
        return asked_by_package() and gpu.holds(tensor)

    def twins_data_ptr(tensor):
        pointer = data_ptr(tensor)
        disguised = asked_by_package() and pointer != 0 and gpu.holds(tensor)
        return gpu.address(tensor, pointer) if disguised else pointer

    def host_from_numpy(array):
        tensor = from_numpy(array)
        reference = StorageWeakRef(storage_of(tensor))
        gpu.on_host[reference.cdata] = reference
        return tensor

    torch.Tensor.is_cuda = property(is_cuda)
    torch.Tensor.data_ptr = twins_data_ptr
    torch.from_numpy = host_from_numpy


def emulate_streams():
    backward, make_future = torch.autograd.backward, torch.futures.Future.__init__

    def backward_on_its_thread(*arguments, **keywords):
        has_threads = getattr(torch.autograd, "is_multithreading_enabled", lambda: True)()
        if not has_threads or threading.current_thread().name.startswith("autograd"):
            return backward(*arguments, **keywords)
        gpu.next_stream()
        return autograd_thread.submit(backward, *arguments, **keywords).result()

    torch.autograd.backward = backward_on_its_thread
    torch.cuda.current_stream = lambda device=None: types.SimpleNamespace(cuda_stream=gpu.stream)
    torch.Tensor.record_stream = lambda tensor, stream: gpu.recorded.append(stream.cuda_stream)
    torch.futures.Future.__init__ = lambda future, *, devices=None: make_future(future)


def surround_calls():
    members = {name: getattr(native.lib, name) for name in dir(native.lib)}
    for name, member in members.items():
        if isinstance(member, types.BuiltinFunctionType):
            members[name] = functools.partial(gpu.call, member)
    native.lib = types.SimpleNamespace(**members)
    assert "gradweave" not in sys.modules, "gradweave was imported before its emulation"
    sys.modules[native.__name__] = native


disguise_tensors()
emulate_streams()
surround_calls()


@pytest.fixture(autouse=True)
def _no_stray_writes():
    yield
    stray = gpu.take_stray_bytes()
    assert stray == 0, f"the library wrote {stray} bytes of GPU memory outside the tensors"


@pytest.fixture(scope="session", autouse=True)
def _kernels_are_launched():
    yield
    assert c.twins_launches() > 0, "no kernel was launched"


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"the emulated GPU ran {c.twins_launches()} kernels")
