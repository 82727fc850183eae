"""Times Toucan's command and its float file beside another converter's, as ratios in one run.

    python tools/benchmark.py MODEL... [--onnx2tf EXECUTABLE] [--tensorflow PYTHON]

onnx2tf gets the .onnx files, and TensorFlow's converter the SavedModel folders. Commands run in
turns, and the fastest round counts. Files run in turns on one thread, and the median ratio
counts. Memory is the peak of the largest process. Needs Linux or macOS.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple, TypeAlias

import numpy as np
from ai_edge_litert.interpreter import Interpreter

Command: TypeAlias = list[str | Path]
Shapes: TypeAlias = dict[str, str]

COLUMNS = ("Model", "Peer", "Speed-up", "Memory ratio", "Latency ratio", "Size ratio")
LOADS, RUNS = 4, 12  # where a load lands in memory changes its speed
TENSORFLOW = """import pathlib, sys, tensorflow
converter = tensorflow.lite.TFLiteConverter.from_saved_model(sys.argv[1])
pathlib.Path(sys.argv[2]).write_bytes(converter.convert())"""
RANKS = """import onnx, sys
for port in onnx.load(sys.argv[1], load_external_data=False).graph.input:
    print(len(port.type.tensor_type.shape.dim), port.name)"""
# A child's peak memory starts at its parent's, so a small process starts each command.
STOPWATCH = """import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Cost(NamedTuple):
    seconds: float
    memory: float


def cost_of(command: Command) -> Cost:
    path = f"{Path(command[0]).parent}{os.pathsep}{os.environ['PATH']}"  # onnx2tf calls onnxsim
    timed = [sys.executable, "-c", STOPWATCH, *command]
    done = subprocess.run(timed, capture_output=True, text=True, env=os.environ | {"PATH": path})
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return Cost(*map(float, done.stdout.split()))


def loaded(path: Path) -> Interpreter:
    interpreter = Interpreter(model_path=str(path), num_threads=1)
    interpreter.allocate_tensors()
    return interpreter


def latency(interpreter: Interpreter) -> float:
    for port in interpreter.get_input_details():
        interpreter.set_tensor(port["index"], np.ones(port["shape"], port["dtype"]))
    start = time.perf_counter()
    interpreter.invoke()
    return time.perf_counter() - start


def latency_ratios(files: Sequence[Path]) -> Iterator[float]:
    for load in range(LOADS):
        interpreters = {file: loaded(file) for file in files[:: (-1) ** load]}
        for run in range(RUNS + 1):
            seconds = {file: latency(interpreters[file]) for file in files[:: (-1) ** run]}
            if run:  # the first one warms up
                yield seconds[files[0]] / seconds[files[1]]


def onnx2tf_flags(model: Path, shapes: Shapes) -> list[str]:
    """As with --io-layout=nhwc, only pictures change their layout."""
    listed = subprocess.check_output([sys.executable, "-c", RANKS, model], text=True)
    ranks = {name: rank for rank, name in (line.split(" ", 1) for line in listed.splitlines())}
    kept = [name for name, rank in ranks.items() if rank in ("3", "5")]
    pins = [f"{name}:{shape}" for name, shape in shapes.items()]
    return ["-kat"] * bool(kept) + kept + ["-ois"] * bool(pins) + pins


def compare(model: Path, peer: Path, args: argparse.Namespace, work: Path) -> list[float]:
    files, copy = (work / "toucan.tflite", work / "peer_float32.tflite"), work / "peer.onnx"
    ours: Command = [Path(sys.executable).with_name("toucan"), "convert", model, "-o", files[0]]
    ours += ["--no-verify"] * args.no_verify
    theirs: Command = [peer, "-c", TENSORFLOW, model, files[1]]
    if model.is_file():
        shapes = dict(pin.rsplit("=", 1) for pin in args.input_shape)
        ours += ["--io-layout=nhwc", *(f"--input-shape={pin}" for pin in args.input_shape)]
        theirs = [peer, "-n", "-i", copy, "-o", work, *onnx2tf_flags(model, shapes)]
    rounds = []
    for _ in range(args.rounds):
        if model.is_file():
            shutil.copyfile(model, copy)  # onnx2tf overwrites its input
        rounds.append((cost_of(ours), cost_of(theirs)))
    our, their = (min(costs) for costs in zip(*rounds, strict=True))
    size = files[0].stat().st_size / files[1].stat().st_size
    speed_up, memory = their.seconds / our.seconds, our.memory / their.memory
    return [speed_up, memory, median(latency_ratios(files)), size]


def print_row(*cells: str | float) -> None:
    print("|", " | ".join(c if isinstance(c, str) else f"{c:.2f}" for c in cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--onnx2tf", type=Path, help="the onnx2tf executable")
    parser.add_argument("--tensorflow", type=Path, help="a Python that has TensorFlow")
    parser.add_argument(
        "--input-shape", action="append", default=[], help="NAME=1,3,8,8, for every ONNX model"
    )
    parser.add_argument("--no-verify", action="store_true")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1.")
    peers = {model: "tensorflow" if model.is_dir() else "onnx2tf" for model in args.models}
    for model, peer in peers.items():
        if not model.exists():
            parser.error(f"{model} does not exist.")
        if getattr(args, peer) is None:
            parser.error(f"{model} needs --{peer}.")
    print_row(*COLUMNS)
    print_row(*["---"] * len(COLUMNS))
    rows = []
    for model, peer in peers.items():
        with tempfile.TemporaryDirectory() as work:
            try:
                rows.append(compare(model, getattr(args, peer), args, Path(work)))
            except RuntimeError as error:
                sys.exit(f"{model}: {error}")
        print_row("/".join(model.parts[-2:]) if model.is_dir() else model.stem, peer, *rows[-1])
    print_row("Geometric mean", "", *map(geometric_mean, zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
