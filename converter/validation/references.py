"""The right answers for a file: from its source, or as the user has stored them."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from converter.comparison import Verifier
from converter.comparison.answers import Answers
from converter.importers.frontend import Imported
from converter.importers.sources import Source
from converter.options.groups import Data, Pictures, Selection
from converter.options.validation import Accuracy
from converter.samples import InputSpec, Samples, open_samples
from converter.samples.split import open_datasets
from converter.validation.pairing import fits, is_channels_last, pair
from graph_transforms.quantize.source.fake_quant import has_roundings
from schemas import dims
from schemas.diagnostics import InputError, UnsupportedError
from schemas.graph import FLOAT32, Array, Graph, Model


class Truth(NamedTuple):
    model: Model  # whose ports the answers are named and laid out for
    answers: Answers
    origin: str
    rounds: bool = False


@contextmanager
def open_for(ports: Mapping[str, Array], given: object, data: Data, what: str) -> Iterator[Samples]:
    """In the layout of a file's own ports, with real values for those that are quantized."""
    wanted = [
        InputSpec(name, dims.open_as(None, x.shape), FLOAT32 if x.quantization else x.dtype)
        for name, x in ports.items()
    ]
    pictures = data.pictures if what == "samples" else Pictures()
    with open_samples(given, wanted, pictures, data.max_samples, what=what) as samples:
        yield samples


@contextmanager
def stored_truth(model: Model, samples: Samples, accuracy: Accuracy, data: Data) -> Iterator[Truth]:
    key, graph = next(iter(model.signatures.items()))
    with open_for(graph.named_outputs, accuracy.expected, data, "expected") as outputs:
        if len(outputs) != len(samples):
            raise InputError(
                f"`expected` has {len(outputs)} entries and `samples` has {len(samples)}. "
                "Give one for each sample."
            )
        answers = Answers("the expected outputs", notes=[*outputs.notes, *outputs.warnings])
        answers.cases[key] = [
            (partial(samples.__getitem__, i), partial(outputs.__getitem__, i))
            for i in range(len(samples))
        ]
        yield Truth(model, answers, "given samples")


@contextmanager
def source_truth(model: Model, accuracy: Accuracy, data: Data) -> Iterator[Truth]:
    source = Source.of(accuracy.against, Selection(input_shapes=accuracy.input_shapes))
    imported = _load(source)
    if pins := _pins(next(imported.model.graphs()), next(model.graphs())):
        shapes = {**accuracy.input_shapes, **pins}
        source = Source.of(accuracy.against, Selection(input_shapes=shapes))
        imported = _load(source)
    with ExitStack() as stack:
        verifier = stack.enter_context(Verifier(source.reference()))
        entry = next(imported.model.graphs())
        sets = stack.enter_context(open_datasets(data, entry, calibrates=False))
        rounds = imported.rounds or has_roundings(imported.model)
        verifier.expect(imported.model, sets.verification, rounds=rounds)
        answers = verifier.answers()
        if not (answers.cases and all(answers.cases.values())):
            raise InputError(" ".join(answers.warnings))
        answers.notes += [*sets.notes, *sets.warnings]
        origin = "given samples" if sets.verification else "seeded inputs"
        yield Truth(imported.model, answers, origin, rounds)


def _load(source: Source) -> Imported:
    try:
        return source.load()
    except UnsupportedError as error:
        raise InputError(
            "Toucan cannot import the source. Pin it with `input_shapes`, or store its outputs "
            "and give them as `expected`.",
            error.findings,
        ) from error


def _pins(source: Graph, file: Graph) -> dict[str, list[int]]:
    """The sizes that are open in the source and fixed in the file."""
    ours, theirs, pins = source.named_inputs, file.named_inputs, {}
    for name, twin in pair(ours, theirs).items():
        wanted, shape = ours[name].shape, theirs[twin].shape
        if is_channels_last(wanted, shape):
            shape = (shape[0], shape[-1], *shape[1:-1])
        if fits(wanted, shape) and not dims.is_static(wanted):
            both = zip(wanted, shape, strict=True)
            pins[name] = [next((n for n in sizes if isinstance(n, int)), -1) for sizes in both]
    return pins
