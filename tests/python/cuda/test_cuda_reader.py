"""What the reader of CUDA source refuses. ANYGPU_TEST_ROUNDS and _SEED set the fuzzing."""

import ast
import os
import random
import re
from pathlib import Path

import anygpu.cuda
import numpy as np
import pytest
from anygpu._cuda import reader
from anygpu.cuda import CompileException, RawKernel


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('asm("mov.u32 %0, %laneid;" : "=r"(*x));', "inline assembly"),
        ("goto end; end: *x = 1;", "goto"),
        ("__threadfence();", "__threadfence"),
        ('printf("%d", *x);', "printf"),
        ("*x = tex1Dfetch(0, 0);", "tex1Dfetch"),
        ("*x = *(int*)(size_t)x[1];", "made from a number"),
        ("*x = **(int**)x;", "read from an argument"),
        ("struct R { int f(int n) { return n ? f(n - 1) : 0; } }; *x = R().f(*x);", "recursion"),
        ("struct D { int* p; ~D() { *p = 1; } } d{x};", "destructor"),
        ("struct B { int a : 3; } b; b.a = *x;", "field"),
        ("struct C { C() {} C(const C&) {} }; struct D { C c; } d, e = d;", "copying constructor"),
        ("struct A { int a; }; struct B : A {}; ((B*)x)->a = 1;", "base"),
        ("static int count; *x = count++;", "global variable count"),
        ("*x = 1 +;", "expected expression"),
    ],
)
def test_refusals_have_a_name_and_a_line(body, words):
    error = reader.read(f"__global__ void k(int* x) {{\n  *x = 0;\n  {body}\n}}", "k", [])["error"]
    assert re.match(f"line 3: .*{words}", error)
    assert body in error


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (" " * 1_000_001, "longer than"),
        ("int x = " + "(" * 101 + "1" + ")" * 101 + ";", "nesting level"),
        ("__global__ void k(int* x) { *x = " + "!" * 500_000 + "*x; }", "nest"),
        ("__global__ void k(int* x) {" + "if (*x) " * 101 + "*x = 1; }", "nesting more than 100"),
        ("#include __FILE__", "line 1: "),
        ('#include "missing.h"', "line 1: 'missing.h' file not found"),
        ("__global__ void other() {}", "has no kernel k"),
        ("void k() {}", "no __global__ function"),
    ],
    ids=lambda text: text[:24],
)
def test_the_process_outlives_any_source(source, words):
    with pytest.raises(CompileException, match=words):
        RawKernel(source, "k").compile()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs a named pipe")
def test_an_include_that_never_ends(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    monkeypatch.setattr(anygpu.cuda, "_MOST_SECONDS", 1)
    with pytest.raises(CompileException, match="took over 1 s"):
        RawKernel(f'#include "{tmp_path}/pipe"', "k").compile()


def test_a_name_is_no_source():
    with pytest.raises(CompileException, match="not a kernel's name"):
        RawKernel("__global__ void k() {}", "k; int other").compile()


def test_source_from_windows_with_its_own_header(tmp_path, all_on_device):
    (tmp_path / "my header.h").write_text("#define TWICE(x) (2 * (x))")
    source = '\ufeff#include "my header.h" // é\r\n#define N \\\r\n TWICE(M)\r\n'
    kernel = RawKernel(
        source + "__global__ void k(int* x) { *x = N; }", "k", ("-DM=21", f"-I {tmp_path}")
    )
    assert kernel(1, 1, (np.zeros(1, np.int32),))[0] == 42


def mutations(seed, rounds):
    """Of the other tests' kernels: words are exchanged for those of their sort, or left out."""
    tree = ast.parse(Path(__file__).with_name("test_cuda_kernels.py").read_text())
    texts = [n.value for n in ast.walk(tree) if isinstance(n, ast.Constant)]
    sources = [text for text in texts if isinstance(text, str) and re.search(r"(?s)k\(.*}$", text)]
    draw = random.Random(seed)
    for _ in range(rounds):
        source = draw.choice(sources)
        words = re.findall(r"\w+|\s+|[-+*/<>=&|!]+|.", source)
        for _ in range(draw.randint(1, 2)):
            at = draw.choice([i for i, word in enumerate(words) if word.strip()])
            alike = [
                w
                for w in words
                if w.strip()
                and (w.isdigit(), w.isidentifier())
                == (words[at].isdigit(), words[at].isidentifier())
            ]
            words[at] = draw.choice([*alike, *[""] * (len(alike) // 4)])
        yield "".join(words), "k<int, 3>" if "class T, int N> __global__" in source else "k"


def test_mutated_source_is_read_or_refused():
    seed, rounds = (
        int(os.environ.get(f"ANYGPU_TEST_{name}", usual))
        for name, usual in (("SEED", 0), ("ROUNDS", 25))
    )
    answers = [
        next(iter(reader.read(source, name, []))) for source, name in mutations(seed, rounds)
    ]
    assert set(answers) == {"code", "error"}
