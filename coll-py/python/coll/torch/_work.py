"""PyTorch's handle on a call in flight, and the threads that complete its future."""

from __future__ import annotations

import atexit
import itertools
import os
import threading
from collections.abc import Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from coll._error import Error, ErrorKind, invalid
from coll._native import Inbox, Request, Status
from coll.torch._tensors import Steps

Future = torch.futures.Future


class Work(dist.Work):
    """Requests, and the steps that follow them. The first thread to find that all have ended takes those steps."""

    def __init__(
        self, requests: Sequence[Request], steps: Steps, result: list[Tensor], timeout: float | None = None
    ) -> None:
        super().__init__()
        self.requests = requests
        self._steps = steps
        self._result = result
        self._timeout = timeout
        self._lock = threading.Lock()
        self._error: Exception | None = None
        self._status: Status | None = None
        self._has_ended = False
        self._outcome: Future[list[Tensor] | Exception] | None = None
        self._future: Future[list[Tensor]] | None = None
        self._is_watched = False
        if steps:
            # The tensors get their values even if nobody waits.
            self._watch()

    def _watch(self) -> None:
        if not self._is_watched:
            self._is_watched = True
            _Completer.of_this_thread().watch(self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout and timeout > timedelta() else self._timeout
        for request in self.requests:
            try:
                request.wait(seconds)
            except RuntimeError:
                # If it was a signal's handler that raised, the call runs on.
                if not request.test():
                    raise
        self.end()
        if self._error is not None:
            raise self._error
        if self._future is not None:
            # Another thread may be about to complete it.
            self._future.wait()
        return True

    def is_completed(self) -> bool:
        if not all(request.test() for request in self.requests):
            return False
        self.end()
        return True

    def result(self) -> list[Tensor]:
        self.wait()
        return self._result

    def source_rank(self) -> int:
        self.wait()
        if self._status is None:
            raise invalid("only a receive has a source rank")
        return self._status.from_

    def get_future(self) -> Future[list[Tensor]]:
        with self._lock:
            if self._future is not None:
                return self._future
            # Only a callback that raises makes a future that C++ too takes for failed.
            self._outcome = Future()
            future = self._future = self._outcome.then(_unwrap)
        if self._has_ended or not self.requests:
            self.end()
        else:
            self._watch()
        return future

    def end(self) -> None:
        """Takes the steps and completes the future, unless that has been done. All requests must have ended."""
        with self._lock:
            if not self._has_ended:
                try:
                    for request in self.requests:
                        self._status = request.wait()
                    self._check_length()
                    for step in self._steps:
                        step()
                except Exception as error:
                    self._error = error
                self._has_ended, self._steps = True, []
            outcome, self._outcome = self._outcome, None
        if outcome is not None:
            outcome.set_result(self._result if self._error is None else self._error)

    def _check_length(self) -> None:
        """The library lets a message be shorter than its buffer, which would leave a tensor half written."""
        if self._status is not None and self._status.bytes != (room := self._result[0].nbytes):
            sent = f"rank {self._status.from_} of the group sent {self._status.bytes} bytes with tag {self._status.tag}"
            raise Error(f"{sent}, but the tensor that receives them has {room}", ErrorKind.MISMATCH)


class Works(dist.Work):
    """Several works as one."""

    def __init__(self, works: list[Work]) -> None:
        super().__init__()
        self._works = works

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout) for work in self._works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def result(self) -> list[Tensor]:
        return [tensor for work in self._works for tensor in work.result()]

    def get_future(self) -> Future[list[Tensor]]:
        return torch.futures.collect_all([work.get_future() for work in self._works]).then(lambda _: self.result())


def _unwrap(outcome: Future[list[Tensor] | Exception]) -> list[Tensor]:
    if isinstance(value := outcome.value(), Exception):
        raise value
    return value


class _Completer(threading.Thread):
    """Ends works in the order in which their requests end, and so runs their futures' callbacks in that order.

    The library's progress thread cannot, since it must never wait for the global lock. A callback may start
    a call and wait for its future, so the futures that one completer asks for are left to another.
    """

    _STOP = 0
    _first: _Completer | None = None
    _making = threading.Lock()

    def __init__(self) -> None:
        super().__init__(name="coll-futures", daemon=True)
        self._inbox = Inbox()
        self._tokens = itertools.count(1)
        self._works: dict[int, Work] = {}
        self._next: _Completer | None = None
        self.start()
        atexit.register(self._stop_at_exit)

    @classmethod
    def of_this_thread(cls) -> _Completer:
        thread = threading.current_thread()
        with cls._making:
            if isinstance(thread, cls):
                thread._next = thread._next or cls()
                return thread._next
            cls._first = cls._first or cls()
            return cls._first

    @classmethod
    def forget(cls) -> None:
        cls._first, cls._making = None, threading.Lock()

    def watch(self, work: Work) -> None:
        token = next(self._tokens)
        self._works[token] = work
        if self._has_ended(token):
            self._inbox.put(token)

    def _has_ended(self, token: int) -> bool:
        return all(request._poll(self._inbox, token) for request in self._works[token].requests)

    def run(self) -> None:
        while (token := self._inbox.get()) != self._STOP:
            if self._has_ended(token):
                self._works.pop(token).end()

    def _stop_at_exit(self) -> None:
        """A thread that is in PyTorch's C++ when the interpreter ends takes the process down."""
        self._inbox.put(self._STOP)
        self.join(timeout=1)


os.register_at_fork(after_in_child=_Completer.forget)
