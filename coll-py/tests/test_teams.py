"""`import coll`, on NumPy arrays, other buffers and objects."""

import ctypes
import functools
import gc
import itertools
import json
import os
import pickle
import signal
import subprocess
import sys
import sysconfig
import threading
import weakref
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from ranks import by_hand, die, fork, free_port, on_teams

import coll
from coll import ErrorKind

LONG = 300_000


def values(rank: int, count: int, dtype: Any = np.int64) -> Any:
    return ((np.arange(count) * 7 + rank * 3) % 5 + 1).astype(dtype)


def failure(call: Callable[[], object], kind: ErrorKind, words: str) -> coll.Error:
    with pytest.raises(coll.Error, match=words) as caught:
        call()
    assert caught.value.kind is kind
    return caught.value


def interrupt_soon() -> None:
    # A shell starts its background jobs with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()


@on_teams(3)
def test_reductions_match_numpy_for_every_type_and_operator(team: coll.Team) -> None:
    integers = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]
    floats, complexes = [np.float16, np.float32, np.float64], [np.complex64, np.complex128]
    cases: list[tuple[str, Any, list[Any]]] = [
        ("sum", np.add, [*integers, *floats, *complexes]),
        ("product", np.multiply, [*integers, *floats, *complexes]),
        ("min", np.minimum, [*integers, *floats]),
        (" MAX", np.maximum, [*integers, *floats]),
        ("xor", np.logical_xor, [np.bool_]),
        ("bit-and", np.bitwise_and, integers),
    ]
    for op, combine, dtypes in cases:
        for dtype in dtypes:
            mine = values(team.rank, 33, dtype)
            team.allreduce(mine, op)
            assert_array_equal(mine, functools.reduce(combine, [values(rank, 33, dtype) for rank in range(3)]))
    halves = (np.array([team.rank + 1.5], np.float32).view(np.uint32) >> 16).astype(np.uint16)
    team.allreduce(halves, "average", datatype="bf16")
    assert (halves.astype(np.uint32) << 16).view(np.float32) == 2.5


@on_teams(3)
def test_every_collective_gives_its_result_blocking_or_not(team: coll.Team) -> None:
    def wait(request: coll.Request | None) -> None:
        assert request is None or request.wait() is None

    me = team.rank
    forms: list[coll.Calls[Any, Any]] = [team, team.start]
    for calls, count in itertools.product(forms, [0, 5, LONG]):
        parts, wholes = (np.stack([values(rank, n * count) for rank in range(3)]) for n in (1, 3))
        part, whole = np.zeros_like(parts[0]), np.zeros_like(wholes[0])
        wait(calls.barrier())
        wait(calls.bcast(part := parts[me].copy(), 1))
        assert_array_equal(part, parts[1])
        wait(calls.reduce(parts[me], "sum", 2, output=part))
        assert_array_equal(part, parts.sum(0) if me == 2 else parts[1])
        wait(calls.scan(parts[me], output=part))
        assert_array_equal(part, parts[: me + 1].sum(0))
        wait(calls.exscan(part := parts[me].copy()))
        assert_array_equal(part, parts[: max(me, 1)].sum(0))
        wait(calls.gather(parts[me], whole if me == 1 else None, 1))
        assert_array_equal(whole, parts.ravel() * (me == 1))
        wait(calls.scatter(wholes[me] if me == 2 else None, part, 2))
        assert_array_equal(part, wholes[2].reshape(3, count)[me])
        wait(calls.allgather(parts[me], whole))
        assert_array_equal(whole, parts.ravel())
        wait(calls.alltoall(wholes[me], whole))
        assert_array_equal(whole, wholes.reshape(3, 3, count)[:, me].ravel())
        wait(calls.reduce_scatter(wholes[me], part))
        assert_array_equal(part, wholes.sum(0).reshape(3, count)[me])


@on_teams(3)
def test_blocks_may_be_uneven(team: coll.Team) -> None:
    me, counts = team.rank, [2, 0, 3]
    joined = np.repeat([10, 11, 12], counts)
    mine, part, whole = joined[joined == 10 + me], np.zeros(counts[me], int), np.zeros(5, int)
    team.gather(mine, whole, 1, counts=counts)
    assert_array_equal(whole, joined * (me == 1))
    team.allgather(mine, whole, counts=counts)
    assert_array_equal(whole, joined)
    team.scatter(joined, part, 0, counts=counts)
    assert_array_equal(part, mine)
    team.reduce_scatter(joined, part, counts=counts)
    assert_array_equal(part, 3 * mine)
    team.alltoall(joined + me, whole := np.zeros(3 * counts[me], int), input_counts=counts)
    assert_array_equal(whole, np.repeat(np.arange(3) + 10 + me, counts[me]))
    team.alltoall(input=whole, output=(back := np.zeros(5, int)), output_counts=counts)
    assert_array_equal(back, joined + me)


@on_teams(2)
def test_an_input_may_overlap_its_output(team: coll.Team) -> None:
    whole = values(team.rank, 2 * LONG)
    team.allreduce(whole[:LONG], output=whole[5 : LONG + 5])
    assert_array_equal(whole[5 : LONG + 5], values(0, LONG) + values(1, LONG))
    whole = values(team.rank, 2 * LONG)
    team.reduce_scatter(whole, whole[:LONG])
    assert_array_equal(whole[:LONG], (values(0, 2 * LONG) + values(1, 2 * LONG)).reshape(2, -1)[team.rank])


@on_teams(2)
def test_anything_with_the_buffer_protocol_serves(team: coll.Team) -> None:
    scalar, doubles, shared = np.array(2.0), (ctypes.c_double * 2)(1, 2), team.allocate(8 * LONG).cast("d")
    integers, shared[-1] = array("i", [3]), 4
    for buffer in scalar, doubles, integers, shared:
        team.allreduce(buffer)
    assert (scalar.item(), list(doubles), integers[0], shared[0], shared[-1]) == (4, [2, 4], 6, 0, 8)
    team.allgather(b"ab" if team.rank else b"cd", text := bytearray(4))
    assert text == b"cdab"


@on_teams(2)
def test_a_bad_argument_is_named_and_leaves_the_team_usable(team: coll.Team) -> None:
    four = np.zeros(4, np.float32)
    refusals: list[tuple[Callable[[], object], str]] = [
        (lambda: team.allreduce(four, "mean"), 'unknown operator "mean"'),
        (lambda: team.allreduce(four, "bit-or"), "does not apply to f32"),
        (lambda: team.allreduce(four, output=np.zeros(4, np.int32)), "the input holds f32, but the output i32"),
        (lambda: team.allreduce(four, output=four[:3].copy()), "the output has 12 bytes, but the input calls for 16"),
        (lambda: team.allreduce(four.astype(">f4")), "cannot be reduced"),
        (lambda: team.allreduce(bytearray(3), datatype="bf16"), "no whole number"),
        (lambda: team.allgather(four, four.copy()), "the input calls for 32"),
        (lambda: team.allgather(four, four.copy(), counts=[4, 4]), "counts add up to 8"),
        (lambda: team.allgather(four, np.zeros(6, np.float32), counts=[3, 3]), "allgatherv"),
        (lambda: team.alltoall(four[:3], four[:3].copy()), "do not divide among 2 ranks"),
        (lambda: team.gather(four, None, team.rank), "must give an output"),
        (lambda: team.bcast(four, 2), "`root` is 2"),
        (lambda: team.bcast(np.array([None]), 0), "Python objects"),
        (lambda: team.send(four, 2), "2"),
        (lambda: team.alltoall_value([1]), "has 1 entries"),
        (lambda: team.set_timeout(float("nan")), "`timeout`"),
    ]
    for call, words in refusals:
        failure(call, ErrorKind.INVALID_ARGUMENT, words)
    for buffer, words in [(four[::2], "contiguous"), (b"text", "writable"), ((0, 8, None), "bytes-like")]:
        with pytest.raises((ValueError, BufferError, TypeError), match=words):
            team.bcast(buffer, 0)  # type: ignore[arg-type]
    team.close()
    failure(team.barrier, ErrorKind.INVALID_ARGUMENT, "has left the team")


@on_teams(3)
def test_values_travel_by_every_collective_and_by_messages(team: coll.Team) -> None:
    me, each = team.rank, [{"rank": "x" * 40_000 * rank} for rank in range(3)]
    assert team.bcast_value(each[me], 2) == each[2]
    assert team.gather_value(each[me], 1) == (each if me == 1 else [])
    assert team.allgather_value(each[me]) == each
    assert team.scatter_value(each if me == 1 else None, 1) == each[me]
    assert team.alltoall_value([(me, it) for it in each]) == [(rank, each[me]) for rank in range(3)]
    if me:
        team.send_value(each[me], 0, tag=10 + me)
    else:
        received = [team.receive_value(from_=2), team.receive_value()]
        assert {(it.from_, it.tag): value for value, it in received} == {(1, 11): each[1], (2, 12): each[2]}


@on_teams(4)
def test_teams_split_in_the_order_of_their_keys(team: coll.Team) -> None:
    with team.split(team.rank % 2, -team.rank) as half, half.duplicate() as twin:
        assert twin.allgather_value(team.rank) == [team.rank % 2 + 2, team.rank % 2]


def test_teams_split_by_host(monkeypatch: pytest.MonkeyPatch) -> None:
    @on_teams(3)
    def split(team: coll.Team) -> None:
        with team.split_by_host() as host:
            assert host.allgather_value(team.rank) == ([1] if team.rank == 1 else [0, 2])

    monkeypatch.setenv("COLL_SPLIT_HOSTS", "0,1,0")
    split()


@on_teams(2)
def test_all_ranks_must_agree_on_whether_a_team_is_reproducible(team: coll.Team) -> None:
    team.set_reproducible(team.rank == 0)
    failure(lambda: team.allreduce(np.ones(4)), ErrorKind.MISMATCH, "reproducible")


@on_teams(2)
def test_a_wait_lets_other_threads_run_and_use_the_team(team: coll.Team) -> None:
    if team.rank == 0:
        threading.Timer(0.05, team.send, (b"go", 1)).start()
    else:
        status = team.receive(word := bytearray(8))
        assert word[: status.bytes] == b"go"
    team.barrier()


@on_teams(2)
def test_a_dropped_request_runs_on_and_holds_its_buffer_until_it_ends(team: coll.Team) -> None:
    buffer, side = values(team.rank, LONG), team.duplicate()
    if team.rank == 0:
        team.start.bcast(buffer, 1)
        alive = weakref.ref(buffer)
        del buffer
        gc.collect()
        assert alive() is not None
    side.barrier()
    if team.rank == 1:
        team.bcast(buffer, 1)
    team.barrier()
    team.start.receive(bytearray(1))
    assert team.rank == 1 or alive() is None
    team.close()


@on_teams(2)
def test_ctrl_c_ends_a_wait_and_aborts_only_a_blocking_collective(team: coll.Team) -> None:
    side = team.duplicate()
    if team.rank == 0:
        request = team.start.barrier()
        for wait in request.wait, lambda: team.receive(bytearray(1)):
            with pytest.raises(KeyboardInterrupt):
                interrupt_soon()
                wait()
        side.barrier()
        request.wait()
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon()
            team.barrier()
    else:
        side.barrier()
        team.barrier()
        assert failure(lambda: team.receive(bytearray(1), 0), ErrorKind.ABORTED, "a signal interrupted").rank == 0


def test_ctrl_c_ends_a_start_that_waits_for_other_ranks() -> None:
    def rank_main(rank: int) -> None:
        by_hand(rank, 2, free_port())
        with pytest.raises(KeyboardInterrupt):
            interrupt_soon()
            coll.init()

    fork(1, rank_main)


@on_teams(3, killed=[2])
def test_an_error_carries_its_kind_and_the_rank_that_died(team: coll.Team) -> None:
    backwards = team.subteam([2, 1, 0])
    if team.rank == 2:
        die()
    error = pickle.loads(pickle.dumps(failure(backwards.barrier, ErrorKind.RANK_GONE, "rank 2")))
    assert (error.kind, error.rank, error.world_rank) == (ErrorKind.RANK_GONE, 0, 2)


@on_teams(2)
def test_a_mismatch_and_a_timeout_name_the_ranks(team: coll.Team) -> None:
    first, second, third, fourth = (team.duplicate() for _ in range(4))
    # Each waits for the other, so no message shows this one.
    failure(lambda: fourth.bcast(np.zeros(1), 1 - team.rank), ErrorKind.MISMATCH, "rank . called")
    failure(lambda: first.allreduce(np.zeros(1 + team.rank)), ErrorKind.MISMATCH, "rank . called.*rank . called")
    if team.rank == 0:
        failure(lambda: second.start.barrier().wait(0.1), ErrorKind.TIMED_OUT, "rank 1")
        third.set_timeout(1)
        failure(third.barrier, ErrorKind.TIMED_OUT, "rank 1")
    team.barrier()


@on_teams(2)
def test_a_forked_child_is_refused_and_disturbs_nothing(team: coll.Team) -> None:
    request = team.start.receive(word := bytearray(2), 1 - team.rank)

    def child(_: int) -> None:
        for call in team.barrier, request.wait:
            failure(call, ErrorKind.INVALID_ARGUMENT, "forked child")

    fork(1, child)
    team.send(b"ok", 1 - team.rank)
    request.wait()
    assert word == b"ok"


def test_the_wheels_program_runs_a_job_whose_exception_reaches_the_other_rank_without_torch() -> None:
    program = """if True:
        import sys, coll
        team = coll.init()
        assert "torch" not in sys.modules
        if team.rank == 0:
            team.start.send(bytes(1 << 20), 1)
            raise ValueError("bad batch")
        team.barrier()
    """
    command = [Path(sysconfig.get_path("scripts"), "coll"), "run", "--keep-going", "-n", "2", sys.executable, "-c"]
    job = subprocess.run([*map(str, command), program], capture_output=True, text=True, timeout=60, check=False)
    assert job.returncode == 1
    assert """coll.Error: rank 0 aborted team "world": ValueError('bad batch')""" in job.stderr


def test_the_profile_and_the_timeline_have_calls_that_end_at_once_and_calls_that_wait(tmp_path: Path) -> None:
    program = """if True:
        import time, coll
        team = coll.init()
        for pause in 0, 0, 0.2:
            time.sleep(pause * team.rank)
            team.bcast(bytearray(8), 1)
        team.start.bcast(bytearray(8), 1).wait()
    """
    command = [str(Path(sysconfig.get_path("scripts"), "coll")), "run", "-n", "2", sys.executable, "-c", program]
    settings = os.environ | {"COLL_STATS": "1", "COLL_TRACE": str(tmp_path / "trace.json")}
    job = subprocess.run(command, env=settings, capture_output=True, text=True, timeout=120, check=True)
    assert "bcast 8 B 8 64 B" in " ".join(job.stderr.split())
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sorted(it["pid"] for it in events if it["name"] == "bcast") == [1] * 4 + [2] * 4
