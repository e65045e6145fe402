"""The sum of sparse tensors, such as the gradients of an embedding."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from coll._error import Error, ErrorKind, invalid
from coll._team import Team
from coll.torch._tensors import Steps, read

if TYPE_CHECKING:
    from coll._native import _Call as Call


def allreduce(team: Team, tensor: Tensor, op: ReduceOp, steps: Steps) -> list[Call]:
    """Waits to learn how many entries each rank has, and gives the calls that gather them. A step adds them up."""
    if op.op != ReduceOp.SUM:
        raise invalid(f"ReduceOp.{op.op.name} does not apply to sparse tensors; only SUM does")
    mine = tensor.detach().coalesce()
    kind = f"{mine.dtype} of shape {list(mine.shape)} with {mine.sparse_dim()} sparse dimensions"
    kinds, entries = zip(*team.allgather_value((kind, mine._nnz())), strict=True)
    for rank, other in enumerate(kinds):
        if other != kinds[0]:
            raise Error(f"a sparse allreduce differs: rank {rank} gave {other}, rank 0 {kinds[0]}", ErrorKind.MISMATCH)

    parts = mine.indices().t(), mine.values()
    indices, values = wholes = [part.new_empty(sum(entries), *part.shape[1:]) for part in parts]
    calls: list[Call] = []
    for part, whole in zip(parts, wholes, strict=True):
        counts = [each * whole.nbytes // max(len(whole), 1) for each in entries]
        calls.append(("allgatherv", read(part), read(whole), 0, None, (None, counts)))

    def add_up() -> None:
        # The modes are the tensor's, whichever thread this is.
        with torch.inference_mode(tensor.is_inference()), torch.no_grad():
            tensor.copy_(torch.sparse_coo_tensor(indices.t(), values, mine.shape, check_invariants=True).coalesce())

    steps.append(add_up)
    return calls
