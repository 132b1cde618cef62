"""Calls into src/torch/operators.cpp, and the checks that must come before them."""

import contextlib
import ctypes
import itertools
import weakref
from pathlib import Path

import torch

BLOCK = 128  # FP8 weights have a scale for each square of this side
MOST_PICKS = 16

_library = ctypes.CDLL(str(Path(__file__).with_name("libbaleen_torch.so")))
_handles = itertools.count(1)
_packed: "weakref.WeakValueDictionary[int, Packed]" = weakref.WeakValueDictionary()


class _Site(ctypes.Structure):
    _fields_ = (
        ("gpu", ctypes.c_int64),
        ("threads", ctypes.c_int64),
        ("stream", ctypes.c_void_p),
        ("scratch", ctypes.c_void_p),
        ("scratch_bytes", ctypes.c_size_t),
    )


def _to_c(argument: object) -> object:
    if isinstance(argument, torch.Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    return ctypes.c_float(argument) if isinstance(argument, float) else argument


def call(name: str, device: torch.device, *arguments: object) -> None:
    """Runs on the device's current stream, with scratch from PyTorch's allocator."""
    require(device.type in ("cpu", "cuda"), f"tensors must be on the CPU or a CUDA device, not {device}")
    function = getattr(_library, f"baleen_{name}")
    function.restype = ctypes.c_char_p
    on_gpu = device.type == "cuda"
    site = _Site(device.index if on_gpu else -1, torch.get_num_threads())
    converted = [ctypes.byref(site), *map(_to_c, arguments)]
    with torch.cuda.device(device) if on_gpu else contextlib.nullcontext():
        site.stream = torch.cuda.current_stream().cuda_stream if on_gpu else None
        failure = function(*converted)
        if not failure and site.scratch_bytes > 0:
            scratch = torch.empty(site.scratch_bytes, dtype=torch.uint8, device=device)
            site.scratch = scratch.data_ptr()
            failure = function(*converted)
    if failure:
        raise RuntimeError(failure.decode(errors="replace"))


class Packed:
    """Weights in the kernels' own order. Operators name them by a handle, which is never used again."""

    def __init__(
        self, device: torch.device, name: str, weights: list[torch.Tensor | None], *sizes: int
    ) -> None:
        on_host = [None if each is None else each.detach().cpu().contiguous() for each in weights]
        self.device = device
        self.pointer = ctypes.c_void_p()
        call(name, device, *on_host, ctypes.byref(self.pointer), *sizes)
        self.handle = next(_handles)
        _packed[self.handle] = self
        weakref.finalize(self, _release, device, self.pointer)

    def __reduce__(self) -> str:
        raise TypeError("packed weights cannot be copied or pickled; pack the tensors again")


def _release(device: torch.device, pointer: ctypes.c_void_p) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    _library.baleen_release(pointer)


def find_packed(handle: int) -> Packed | None:
    return _packed.get(handle)


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def require_all(condition: torch.Tensor, message: str) -> None:
    """On a GPU it is an assertion in the stream, as PyTorch's own checks of indices are."""
    if condition.is_cuda:
        torch._assert_async(condition.all(), message)
    else:
        require(condition.all(), message)


def check(
    name: str, tensor: torch.Tensor, device: torch.device, dtypes: tuple[torch.dtype, ...], *shape: int | None
) -> None:
    """A size of None may be anything."""
    require(tensor.device == device, f"{name} must be on {device}, not {tensor.device}")
    require(tensor.dtype in dtypes, f"{name} must be {' or '.join(map(str, dtypes))}, not {tensor.dtype}")
    if tensor.dim() != len(shape) or any(
        size is not None and size != tensor.size(i) for i, size in enumerate(shape)
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise ValueError(f"{name} must have the shape [{wanted}], not {list(tensor.shape)}")


def check_weight(name: str, weight: torch.Tensor, scale: torch.Tensor | None, *shape: int) -> None:
    check(name, weight, weight.device, (torch.bfloat16, torch.float8_e4m3fn), *shape)
    if weight.dtype == torch.bfloat16:
        require(scale is None, f"{name}_scale is only for an FP8 {name}")
    elif scale is None:
        raise ValueError(f"an FP8 {name} needs {name}_scale")
    else:
        blocks = (-(-size // BLOCK) for size in shape[-2:])
        check(f"{name}_scale", scale, weight.device, (torch.float32,), *shape[:-2], *blocks)


def dense(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Contiguous and aligned, by a copy if need be."""
    tensor = tensor.to(dtype).contiguous()
    return tensor if tensor.data_ptr() % 16 == 0 else tensor.clone()


FLOATS = (torch.float32, torch.bfloat16, torch.float16)
INDICES = (torch.int32, torch.int64)
