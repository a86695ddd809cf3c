"""Models with real weights from Hugging Face, against ONNX Runtime on the CPU."""

import anygpu
import numpy as np
import onnxruntime
import pytest
from anygpu._bench.agreement import distance
from anygpu.onnx import InferenceSession
from huggingface_hub import hf_hub_download


def assert_as_onnx_runtime(path, feeds):
    ours, theirs = InferenceSession(path), onnxruntime.InferenceSession(path)
    for feed in feeds:
        launched = anygpu.stats()["kernels_launched"]
        found, expected = ours.run(None, feed), theirs.run(None, feed)
        assert anygpu.stats()["kernels_launched"] > launched
        assert [x.shape for x in found] == [x.shape for x in expected]
        print("relative error", distance(found, expected))
        assert distance(found, expected) < 1e-4


def tokens(batch, length):
    return np.random.default_rng(length).integers(1000, 20000, (batch, length))


def test_minilm_at_several_sizes():
    def feed(batch, length):
        mask = np.arange(length) < length - np.arange(batch)[:, None]
        ids = tokens(batch, length)
        return {"input_ids": ids, "attention_mask": mask.astype("int64"), "token_type_ids": 0 * ids}

    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    assert_as_onnx_runtime(
        path, [feed(*sizes) for sizes in [(1, 7), (4, 32), (3, 129), (1, 1), (2, 12)]]
    )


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
