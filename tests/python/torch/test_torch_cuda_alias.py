"""What libraries ask of CUDA under `anygpu run --cuda-as-ocl`. The cases share one process."""

from pathlib import Path

CASES = Path(__file__).with_name("cuda_alias_cases.py")


def test_the_cases_pass_under_the_alias(command):
    command("run", "--cuda-as-ocl", "-m", "pytest", "-q", "-p", "no:cacheprovider", CASES)
