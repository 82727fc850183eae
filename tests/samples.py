"""Opens samples as a conversion does."""

from contextlib import contextmanager

import onnx.parser
from ai_edge_litert.interpreter import Interpreter

from converter.options.groups import Data, Pictures
from converter.samples.sources import open_samples
from converter.samples.storage import open_spool
from schemas.diagnostics import Diagnostics


@contextmanager
def opened(source, ports, limit=500, **pictures):
    """The samples, and what was said about them."""
    data = Data(max_samples=limit, pictures=Pictures(**pictures))
    log = Diagnostics("samples", "calibration")
    with open_spool() as spool:
        yield open_samples(source, ports, data, spool, log), log


class Dataset:
    """As torch's: a length and an index, and nothing else."""

    def __init__(self, items):
        self.items, self.reads = items, 0

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        self.reads += 1
        return self.items[index]


def squaring(inputs="float[1,4] x"):
    header = '<ir_version: 10, opset_import: ["": 17]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {{ y = Mul(x, x) }}")


def input_range(result):
    scale, zero = Interpreter(model_content=result.model).get_input_details()[0]["quantization"]
    return (-128 - zero) * scale, (127 - zero) * scale
