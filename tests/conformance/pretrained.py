"""GPT-2 from Hugging Face, through KerasHub, writes the same greedy text as on the CPU."""

import json
import os
import subprocess
import sys

PROGRAM = """
import json, anygpu, keras_hub
model = keras_hub.models.GPT2CausalLM.from_preset("hf://openai-community/gpt2")
model.compile(sampler="greedy")
text = model.generate("Graphics cards are good at", max_length=32)
print(json.dumps([text, anygpu.stats()["kernels_launched"]]))
"""


def generate(platforms):
    variables = os.environ | {"JAX_PLATFORMS": platforms}
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()[-900:]
    return json.loads(done.stdout.splitlines()[-1])


def test_gpt2():
    ours, launches = generate(os.environ["JAX_PLATFORMS"])
    print(ours)
    assert launches > 1000 or os.environ["JAX_PLATFORMS"] == "cpu"
    assert len(ours.split()) > 15
    assert generate("cpu") == [ours, 0]
