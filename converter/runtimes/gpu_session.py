"""LiteRT's GPU accelerator, as a session of the worker process. It imports nothing of ours."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from ai_edge_litert.compiled_model import CompiledModel, Environment, GpuOptions, Options
from ai_edge_litert.hardware_accelerator import HardwareAccelerator
from numpy.typing import NDArray

Tensors = Mapping[str, NDArray[Any]]
GPU, CPU = HardwareAccelerator.GPU, HardwareAccelerator.CPU
environment = cache(Environment.create)  # it takes a second to find the adapter


class GpuSession:
    def __init__(self, source: str | bytes, is_fp32: bool, allows_cpu: bool) -> None:
        """Without `allows_cpu`, a file that does not run whole on the GPU fails to compile."""
        read = CompiledModel.from_file if isinstance(source, str) else CompiledModel.from_buffer
        load = partial(read, source, environment=environment())
        accelerators = GPU | CPU if allows_cpu else GPU
        self.model = load(options=Options(accelerators, None, GpuOptions(enforce_f32=is_fp32)))

    def run(self, signature: str, inputs: Tensors, like: Tensors) -> Tensors:
        """The outputs have the types and shapes of those in `like`.

        Values travel as bytes, as the buffers lack some types.
        """
        model = self.model
        if signature not in (keys := list(model.get_signature_list())):
            signature = keys[0]  # the runtime makes one up for a file that has none
        given = {name: model.create_input_buffer_by_name(signature, name) for name in inputs}
        taken = {name: model.create_output_buffer_by_name(signature, name) for name in like}
        for name, x in inputs.items():
            given[name].write(np.frombuffer(x.tobytes(), np.int8))
        model.run_by_name(signature, given, taken)
        return {
            name: taken[name].read(y.nbytes, np.int8).view(y.dtype).reshape(y.shape)
            for name, y in like.items()
        }
