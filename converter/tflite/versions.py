"""The oldest runtime that can load a model."""

import re

from converter.tflite.flatbuffer import MIN_RUNTIME
from schemas.graph import Model, Operator
from schemas.ops.opaque import Opaque
from schemas.ops.spec import TABLE
from schemas.ops.versions import Runtime, parse_runtime, version_of

OLDEST, NEWEST = "1.5", "2.22"  # of the runtimes that brought an op or a version
# For builtins without a row, in the form of a row's `versions`.
VERSIONS = {
    "ADD_N": "1 1.14",
    "CONV_3D": "1 2.5",
    "CONV_3D_TRANSPOSE": "1 2.6",
    "EMBEDDING_LOOKUP": "4 2.18; 1 1.13",
    "EXPAND_DIMS": "1 1.10",
    "FILL": "3 2.5; 2 2.3; 1 1.13",
    "L2_POOL_2D": "1 1.5",
    "NON_MAX_SUPPRESSION_V5": "1 2.1",
    "ONE_HOT": "1 1.11",
    "PACK": "3 2.3; 2 1.14; 1 1.11",
    "SPLIT_V": "2 2.3; 1 1.13.1",
    "SQUEEZE": "1 1.6",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "3 2.3; 2 1.14; 1 1.13.1",
    "UNPACK": "4 2.3; 3 2.2; 2 1.14; 1 1.11",
    "WHERE": "2 2.8; 1 1.14",
}


def min_runtime_version(model: Model) -> str:
    """An op that we know nothing of needs what its source file said, or else the newest runtime."""
    stated = re.match(rb"\d{1,9}(\.\d{1,9})+", model.metadata.get(MIN_RUNTIME, b""))
    unknown = parse_runtime(stated[0].decode() if stated else NEWEST)
    needs = (runtime or unknown for op in model.operators() for runtime in _needs(op))
    return ".".join(map(str, max(needs, default=parse_runtime(OLDEST))))


def _needs(op: Operator) -> list[Runtime | None]:
    """By what the op does and by the version that it declares, as either may be the higher."""
    needs: list[Runtime | None] = [] if isinstance(op.spec, Opaque) else [version_of(op).runtime]
    if op.file_table and op.file_table.custom_code is None:
        name = op.file_table.builtin
        versions = TABLE[name].versions if name in TABLE else VERSIONS.get(name, "")
        found = re.search(rf"\b{op.file_table.version} ([\d.]+)(;|$)", versions)
        needs.append(parse_runtime(found[1]) if found else None)
    return needs
