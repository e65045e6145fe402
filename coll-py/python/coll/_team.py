"""A rank's handle on a team: making teams, Python objects, and leaving."""

from __future__ import annotations

import atexit
import itertools
import pickle
import sys
import weakref
from array import array
from collections.abc import Sequence
from types import TracebackType
from typing import Any, Self, TypeVar

from coll import _native
from coll._calls import Calls
from coll._error import invalid
from coll._native import Request, Status

T = TypeVar("T")

_teams: weakref.WeakSet[Team] = weakref.WeakSet()


def init() -> Team:
    """Joins the job that this process was launched in. Without a launcher, the process is a team of one."""
    return Team(_native.init())


class Team(Calls[None, Status]):
    """An ordered group of ranks, all of which make the same collective calls in the same order.

    `team.allreduce(buffer)` waits, and `team.start.allreduce(buffer)` gives a `Request`. A `with` block closes the
    team, or aborts it if an exception ends the block.

    The `_value` methods pickle any object. Each takes two calls, the first for the lengths, and so matches only itself.
    """

    def __init__(self, native: _native.Team) -> None:
        super().__init__(native, True)
        self.start: Calls[Request, Request] = Calls(native, False)
        _teams.add(self)

    @property
    def rank(self) -> int:
        """This rank's place in the team, from 0."""
        return self._native.rank

    @property
    def size(self) -> int:
        """How many ranks the team has."""
        return self._native.size

    def subteam(self, ranks: Sequence[int]) -> Team:
        """The team of `ranks` of this one, in that order. Only those make the call, which sends nothing."""
        return Team(self._native.subteam(ranks))

    def duplicate(self) -> Team:
        """A team of the same ranks, with an order of calls of its own."""
        return self.subteam(range(self.size))

    def split(self, colour: int, key: int = 0) -> Team:
        """The team of the ranks that give the same `colour`, in the order of their keys and then of their ranks."""
        pairs = array("q", [0, 0]) * self.size
        self.allgather(array("q", [colour, key]), pairs)
        ranks = [rank for rank in range(self.size) if pairs[2 * rank] == colour]
        return self.subteam(sorted(ranks, key=lambda rank: pairs[2 * rank + 1]))

    def split_by_host(self) -> Team:
        """The team of the ranks on this rank's host. Every rank makes the call, which sends nothing."""
        return Team(self._native.split_by_host())

    def allocate(self, bytes: int) -> memoryview:
        """Zeroed bytes that the host's other ranks can read, so that a long message from them takes one copy."""
        return memoryview(self._native.allocate(bytes))

    def set_name(self, name: str) -> None:
        """Names the team in errors and warnings. Every rank should give the same name."""
        self._native.set_name(name)

    def set_reproducible(self, reproducible: bool) -> None:
        """Makes reductions give the same bits on any backend and placement. All ranks must say the same."""
        self._native.set_reproducible(reproducible)

    def set_timeout(self, timeout: float | None) -> None:
        """Makes a call fail, naming the ranks that have not arrived, once it has stood still for so many seconds."""
        self._native.set_timeout(timeout)

    def set_stream(self, stream: int | None) -> None:
        """Puts later collectives on a CUDA stream: each runs after its earlier work, and before its later work.

        `stream` is the handle: CuPy's `stream.ptr`, or PyTorch's `stream.cuda_stream`. `None`, as at first, means no
        stream. A collective that fails lets the stream go on, and only its request tells of that.
        """
        self._native.set_stream(stream)

    def abort(self, why: str) -> None:
        """Gives the team up, from any thread. Its pending and later calls fail on every rank."""
        self._native.abort(why)

    def close(self) -> None:
        """Leaves the team together with all its other ranks. It fails unless all have made the same calls."""
        try:
            self.set_stream(None)
            self.barrier()
        finally:
            self._native.leave()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        else:
            self.abort(repr(error))

    def __repr__(self) -> str:
        return f"<coll.Team: rank {self.rank} of {self.size}>"

    def bcast_value(self, value: T | None, root: int) -> T:
        """Every rank gets a copy of the root's value."""
        pickled = bytearray(_pickle(value) if self.rank == root else 0)
        length = array("Q", [len(pickled)])
        self.bcast(length, root)
        pickled = pickled or bytearray(length[0])
        self.bcast(pickled, root)
        copy: T = pickle.loads(pickled)
        return copy

    def gather_value(self, value: T, root: int) -> list[T]:
        """The root gets every rank's value, and the others an empty list."""
        pickled, lengths = _pickle(value), self._lengths()
        self.gather(array("Q", [len(pickled)]), lengths, root)
        joined = bytearray(sum(lengths))
        self.gather(pickled, joined, root, counts=lengths)
        return _unpickle_each(joined, lengths) if self.rank == root else []

    def allgather_value(self, value: T) -> list[T]:
        """Every rank gets every rank's value."""
        pickled, lengths = _pickle(value), self._lengths()
        self.allgather(array("Q", [len(pickled)]), lengths)
        joined = bytearray(sum(lengths))
        self.allgather(pickled, joined, counts=lengths)
        return _unpickle_each(joined, lengths)

    def scatter_value(self, values: Sequence[T] | None, root: int) -> T:
        """Rank i gets the root's `values[i]`."""
        joined, lengths = self._pickle_each(values or []) if self.rank == root else (b"", self._lengths())
        length = array("Q", [0])
        self.scatter(lengths, length, root)
        pickled = bytearray(length[0])
        self.scatter(joined, pickled, root, counts=lengths)
        value: T = pickle.loads(pickled)
        return value

    def alltoall_value(self, values: Sequence[T]) -> list[T]:
        """Rank i gets every rank's `values[i]`."""
        (sent, sent_lengths), lengths = self._pickle_each(values), self._lengths()
        self.alltoall(sent_lengths, lengths)
        joined = bytearray(sum(lengths))
        self.alltoall(sent, joined, input_counts=sent_lengths, output_counts=lengths)
        return _unpickle_each(joined, lengths)

    def send_value(self, value: object, to: int, tag: int = 0) -> None:
        """Sends a value to `receive_value`."""
        pickled = _pickle(value)
        self.send(array("Q", [len(pickled)]), to, tag)
        self.send(pickled, to, tag)

    def receive_value(self, from_: int | None = None, tag: int | None = None) -> tuple[Any, Status]:
        """The value of a `send_value`, and who sent it. `None` stands for any rank, or any tag."""
        length = array("Q", [0])
        status = self.receive(length, from_, tag)
        pickled = bytearray(length[0])
        status = self.receive(pickled, status.from_, status.tag)
        return pickle.loads(pickled), status

    def _lengths(self) -> array[int]:
        return array("Q", [0]) * self.size

    def _pickle_each(self, values: Sequence[object]) -> tuple[bytes, array[int]]:
        if len(values) != self.size:
            raise invalid(f"`values` has {len(values)} entries, but the team has {self.size} ranks")
        pickled = [_pickle(value) for value in values]
        return b"".join(pickled), array("Q", map(len, pickled))


def _pickle(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _unpickle_each(joined: bytearray, lengths: Sequence[int]) -> list[Any]:
    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    return [pickle.loads(memoryview(joined)[start:end]) for start, end in bounds]


@atexit.register
def _abort_after_uncaught_exception() -> None:
    """Tells the other ranks why this one goes, and keeps it from waiting for requests that they may never match."""
    if (error := getattr(sys, "last_value", None)) is not None and not hasattr(sys, "ps1"):
        for team in list(_teams):
            team.abort(repr(error))
