PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint format messages

demo: .venv/installed
	mkdir -p build
	$(BIN)/toucan convert examples/shapes.onnx -o build/shapes_int8.tflite \
		--quantize int8 --calibration examples/shapes_samples.npz

test: .venv/installed
	$(BIN)/pytest -q -rs -n auto

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/installed
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

messages: .venv/installed
	$(BIN)/pip install --quiet grpcio-tools
	cd converter/importers/tensorflow && $(abspath $(BIN))/python -m grpc_tools.protoc -I. -omessages.binpb messages.proto

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	touch $@
