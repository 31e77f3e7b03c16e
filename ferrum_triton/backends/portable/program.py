"""What the portable programs share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from ...core.call import Array, Arrays, Call, Operands
from ...core.dtypes import FLOAT64
from ...core.plan import result_strides
from ...layout.strides import dense_strides
from .library import Library
from .tiling import Frame, Index, Reader, part


class PortableProgram:
    def __init__(self, call: Call, library: Library) -> None:
        self.call, self.library, self.frame = call, library, Frame.of(call)
        self.kernels = (f"{call.x.framework}_{call.primitive.name}",)

    def new_results(self, shape: tuple[int, ...]) -> list[Array]:
        return [self.library.empty(shape, dense_strides(shape), dtype) for dtype in self.call.result_dtypes]

    def store_results(self, results: Sequence[Array], band: Index, values: Iterable[Array]) -> None:
        for result, part_of_it in zip(results, values, strict=True):
            self.library.store(result, band, part_of_it)

    def returned(self, results: Sequence[Array]) -> Arrays:
        return tuple(result.reshape(self.call.result_shape) for result in results)

    def select(self, keep: Array, values: Array, other: float = 0) -> Array:
        return self.library.where(keep, values, self.library.constant(other, values))


class FloatProgram(PortableProgram):
    def __init__(self, call: Call, library: Library) -> None:
        super().__init__(call, library)
        # A cap of 50 multiplies the rounding of a float32 tanh past the error that we allow.
        self.working_dtype = FLOAT64 if call.has("softcap") and library.has_float64 else call.accumulator

    def piece(self, array: Array, index: Index) -> Array:
        """The part of an operand that goes with a tile or a band, in the working type."""
        return self.library.convert(part(self.frame.align(self.library, array), index), self.working_dtype)


class Elementwise(FloatProgram, ABC):
    """A program whose result has x's shape."""

    def __init__(self, call: Call, library: Library) -> None:
        super().__init__(call, library)
        self.result_strides = result_strides(call)

    @abstractmethod
    def write(
        self, reader: Reader, operands: Operands, band: Index, tiles: list[Index], target: Array
    ) -> None:
        """Stores every tile of one band."""

    def __call__(self, operands: Operands) -> Arrays:
        call, library, frame, out = self.call, self.library, self.frame, operands.get("out")
        with library.scope():
            result = out
            if out is None or library.is_immutable:
                result = library.empty(call.x.shape, self.result_strides, call.result_dtype)
            target = frame.align(library, result)
            reader = Reader(library, frame.align(library, operands["x"]))
            for band, tiles in frame.bands(library.tile_elements()):
                self.write(reader, operands, band, tiles, target)
            if not library.is_immutable:
                return (result,)
            result = target.reshape(call.x.shape)
            if out is not None:
                out[...] = result
        return (result if out is None else out,)

    def store(self, reader: Reader, target: Array, index: Index, values: Array) -> None:
        if self.library.is_immutable:
            # Finished tiles queue for their stores. Waiting for `target` instead would copy it for each.
            values = self.library.convert(values, self.call.result_dtype)
            reader.wait_for([values])
        self.library.store(target, index, values)
