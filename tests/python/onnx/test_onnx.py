"""What ONNX's node tests leave out: shapes that change, control flow, files, and errors."""

import json
import signal
import threading

import anygpu
import numpy as np
import onnx
import onnxruntime
import pytest
from anygpu.onnx import InferenceSession, backend
from onnx import numpy_helper


def normal(*shape):
    return np.random.standard_normal(shape).astype("float32")


def model_of(text, opset=21, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "mine": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def session_of(text, **options):
    return InferenceSession(model_of(text, **options).SerializeToString())


def counted(name, function, *more_names):
    before = anygpu.stats()
    function()
    return sum(anygpu.stats()[one] - before[one] for one in (name, *more_names))


def new_plans(function):
    return counted("programs_compiled", function, "programs_loaded")


@pytest.fixture
def agree(on_device):
    def check(model, *feeds, session=None):
        ours = session or InferenceSession(model.SerializeToString())
        theirs = onnxruntime.InferenceSession(model.SerializeToString())
        for feed in feeds:
            with on_device():
                found = ours.run(None, feed)
            for one, other in zip(found, theirs.run(None, feed), strict=True):
                np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-5, strict=True)
        return ours

    return check


CNN = """g (float[N,32,H,8] x) => (float[N,?] y) {
    a = Conv <pads = [1, 1, 1, 1]> (x, filter)
    b = BatchNormalization (a, scale, bias, bias, scale)
    c = Relu (b)
    batch = Shape <end = 1> (c)
    rest = Constant <value_ints = [-1]> ()
    shape = Concat <axis = 0> (batch, rest)
    y = Reshape (c, shape)
}"""


def cnn():
    return model_of(
        CNN, filter=normal(32, 32, 3, 3) / 50, scale=np.exp(normal(32)), bias=normal(32)
    )


def test_plans_are_kept_by_shape_and_work_on_weights_is_done_once(agree):
    small, large = {"x": normal(1, 32, 4, 8)}, {"x": normal(2, 32, 6, 8)}
    session = agree(cnn(), small, large)
    (port,) = session.get_inputs()
    assert (port.name, port.type, port.shape) == ("x", "tensor(float)", ["N", 32, "H", 8])
    assert new_plans(lambda: session.run(["y"], small)) == 0
    assert counted("bytes_uploaded", lambda: session.run(None, small)) == small["x"].nbytes
    assert counted("bytes_downloaded", lambda: session.run(None, small)) == small["x"].nbytes
    fresh = InferenceSession(cnn().SerializeToString())
    first, second = (counted("kernels_launched", lambda: fresh.run(None, small)) for _ in range(2))
    assert second < first


def test_a_decoder_with_a_cache_soon_needs_no_compile(agree):
    text = """g (float[1,16] x, float[2,n,8] keys) => (float[1,16] y, float[2,?,8] kept)
        <int64[3] heads = {2, 1, 8}, int64[2] row = {1, 16}, int64 zero = {0}, int64 one = {1},
         float low = {-1e9}> {
        sizes = Shape(keys)
        position = Gather(sizes, one)
        place = Gather(table, position)
        placed = Add(x, place)
        mixed = MatMul(placed, w)
        new = Reshape(mixed, heads)
        kept = Concat<axis = 1>(keys, new)
        turned = Transpose<perm = [0, 2, 1]>(kept)
        scores = MatMul(new, turned)
        count = Add(position, one)
        all = Range(zero, count, one)
        is_past = Less(all, position)
        masked = Where(is_past, scores, low)
        shares = Softmax(masked)
        heard = MatMul(shares, kept)
        y = Reshape(heard, row) }"""
    model = model_of(text, w=normal(16, 16) / 4, table=normal(128, 16))
    feeds = [{"x": normal(1, 16), "keys": normal(2, n, 8)} for n in range(1, 111)]
    session = agree(model, *feeds[:10])
    grown = ("programs_loaded", "kernels_built", "kernels_loaded")
    assert (
        counted("programs_compiled", lambda: agree(model, *feeds[10:], session=session), *grown)
        == 0
    )


def test_sizes_and_branches_that_depend_on_data(agree):
    model = model_of("""g (float[N] x) => (float[?] y) {
        e = Tanh (x)
        zero = Constant <value_float = 0.0> ()
        positive = Greater (e, zero)
        some = Compress (e, positive)
        total = ReduceSum <keepdims = 0> (e)
        is_up = Greater (total, zero)
        y = If (is_up) <
            then_branch = up () => (float[?] r) { r = Concat <axis = 0> (some, e) },
            else_branch = down () => (float[?] r) { r = Mul (some, total) }>
    }""")
    feeds = [{"x": np.float32(x)} for x in ([1, -2, 3], [-1, -2, 0.5], [-1, -1, -1], [2, -1, 4])]
    session = agree(model, *feeds)
    assert new_plans(lambda: [session.run(None, feed) for feed in feeds]) == 0


LOOP = """g (float[4] x, int64 most, float limit) => (float[?] y, float[?,?] rows) {
    go = Constant <value = bool {1}> ()
    y, rows = Loop (most, go, x) <body = b (int64 i, bool c, float[?] s)
            => (bool more, float[?] next, float[?] row) {
        %s
        size = ReduceL1 <keepdims = 0> (next)
        more = Less (size, limit)
        count = Cast <to = 1> (i)
        row = Mul (x, count)
    }>
}"""
BODIES = {
    "fixed": "next = MatMul (s, w)",
    "growing": "next = Concat <axis = 0> (s, x)",
    "branching": """two = Constant <value_int = 2> ()
        early = Less (i, two)
        next = If (early) <then_branch = t () => (float[?] r) { r = Add (s, x) },
                           else_branch = e () => (float[?] r) { r = MatMul (s, w) }>""",
}


@pytest.mark.parametrize("kind", BODIES)
def test_loops(kind, agree):
    def feed(most, limit):
        return {
            "x": np.float32([1, 2, 3, 4]),
            "most": np.array(most),
            "limit": np.array(limit, "float32"),
        }

    model = model_of(LOOP % BODIES[kind], w=np.abs(normal(4, 4)))
    agree(model, feed(3, 1e9), feed(2**62, 45))


REPEATED_SUM = """g (float[2] x, int64 most) => (float[2] y) {
    y = Loop (most, "", x)
        <body = b (int64 i, bool c, float[2] s) => (bool c, float[2] t) { t = Add (s, x) }>
}"""


def test_a_long_loop_compiles_once():
    session = session_of(REPEATED_SUM)
    run = [lambda n=n: session.run(None, {"x": [1, 2], "most": n})[0] for n in (3, 999)]
    assert run[0]().tolist() == [4, 8]
    assert new_plans(run[1]) == 0
    assert run[1]().tolist() == [1000, 2000]


def test_ctrl_c_stops_an_endless_run_and_the_session_lives():
    session = session_of(REPEATED_SUM)
    session.run(None, {"x": [1, 2], "most": 1})
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        # The timer's thread gets its turn only if the run releases the GIL.
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            session.run(None, {"x": [1, 2], "most": 2**62})
    finally:
        signal.signal(signal.SIGINT, before)
    assert session.run(None, {"x": [1, 2], "most": 3})[0].tolist() == [4, 8]


def test_a_daemon_thread_may_be_in_a_session_at_exit(python, tmp_path):
    onnx.save(model_of("g (float[2] x) => (float[2] y) { y = Identity (x) }"), tmp_path / "m.onnx")
    program = """if True:
        import sys, threading, time, anygpu.onnx
        class SlowExit:
            def __del__(self, sleep=time.sleep): sleep(0.3)
        sys.slow_exit = SlowExit()  # The thread asks for the GIL meanwhile.
        session, started = anygpu.onnx.InferenceSession("m.onnx"), threading.Event()
        def serve():
            while True:
                anygpu.onnx.InferenceSession("m.onnx")
                started.set()
        threading.Thread(target=serve, daemon=True).start()
        started.wait()
        print(session.run(None, {"x": [1, 2]})[0])
    """
    assert python("-c", program).stdout == "[1. 2.]\n"


def test_functions_with_attributes_and_sequences(agree):
    model = model_of("""g (float[3,4] x) => (float[4,3] y) {
        a = mine.Leak <slope = 0.5> (x)
        parts = SplitToSequence <keepdims = 0> (a)
        y = ConcatFromSequence <axis = 1, new_axis = 1> (parts)
    }
    <domain: "mine", opset_import: ["": 21]>
    Leak <slope> (x) => (y) { y = LeakyRelu <alpha: float = @slope> (x) }""")
    agree(model, {"x": normal(3, 4)})


def test_a_bidirectional_lstm_with_lengths(agree):
    text = """g (float[5,3,2] x, int32[3] n) => (float[5,2,3,4] y, float[2,3,4] h, float[2,3,4] c) {
        y, h, c = LSTM <hidden_size = 4, direction = "bidirectional"> (x, w, r, b, n)
    }"""
    model = model_of(text, w=normal(2, 16, 2), r=normal(2, 16, 4), b=normal(2, 32))
    agree(model, {"x": normal(5, 3, 2), "n": np.int32([5, 2, 3])})


def test_models_that_differ_only_in_their_number_of_classes(agree):
    text = """g (float[2,30] x) => (float[2,?] y) {
        e = Exp (w)  h = Mul (x, e)  t = Tanh (head)  y = MatMul (h, t) }"""
    for classes in (5, 9, 14):
        model = model_of(text, w=normal(2, 30) / 9, head=normal(30, classes))
        agree(model, {"x": normal(2, 30)})


@pytest.mark.parametrize("opset", [7, 8])
def test_opsets_7_and_8_have_theirs(opset, agree):
    text = """g (float[1,2,3,3] x) => (float[?,?] y) {
        n = BatchNormalization <spatial = 1> (x, w, w, w, w)
        u = Upsample <mode = "linear", scales = [1.0, 1.0, 2.0, 1.5]> (n)
        p = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 1], value = 2.0> (u)
        m = AveragePool <kernel_shape = [2, 2], pads = [1, 1, 0, 0]> (p)
        s = Slice <starts = [1], ends = [-1], axes = [2]> (m)
        c = Clip <min = -0.5> (s)
        d = Dropout (c)
        e = Softmax (d)
        y = Flatten (e) }"""
    agree(model_of(text, opset=opset, w=np.float32([1, 2])), {"x": normal(1, 2, 3, 3)})


def test_opset_9_has_its_own_meanings(agree):
    text = """g (float[1,2,3,3] x) => (float[1,2,?,?] y) {
        a = Upsample <mode = "linear"> (x, scales)
        b = Slice <starts = [1], ends = [-1], axes = [2]> (a)
        c = Pad <pads = [0, 0, 1, 0, 0, 0, 0, 2], value = 0.5> (b)
        d = Clip <min = -0.5> (c)
        y = Softmax <axis = 2> (d)
    }"""
    agree(model_of(text, opset=9, scales=np.float32([1, 1, 2, 2])), {"x": normal(1, 2, 3, 3)})


def test_a_model_that_onnx_runtime_quantised(on_device, tmp_path):
    from onnxruntime import quantization

    x = normal(2, 32, 6, 8)

    class Calibration(quantization.CalibrationDataReader):
        feeds = iter([{"x": x}])

        def get_next(self):
            return next(self.feeds, None)

    model = cnn()
    del model.opset_import[1]
    quantization.quantize_static(model, tmp_path / "q.onnx", Calibration(), per_channel=True)
    with on_device():
        (found,) = InferenceSession(tmp_path / "q.onnx").run(None, {"x": x})
    # With its optimisations, ONNX Runtime is many steps off ONNX's reference on some processors.
    plain = onnxruntime.SessionOptions()
    plain.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    (expected,) = onnxruntime.InferenceSession(tmp_path / "q.onnx", plain).run(None, {"x": x})
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "q.onnx").graph.node}
    assert np.isclose(found, expected, rtol=1e-5).mean() > 0.999, "but for ties in rounding"


def test_one_error_at_load_lists_all_that_is_unsupported():
    with pytest.raises(NotImplementedError, match=r"StringConcat; mine\.Odd; strings"):
        session_of("g (string[1] s) => (float[1] y) { t = StringConcat (s, s)\n y = mine.Odd (t) }")


def test_bad_inputs_are_named_and_the_session_lives():
    session = session_of(
        "g (int64[N] i) => (float[N] y) { y = Gather (w, i) }", w=np.arange(99, dtype="float32")
    )
    for feed, words in [
        ({"j": [1]}, r"inputs are \['i'\]"),
        ({"i": np.float32([1])}, r"'i' must be s64\[N\], not f32\[1\]"),
        ({"i": [[1]]}, r"not s64\[1,1\]"),
        ({"i": [99]}, "Gather 'y': an index is out of range"),
    ]:
        with pytest.raises(ValueError, match=words):
            session.run(None, feed)
    assert session.run(None, {"i": [-1]})[0].tolist() == [98]


def test_cut_files_are_refused(tmp_path):
    whole = cnn().SerializeToString()
    for length in range(0, len(whole) - 20, 997):
        with pytest.raises(ValueError, match="cannot load the model as ONNX"):
            InferenceSession(whole[:length])
    with (tmp_path / "huge.onnx").open("wb") as file:
        file.truncate(2**31 + 1)
    with pytest.raises(ValueError, match="larger than 2"):
        InferenceSession(tmp_path / "huge.onnx")


def test_external_data_is_read_only_from_the_models_folder(tmp_path):
    folder, feed = tmp_path / "my módel", {"x": normal(1, 32, 4, 8)}
    folder.mkdir()
    model = cnn()
    expected = InferenceSession(model.SerializeToString()).run(None, feed)
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="data")
    np.testing.assert_array_equal(InferenceSession(folder / "m.onnx").run(None, feed), expected)
    (folder / "data").rename(tmp_path / "data")
    (folder / "link").symlink_to(tmp_path / "data")
    for location in ("../data", str(tmp_path / "data"), "link"):
        model.graph.initializer[0].external_data[0].value = location
        (folder / "m.onnx").write_bytes(model.SerializeToString())
        with pytest.raises(ValueError, match="outside its folder"):
            InferenceSession(folder / "m.onnx")


def test_the_backend_runs_a_node(on_device):
    with on_device():
        found = backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [np.float32([1, -2])])
    assert found["y"].tolist() == [-1, 2]


def test_stablehlo_loads_through_the_same_call(on_device):
    import jax

    exported = jax.jit(lambda x: (x @ x).sum(0)).lower(normal(2, 2)).as_text()
    bytecode = jax._src.lib._jax.mlir.serialize_portable_artifact(exported, "1.13.0", True)
    with on_device():
        assert InferenceSession(bytecode).run(None, {"input0": [[1, 2], [3, 4]]})[0].tolist() == [
            22,
            32,
        ]


def test_the_commands(command, tmp_path):
    model, x = cnn(), normal(1, 32, 4, 8)
    onnx.save(model, tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "x.npz", x=x)
    assert command("infer", "m.onnx", "x.npy").stdout == "y: float32[1, 1024]\n"
    command("infer", "m.onnx", "x.npz", "-o", "y.npy")
    (expected,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x})
    for found in (np.load(tmp_path / "outputs.npz")["y"], np.load(tmp_path / "y.npy")):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    assert "no whole .npy" in command("infer", "m.onnx", "m.onnx", status=1).stderr
    assert "as ONNX" in command("infer", "x.npy", "x.npy", status=1).stderr
    assert "--size H=N" in command("bench", "onnx", "m.onnx", status=1).stderr
    report = command("bench", "onnx", "m.onnx", "--size", "H=4", "--examples", "4", "--json").stdout
    assert json.loads(report)["correct"] is True


def test_short_lengths_check_their_indices_as_long_ones_do(on_device):
    session = session_of("""g (float[n] x) => (float[n] y) <int64 one = {1}, int64 end = {-1}> {
        sizes = Shape(x)  n = Squeeze(sizes)  last = Sub(n, one)
        back = Range(last, end, end)  y = Gather(x, back) }""")

    def run(lengths):
        for x in map(normal, lengths):
            np.testing.assert_array_equal(session.run(None, {"x": x})[0], x[::-1])

    with on_device():
        run([100, 90, 83, 71])
    assert counted("programs_compiled", lambda: run([30, 11, 7])) == 0


def test_all_lengths_share_what_is_made_of_the_weights(on_device):
    """The positions' slice differs with the length. That must not copy the matrix for each."""
    weights = {"w": normal(256, 256) / 16, "table": normal(200, 256)}
    session = session_of(
        """g (float[n,256] x) => (float[n,256] y) <int64[1] zero = {0}> {
        n = Shape<end=1>(x)
        rows = Slice(table, zero, n)
        positions = Tanh(rows)
        matrix = Tanh(w)
        placed = Add(x, positions)
        y = MatMul(placed, matrix) }""",
        **weights,
    )

    def run(lengths):
        for n in lengths:
            x = normal(n, 256)
            expected = (x + np.tanh(weights["table"][:n])) @ np.tanh(weights["w"])
            np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=1e-4)

    with on_device():
        run(range(70, 30, -1))
    assert counted("bytes_in_use", lambda: run(range(30, 5, -1))) <= 0
    run([70, 69])


def test_a_binding_keeps_values_on_the_device_and_the_metadata_are_the_files():
    model = model_of("g (float[N] x) => (float[N] y) { y = Add (x, x) }")
    model.producer_name, model.model_version = "tests", 7
    onnx.helper.set_model_props(model, {"names": "{0: 'ünë'}"})
    session = InferenceSession(model.SerializeToString(), disabled_optimizers=[])
    about, theirs = (
        one.get_modelmeta()
        for one in (session, onnxruntime.InferenceSession(model.SerializeToString()))
    )
    assert vars(about) == {name: getattr(theirs, name) for name in vars(about)}

    binding = session.io_binding()
    binding.bind_cpu_input("x", np.float32([1, 2]))
    binding.bind_output("y")

    def run_again():
        binding.bind_ortvalue_input("x", binding.get_outputs()[0])
        session.run_with_iobinding(binding)

    session.run_with_iobinding(binding)
    assert counted("bytes_uploaded", run_again, "bytes_downloaded") == 0
    assert binding.copy_outputs_to_cpu()[0].tolist() == [4, 8]
