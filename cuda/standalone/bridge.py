"""Calls torch_bridge.cc on PyTorch's tensors and stream."""

import ctypes

import torch


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int64) for name in ("rows", "cols", "element_bytes")),
    )


def _view(tensor: torch.Tensor) -> _Tensor:
    """An empty tensor stands for one that is left out."""
    assert tensor.is_contiguous()
    if not tensor.numel():
        return _Tensor()
    return _Tensor(
        tensor.data_ptr(), len(tensor), tensor.numel() // len(tensor), tensor.element_size()
    )


class Kernels:
    def __init__(self, library: str, on_gpu: bool) -> None:
        self._run = ctypes.CDLL(library).tso_run
        self._run.restype = ctypes.c_int64
        self._scratch = torch.empty(2**30, dtype=torch.uint8)
        self._stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream if on_gpu else 0)

    def __call__(self, op: str, *tensors: torch.Tensor) -> int:
        """Returns the number of rows, if the result is sparse."""
        views = (_Tensor * len(tensors))(*map(_view, tensors))
        count: int = self._run(op.encode(), views, ctypes.byref(_view(self._scratch)), self._stream)
        if count < 0:
            raise RuntimeError(f"{op} failed")
        return count
