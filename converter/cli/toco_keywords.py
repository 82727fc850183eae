"""Translates toco's flags into the keywords of `convert()`."""

import math
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from converter.cli.toco_flags import HONOURED, NO_FLEX, REFUSED, WITHOUT_EFFECT
from converter.importers.common.shapes import leading_pins
from converter.importers.sources import TENSORFLOW, TFLITE, Source
from converter.options.groups import Selection
from schemas import ops
from schemas.diagnostics import Diagnostics, InputError
from schemas.graph import FLOAT32, Model

TOCO_SOURCES = ("input_file", "savedmodel_directory")  # the two programs' defaults differ
SOURCES = ("graph_def_file", "saved_model_dir", *TOCO_SOURCES)
FORMATS = {"TENSORFLOW_GRAPHDEF": TENSORFLOW, "TFLITE": TFLITE}
NUDGING = "allow_nudging_weights_to_use_fast_gemm_kernel"


class Translation:
    """`log` has a note for each flag that has no effect, and for each default worth knowing."""

    def __init__(self, flags: Mapping[str, Any]) -> None:
        self.flags = {name: value for name, value in flags.items() if value is not None}
        self.log = Diagnostics()
        self._screen()
        self.is_toco = any(name in self.flags for name in TOCO_SOURCES)
        self.inference_type: str = self.flags.get("inference_type", "float32")
        self.input_type: str = self.flags.get("inference_input_type", self.inference_type)
        for flag in HONOURED:
            if flag.only_with and self.inference_type not in flag.only_with:
                self._drop(flag.name, f"the inference type is {self.inference_type}")
        self.path = self._path()
        self.selection = self._selection()
        self.source = Source.of(self.path, Selection(**self.selection))
        if FORMATS.get(self.flags.get("input_format", "")) not in (None, self.source.format):
            raise InputError(f"--input_format does not agree with the name of {self.path}.")

    @cached_property
    def imported(self) -> Model:
        """Only for the flags that depend on the model, as `convert()` reads it again."""
        return self.source.load().model

    def keywords(self) -> dict[str, Any]:
        self._check_data_types()
        keywords = {**self.selection, **self._quantization(), "ranges": self._input_ranges()}
        if "batch_size" in self.flags:
            batches = leading_pins(self.imported.main, self.flags["batch_size"])
            if not batches:
                self._drop("batch_size", "no input has an open first dimension")
            keywords["input_shapes"] = {**keywords["input_shapes"], **batches}
        return {**keywords, "verify": self.flags.get("verify", True)}

    def _screen(self) -> None:
        given = {name for name, value in self.flags.items() if value is not False}
        refusals = [f"--{f.name} is refused: {f.text}." for f in REFUSED if f.name in given]
        if others := set(self.flags.get("target_ops", ())) - {"TFLITE_BUILTINS"}:
            reason = NO_FLEX if "SELECT_TF_OPS" in others else "--inference_type picks the types"
            refusals.append(f"--target_ops={','.join(sorted(others))} is refused: {reason}.")
        for flag in HONOURED:
            if flag.name in given and flag.needs and flag.needs not in given:
                refusals.append(f"--{flag.name} needs --{flag.needs}.")
        if not self.flags.get("output_file"):
            refusals.append("--output_file is required.")
        if refusals:
            raise InputError("\n".join(refusals))
        for flag in WITHOUT_EFFECT:
            self._drop(flag.name, flag.text)

    def _drop(self, name: str, reason: str) -> None:
        if self.flags.pop(name, None) is not None:
            self.log.note(f"--{name} has no effect: {reason}.")

    def _path(self) -> Path:
        paths = [self.flags[name] for name in SOURCES if self.flags.get(name)]
        if len(paths) != 1:
            raise InputError(f"Give exactly one of --{', --'.join(SOURCES)}.")
        return Path(paths[0])

    def _selection(self) -> dict[str, Any]:
        is_saved_model = self.path.is_dir() or self.path.stem == "saved_model"
        if not is_saved_model:
            self._drop("saved_model_tag_set", "the source is not a SavedModel")
            self._drop("saved_model_signature_key", "the source is not a SavedModel")
        signature = self.flags.get("saved_model_signature_key", "serving_default")
        return {
            "inputs": self.flags.get("input_arrays"),
            "outputs": self.flags.get("output_arrays"),
            "input_shapes": self._by_input("input_shapes"),
            "signature": signature if is_saved_model else None,
            "tags": self.flags.get("saved_model_tag_set", ["serve"]),
            "allow_custom_ops": self.flags.get("allow_custom_ops", False),
        }

    def _quantization(self) -> dict[str, Any]:
        flags = self.flags
        is_float = self.inference_type == "float32"
        mode = None if is_float else self.inference_type
        if flags.get("post_training_quantize"):
            if not is_float:
                raise InputError("--post_training_quantize needs --inference_type=FLOAT.")
            mode = "float16" if flags.get("quantize_to_float16") else "dynamic-int8"
        ends = flags.get("default_ranges_min"), flags.get("default_ranges_max")
        shares = flags.get("change_concat_input_ranges", self.is_toco and not is_float)
        return {
            "quantize": mode,
            "input_type": self.input_type,
            "output_type": self.inference_type,
            "default_range": None if None in ends else ends,
            "nudge_weights": flags.get(NUDGING, False),
            "drop_fake_quant": flags.get("drop_fake_quant", False),
            "share_concat_ranges": shares,
        }

    def _input_ranges(self) -> dict[str, tuple[float, float]]:
        code_type = self.inference_type if self.input_type == "float32" else self.input_type
        if code_type == "float32":
            self._drop("mean_values", "the inputs are float, and take real values")
            self._drop("std_dev_values", "the inputs are float, and take real values")
            return {}
        means = self._by_input("mean_values")
        stds = self._by_input("std_dev_values")
        ranges = {}
        for name, array in self.imported.main.named_inputs.items():
            is_trained = any(op.spec is ops.FAKE_QUANT for op in array.consumers)
            if array.dtype != FLOAT32:
                if means or stds:
                    self.log.note(f"Mean and std have no effect on {array.dtype} {name!r}.")
            elif means or stds or not is_trained:
                mean, std = means.get(name, 0.0), stds.get(name, 1.0)
                if not (means and stds):
                    self._allow_default(name, mean, std)
                ranges[name] = _range_of_codes(name, code_type, mean, std)
        return ranges

    def _allow_default(self, name: str, mean: float, std: float) -> None:
        if not self.is_toco:
            raise InputError(f"Quantizing {name!r} needs both --mean_values and --std_dev_values.")
        self.log.note(f"With toco's defaults, {name!r} has mean {mean:g} and std {std:g}.")

    def _check_data_types(self) -> None:
        for name, stated in self._by_input("input_data_types").items():
            dtype = self.imported.main.named_inputs[name].dtype
            if stated not in (dtype.name, self.input_type if dtype == FLOAT32 else None):
                raise InputError(
                    f"--input_data_types says {stated}, but {name!r} is {dtype}. "
                    "Leave it out; --inference_input_type makes a float input integer."
                )

    def _by_input(self, flag: str) -> dict[str, Any]:
        if flag not in self.flags:
            return {}
        values = self.flags[flag]
        names = self.flags.get("input_arrays") or list(self.imported.main.named_inputs)
        if len(values) != len(names):
            raise InputError(f"--{flag} needs one entry for each of {names}, not {len(values)}.")
        if "input_arrays" not in self.flags and len(names) > 1:
            raise InputError(f"--{flag} needs --input_arrays, to tell the order of {names}.")
        return dict(zip(names, values, strict=True))


def _range_of_codes(name: str, dtype: str, mean: float, std: float) -> tuple[float, float]:
    codes = np.iinfo(dtype)
    if not (codes.min <= mean <= codes.max and 0 < std < math.inf):
        raise InputError(
            f"{name!r} cannot have mean {mean:g} and std {std:g}. The mean is the {dtype} code of "
            f"zero, from {codes.min} to {codes.max}, and std is positive."
        )
    zero_point = math.floor(mean + 0.5)  # here, so that 127.5 cannot round down by float noise
    return (codes.min - zero_point) / std, (codes.max - zero_point) / std
