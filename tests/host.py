"""Test data, as NumPy arrays.

NumPy has no bfloat16, so it travels as float32 values that bfloat16 holds exactly, under a tagged dtype.
Views keep the tag.
"""

import numpy as np

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = ("bool", *INTEGERS, *FLOATS)

_BFLOAT16 = np.dtype(np.float32, metadata={"name": "bfloat16"})


def dtype_name(values):
    return (values.dtype.metadata or {}).get("name", values.dtype.name)


def array(values, dtype="float32"):
    """A new array of `values`, rounded to `dtype`."""
    with np.errstate(all="ignore"):
        if dtype != "bfloat16":
            values = np.array(values, dtype=dtype)
            return values.view(np.dtype(dtype))  # drops a tag that `values` came with
        wide = np.array(values, dtype=np.float32)
        bits = wide.view(np.uint32)
        nearest_even = (bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) & np.uint32(0xFFFF0000)
        return np.where(np.isnan(wide), wide, np.asarray(nearest_even).view(np.float32)).view(_BFLOAT16)


def full(shape, value, dtype="float32"):
    return array(np.full(shape, value), dtype)


def random(shape, dtype="float32", seed=0):
    """Standard normals, small integers, or bools."""
    generator = np.random.default_rng(seed)
    if dtype in FLOATS:
        return array(generator.standard_normal(shape), dtype)
    low, high = (0, 2) if dtype == "bool" else (0, 10) if dtype.startswith("u") else (-9, 10)
    return array(generator.integers(low, high, shape), dtype)


def random_for(fn, shape, dtype="float32", seed=0):
    """Like `random`, but such that `fn`'s result depends on every element and stays in range."""
    values = random(shape, dtype, seed)
    generator = np.random.default_rng(seed + 1)
    if fn.__name__ == "prod" and dtype in FLOATS:
        return array(np.sign(values) * np.exp(generator.standard_normal(shape) / 32), dtype)
    if fn.__name__ == "prod" and dtype != "bool":
        return values | array(1, dtype)
    if fn.__name__ in ("any", "all"):
        rare = generator.random(shape) < 1 / max(values.size, 4) ** 0.5
        return array(rare if fn.__name__ == "any" else ~rare, dtype)
    return values


def storage(view):
    """`(buffer, offset, strides)`: the flat buffer behind a view, and where the view lies in it."""
    root, owner = view, view.base
    while owner is not None:
        root = owner if isinstance(owner, np.ndarray) else root
        owner = getattr(owner, "base", None)
    buffer = root.ravel(order="K").view(view.dtype)
    offset = (view.__array_interface__["data"][0] - root.__array_interface__["data"][0]) // view.itemsize
    return buffer, offset if view.size else 0, tuple(stride // view.itemsize for stride in view.strides)
