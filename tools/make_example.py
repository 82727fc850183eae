"""Draws shapes, trains a small CNN to tell them apart, and writes both to examples/."""

from pathlib import Path

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

EXAMPLES = Path(__file__).parent.parent / "examples"
CLASSES = ("circle", "square", "triangle", "cross")
SIZE = 24
CHANNELS = (1, 8, 16, 32)  # Each step is a 3x3 convolution, a Relu and a 2x2 max pool.
LAYERS = range(len(CHANNELS) - 1)
STEPS, BATCH, RATE, MOMENTUM = 800, 32, 0.02, 0.9

Weights = dict[str, np.ndarray]


def draw(count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Noisy grey pictures from 0 to 1, in NCHW, and their labels."""
    labels = rng.integers(len(CLASSES), size=count)
    radius = rng.uniform(5, 9, (count, 1, 1))
    centre = (SIZE - 1) / 2 + rng.uniform(-3, 3, (2, count, 1, 1))
    y, x = (np.indices((SIZE, SIZE))[:, None] - centre) / radius
    near, far = np.minimum(abs(x), abs(y)), np.maximum(abs(x), abs(y))
    masks = [
        np.hypot(x, y) < 1,
        far < 0.9,
        (2 * abs(x) < y + 1) & (y < 1),
        (far < 1) & (near < 0.3),
    ]
    paper, ink = rng.uniform(0, 0.3, radius.shape), rng.uniform(0.6, 1, radius.shape)
    pictures = np.where(np.choose(labels[:, None, None], masks), ink, paper)
    pictures += rng.normal(0, 0.1, pictures.shape)
    return pictures.clip(0, 1)[:, None].astype(np.float32), labels


def initial_weights(rng: np.random.Generator) -> Weights:
    shapes: dict[str, tuple[int, ...]] = {
        f"conv{i}": (CHANNELS[i + 1], CHANNELS[i], 3, 3) for i in LAYERS
    }
    shapes["dense"] = (len(CLASSES), CHANNELS[-1] * (SIZE >> len(LAYERS)) ** 2)
    weights = {}
    for name, shape in shapes.items():
        weights[f"{name}.weight"] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        weights[f"{name}.bias"] = np.zeros(shape[0])
    return {name: values.astype(np.float32) for name, values in weights.items()}


def windows(x: np.ndarray) -> np.ndarray:
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    return sliding_window_view(padded, (1, 1, 3, 3))[:, :, :, :, 0, 0]


def convolve(x: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("nchwij,ocij->nohw", windows(x), kernel, optimize=True))


def enlarge(x: np.ndarray) -> np.ndarray:
    return x.repeat(2, axis=2).repeat(2, axis=3)


def forward(weights: Weights, x: np.ndarray) -> tuple[np.ndarray, Weights]:
    """The probabilities, and the values on the way that the gradients need."""
    seen = {}
    for i in LAYERS:
        seen[f"conv{i}"] = x
        y = convolve(x, weights[f"conv{i}.weight"]) + weights[f"conv{i}.bias"][:, None, None]
        x = np.max([y[..., r::2, c::2] for r in (0, 1) for c in (0, 1)], axis=0).clip(0)
        seen[f"passed{i}"] = y == enlarge(x)  # What got through both the Relu and the pool.
    seen["dense"] = x
    logits = x.reshape(len(x), -1) @ weights["dense.weight"].T + weights["dense.bias"]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True), seen


def gradients(weights: Weights, pictures: np.ndarray, labels: np.ndarray) -> Weights:
    """Of the mean cross-entropy."""
    error, seen = forward(weights, pictures)
    error[np.arange(len(labels)), labels] -= 1
    error /= len(labels)
    found = {
        "dense.weight": error.T @ seen["dense"].reshape(len(labels), -1),
        "dense.bias": error.sum(axis=0),
    }
    error = (error @ weights["dense.weight"]).reshape(seen["dense"].shape)
    for i in reversed(LAYERS):
        error = enlarge(error) * seen[f"passed{i}"]
        patches = windows(seen[f"conv{i}"])
        found[f"conv{i}.weight"] = np.einsum("nohw,nchwij->ocij", error, patches, optimize=True)
        found[f"conv{i}.bias"] = error.sum(axis=(0, 2, 3))
        error = convolve(error, weights[f"conv{i}.weight"].swapaxes(0, 1)[..., ::-1, ::-1])
    return found


def train(rng: np.random.Generator) -> Weights:
    weights = initial_weights(rng)
    velocity = {name: np.zeros_like(values) for name, values in weights.items()}
    for step in range(STEPS):
        for name, gradient in gradients(weights, *draw(BATCH, rng)).items():
            velocity[name] = MOMENTUM * velocity[name] + gradient
            weights[name] -= RATE * (1 - step / STEPS) * velocity[name]
    return weights


def to_onnx(weights: Weights) -> onnx.ModelProto:
    nodes, x = [], "image"
    for i in LAYERS:
        conv, relu, pool = f"conv{i}", f"relu{i}", f"pool{i}"
        nodes += [
            helper.make_node("Conv", [x, f"{conv}.weight", f"{conv}.bias"], [conv], pads=[1] * 4),
            helper.make_node("Relu", [conv], [relu]),
            helper.make_node("MaxPool", [relu], [pool], kernel_shape=[2, 2], strides=[2, 2]),
        ]
        x = pool
    nodes += [
        helper.make_node("Flatten", [x], ["features"]),
        helper.make_node("Gemm", ["features", "dense.weight", "dense.bias"], ["logits"], transB=1),
        helper.make_node("Softmax", ["logits"], ["probabilities"]),
    ]
    for node in nodes:
        node.name = node.output[0]
    graph = helper.make_graph(
        nodes,
        "shapes",
        [helper.make_tensor_value_info("image", onnx.TensorProto.FLOAT, [1, 1, SIZE, SIZE])],
        [helper.make_tensor_value_info("probabilities", onnx.TensorProto.FLOAT, [1, len(CLASSES)])],
        [numpy_helper.from_array(values, name) for name, values in weights.items()],
        doc_string=f"Classes: {', '.join(CLASSES)}",
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    rng = np.random.default_rng(0)
    weights = train(rng)
    pictures, labels = draw(1000, rng)
    probabilities, _ = forward(weights, pictures)
    print(f"held-out accuracy: {np.mean(probabilities.argmax(axis=1) == labels):.1%}")
    EXAMPLES.mkdir(exist_ok=True)
    onnx.save(to_onnx(weights), EXAMPLES / "shapes.onnx")
    np.savez_compressed(EXAMPLES / "shapes_samples.npz", image=pictures[:100], label=labels[:100])


if __name__ == "__main__":
    main()
