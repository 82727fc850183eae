"""Tries a file on a target's own tools, in a child process: tflite-micro, or Arm's Vela."""

import pickle
import re
import subprocess
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from converter.runtimes.process import PYTHON, QUOTED_BYTES, RuntimeFailure
from converter.tflite.file import TfliteFile, listed, text
from converter.tflite.flatbuffer import names_in
from schemas import dims
from schemas.diagnostics import Finding
from schemas.graph import Array, Model, Values
from schemas.limits import MOST_RUN_SECONDS

ACCELERATOR = "ethos-u55-128"
SAMPLES = 2
SPARE_ARENA, LARGEST_ARENA = 2**22, 2**31 - 1  # too small an arena crashes tflite-micro
CLOSE_STEPS, CLOSE_SHARE = 2, 1e-3  # of a grid, and of a float output's largest value
WRONG_SHARE = 0.25  # rounding does not explain a difference of this much of the output's norm


class TargetRun(NamedTuple):
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()
    arena_bytes: int | None = None


def run_on_target(path: Path, model: Model, target: str) -> TargetRun:
    if target == "gpu":
        return TargetRun(notes=["gpu is checked by rules only: no GPU delegate ran the file."])
    if target not in TOOLS:
        return TargetRun()
    module, tool, run = TOOLS[target]
    if find_spec(module) is None:
        install = f"pip install 'toucan-tflite[{target}]'"
        return TargetRun(notes=[f"{target} is checked by rules only. For {tool}: {install}"])
    try:
        return run(Path(path).resolve(), model)
    except RuntimeFailure as error:
        remedy = "Replace the op that it names, or end the model before it with `outputs`."
        return TargetRun([Finding("target-run", tool, f"it refused the file: {error}", remedy)])


def _run_micro(path: Path, model: Model) -> TargetRun:
    entry, random = next(model.graphs()), np.random.default_rng(0)
    samples = [[_seeded(x, random) for x in entry.inputs] for _ in range(SAMPLES)]
    computed = [*entry.inputs, *(y for op in model.operators() for y in op.outputs)]
    room = SPARE_ARENA + 16 * sum(dims.nominal_size(dims.open_as(1, x.shape)) for x in computed)
    script = Path(__file__).with_name("micro.py")
    done = _python(script, path, min(room, LARGEST_ARENA), given=pickle.dumps(samples))
    total = re.search(rb"Arena allocation total (\d+)", done.stderr)
    arena = int(total[1]) if total else None
    findings = []
    results = zip(*pickle.loads(done.stdout), strict=True)
    for name, array, pairs in zip(entry.output_names, entry.outputs, results, strict=False):
        found, wanted = (np.array(side, float).ravel() for side in zip(*pairs, strict=True))
        findings += _compare(name, array, np.nan_to_num(found), np.nan_to_num(wanted))
    return TargetRun(findings, [f"Ran in tflite-micro, with an arena of {arena} bytes."], arena)


def _compare(name: str, y: Array, found: Values, wanted: Values) -> list[Finding]:
    last = y.producer if y.producer and y.producer.spec.name == "DEQUANTIZE" else None
    grid = last.inputs[0].quantization if last else None
    close = CLOSE_SHARE * np.abs(wanted).max(initial=0) + 1e-6
    if y.quantization:
        close = CLOSE_STEPS
        found, wanted = found - y.quantization.zero_point, wanted - y.quantization.zero_point
    elif grid:
        close = (CLOSE_STEPS + 0.5) * grid.scale
    if (worst := np.abs(found - wanted).max(initial=0)) <= close:
        return []
    is_wrong = np.linalg.norm(found - wanted) > WRONG_SHARE * np.linalg.norm(wanted)
    amount = f"{worst:.3g}{' steps' * bool(y.quantization)}"
    return [
        Finding(
            "target-mismatch",
            f"output {name!r}",
            f"tflite-micro differs from LiteRT's reference kernels by up to {amount}",
            "Find the op by ending the model earlier, with `outputs`.",
            "error" if is_wrong else "warning",
        )
    ]


def _seeded(x: Array, random: np.random.Generator) -> Values:
    if grid := x.quantization:
        values = random.integers(grid.storage_min, grid.storage_max + 1, dims.open_as(1, x.shape))
        return np.asarray(values, x.dtype)
    # Plain integers may be indices, so they stay small.
    return np.asarray(
        random.random(dims.open_as(1, x.shape)) * (1 if x.dtype.kind == "f" else 2), x.dtype
    )


def _compile_with_vela(path: Path, model: Model) -> TargetRun:
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "model.tflite")  # Vela goes by the suffix
        copy.write_bytes(path.read_bytes())
        flags = "--accelerator-config", ACCELERATOR, "--output-dir", folder
        done = _python("-m", "ethosu.vela", copy, *flags)
        if not (compiled := Path(folder, "model_vela.tflite")).exists():
            raise RuntimeFailure(_last_words(done))
        left = _ops_on_cpu(compiled)
    remedy = "`vela --show-cpu-operations` gives the reason."
    findings = [
        Finding("target-cpu", place, f"Vela leaves {name} on the CPU", remedy)
        for name, place in left
    ]
    note = f"Compiled with Vela for {ACCELERATOR}, with {len(left)} ops left on the CPU."
    return TargetRun(findings, [note])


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


def _python(*arguments: object, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    command = [*PYTHON, *map(str, arguments)]
    try:
        done = subprocess.run(command, input=given, capture_output=True, timeout=MOST_RUN_SECONDS)
    except subprocess.TimeoutExpired:
        raise RuntimeFailure(f"it did not finish in {MOST_RUN_SECONDS} seconds") from None
    if done.returncode:
        raise RuntimeFailure(_last_words(done))
    return done


def _last_words(done: subprocess.CompletedProcess[bytes]) -> str:
    lines = (done.stderr or done.stdout).decode(errors="replace").splitlines()
    said = " ".join(line for line in lines if not line.startswith((" ", "Traceback")))
    return said[-QUOTED_BYTES:].rstrip(". ") or f"status {done.returncode}"


TOOLS = {
    "micro": ("tflite_micro", "tflite-micro", _run_micro),
    "ethos-u": ("ethosu", "Vela", _compile_with_vela),
}
