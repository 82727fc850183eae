"""What a pass is given beside the model, and what it leaves for later passes and the report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from graph_transforms.calibrator import Calibrator
from graph_transforms.modes import Scheme
from graph_transforms.settings import Deployment, Interface, Quantization
from schemas.diagnostics import Diagnostics
from schemas.graph import Array, DType, Model, Operator, Origin


@dataclass
class InterfaceChanges:
    """How the ports of one signature are to differ from the source's, by name."""

    input_types: dict[str, DType] = field(default_factory=dict)
    output_types: dict[str, DType] = field(default_factory=dict)
    nhwc: frozenset[str] = frozenset()


class LayerError(NamedTuple):
    mode: str
    noise: float  # as a share of the signal's energy, summed over the node's operators
    weight_bytes: int


@dataclass(kw_only=True)
class Context:
    # What the user wants.
    quantization: Quantization = field(default_factory=Quantization)
    interface: Interface = field(default_factory=Interface)
    deployment: Deployment = field(default_factory=Deployment)
    # What the importer knows.
    tensors: Mapping[str, Mapping[str, Array]] = field(default_factory=dict)  # by signature
    keeps_grids: bool = False
    has_float16_weights: bool = False
    # The outside world.
    calibrator: Calibrator | None = None
    log: Diagnostics = field(default_factory=Diagnostics)
    after_pass: Callable[[Model, str], None] = lambda model, name: None
    # What passes decide.
    changes: dict[str, InterfaceChanges] = field(default_factory=dict)  # by signature
    scheme: Scheme | None = None  # None if the file is to be all float
    mode: str | None = None  # once something has been quantized
    float_ops: Mapping[Operator, str] = field(default_factory=dict)  # with the reason
    layer_errors: Mapping[Origin, LayerError] = field(default_factory=dict)
