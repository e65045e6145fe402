"""Device arrays in the package. It needs a libcuda.so.1, so `.ci/python` runs it apart, on the exported model."""

import ctypes
from array import array
from collections.abc import Callable

import pytest
from ranks import on_teams

import coll

Pointer = ctypes.c_void_p


def cu(name: str, *arguments: object) -> None:
    assert getattr(ctypes.CDLL("libcuda.so.1"), name)(*arguments) == 0, name


def made(name: str, *arguments: object) -> int:
    """What a function of the driver writes to its first argument."""
    handle = Pointer()
    cu(name, ctypes.byref(handle), *arguments)
    return handle.value or 0


def open_device() -> None:
    cu("cuInit", 0)
    cu("cuCtxPushCurrent_v2", Pointer(made("cuDevicePrimaryCtxRetain", 0)))


class DeviceArray:
    """Integers, with the interface that CuPy's arrays have. They are filled by a copy that nothing waits for."""

    def __init__(self, values: list[int], stream: int = 1, **interface: object) -> None:
        self.stream, self.nbytes = Pointer(stream), ctypes.c_size_t(4 * len(values))
        self.address, pinned = made("cuMemAlloc_v2", self.nbytes), made("cuMemHostAlloc", self.nbytes, 0)
        self.pinned = (ctypes.c_int32 * len(values)).from_address(pinned)
        self.pinned[:] = [*values]
        cu("cuMemcpyAsync", Pointer(self.address), self.pinned, self.nbytes, self.stream)
        described = {"version": 3, "shape": (len(values),), "typestr": "<i4", "data": (self.address, False)}
        self.__cuda_array_interface__ = described | {"stream": stream} | interface

    def values(self) -> list[int]:
        cu("cuMemcpyAsync", self.pinned, Pointer(self.address), self.nbytes, self.stream)
        cu("cuStreamSynchronize", self.stream)
        return list(self.pinned)


@on_teams(3)
def test_collectives_and_messages_take_device_arrays_once_their_streams_have_finished(team: coll.Team) -> None:
    open_device()
    sums = DeviceArray([team.rank + nth for nth in range(50_000)])
    team.allreduce(sums)
    assert sums.values() == [3 + 3 * nth for nth in range(50_000)]
    gathered = array("i", [0] * 6)
    team.start.allgather(DeviceArray([team.rank] * (team.rank + 1)), gathered, counts=[1, 2, 3]).wait()
    assert list(gathered) == [0, 1, 1, 2, 2, 2]
    received = DeviceArray([-1] * 3)
    sending = team.start.send(DeviceArray([team.rank] * 2), (team.rank + 1) % 3)
    assert team.receive(received).bytes == 8 and received.values() == [(team.rank + 2) % 3] * 2 + [-1]
    sending.wait()
    blocks = DeviceArray([1, 2, 3])
    team.reduce_scatter(blocks, DeviceArray([0], shape=(1,), data=(blocks.address, False)))
    assert blocks.values() == [3 * (team.rank + 1), 2, 3]
    team.close()


@on_teams(2)
def test_a_stream_orders_a_collective(team: coll.Team) -> None:
    open_device()
    stream = made("cuStreamCreate", 1)
    sums = DeviceArray([team.rank + 1] * 1000, stream)
    team.set_stream(stream)
    request = team.start.allreduce(sums)
    assert sums.values() == [3] * 1000
    request.wait()
    team.allreduce(sums)
    assert sums.values() == [6] * 1000 and team.allgather_value(team.rank) == [0, 1]
    team.close()


@on_teams(1)
def test_arrays_and_calls_that_cannot_work_are_refused(team: coll.Team) -> None:
    open_device()
    refusals: dict[str, Callable[[], object]] = {
        "not C-contiguous": lambda: team.bcast(DeviceArray([1, 2], strides=(8,)), 0),
        "is read-only": lambda: team.bcast(DeviceArray([1], data=(4096, True)), 0),
        "has a mask": lambda: team.bcast(DeviceArray([1], mask=True), 0),
        "cannot travel": lambda: team.bcast(DeviceArray([1], typestr="|O8"), 0),
        "cannot be reduced": lambda: team.allreduce(DeviceArray([1], typestr=">i4")),
        'has no "shape"': lambda: team.bcast(DeviceArray([1], shape=None), 0),
    }
    for words, call in refusals.items():
        with pytest.raises(coll.Error, match=words):
            call()
