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
