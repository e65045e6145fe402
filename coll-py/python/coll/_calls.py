"""The collectives and messages on buffers, which either wait or give a request."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

from coll import _native

if TYPE_CHECKING:
    from typing import Protocol

    from typing_extensions import Buffer as Exporter

    class Array(Protocol):
        """NumPy's stubs declare the buffer protocol only from Python 3.12 on."""

        @property
        def __array_interface__(self) -> object: ...

    class DeviceArray(Protocol):
        @property
        def __cuda_array_interface__(self) -> object: ...

    Buffer = Exporter | Array | DeviceArray

Ended = TypeVar("Ended")
Received = TypeVar("Received")
Counts = Sequence[int] | None


class Calls(Generic[Ended, Received]):
    """The calls on buffers. Those of a `Team` wait, and those of its `start` give a `Request`.

    A buffer is any C-contiguous object with the buffer protocol or the CUDA array interface. It is not copied.

    `op` is "sum", "product", "min", "max", "average", "and", "or", "xor", "bit-and", "bit-or" or "bit-xor".
    `datatype` names the elements where a buffer's format cannot, as "bf16". A reduction works in place on `buffer`,
    unless it is given an `output`.

    `counts` makes the blocks uneven: it has the elements in each rank's block. Either all ranks give it, or none.
    """

    def __init__(self, native: _native.Team, waits: bool) -> None:
        self._native = native
        self._waits = waits

    def _submit(self, call: _native._Call) -> Ended:
        ended: Ended = self._native.collective(call, self._waits)
        return ended

    def _reduce(
        self, name: str, buffer: Buffer, output: Buffer | None, root: int, how: tuple[str, str | None]
    ) -> Ended:
        if output is None:
            return self._submit((name, None, buffer, root, how, None))
        return self._submit((name, buffer, output, root, how, None))

    def _move(self, name: str, input: Buffer | None, output: Buffer | None, root: int, counts: Counts) -> Ended:
        if counts is None:
            return self._submit((name, input, output, root, None, None))
        return self._submit((name + "v", input, output, root, None, (counts, counts)))

    def barrier(self) -> Ended:
        """No rank leaves before all have entered."""
        return self._move("barrier", None, None, 0, None)

    def bcast(self, buffer: Buffer, root: int) -> Ended:
        """Every rank gets the root's buffer."""
        return self._move("bcast", None, buffer, root, None)

    def reduce(
        self, buffer: Buffer, op: str, root: int, *, output: Buffer | None = None, datatype: str | None = None
    ) -> Ended:
        """The root gets the reduction."""
        return self._reduce("reduce", buffer, output, root, (op, datatype))

    def allreduce(
        self, buffer: Buffer, op: str = "sum", *, output: Buffer | None = None, datatype: str | None = None
    ) -> Ended:
        """Every rank gets the reduction."""
        return self._reduce("allreduce", buffer, output, 0, (op, datatype))

    def scan(
        self, buffer: Buffer, op: str = "sum", *, output: Buffer | None = None, datatype: str | None = None
    ) -> Ended:
        """Rank i gets the reduction of ranks 0 to i."""
        return self._reduce("scan", buffer, output, 0, (op, datatype))

    def exscan(
        self, buffer: Buffer, op: str = "sum", *, output: Buffer | None = None, datatype: str | None = None
    ) -> Ended:
        """Rank i gets the reduction of the ranks before it. On rank 0 nothing is written."""
        return self._reduce("exscan", buffer, output, 0, (op, datatype))

    def reduce_scatter(
        self, input: Buffer, output: Buffer, op: str = "sum", *, counts: Counts = None, datatype: str | None = None
    ) -> Ended:
        """Rank i gets the reduction of all ranks' blocks i."""
        if counts is None:
            return self._reduce("reduce-scatter", input, output, 0, (op, datatype))
        return self._submit(("reduce-scatterv", input, output, 0, (op, datatype), (counts, None)))

    def gather(self, input: Buffer, output: Buffer | None, root: int, *, counts: Counts = None) -> Ended:
        """The root gets every rank's input. Only its `output` counts."""
        return self._move("gather", input, output, root, counts)

    def scatter(self, input: Buffer | None, output: Buffer, root: int, *, counts: Counts = None) -> Ended:
        """Rank i gets block i of the root's input. Only the root's `input` counts."""
        return self._move("scatter", input, output, root, counts)

    def allgather(self, input: Buffer, output: Buffer, *, counts: Counts = None) -> Ended:
        """Every rank gets every rank's input."""
        return self._move("allgather", input, output, 0, counts)

    def alltoall(
        self, input: Buffer, output: Buffer, *, input_counts: Counts = None, output_counts: Counts = None
    ) -> Ended:
        """Block j of rank i becomes block i of rank j. A buffer without counts has even blocks."""
        if input_counts is None and output_counts is None:
            return self._move("alltoall", input, output, 0, None)
        return self._submit(("alltoallv", input, output, 0, None, (input_counts, output_counts)))

    def send(self, buffer: Buffer, to: int, tag: int = 0) -> Ended:
        """Sends the buffer. A long message ends only after its receive has started."""
        ended: Ended = self._native.send(buffer, to, tag, self._waits)
        return ended

    def receive(self, buffer: Buffer, from_: int | None = None, tag: int | None = None) -> Received:
        """Fills the start of the buffer with a message. `None` stands for any rank, or any tag."""
        received: Received = self._native.receive(buffer, from_, tag, self._waits)
        return received
