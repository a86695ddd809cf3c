"""Writes a FunctionDef, op by op, with TensorFlow's names for ops and attributes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from anygpu._tensorflow import hooks, nodes


def _binary(op: str, *, is_reflected: bool = False) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda a, b: a.writer.op(op, *((b, a) if is_reflected else (a, b)))


@dataclass(frozen=True)
class Tensor:
    writer: "Writer"
    name: str
    dtype: int

    __add__, __sub__, __mul__ = _binary("AddV2"), _binary("Sub"), _binary("Mul")
    __rsub__ = _binary("Sub", is_reflected=True)
    __truediv__, __floordiv__ = _binary("RealDiv"), _binary("FloorDiv")
    __mod__ = _binary("FloorMod")
    __lt__, __le__ = _binary("Less"), _binary("LessEqual")
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterEqual")
    __and__, __or__ = _binary("LogicalAnd"), _binary("LogicalOr")
    equals, differs = _binary("Equal"), _binary("NotEqual")

    def op(self, op: str, *others: Any, **attributes: Any) -> "Tensor":
        """With this as the first operand."""
        return self.writer.op(op, self, *others, **attributes)

    def to(self, dtype: int) -> "Tensor":
        return self if dtype == self.dtype else self.op("Cast", DstT=dtype)

    def __getitem__(self, at: Any) -> "Tensor":
        """One element of a vector, by a number or a scalar, which may count from the end."""
        if isinstance(at, int):
            return self.op("StridedSlice", [at], [at + 1], [1], shrink_axis_mask=1)
        return self.op("GatherV2", self.writer.tensor(at).to(_INT32) % self.op("Size"), 0)

    def all(self) -> "Tensor":
        return self.op("Reshape", [-1]).op("All", 0)

    @property
    def rank(self) -> "Tensor":
        return self.shape.op("Size")

    @property
    def shape(self) -> "Tensor":
        return self.op("VariableShape" if self.dtype == hooks.types.DT_RESOURCE else "Shape")


_INT32 = hooks.types.DT_INT32


class Writer:
    def __init__(self, name: str) -> None:
        self.definition = hooks.FunctionDef()
        self.definition.signature.name, self.definition.signature.is_stateful = name, True
        self.prefix = "ocl"
        """Of the names of new nodes."""

    @classmethod
    def like(cls, definition: Any) -> "Writer":
        """With all of the definition but its nodes."""
        writer = cls("")
        writer.definition.CopyFrom(definition)
        del writer.definition.node_def[:]
        return writer

    def input(self, dtype: int) -> Tensor:
        formals = self.definition.signature.input_arg
        return Tensor(self, formals.add(name=f"ocl_input{len(formals)}", type=dtype).name, dtype)

    def output(self, tensor: Tensor) -> None:
        formals = self.definition.signature.output_arg
        formal = formals.add(name=f"ocl_output{len(formals)}", type=tensor.dtype)
        self.definition.ret[formal.name] = tensor.name

    def keep(self, node: Any) -> None:
        """It runs though no output needs it."""
        name = f"ocl_kept{len(self.definition.control_ret)}"
        self.definition.signature.control_output.append(name)
        self.definition.control_ret[name] = node.name

    def copy(self, node: Any) -> Any:
        """Without its ties to the devices of other nodes, which may not be here."""
        self.definition.node_def.append(node)
        copy = self.definition.node_def[-1]
        copy.attr.pop("_class", None)
        return copy

    def rename(self, names: dict[str, str]) -> None:
        """Has all that reads one tensor read another."""
        for node in self.definition.node_def if names else ():
            if not names.keys().isdisjoint(node.input):
                node.input[:] = [names.get(name, name) for name in node.input]
        for output, name in list(self.definition.ret.items()):
            self.definition.ret[output] = names.get(name, name)

    def tensor(self, value: Any, dtype: int = _INT32) -> Tensor:
        """Numbers become a constant of that type."""
        if isinstance(value, Tensor):
            return value
        proto = hooks.tensor_proto(value, hooks.as_dtype(dtype))
        return self.op("Const", value=proto, dtype=dtype)

    def node(self, op: str, *operands: Any, after: Iterable[str] = (), **attributes: Any) -> Any:
        """The attributes that follow from the operands are filled in. An operand is a Tensor, or
        numbers, or a list of either where the op takes a list."""
        definition, names = hooks.op_def(op), []
        pairs = list(zip(definition.input_arg, operands, strict=True))
        for formal, operand in pairs:
            for one in operand if formal.number_attr else [operand]:
                if formal.type_attr and isinstance(one, Tensor):
                    attributes.setdefault(formal.type_attr, one.dtype)
        for formal, operand in pairs:
            dtype = formal.type_attr and attributes.setdefault(formal.type_attr, _INT32)
            given = operand if formal.number_attr or formal.type_list_attr else [operand]
            tensors = [self.tensor(one, dtype or formal.type) for one in given]
            names += [tensor.name for tensor in tensors]
            if formal.number_attr:
                attributes[formal.number_attr] = len(tensors)
            if formal.type_list_attr:
                attributes[formal.type_list_attr] = [tensor.dtype for tensor in tensors]
        name = f"{self.prefix}/{op}_{len(self.definition.node_def)}"
        node = self.definition.node_def.add(name=name, op=op, input=[*names, *after])
        for formal in definition.attr:
            if attributes.get(formal.name) is not None or not formal.HasField("default_value"):
                value = hooks.attribute_value(attributes[formal.name], formal.type, formal.name)
                node.attr[formal.name].CopyFrom(value)
            else:
                node.attr[formal.name].CopyFrom(formal.default_value)
        return node

    def results(self, node: Any) -> list[Tensor]:
        return [Tensor(self, name, dtype) for name, dtype in nodes.results(node).items()]

    def op(self, op: str, *operands: Any, **attributes: Any) -> Tensor:
        """The first result of a new node."""
        return self.results(self.node(op, *operands, **attributes))[0]
