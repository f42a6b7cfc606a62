"""Write arithmetic once for NumPy's arrays and for PyTorch's tensors on any device.

Both have `exp`, `sqrt`, `amax`, `concatenate`, `stack` and `where`, and the methods `sum`, `mean`, `clip` and
`reshape`. Code that keeps to such names needs no PyTorch where ONNX Runtime runs the network.
"""

import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

Array = Any  # a numpy.ndarray or a torch.Tensor


def library_of(array: Array) -> ModuleType:
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def beside(array: Array, values: Array) -> Array:
    """`values` as the same kind of array, on the same device. For small arrays: `Backend.put` takes images."""
    if isinstance(array, np.ndarray):
        return values
    tensor = sys.modules["torch"].tensor(values) if isinstance(values, np.ndarray) else values
    return tensor.to(array.device, non_blocking=array.is_cuda)  # only on CUDA is it safe not to wait for the copy


def on_host(array: Array) -> np.ndarray:
    """This waits for the device, so do it once for a whole batch."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def all_on_host(arrays: Sequence[Array]) -> list[np.ndarray]:
    """The same for arrays of one type and of any shapes, in one copy."""
    if not arrays or isinstance(arrays[0], np.ndarray):
        return list(arrays)
    joined = on_host(library_of(arrays[0]).concatenate([array.reshape(-1) for array in arrays]))
    ends = np.cumsum([array.numel() for array in arrays])
    return [part.reshape(array.shape) for part, array in zip(np.split(joined, ends[:-1]), arrays, strict=True)]


def as_type(array: Array, name: str) -> Array:
    """`name` is one that both libraries know, such as float64."""
    library = library_of(array)
    return library.asarray(array, dtype=getattr(library, name))
