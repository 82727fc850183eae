"""Collects the reference's answers, which wait on disk until there is a file to compare."""

import os
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import IO

import numpy as np

from converter.comparison.seeds import RECIPES, seeded_samples
from converter.runtimes import RuntimeFailure, WorkerProcess
from converter.runtimes.reference import Reference
from converter.samples import Sample
from converter.samples.sample import Reader
from schemas.diagnostics import InputError
from schemas.graph import Graph, Model
from schemas.ops.control import ENDLESS

Case = tuple[Reader, Reader]  # inputs, and the reference's outputs


class Spool:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def store(self, sample: Sample) -> Reader:
        start = self._file.seek(0, os.SEEK_END)
        pickle.dump(sample, self._file, pickle.HIGHEST_PROTOCOL)
        return partial(self._load, start)

    def _load(self, start: int) -> Sample:
        self._file.seek(start)
        return dict(pickle.load(self._file))


@dataclass
class Answers:
    reference: str
    cases: dict[str, list[Case]] = field(default_factory=dict)  # by signature
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    can_run: bool = True  # if the source cannot be run here, neither can the file


def collect(
    reference: Reference, child: WorkerProcess, spool: Spool, model: Model, given: list[Reader]
) -> Answers:
    """Given samples are for the first signature. The others get seeded ones."""
    answers = Answers(reference.name)
    for position, (key, graph) in enumerate(model.signatures.items()):
        if any(model.signatures[done] is graph for done in answers.cases):
            continue  # a twin of an earlier signature
        run = partial(reference.run, child, key)
        if given and position == 0:
            answers.cases[key] = _given_cases(run, spool, given)
            continue
        answers.cases[key], failure = _seeded_cases(run, spool, graph)
        if not answers.cases[key] and failure.startswith(ENDLESS):
            raise InputError(
                f"On every seeded input, {failure}. Give `samples` on which it ends, "
                "or turn `verify` off."
            )
        if not answers.cases[key]:
            answers.warnings.append(
                f"Not verified: {reference.name} cannot run signature {key!r} on seeded inputs "
                f"({failure}). Give real inputs with `samples`."
            )
        elif failure:
            answers.notes.append(f"The source cannot run on one seeded input ({failure}).")
        elif given:
            answers.notes.append(f"Signature {key!r} was verified on seeded inputs.")
    return answers


def _given_cases(run: Callable[[Sample], Sample], spool: Spool, given: list[Reader]) -> list[Case]:
    cases = []
    for number, sample in enumerate(given, 1):
        try:
            cases.append((sample, spool.store(run(sample()))))
        except RuntimeFailure as error:
            raise InputError(
                f"The source model cannot run on verification sample {number}: {error}. "
                "Check that the sample's sizes and indices suit the model."
            ) from None
    return cases


def _seeded_cases(
    run: Callable[[Sample], Sample], spool: Spool, graph: Graph
) -> tuple[list[Case], str]:
    """From the first recipe that gives no NaN, or else the least. Also why a sample failed."""
    attempts = []
    for recipe in RECIPES:
        cases, failure, nan_shares = [], "", []
        for sample in seeded_samples(graph, recipe):
            try:
                outputs = run(sample)
            except RuntimeFailure as error:
                failure = str(error)
                continue
            cases.append((spool.store(sample), spool.store(outputs)))
            nan_shares.append(sum(float(np.isnan(x).mean()) for x in outputs.values() if x.size))
        attempts.append((max(nan_shares, default=np.inf), cases, failure))
        if cases and not any(nan_shares):
            break
    return min(attempts, key=lambda attempt: attempt[0])[1:]
