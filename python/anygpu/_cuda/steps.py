"""Writes the steps of src/kernel/thread_code.hpp, and follows which memory an address is in."""

import contextlib
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

from anygpu._cuda.syntax import Refusal

MOST_STEPS = 50_000
MOST_NESTED = 100
_MOST_PRIVATE_BYTES = 32 * 1024
UNKNOWN = frozenset([-1])  # The memory of a pointer that was made from a number.


class Value(NamedTuple):
    """A step's result. An address has `offset` still to be added, and lies in one of `memories`."""

    step: int
    dtype: str
    memories: frozenset[int] = frozenset()
    offset: int = 0
    is_place: bool = False  # It stands for what lies at that address.

    def plus(self, offset: int) -> "Value":
        return self._replace(offset=self.offset + offset)

    def place(self, is_place: bool = True) -> "Value":
        return self._replace(is_place=is_place)


class Steps:
    """`pointers` has the memories of the addresses that are stored, by memory and offset. A load
    may come before the store that it sees, so the code is written again until they stay."""

    def __init__(self, pointers: dict[int, dict[int | None, frozenset[int]]]) -> None:
        self.pointers, self.depth = pointers, 0
        self.steps: list[tuple[Any, ...]] = []
        self.loaded: set[int] = set()
        self.stored: set[int] = set()

    def add(self, kind: str, dtype: str, *values: Value, fn: str = "add", number: int = 0) -> Value:
        operands = [self.summed(value).step for value in values]
        self.steps.append((kind, fn, dtype, number, 1, operands, []))
        if len(self.steps) > MOST_STEPS:
            raise Refusal(f"a kernel of over {MOST_STEPS:,} steps, with its calls written out,")
        return Value(len(self.steps) - 1, dtype)

    def text(self) -> str:
        lines = []
        for *head, operands, memories in self.steps:
            is_dead = head[0] == "store" and all(map(self._is_unread, memories))
            words = " ".join(map(str, (*head, len(operands), *operands, *memories)))
            lines.append("literal add u32 0 1 0\n" if is_dead else f"{words}\n")
        return "".join(lines)

    def _is_unread(self, memory: int) -> bool:
        return self.is_a("private", memory) and memory not in self.loaded

    def is_a(self, kind: str, *steps: int) -> bool:
        """Whether any of them is."""
        return any(step >= 0 and self.steps[step][0] == kind for step in steps)

    def known(self, value: Value) -> int | None:
        return self.steps[value.step][3] if self.is_a("literal", value.step) else None

    def literal(self, dtype: str, number: Any) -> Value:
        """The text has its bits, as a number with a sign if they are 64."""
        if dtype[0] == "f":
            number = int.from_bytes(struct.pack("<f" if dtype == "f32" else "<d", number), "little")
        bits = number % 2 ** int(dtype.replace("pred", "u1")[1:])
        return self.add("literal", dtype, number=bits - 2**64 * (bits >> 63))

    def summed(self, value: Value) -> Value:
        if not value.offset:
            return value
        total = self.apply("add", value._replace(offset=0), self.literal("u64", value.offset))
        return total._replace(memories=value.memories)

    def apply(self, fn: str, *values: Value) -> Value:
        dtype = "pred" if fn in ("eq", "ne", "lt", "le") else values[-1].dtype
        return self.add("apply", dtype, *values, fn=fn)

    def convert(self, value: Value, dtype: str) -> Value:
        return value if value.dtype == dtype else self.add("apply", dtype, value, fn="convert")

    def advance(self, address: Value, count: Value, size: int) -> Value:
        if (known := self.known(count)) is not None and known < 128 ** (int(count.dtype[1:]) // 8):
            return address.plus(known * size)
        distance = self.apply("mul", self.convert(count, "u64"), self.literal("u64", size))
        return address._replace(step=self.apply("add", address._replace(offset=0), distance).step)

    def memory(self, kind: str, number: int) -> Value:
        if kind == "private" and not 0 < number <= _MOST_PRIVATE_BYTES:
            raise Refusal(f"a variable of no fixed size, or of over {_MOST_PRIVATE_BYTES} bytes,")
        step = self.add(kind, "u64", number=number).step
        return Value(step, "u64", frozenset([step]))

    def access(
        self, kind: str, dtype: str, at: Value, *values: Value, fn: str = "add", lanes: int = 1
    ) -> Value:
        if at.memories >= UNKNOWN:
            raise Refusal("a pointer that is made from a number, or read from an argument,")
        operands = [at.step, *(self.summed(value).step for value in values)]
        result = self.add(kind, dtype)
        self.steps[-1] = (kind, fn, dtype, at.offset, lanes, operands, sorted(at.memories))
        self.loaded |= at.memories if kind != "store" else set()
        self.stored |= at.memories if kind != "load" else set()
        where = at.offset if at.step in at.memories and lanes == 1 else None
        found: frozenset[int] = frozenset()
        for memory in at.memories if dtype == "u64" else ():
            held = self.pointers.setdefault(memory, {})
            if self.is_a("tensor", memory):
                held.setdefault(None, UNKNOWN)
            if values:
                held[where] = held.get(where, frozenset()) | values[-1].memories
            found = found.union(*(m for w, m in held.items() if None in (w, where) or w == where))
        return result._replace(memories=found)

    def load(self, at: Value, dtype: str) -> Value:
        return self.convert(self.access("load", dtype.replace("pred", "u8"), at), dtype)

    def store(self, at: Value, value: Value) -> Value:
        value = self.convert(value, value.dtype.replace("pred", "u8"))
        self.access("store", value.dtype, at, value)
        return at

    @contextlib.contextmanager
    def block(self, kind: str, *condition: Value, number: int = 0) -> Iterator[None]:
        self.add(kind, "u32", *condition, number=number)
        self.depth += 1
        if self.depth > MOST_NESTED:
            raise Refusal(f"nesting more than {MOST_NESTED} deep")
        yield
        self.depth -= 1
        self.add("end", "u32")
