"""Models with real weights from Hugging Face, against ONNX Runtime on the CPU."""

import itertools

import anygpu
import numpy as np
import onnx
import onnxruntime
import pytest
from anygpu._bench.agreement import distance
from anygpu.onnx import InferenceSession
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer


def both_ways(path):
    """Our own session, and ONNX Runtime's with our provider."""
    anygpu.onnx.register()
    yield InferenceSession(path)
    yield onnxruntime.InferenceSession(path, providers=["AnyGPUExecutionProvider"])


def assert_as_onnx_runtime(path, feeds, tolerance=1e-4):
    theirs = onnxruntime.InferenceSession(path)
    for ours, feed in itertools.product(both_ways(path), feeds):
        launched = anygpu.stats()["kernels_launched"]
        found, expected = ours.run(None, feed), theirs.run(None, feed)
        assert anygpu.stats()["kernels_launched"] > launched
        assert [x.shape for x in found] == [x.shape for x in expected]
        print("relative error", distance(found, expected))
        assert distance(found, expected) < tolerance


def tokens(batch, length):
    return np.random.default_rng(length).integers(1000, 20000, (batch, length))


def texts(batch, length):
    mask = np.arange(length) < length - np.arange(batch)[:, None]
    ids = tokens(batch, length)
    return {"input_ids": ids, "attention_mask": mask.astype("int64"), "token_type_ids": 0 * ids}


def minilm(name="model"):
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")


def test_minilm_at_several_sizes():
    sizes = [(1, 7), (4, 32), (3, 129), (1, 1), (2, 12)]
    assert_as_onnx_runtime(minilm(), [texts(*one) for one in sizes])


def fused_minilm(path, is_half=False):
    model = optimizer.optimize_model(minilm(), "bert", num_heads=12, hidden_size=384, opt_level=0)
    if is_half:
        model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(str(path))
    return path


def four_bit_minilm(path):
    quantizer = MatMulNBitsQuantizer(onnx.load(minilm()), block_size=32)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    return path


# With 8 bits, each layer rounds its input, and a last bit's difference moves it by a whole step.
@pytest.mark.parametrize(
    ("make", "tolerance"),
    [
        (fused_minilm, 1e-4),
        (lambda path: fused_minilm(path, is_half=True), 5e-3),
        (lambda _: minilm("model_quantized"), None),
        (four_bit_minilm, 1e-4),
    ],
    ids=["fused", "float16", "8_bits", "4_bits"],
)
def test_minilm_in_other_forms(make, tolerance, tmp_path):
    path, feeds = make(tmp_path / "model.onnx"), [texts(2, 12)]
    if tolerance is None:  # So we hold it to what the rounding itself costs.
        rounded, exact = (onnxruntime.InferenceSession(one) for one in (path, minilm()))
        tolerance = distance(rounded.run(None, feeds[0]), exact.run(None, feeds[0]))
    assert_as_onnx_runtime(path, feeds, tolerance)


def test_new_lengths_compile_nothing(tmp_path):
    for session in both_ways(fused_minilm(tmp_path / "model.onnx")):
        for length in range(8, 128, 13):
            session.run(None, texts(1, length))
        before = anygpu.stats()
        for length in range(9, 109):
            session.run(None, texts(1, length))
        for name in ("programs_compiled", "programs_loaded"):
            assert anygpu.stats()[name] == before[name]


# The older exporter cannot write this GPT-2.
@pytest.mark.parametrize(
    ("name", "dynamo"),
    [("resnet50", True), ("resnet50", False), ("vit", True), ("vit", False), ("gpt2", True)],
)
def test_as_torch_exports_it(name, dynamo, tmp_path):
    import timm
    import torch
    import transformers

    class Logits(torch.nn.Module):
        def __init__(self, model, **options):
            super().__init__()
            self.model, self.options = model, options

        def forward(self, x):
            return self.model(x, **self.options).logits

    inputs = [torch.randn(batch, 3, 224, 224).numpy() for batch in (2, 1)]
    if name == "resnet50":
        model = timm.create_model("resnet50.a1_in1k", pretrained=True)
    elif name == "vit":
        model = Logits(
            transformers.ViTForImageClassification.from_pretrained("google/vit-base-patch16-224")
        )
    else:
        model = Logits(
            transformers.GPT2LMHeadModel.from_pretrained("openai-community/gpt2"), use_cache=False
        )
        inputs = [tokens(2, 9), tokens(1, 20)]
    sizes = {0: "batch", 1: "length"} if name == "gpt2" else {0: "batch"}
    is_open = {"dynamic_shapes": [sizes]} if dynamo else {"dynamic_axes": {"x": sizes}}
    path = tmp_path / "model.onnx"
    torch.onnx.export(
        model.eval(),
        (torch.from_numpy(inputs[0]),),
        path,
        input_names=["x"],
        dynamo=dynamo,
        **is_open,
    )
    assert_as_onnx_runtime(path, [{"x": x} for x in inputs])


def test_a_quantised_language_model_gives_the_same_text(tmp_path):
    import onnx
    import torch
    import transformers
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    name, paths = "distilbert/distilgpt2", [tmp_path / f"{bits}.onnx" for bits in (32, 8, 4)]
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False).eval()

    class Product(torch.nn.Module):
        """The quantisers take a MatMul of a weight, and GPT-2's own layers become other nodes."""

        def __init__(self, weight, bias):
            super().__init__()
            self.weight, self.bias = torch.nn.Parameter(weight.contiguous()), bias

        def forward(self, x):
            return x @ self.weight + self.bias

    for key, old in list(model.named_modules()):
        if isinstance(old, transformers.pytorch_utils.Conv1D):
            model.set_submodule(key, Product(old.weight, old.bias))
    model.lm_head = Product(model.lm_head.weight.T, 0)
    prompt = transformers.AutoTokenizer.from_pretrained(name)("The capital of France is").input_ids
    options = {"input_names": ["x"], "dynamic_shapes": [{1: "length"}], "external_data": False}
    torch.onnx.export(model, (torch.tensor([prompt]),), paths[0], **options)
    exported = onnx.load(paths[0])
    del exported.graph.value_info[:]
    # With signed weights, ONNX Runtime's sums saturate on a CPU without VNNI.
    quantize_dynamic(exported, paths[1], weight_type=QuantType.QUInt8)
    quantizer = MatMulNBitsQuantizer(onnx.load(paths[0]), block_size=32, accuracy_level=1)
    quantizer.process()
    onnx.save(quantizer.model.model, paths[2])

    def text_of(session):
        ids = list(prompt)
        for _ in range(4):
            ids.append(session.run(None, {"x": np.int64([ids])})[0][0, -1].argmax())
        return ids

    for path in paths[1:]:
        before, session = anygpu.stats(), InferenceSession(path)
        assert text_of(session) == text_of(onnxruntime.InferenceSession(path))
        assert anygpu.stats()["kernels_launched"] > before["kernels_launched"]
        share = (anygpu.stats()["bytes_in_use"] - before["bytes_in_use"]) / path.stat().st_size
        print(f"{path.name}: the device holds {share:.2f} of the file")
        assert share < 1.2
        del session


def test_kokoro_before_and_after_its_spectrum(tmp_path):
    """It takes the phase of bins that are real but for rounding, so no two runtimes agree on the
    whole: ONNX Runtime's own waveform changes when an input's last bit does."""
    model = onnx.load(hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    (transform,) = (node for node in model.graph.node if node.op_type == "STFT")
    spectrum = onnx.helper.make_tensor_value_info(transform.output[0], 1, [1, "frames", 11, 2])
    style = np.random.default_rng(0).standard_normal((1, 256)) * 0.15
    feed = {
        "input_ids": [[0, 50, 83, 54, 156, 57, 135, 0]],
        "style": style.astype("f"),
        "speed": [1.5],
    }
    model.graph.output.append(spectrum)
    onnx.save(model, tmp_path / "whole.onnx")
    _, expected = onnxruntime.InferenceSession(tmp_path / "whole.onnx").run(None, feed)
    for session in both_ways(tmp_path / "whole.onnx"):
        wave, found = session.run(None, feed)
        # Its source is the sine of a running total that reaches thousands.
        assert np.isfinite(wave).all() and distance([found], [expected]) < 5e-3

    model.graph.node.remove(transform)
    model.graph.input.append(model.graph.output.pop())
    onnx.save(model, tmp_path / "rest.onnx")
    assert_as_onnx_runtime(tmp_path / "rest.onnx", [feed | {spectrum.name: expected}])
