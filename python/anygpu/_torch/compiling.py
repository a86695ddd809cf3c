"""`torch.compile`: a graph is recorded in one step."""

from typing import Any

import torch
from torch.utils.checkpoint import checkpoint, noop_context_fn

from anygpu._torch.composed import Composed
from anygpu._torch.tensors import is_ours

_Inductor = torch._TorchCompileInductorWrapper


def _checkpoint(body: Any, *inputs: Any, preserve_rng_state: bool = True, **_options: Any) -> Any:
    contexts = body.meta.get("_checkpoint_context_fn", noop_context_fn)
    return checkpoint(
        body,
        *inputs,
        use_reentrant=False,
        preserve_rng_state=preserve_rng_state,
        context_fn=contexts,
    )


def _restore_checkpoints(graph: Any) -> bool:
    """Whether it has any. They become those of eager mode, which end the tape where they recompute
    and draw the same random numbers again."""
    found = False
    for part in graph.modules():
        if isinstance(part, torch.fx.GraphModule):
            marker = torch.ops.higher_order.tag_activation_checkpoint
            if calls := [node for node in part.graph.nodes if node.target is marker]:
                for node in calls:
                    node.target = _checkpoint
                part.recompile()
                found = True
    return found


def _compiled(graph: Any, inputs: list[Any]) -> Any:
    # Only now, since these take seconds to import.
    from torch._dynamo.backends.common import aot_autograd
    from torch._functorch.aot_autograd import make_boxed_func

    return aot_autograd(
        fw_compiler=lambda part, _examples: make_boxed_func(Composed(None, part)),
        keep_inference_input_mutations=True,
    )(graph, inputs)


def register() -> None:
    inductor = _Inductor.__call__

    def call(self: Any, graph: Any, inputs: list[Any], **options: Any) -> Any:
        values = [node.meta.get("example_value") for node in graph.graph.nodes]
        if not any(map(is_ours, [*inputs, *values])):
            return inductor(self, graph, inputs, **options)
        if _restore_checkpoints(graph):
            return graph.forward
        return _compiled(graph, inputs)

    _Inductor.__call__ = call
