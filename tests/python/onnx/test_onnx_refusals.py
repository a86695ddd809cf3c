"""Models that contradict the standard, or would take without end to load."""

import importlib.metadata

import pytest
from test_onnx import normal, session_of

WRONG_NODES = [
    ("Relu (x, x)", "Relu 'y': it has 2 inputs, and may have 1"),
    ("Add (x)", "Add 'y': it needs input number 1"),
    ("Relu <alpha = 0.5> (x)", "it has no attribute 'alpha'"),
    ("LeakyRelu <alpha = 1> (x)", "'alpha' must be of type float, not int"),
    ("ReduceMean <axes = [0]> (x)", "no attribute 'axes' in this opset"),
    ("Concat (x, x)", "it needs the attribute 'axis'"),
    ("Add (x, n)", "input number 1 must be f32"),
    ("Gather (x, x)", "input number 1 cannot be f32"),
    ("Swish (x)", "opset 21 does not have it: it came with opset 24"),
    ("Upsample (x, x)", "it went with opset 10"),
    ("ArgMax <keepdims = 2> (x)", "'keepdims' is 0 or 1"),
    ("Conv <kernel_shape = [2, 2]> (x, x)", "'kernel_shape' is not that of the weights"),
    ("MaxPool <kernel_shape = [2, 2], strides = [1, 1, 1]> (x)", "'strides' needs 2 numbers"),
    ("Tile (x, n)", "it needs 4 repeats"),
    ("Relu (x)  y = Neg (x)", "the name 'y' is taken already"),
]


@pytest.mark.parametrize(("node", "words"), WRONG_NODES)
def test_a_node_that_contradicts_its_schema_is_named(node, words):
    with pytest.raises(ValueError, match=words):
        session = session_of(f"g (float[1,1,3,3] x, int64[1] n) => (float[?] y) {{ y = {node} }}")
        session.run(None, {"x": normal(1, 1, 3, 3), "n": [1]})


def loop(result, trips="many", condition="", body=""):
    return f"""Loop ({trips}, {condition}, {result[0]}) <body = b (int64 i, bool c, float[?] s)
        => (bool d, float[?] t) {{ d = {body or "Identity (c)"}  t = {result[1]} }}>"""


GROWING = ("x", "Concat <axis = 0> (s, x)")
ENDLESS = {
    "counted": loop(GROWING),
    "uncounted": loop(GROWING, trips='""'),
    "conditional": loop(GROWING, condition="go", body="Less (i, many)"),
    "doubling": loop(("x", "Concat <axis = 0> (s, s)"), trips="some"),
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_a_small_loop_that_unrolls_without_end_is_refused_early(kind):
    text = f"""g (float[1] x) => (float[?] y) <int64 many = {{1000000000}}, int64 some = {{99}},
        bool go = {{1}}> {{ y = {ENDLESS[kind]} }}"""
    with pytest.raises(ValueError, match=r"unrolls to more than 2\d{4} operations|too large"):
        session_of(text).run(None, {"x": [1]})


def test_functions_that_double_at_each_level_are_refused_at_load():
    calls = [f"a = mine.F{i + 1} (x)  y = mine.F{i + 1} (a)" for i in range(40)] + ["y = Neg (x)"]
    header = '<domain: "mine", opset_import: ["": 21, "mine": 1]>'
    functions = "".join(f"{header} F{i} (x) => (y) {{ {body} }}" for i, body in enumerate(calls))
    with pytest.raises(ValueError, match="unrolls to more than"):
        session_of("g (float[1] x) => (float[1] y) { y = mine.F0 (x) }" + functions)


@pytest.mark.parametrize(
    ("name", "package"), [("schemas.inc", "onnx"), ("microsoft_schemas.inc", "onnxruntime")]
)
def test_a_table_of_schemas_is_that_of_the_installed_package(python, root, name, package):
    table = (root / "src/frontends/models/onnx" / name).read_text()
    if f" {importlib.metadata.version(package)}." not in table:
        pytest.skip("the table is of another version")
    assert python(root / "scripts/onnx-schemas", name).stdout == table
