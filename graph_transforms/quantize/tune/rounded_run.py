"""One sample on its way through a float graph in numpy, rounded as the integer graph would be."""

from collections.abc import Mapping, Sequence

import numpy as np

from schemas.graph import FLOAT32, Array, Graph, Operator, Values
from schemas.interpreter import Run
from schemas.ops.traits import broadcast
from schemas.quantization import QuantizedType


class RoundedRun(Run):
    """Holds whole steps of each array's grid, which take half the room of real values."""

    def __init__(self, graph: Graph, inputs: Sequence[Values]) -> None:
        super().__init__(graph, inputs)
        self.grids: dict[Array, QuantizedType] = {}

    def results(
        self,
        op: Operator,
        operands: Sequence[Array],
        reads: Mapping[int, QuantizedType],
        options: Mapping[str, object],
    ) -> list[Values]:
        grid = self.grids.get(operands[0]) if len(operands) == 1 else None
        is_byte = grid and grid.dtype.itemsize == 1 and grid == reads.get(0)
        if grid and is_byte and op.spec.infer is broadcast:
            steps = np.r_[0:256, -256:0].astype(FLOAT32)  # a table is quicker
            table = op.spec.run([steps * np.float32(grid.scale)], options)[0]
            return [table.astype(op.output.dtype).take(self.load(operands[0]))]
        return op.spec.run([self._read(x, reads.get(i)) for i, x in enumerate(operands)], options)

    def write(
        self, op: Operator, results: Sequence[Values], writes: Sequence[QuantizedType | None]
    ) -> None:
        for y, values, grid in zip(op.outputs, results, writes, strict=True):
            self.store(y, _steps(values, grid) if grid else values.astype(y.dtype, copy=False))
            self.grids |= {y: grid} if grid else {}
        self.release(op)

    def _read(self, array: Array, grid: QuantizedType | None) -> Values:
        values, own = self.load(array), self.grids.get(array)
        if own:
            values = values * np.float32(own.scale)
        if grid and grid is not own and grid != own:
            values = _steps(values, grid) * np.float32(grid.scale)
        return values


def _steps(values: Values, grid: QuantizedType) -> Values:
    steps = np.asarray(values * np.float32(1 / grid.scale), FLOAT32)
    steps.clip(grid.storage_min - grid.zero_point, grid.storage_max - grid.zero_point, out=steps)
    return np.asarray(np.rint(steps, out=steps), np.int16)
