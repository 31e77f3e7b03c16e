"""Where an array lies in memory, found without importing its framework."""

from typing import Any

from .overlap import Memory
from .strides import dense_strides

_PYBUF_STRIDES = 0x18
_PY_BUFFER_WORDS = 16  # more than the C struct `Py_buffer` has; the first is the address


def memory_of(array: Any) -> Memory:
    """Takes a torch tensor, anything with an array interface, or a buffer such as an MLX array."""
    if hasattr(array, "data_ptr"):
        size = array.element_size()
        return Memory.of(array.data_ptr(), size, array.shape, [stride * size for stride in array.stride()])

    interface = getattr(array, "__cuda_array_interface__", None) or getattr(
        array, "__array_interface__", None
    )
    if interface and isinstance(interface.get("data"), tuple):
        shape, size = interface["shape"], getattr(array, "itemsize", None) or int(interface["typestr"][2:])
        strides = interface.get("strides") or [stride * size for stride in dense_strides(shape)]
        return Memory.of(interface["data"][0], size, shape, strides)

    try:
        view = memoryview(array)
    except TypeError:
        raise TypeError(f"expected an address, a Pointer or an array; got {type(array).__name__}") from None
    return Memory.of(buffer_address(view), view.itemsize, view.shape or (), view.strides or ())


def buffer_address(view: memoryview) -> int:
    import ctypes

    # `from_buffer` would be shorter, but it refuses buffers that are read-only, strided or empty.
    record = (ctypes.c_size_t * _PY_BUFFER_WORDS)()
    ctypes.pythonapi["PyObject_GetBuffer"](ctypes.py_object(view), record, _PYBUF_STRIDES)
    address: int = record[0]
    ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(("PyBuffer_Release", ctypes.pythonapi))(record)
    return address
