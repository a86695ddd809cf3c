import time

import nbclient
import nbformat
import pytest
from jupyter_client.manager import start_new_kernel


def test_the_example_runs(root):
    notebook = nbformat.read(root / "examples/tour.ipynb", 4)
    nbclient.NotebookClient(notebook, timeout=600).execute()
    shown = "".join(o.get("text", "") for cell in notebook.cells for o in cell.get("outputs", []))
    assert "anygpu: using" in shown
    assert float(shown.split("accuracy: ")[-1].split()[0]) > 0.9
    assert int(shown.split("kernels launched: ")[1].split()[0]) > 100


@pytest.mark.parametrize(
    "endless",
    [
        "jax.lax.while_loop(lambda y: y < n, lambda y: y + 1e-3, x)",
        "jax.lax.scan(lambda y, _: (y + n, None), x, length=2**30)[0]",
    ],
)
def test_interrupting_a_cell(endless):
    manager, client = start_new_kernel()

    def reply_to(code):
        return client.execute(code, reply=True, timeout=120)["content"]

    try:
        reply_to(f"import jax; f = jax.jit(lambda x, n: {endless}).lower(1., 1.).compile()")
        client.execute("f(0., 1e9).block_until_ready()")
        time.sleep(3)
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        time.sleep(0.5)  # The kernel drops what is sent right after an error.
        assert reply_to("assert jax.numpy.ones(3).sum() == 3")["status"] == "ok"
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
