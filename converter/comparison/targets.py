"""Tries a file on a target's own tools: tflite-micro, or Arm's Vela."""

import re
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from converter.comparison.runs import RunnableFile
from converter.comparison.seeds import seeded_samples
from converter.runtimes.process import QUOTED_BYTES, WORKER, Crashed, RuntimeFailure
from converter.tflite.file import TfliteFile, listed, text
from converter.tflite.flatbuffer import names_in
from schemas import dims, ops
from schemas.diagnostics import Diagnostics, Finding
from schemas.graph import Array, Values
from schemas.limits import LimitError
from schemas.metrics import Difference, Outputs, compare

SESSIONS = WORKER.with_name("target_sessions.py")
ACCELERATOR = "ethos-u55-128"
SPARE_ARENA, LARGEST_ARENA = 2**22, 2**31 - 1  # too small an arena crashes tflite-micro
CLOSE_STEPS, CLOSE_SHARE = 2, 1e-3  # of a grid, and of a float output's largest value
WRONG_SHARE = 0.25  # rounding does not explain a difference of this much of the output's norm


def run_on_target(file: RunnableFile, target: str, log: Diagnostics) -> int | None:
    """Returns the size of the arena, if the target has one."""
    if target == "gpu":
        log.note("gpu is checked by rules only: no GPU delegate ran the file.")
    if target not in TOOLS:
        return None
    module, tool, run = TOOLS[target]
    if find_spec(module) is None:
        install = f"pip install 'toucan-tflite[{target}]'"
        log.note(f"{target} is checked by rules only. For {tool}: {install}")
        return None
    try:
        return run(file, log)
    except (RuntimeFailure, LimitError) as error:
        said = f"{file.worker.output()} {'' if isinstance(error, Crashed) else error}"
        reason = " ".join(said.split())[-QUOTED_BYTES:].rstrip(".") or error
        remedy = "Replace the op that it names, or end the model before it with `outputs`."
        log.add(Finding("target-run", tool, f"it refused the file: {reason}", remedy))
        return None


def _run_micro(file: RunnableFile, log: Diagnostics) -> int | None:
    worker, path, model = file
    graph = model.main  # tflite-micro knows no signatures
    computed = [*graph.inputs, *(y for op in model.operators() for y in op.outputs)]
    room = SPARE_ARENA + 16 * sum(dims.nominal_size(dims.open_as(1, x.shape)) for x in computed)
    worker.load(SESSIONS, "MicroSession", str(path.resolve()), min(room, LARGEST_ARENA))
    runs = [worker.call("run", list(sample.values())) for sample in seeded_samples(graph)]
    worker.call("print_allocations")
    total = re.search(r"Arena allocation total (\d+)", worker.output())
    arena = int(total[1]) if total else None
    log.note(f"Ran in tflite-micro, with an arena of {arena} bytes.")

    def around_zero(results: list[Values]) -> Outputs:
        zeros = (y.quantization.zero_point if y.quantization else 0 for y in graph.outputs)
        named = zip(graph.output_names, results, zeros, strict=False)
        return {name: np.nan_to_num(y.astype(float)).ravel() - zero for name, y, zero in named}

    differences = {name: Difference(peaks=[]) for name in graph.output_names}
    compare(((around_zero(ours), around_zero(theirs)) for ours, theirs in runs), differences)
    for name, array in graph.named_outputs.items():
        _judge(name, array, differences[name], log)
    return arena


def _judge(name: str, y: Array, difference: Difference, log: Diagnostics) -> None:
    worst, largest = np.max(difference.peaks or [(0, 0)], 0)
    if y.quantization:
        close = float(CLOSE_STEPS)
    elif (last := y.made_by(ops.DEQUANTIZE)) and last.inputs[0].quantization:
        close = (CLOSE_STEPS + 0.5) * last.inputs[0].quantization.scale
    else:
        close = CLOSE_SHARE * largest + 1e-6
    if worst <= close and not difference.other_shapes:
        return
    is_wrong = difference.noise > WRONG_SHARE**2 * difference.signal or difference.other_shapes
    amount = f"up to {worst:.3g} steps" if y.quantization else f"up to {worst:.3g}"
    message = "tflite-micro differs from LiteRT's reference kernels by "
    message += "its size" if difference.other_shapes else amount
    remedy = "Find the op by ending the model earlier, with `outputs`."
    place = f"output {name!r}"
    log.add(Finding("target-mismatch", place, message, remedy, "error" if is_wrong else "warning"))


def _compile_with_vela(file: RunnableFile, log: Diagnostics) -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "model.tflite")  # Vela goes by the suffix
        copy.write_bytes(file.path.read_bytes())
        flags = ["--accelerator-config", ACCELERATOR, "--output-dir", folder]
        file.worker.load(SESSIONS, "run_vela", [str(copy), *flags])
        compiled = Path(folder, "model_vela.tflite")
        if not compiled.exists():
            raise RuntimeFailure("It wrote no file")
        left = _ops_on_cpu(compiled)
    remedy = "`vela --show-cpu-operations` gives the reason."
    for name, place in left:
        log.add(Finding("target-cpu", place, f"Vela leaves {name} on the CPU", remedy))
    log.note(f"Compiled with Vela for {ACCELERATOR}, with {len(left)} ops left on the CPU.")


def _ops_on_cpu(path: Path) -> list[tuple[str, str]]:
    root = TfliteFile(path).root
    codes = [max(code.builtinCode, code.deprecatedBuiltinCode) for code in root.operatorCodes]
    return [
        (names_in(schema.BuiltinOperator)[codes[op.opcodeIndex]], f"tensor {text(y.name)!r}")
        for graph in root.subgraphs
        for op in listed(graph.operators)
        if root.operatorCodes[op.opcodeIndex].customCode != b"ethos-u"
        for y in [graph.tensors[[*listed(op.outputs), *listed(op.inputs), 0][0]]]
    ]


TOOLS: dict[str, tuple[str, str, Callable[..., int | None]]] = {
    "micro": ("tflite_micro", "tflite-micro", _run_micro),
    "ethos-u": ("ethosu", "Vela", _compile_with_vela),
}
