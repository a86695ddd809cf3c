"""ONNX's backend node tests, at their own tolerances. ONNX_PROVIDER=1 tests the provider."""

import os
import warnings

import anygpu.onnx
import numpy as np
import onnx
import onnxruntime
import pytest
from anygpu.onnx import backend
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

with warnings.catch_warnings(action="ignore"):
    CASES = {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node")}


def is_numeric(model):
    types = [port.type for port in (*model.graph.input, *model.graph.output)]
    return all(
        one.HasField("tensor_type") and one.tensor_type.elem_type != onnx.TensorProto.STRING
        for one in types
    )


def as_array(value):
    return (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )


def through_provider(model):
    anygpu.onnx.register()
    try:
        names = [one.name for one in onnxruntime.InferenceSession(model).get_inputs()]
    except Exception:
        pytest.skip("ONNX Runtime does not load it")
    session = onnxruntime.InferenceSession(model, providers=["AnyGPUExecutionProvider"])
    return lambda inputs: session.run(None, dict(zip(names, inputs, strict=True)))


@pytest.mark.parametrize("name", CASES)
def test_node(name):
    case = CASES[name]
    if not is_numeric(case.model):
        pytest.skip("it takes or gives strings, sequences or optionals")
    run = backend.prepare(case.model).run
    if os.environ.get("ONNX_PROVIDER"):
        ports = (*case.model.graph.input, *case.model.graph.output)
        if any(port.type.tensor_type.elem_type >= onnx.TensorProto.BFLOAT16 for port in ports):
            pytest.skip("ONNX Runtime takes no array of that type")
        run = through_provider(case.model.SerializeToString())
    for inputs, expected in case.data_sets:
        found = run([as_array(value) for value in inputs])
        Runner.assert_similar_outputs(
            [as_array(value) for value in expected], found, case.rtol, case.atol
        )
