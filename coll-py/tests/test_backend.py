"""Each operation of a process group, against results worked out in one process."""

import functools
import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
from groups import in_group, on_groups
from ranks import die, fork, free_port
from torch import Tensor
from torch.distributed import ReduceOp
from torch.testing import assert_close

import coll
from coll.torch import _work

SOON = timedelta(milliseconds=200)
CPU = torch.device("cpu")
# On a rank outside the group these give a number, which the types of the collectives refuse.
new_group: Any = dist.new_group
split_group: Any = dist.split_group


def values(rank: int, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return ((torch.arange(torch.Size(shape).numel()) * 7 + rank * 3) % 5).reshape(shape).to(dtype)


def strided(tensor: Tensor) -> Tensor:
    """The same values, with gaps between them."""
    return torch.stack([tensor, tensor], -1)[..., 0]


def same(got: Any, expected: Any) -> None:
    assert_close(got, expected, rtol=0, atol=0)


def world() -> Any:
    return dist.group.WORLD


@on_groups(3)
def test_every_operator_gives_its_result_on_every_dtype_that_it_applies_to(rank: int, size: int) -> None:
    integers = [torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8, torch.bool]
    floats = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    cases: list[tuple[Any, Any, list[torch.dtype]]] = [
        (ReduceOp.SUM, torch.add, [*integers, *floats, torch.complex64, torch.complex128]),
        (ReduceOp.PRODUCT, torch.mul, integers + floats),
        (ReduceOp.MIN, torch.minimum, integers + floats),
        (ReduceOp.MAX, torch.maximum, integers + floats),
        (ReduceOp.BAND, torch.bitwise_and, integers),
        (ReduceOp.BOR, torch.bitwise_or, integers),
        (ReduceOp.BXOR, torch.bitwise_xor, integers),
    ]
    for op, combine, dtypes in cases:
        for dtype in dtypes:
            dist.all_reduce(mine := values(rank, 301, dtype=dtype), op)
            same(mine, functools.reduce(combine, [values(each, 301, dtype=dtype) for each in range(size)]))
    for dtype in floats:
        total = torch.stack([values(each, 301, dtype=dtype) for each in range(size)]).sum(0)
        dist.all_reduce(mine := values(rank, 301, dtype=dtype), ReduceOp.AVG)
        same(mine, total / size)
        dist.all_reduce(mine := values(rank, 301, dtype=dtype), dist._make_nccl_premul_sum(0.5))
        same(mine, total / 2)


@on_groups(1, 2, 3)
def test_every_collective_takes_tensors_that_are_empty_long_or_not_contiguous(rank: int, size: int) -> None:
    layouts: list[Callable[[Tensor], Tensor]] = [torch.clone, strided]
    for rows, lay, is_async in itertools.product([0, 2, 40_000], layouts, [False, True]):
        check_collectives(rank, size, rows, lay, is_async)


def check_collectives(rank: int, size: int, rows: int, lay: Callable[[Tensor], Tensor], is_async: bool) -> None:
    def run(collective: Any, *arguments: object, **named: object) -> None:
        if work := collective(*arguments, **named, async_op=is_async):
            work.wait()

    def blank() -> list[Tensor]:
        return [lay(torch.full((rows, 2), -1.0)) for _ in range(size)]

    # The block that each rank has for each other.
    blocks = torch.stack([values(each, size, rows, 2) for each in range(size)])
    mine, whole, root = blocks[rank, 0], blocks[rank].flatten(0, 1), size - 1
    run(dist.broadcast, out := lay(mine), root)
    same(out, blocks[root, 0])
    run(dist.all_reduce, out := lay(mine))
    same(out, blocks[:, 0].sum(0))
    run(dist.reduce, out := lay(mine), root)
    same(out, blocks[:, 0].sum(0) if rank == root else mine)
    run(dist.all_gather, outs := blank(), lay(mine))
    same(outs, list(blocks[:, 0]))
    run(dist.all_gather_single, out := lay(-whole), lay(mine))
    same(out, blocks[:, 0].flatten(0, 1))
    run(dist.gather, lay(mine), (outs := blank()) if rank == root else None, root)
    assert rank != root or torch.equal(torch.stack(outs), blocks[:, 0])
    run(dist.scatter, out := lay(-mine), [lay(it) for it in blocks[rank]] if rank == root else None, root)
    same(out, blocks[root, rank])
    run(dist.reduce_scatter, out := lay(-mine), [lay(it) for it in blocks[rank]])
    same(out, blocks[:, rank].sum(0))
    run(dist.reduce_scatter_single, out := lay(-mine), lay(whole))
    same(out, blocks[:, rank].sum(0))
    run(dist.all_to_all, outs := blank(), [lay(it) for it in blocks[rank]])
    same(outs, list(blocks[:, rank]))
    run(dist.all_to_all_single, out := lay(-whole), lay(whole))
    same(out, blocks[:, rank].flatten(0, 1))
    run(dist.gather_single, lay(mine), (out := lay(-whole)) if rank == root else None, root)
    assert rank != root or torch.equal(out, blocks[:, 0].flatten(0, 1))
    run(dist.barrier)


@on_groups(3)
def test_blocks_may_be_uneven_or_lie_inside_the_output(rank: int, size: int) -> None:
    parts = [values(each, each, 2) for each in range(size)]
    dist.all_gather(outs := [-it for it in parts], parts[rank])
    same(outs, parts)
    dist.reduce_scatter(out := -parts[rank], parts)
    same(out, size * parts[rank])
    dist.all_to_all_single(out := torch.empty(size * rank, 2), torch.cat(parts), [], list(range(size)))
    same(out, parts[rank].repeat(size, 1))
    whole = torch.full((size, 50_000), float(rank))
    dist.all_gather_single(whole.view(-1), whole[rank])
    same(whole, torch.arange(3.0).unsqueeze(1).expand(-1, 50_000))
    dist.reduce_scatter_single(whole[rank], whole.view(-1))
    same(whole[rank], torch.full((50_000,), 3.0 * rank))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@on_groups(2)
def test_coalesced_calls_give_each_tensor_its_result(rank: int, size: int) -> None:
    def both(rank: int) -> list[Tensor]:
        return [values(rank, 4), values(rank, 6)]

    sums = [a + b for a, b in zip(both(0), both(1), strict=True)]
    dist.all_reduce_coalesced(outs := both(rank))
    same(outs, sums)
    dist.all_gather_coalesced(lists := [both(7), both(7)], both(rank))
    same(lists, [both(0), both(1)])
    for device in None, CPU:
        with dist._coalescing_manager(device=device, async_ops=True) as manager:
            for out, part in zip(outs := [torch.empty(8), torch.empty(12)], both(rank), strict=True):
                dist.all_gather_single(out, part)
        manager.wait()
        same(outs, [torch.cat(pair) for pair in zip(both(0), both(1), strict=True)])
        with dist._coalescing_manager(device=device):
            for out, whole in zip(outs := [torch.empty(2), torch.empty(3)], both(rank), strict=True):
                dist.reduce_scatter_single(out, whole)
        same(outs, [it.chunk(2)[rank] for it in sums])


@on_groups(3)
def test_sparse_tensors_are_summed(rank: int, size: int) -> None:
    dense = [values(each, 6, 2) * (torch.arange(6) < 2 * each).unsqueeze(1) for each in range(size)]
    dist.all_reduce(mine := dense[rank].to_sparse(1))
    same(mine.to_dense(), torch.stack(dense).sum(0))


@on_groups(2)
def test_autocast_and_inference_mode_change_no_result(rank: int, size: int) -> None:
    with torch.autocast("cpu"):
        dist.reduce_scatter(out := torch.zeros(2).half(), [torch.ones(2).half()] * size)
    same(out, torch.full((2,), 2.0).half())
    with torch.inference_mode():
        dist.all_reduce(mine := torch.ones(2).to_sparse(), async_op=True).get_future().wait()
        same(mine.to_dense(), torch.full((2,), 2.0))


@on_groups(3)
def test_messages_match_by_tag_and_come_from_any_source(rank: int, size: int) -> None:
    ahead, behind, out = (rank + 1) % size, (rank - 1) % size, strided(torch.zeros(100_000))
    exchange = [dist.P2POp(dist.isend, values(rank, 100_000), ahead), dist.P2POp(dist.irecv, out, behind)]
    for work in dist.batch_isend_irecv(exchange):
        work.wait()
    same(out, values(behind, 100_000))
    if rank:
        dist.send(values(9, 3), 0, tag=1)
        dist.send(values(rank, 3), 0, tag=2)
    else:
        outs = [torch.zeros(3), torch.zeros(3)]
        same({dist.recv(out, tag=2): out for out in outs}, {1: values(1, 3), 2: values(2, 3)})
        with pytest.raises(coll.Error, match="rank 2 of the group sent 12 bytes"):
            dist.recv(torch.zeros(4), 2, tag=1)
    dist.barrier()


@on_groups(2)
def test_a_future_finishes_in_the_background_and_its_callback_may_wait_for_another(rank: int, size: int) -> None:
    def again(future: Any) -> Any:
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

    time.sleep(0.1 * rank)
    finished, mine = threading.Event(), strided(torch.ones(1 << 20))
    dist.all_reduce(mine, async_op=True).get_future().then(again).then(lambda _: finished.set())
    assert finished.wait(60)
    same(mine, torch.full((1 << 20,), 4.0))


@on_groups(2)
def test_after_a_wait_the_future_has_its_value_although_another_thread_completes_it(rank: int, size: int) -> None:
    unwrap, is_completing = _work._unwrap, threading.Event()

    def slowly(outcome: Any) -> list[Tensor]:
        is_completing.set()
        time.sleep(0.1)
        return unwrap(outcome)

    _work._unwrap = slowly
    work = dist.all_reduce(torch.ones(1), async_op=True)
    future = work.get_future()
    assert is_completing.wait(60)
    work.wait()
    assert future.done()
    same(future.value(), [torch.tensor([2.0])])


@on_groups(2)
def test_a_barrier_leaves_the_results_of_earlier_calls_in_place(rank: int, size: int) -> None:
    for turn in range(50):
        dist.all_gather(outs := [torch.zeros(1), torch.zeros(1)], torch.tensor([turn + 0.5]), async_op=True)
        dist.barrier()
        same(outs, [torch.tensor([turn + 0.5])] * 2)


@on_groups(3)
def test_subgroups_work_in_their_own_order_and_go_away_alone(rank: int, size: int) -> None:
    for group in new_group([1, 2]), split_group(split_ranks=[[1, 2]]):
        if rank:
            dist.all_gather_object(ranks := [-1, -1], rank, group)
            assert ranks == [1, 2]
            dist.destroy_process_group(group)
    dist.all_reduce(total := torch.ones(1))
    assert total == 3


def test_a_subgroup_of_a_gloo_job_may_use_coll() -> None:
    def body(rank: int, size: int) -> None:
        group = new_group([0, 2], backend="coll")
        if rank != 1:
            dist.all_reduce(total := torch.tensor([rank + 1]), group=group)
            assert total == 4

    in_group(3, body, backend="gloo")


@on_groups(2)
def test_what_cannot_be_done_is_refused_and_the_group_goes_on(rank: int, size: int) -> None:
    four, freed = torch.zeros(4), torch.zeros(4)
    freed.untyped_storage().resize_(0)
    refusals: list[tuple[Callable[[], object], str]] = [
        (lambda: dist.all_reduce(four.int(), ReduceOp.AVG), "ReduceOp.AVG does not apply to torch.int32"),
        (lambda: dist.all_reduce(four, ReduceOp.BOR), "ReduceOp.BOR does not apply to torch.float32"),
        (lambda: dist.all_reduce(four.to(torch.float8_e5m2)), "no operator does"),
        (lambda: dist.all_reduce(four.to_sparse(), ReduceOp.MAX), "only SUM"),
        (lambda: dist.all_reduce(freed), "has no storage"),
        (lambda: dist.all_gather_single(torch.zeros(7), four), "allgather: the output has 28 bytes"),
        (lambda: dist.all_gather_single(torch.zeros(8).int(), four), "one dtype"),
        (lambda: dist.all_gather([four], four), "the list has 1 tensors"),
        (lambda: dist.all_to_all_single(four, four, [1, 2], [2, 2]), "split sizes"),
        (lambda: world().allreduce([four, four]), "one tensor"),
    ]
    for call, words in refusals:
        with pytest.raises(coll.Error, match=words):
            call()
    dist.barrier()


@on_groups(2)
def test_a_mismatch_names_both_ranks_in_a_call_and_in_a_future(rank: int, size: int) -> None:
    with pytest.raises(coll.Error, match="rank . called allreduce.*rank . called allreduce"):
        dist.all_reduce(torch.zeros(1 + rank), group=new_group())
    with pytest.raises(RuntimeError, match="rank . called allreduce.*rank . called allreduce"):
        dist.all_reduce(torch.zeros(1 + rank), async_op=True).get_future().wait()


@on_groups(3, killed=[1])
def test_a_rank_that_dies_is_named_in_the_backward_pass(rank: int, size: int) -> None:
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    loss = model(torch.ones(4)).sum()
    dist.barrier(new_group())  # The failure would end a barrier of the world on a rank that is still in it.
    if rank == 1:
        die()
    with pytest.raises(RuntimeError, match="needs rank 1, which has"):
        loss.backward()


@on_groups(3)
def test_each_kind_of_timeout_names_the_late_rank(rank: int, size: int) -> None:
    one = torch.ones(1)
    waits: list[tuple[Any, Callable[[Any], object]]] = [
        (new_group(timeout=SOON), lambda group: dist.all_reduce(one, group=group)),
        (new_group(), lambda group: dist.all_reduce(one, group=group, async_op=True).wait(SOON)),
        (new_group(), lambda group: dist.monitored_barrier(group, SOON)),
        (new_group(), lambda group: dist.barrier(group, timeout=SOON)),
    ]
    for group, wait in waits:
        if rank != 2:
            with pytest.raises(coll.Error, match=r"\b2\b") as caught:
                wait(group)
            assert caught.value.kind is coll.ErrorKind.TIMED_OUT
        dist.monitored_barrier()
    patient = new_group(timeout=SOON)
    time.sleep(0.6 * (rank == 2))
    dist.barrier(patient, timeout=timedelta(minutes=1))


@on_groups(2)
def test_an_abort_ends_the_calls_of_every_rank(rank: int, size: int) -> None:
    group = new_group()
    work = dist.irecv(torch.zeros(1), 1 - rank, group)
    dist.barrier()
    if rank == 0:
        dist.distributed_c10d._abort_process_group(group)
    with pytest.raises(coll.Error, match="rank 0 aborted"):
        work.wait()  # type: ignore[union-attr]
    dist.barrier()


@on_groups(2)
def test_the_buckets_of_ddp_lie_in_the_librarys_shared_memory(rank: int, size: int) -> None:
    os.environ["DDP_DISABLE_COMM_MEM"] = "0"
    layer = torch.nn.Linear(300, 300)
    model = torch.nn.parallel.DistributedDataParallel(layer, gradient_as_bucket_view=True)
    model(torch.ones(300)).sum().backward()
    assert layer.weight.grad is not None
    shared = [line.split()[0] for line in Path("/proc/self/maps").read_text().splitlines() if "memfd:coll" in line]
    assert any(layer.weight.grad.data_ptr() in range(*(int(it, 16) for it in span.split("-"))) for span in shared)


def test_a_start_names_the_late_rank_and_the_same_store_serves_later_ones() -> None:
    def rank_main(rank: int) -> None:
        store = dist.FileStore(f"{folder}/store")
        if rank != 2:
            with pytest.raises(coll.Error, match=r"rank 0|are \[0\]" if rank else r"not arrived are \[(1, )?2\]"):
                dist.init_process_group("coll", store=store, rank=rank, world_size=3, timeout=SOON)
            store.set(f"gave up/{rank}", "")
        store.wait(["gave up/0", "gave up/1"])
        for _ in range(2):
            dist.distributed_c10d._world.group_count = 0
            dist.init_process_group("coll", store=store, rank=rank, world_size=3)
            dist.barrier()
            dist.destroy_process_group()

    with tempfile.TemporaryDirectory() as folder:
        fork(3, rank_main)


def test_torchrun_starts_a_program_that_imports_nothing_of_ours_on_two_simulated_hosts(tmp_path: Path) -> None:
    (program := tmp_path / "train.py").write_text("""if True:
        import torch, torch.distributed as dist
        dist.init_process_group("coll")
        future = dist.all_reduce(torch.ones(1 << 20), async_op=True).get_future()
        assert (future.wait()[0] == 2).all()
    """)
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    settings = os.environ | {"COLL_SPLIT_HOSTS": "0,1", "COLL_INTERFACE": "lo"}
    subprocess.run([*torchrun, "--nproc-per-node=2", program], env=settings, check=True, timeout=200)
