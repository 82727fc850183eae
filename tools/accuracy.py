"""Compares the accuracy of Toucan's int8 with that of other quantizers, on one ONNX model.

    python tools/accuracy.py MODEL.onnx CALIBRATION.npz EVALUATION.npz [--peer-python PYTHON]...

An .npz file has an array for each input, with the samples along an extra first axis. Each peer
interpreter needs TensorFlow or ai-edge-quantizer. The peers quantize Toucan's float file, and all
files are compared with onnxruntime.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter

from converter import convert
from converter.importers.sources import Source
from converter.options.groups import Data, Selection
from converter.samples.sample import Sample
from converter.samples.signatures import specs_of
from converter.samples.sources import open_samples
from converter.samples.storage import open_spool
from schemas.diagnostics import Diagnostics
from schemas.graph import Values
from schemas.metrics import decibels

PEER = Path(__file__).with_name("peer_quantizer.py")


def read_samples(path: Path, source: Path, limit: int) -> list[Sample]:
    ports = specs_of(Source.of(source, Selection()).load().model.main.named_inputs)
    with open_spool() as spool:
        return list(open_samples(path, ports, Data(max_samples=limit), spool, Diagnostics()))


def run_source(path: Path, samples: Sequence[Sample]) -> list[Sample]:
    session = onnxruntime.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return [dict(zip(names, session.run(names, sample), strict=True)) for sample in samples]


def run_file(path: Path, samples: Sequence[Sample]) -> list[Sample]:
    """Real values go in and come out, whatever the types of the file's ports."""
    runner = Interpreter(model_path=str(path)).get_signature_runner()
    inputs, outputs = runner.get_input_details(), runner.get_output_details()

    def encoded(name: str, values: Values) -> Values:
        (scale, zero), dtype = inputs[name]["quantization"], inputs[name]["dtype"]
        if scale:
            values = np.rint(values / scale + zero).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(values, dtype)

    def decoded(name: str, values: Values) -> Values:
        scale, zero = outputs[name]["quantization"]
        return np.asarray((values.astype(np.float32) - zero) * scale) if scale else values

    answers = (runner(**{name: encoded(name, x) for name, x in each.items()}) for each in samples)
    return [{name: decoded(name, y) for name, y in answer.items()} for answer in answers]


def figures(got: Sequence[Sample], want: Sequence[Sample], split: Sequence[int]) -> Iterator[str]:
    for name in want[0]:
        ours, theirs = (np.array([each[name] for each in side], float) for side in (got, want))
        pairs = [(ours, theirs)]
        if split:
            axis, *indices = split
            parts = (np.split(x, indices, axis + (axis >= 0)) for x in (ours, theirs))
            pairs = list(zip(*parts, strict=True))
        sqnr = (decibels(np.square(y).sum(), np.square(x - y).sum()) for x, y in pairs)
        text = f"{name}: {' / '.join(f'{each:.1f}' for each in sqnr)} dB"
        if theirs.ndim == 3:  # a row for each item of each sample
            norms = np.linalg.norm(ours, axis=-1) * np.linalg.norm(theirs, axis=-1)
            text += f", cosine {np.mean((ours * theirs).sum(-1) / norms.clip(1e-30)):.4f}"
            text += f", agreement {np.mean(ours.argmax(-1) == theirs.argmax(-1)):.2%}"
        yield text


def accuracy(results: Sequence[Sample], labels: Path | None) -> str:
    """Of the first output."""
    if labels is None:
        return ""
    (classes,) = np.load(labels).values()
    tops = [next(iter(each.values())).argmax() for each in results]
    return f"; accuracy {np.mean(tops == classes.ravel()[: len(tops)]):.2%}"


def quantized_files(
    options: argparse.Namespace, sample: Sample, folder: Path
) -> Iterator[tuple[str, Path | str, float]]:
    """Each quantizer's name, its file or why there is none, and the seconds that it took."""
    shapes = {name: values.shape for name, values in sample.items()}
    for effort in options.efforts:
        path, start = folder / f"{effort}.tflite", time.perf_counter()
        convert(
            options.model, path, input_shapes=shapes, verify=False,
            quantize="int8", calibration=options.calibration, effort=effort,
        )  # fmt: skip
        yield f"Toucan, {effort}", path, time.perf_counter() - start
    source = folder / "float.tflite"
    convert(options.model, source, input_shapes=shapes, verify=False)
    for python in options.peer_python:
        installed = subprocess.check_output([python, PEER], text=True).split()
        for recipe in (each for each in installed if each not in options.skip):
            path, start = folder / f"{recipe}.tflite", time.perf_counter()
            command = [python, PEER, recipe, source, options.calibration, path]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
            last_words = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
            yield recipe, last_words if done.returncode else path, time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("model", "calibration", "evaluation"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--peer-python", action="append", default=[], metavar="PYTHON")
    parser.add_argument("--skip", action="append", default=[], metavar="RECIPE")
    parser.add_argument("--labels", type=Path, help="an .npz with the class of each sample")
    parser.add_argument("--efforts", nargs="*", default=["best", "fast"], help="none: peers only")
    parser.add_argument(
        "--limit", type=int, default=500, help="evaluate on at most so many samples"
    )
    parser.add_argument(
        "--split", type=int, nargs="+", default=[], metavar="N",
        help="an axis and indices at which to split the outputs, as 1 4 for boxes and scores",
    )  # fmt: skip
    options = parser.parse_args()
    samples = read_samples(options.evaluation, options.model, options.limit)
    expected = run_source(options.model, samples)
    print("| Quantizer | Bytes | Seconds | Accuracy |\n|---|---|---|---|")
    print(f"| Source | | | {accuracy(expected, options.labels).removeprefix('; ')} |")
    with tempfile.TemporaryDirectory() as folder:
        for name, file, seconds in quantized_files(options, samples[0], Path(folder)):
            if isinstance(file, str):
                print(f"| {name} | | {seconds:.0f} | fails to quantize: {file} |", flush=True)
                continue
            try:
                results = run_file(file, samples)
                result = "; ".join(figures(results, expected, options.split))
                result += accuracy(results, options.labels)
            except RuntimeError as error:
                result = f"fails to run: {' '.join(str(error).split())}"
            print(f"| {name} | {file.stat().st_size} | {seconds:.0f} | {result} |", flush=True)


if __name__ == "__main__":
    main()
