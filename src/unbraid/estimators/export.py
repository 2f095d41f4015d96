"""A model's ``forward`` as an ONNX file."""

import json
import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from unbraid.data import InputFormat
from unbraid.errors import InputError
from unbraid.extras import needing_extra
from unbraid.storage import atomic_write, check_writable
from unbraid.training import isolated
from unbraid.training.readout import Readout

_FAR = 1e-3


class _OnArrays(nn.Module):
    """Takes inputs in the layout and range of the arrays that the model was fitted on."""

    def __init__(self, module: nn.Module, formats: Sequence[InputFormat]) -> None:
        super().__init__()
        self.module, self.formats = module, formats

    def forward(self, *arrays: Tensor) -> object:
        pairs = zip(self.formats, arrays, strict=True)
        return self.module(*(_as_tensor(f, x) if f.is_image else x for f, x in pairs))


def _as_tensor(given: InputFormat, images: Tensor) -> Tensor:
    images = (images - given.black) / (given.white - given.black)
    return images[:, None] if images.ndim == 3 else images.movedim(3, 1)


def _dtype(given: InputFormat) -> torch.dtype:
    """float64, if a column lies so far from zero that float32 would round its values together."""
    ends = zip(given.low, given.high, strict=True)
    is_far = any(0 < high - low < _FAR * max(abs(low), abs(high)) for low, high in ends)
    return torch.float64 if is_far else torch.float32


def export_onnx(
    module: nn.Module,
    inputs: Mapping[str, InputFormat],
    outputs: Sequence[str],
    readout: Readout,
    path: str | os.PathLike[str],
) -> None:
    check_writable(path)
    with needing_extra("export", "Exporting"):
        from onnxscript import ir
    examples = tuple(torch.zeros(3, *each.shape, dtype=_dtype(each)) for each in inputs.values())
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)  # It reports each of torchvision's operators as missing.
    try:
        with isolated(0), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _OnArrays(module.cpu(), [*inputs.values()]).eval(),
                examples,
                dynamic_shapes=(tuple({0: "batch"} for _ in examples),),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"This model's first layer cannot be traced for ONNX: {cause}") from error
    finally:
        logger.setLevel(level)
    assert program is not None
    graph = program.model.graph
    traced: list[Any] = [program.model, graph, *graph]
    for each in traced:  # Their traces hold this machine's paths.
        each.metadata_props.clear()
    # A group's name is the user's text, so no other value may have it.
    inner = [*graph.initializers.values(), *(value for node in graph for value in node.outputs)]
    for value in inner:
        while value.name in {*inputs, *outputs}:
            value.name = f"{value.name}_"
    names = [name + "_" * (name in outputs) for name in inputs]
    for value, name in zip([*graph.inputs, *graph.outputs], [*names, *outputs], strict=True):
        value.name = name
    # The graph has no keypoints, so it takes the threshold of the codes alone.
    alone = {readout.factor: readout.code_calibration} if readout.code_calibration else {}
    calibration = readout.calibration | alone
    metadata = {
        "inputs": {name: asdict(each) for name, each in zip(names, inputs.values(), strict=True)},
        "factor": readout.factor,
        "calibration": {name: asdict(each) for name, each in calibration.items()},
    }
    program.model.metadata_props["unbraid"] = json.dumps(metadata)
    with atomic_write(path) as file:
        file.write(ir.to_proto(program.model).SerializeToString())
