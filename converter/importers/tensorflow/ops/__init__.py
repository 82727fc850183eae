"""The lowerings of TensorFlow's ops, one family to a module. Importing one registers it."""

from converter.importers.tensorflow.ops import (  # noqa: F401
    detection,
    elementwise,
    indexing,
    movement,
    normalization,
    quantization,
    reductions,
    resize,
    shapes,
    suppression,
    windows,
)
