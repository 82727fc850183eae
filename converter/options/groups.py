"""The keywords of `convert()` in groups."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from converter.options.values import File
from graph_transforms.settings import Deployment, Interface, Quantization


@dataclass(frozen=True)
class Selection:
    """The part of the source to convert."""

    inputs: Sequence[str] | None = None
    outputs: Sequence[str] | None = None
    # -1 or None leaves a dimension open.
    input_shapes: Mapping[str, Sequence[int | None]] = field(default_factory=dict)
    signature: str | None = None  # None takes them all
    tags: Sequence[str] = ("serve",)  # of a SavedModel's meta graph
    allow_custom_ops: bool = False
    pad_nms: bool = False


@dataclass(frozen=True)
class Pictures:
    """A picture becomes (pixel - mean) / std. Figures per channel are in the model's order."""

    mean: float | Sequence[float] = 0
    std: float | Sequence[float] | None = None
    resize: str = "stretch"
    channel_order: str = "rgb"

    @property
    def scales_pixels(self) -> bool:
        return self.std is not None or bool(np.any(self.mean))

    @property
    def is_default(self) -> bool:
        return not self.scales_pixels and (self.resize, self.channel_order) == ("stretch", "rgb")


@dataclass(frozen=True)
class Data:
    calibration: object = None
    samples: object = None
    max_samples: int = 500
    pictures: Pictures = field(default_factory=Pictures)


@dataclass(frozen=True)
class Options:
    selection: Selection = field(default_factory=Selection)
    quantization: Quantization = field(default_factory=Quantization)
    data: Data = field(default_factory=Data)
    interface: Interface = field(default_factory=Interface)
    deployment: Deployment = field(default_factory=Deployment)
    attachments: Sequence[File] = ()
    verify: bool = True
    progress: bool = False
