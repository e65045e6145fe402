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
    `datatype` names the elements where a buffer's format cannot, as "bf16". A reduction without `out` works in place.

    `counts` makes the blocks uneven: it has the elements in each rank's block. Either all ranks give it, or none.
    """

    def __init__(self, native: _native.Team, waits: bool) -> None:
        self._native = native
        self._waits = waits

    def _submit(self, call: _native._Call) -> Ended:
        ended: Ended = self._native.collective(call, self._waits)
        return ended

    def _reduce(self, name: str, buffer: Buffer, out: Buffer | None, root: int, how: tuple[str, str | None]) -> Ended:
        if out is None:
            return self._submit((name, None, buffer, root, how, None))
        return self._submit((name, buffer, out, root, how, None))

    def _move(self, name: str, buffer: Buffer | None, out: Buffer | None, root: int, counts: Counts) -> Ended:
        if counts is None:
            return self._submit((name, buffer, out, root, None, None))
        return self._submit((name + "v", buffer, out, root, None, (counts, counts)))

    def barrier(self) -> Ended:
        """No rank leaves before all have entered."""
        return self._move("barrier", None, None, 0, None)

    def bcast(self, buffer: Buffer, root: int) -> Ended:
        """Every rank gets the root's buffer."""
        return self._move("bcast", None, buffer, root, None)

    def reduce(
        self, buffer: Buffer, root: int, op: str = "sum", *, out: Buffer | None = None, datatype: str | None = None
    ) -> Ended:
        """The root gets the reduction."""
        return self._reduce("reduce", buffer, out, root, (op, datatype))

    def allreduce(
        self, buffer: Buffer, op: str = "sum", *, out: Buffer | None = None, datatype: str | None = None
    ) -> Ended:
        """Every rank gets the reduction."""
        return self._reduce("allreduce", buffer, out, 0, (op, datatype))

    def scan(self, buffer: Buffer, op: str = "sum", *, out: Buffer | None = None, datatype: str | None = None) -> Ended:
        """Rank i gets the reduction of ranks 0 to i."""
        return self._reduce("scan", buffer, out, 0, (op, datatype))

    def exscan(
        self, buffer: Buffer, op: str = "sum", *, out: Buffer | None = None, datatype: str | None = None
    ) -> Ended:
        """Rank i gets the reduction of the ranks before it. On rank 0 nothing is written."""
        return self._reduce("exscan", buffer, out, 0, (op, datatype))

    def reduce_scatter(
        self, buffer: Buffer, out: Buffer, op: str = "sum", *, counts: Counts = None, datatype: str | None = None
    ) -> Ended:
        """Rank i gets the reduction of all ranks' blocks i."""
        if counts is None:
            return self._reduce("reduce-scatter", buffer, out, 0, (op, datatype))
        return self._submit(("reduce-scatterv", buffer, out, 0, (op, datatype), (counts, None)))

    def gather(self, buffer: Buffer, out: Buffer | None, root: int, *, counts: Counts = None) -> Ended:
        """The root gets every rank's buffer. Only its `out` counts."""
        return self._move("gather", buffer, out, root, counts)

    def scatter(self, buffer: Buffer | None, out: Buffer, root: int, *, counts: Counts = None) -> Ended:
        """Rank i gets block i of the root's buffer. Only the root's `buffer` counts."""
        return self._move("scatter", buffer, out, root, counts)

    def allgather(self, buffer: Buffer, out: Buffer, *, counts: Counts = None) -> Ended:
        """Every rank gets every rank's buffer."""
        return self._move("allgather", buffer, out, 0, counts)

    def alltoall(self, buffer: Buffer, out: Buffer, *, counts: Counts = None, out_counts: Counts = None) -> Ended:
        """Block j of rank i becomes block i of rank j. `counts` divides `buffer`, and `out_counts` divides `out`."""
        if counts is None and out_counts is None:
            return self._move("alltoall", buffer, out, 0, None)
        return self._submit(("alltoallv", buffer, out, 0, None, (counts, out_counts)))

    def send(self, buffer: Buffer, to: int, tag: int = 0) -> Ended:
        """Sends the buffer. A long message ends only after its receive has started."""
        ended: Ended = self._native.send(buffer, to, tag, self._waits)
        return ended

    def receive(self, buffer: Buffer, source: int | None = None, tag: int | None = None) -> Received:
        """Fills the start of the buffer with a message. `None` stands for any source, or any tag."""
        received: Received = self._native.receive(buffer, source, tag, self._waits)
        return received
