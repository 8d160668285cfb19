"""FBGEMM's table-batched bags, which TorchRec is built on. Their checks of the ids are off."""

import numpy as np
import torch
from fbgemm_gpu import split_table_batched_embeddings_ops_inference as inference
from fbgemm_gpu import split_table_batched_embeddings_ops_training as training
from fbgemm_gpu.split_embedding_configs import EmbOptimType, SparseType
from fbgemm_gpu.split_table_batched_embeddings_ops_common import BoundsCheckMode, EmbeddingLocation
from torch import Tensor

from python.benchmarks import workloads
from python.benchmarks.contenders import torch_training
from python.benchmarks.inputs import Array
from python.benchmarks.measure import Ways, in_turn
from python.benchmarks.workloads import EPSILON, NUMBERS, TABLE_RATE, WIDTH

to_numpy = torch_training.to_numpy


def _batches(values: Array, lengths: Array, dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
    return [
        (torch.tensor(ids, dtype=dtype), torch.tensor(np.append(0, own.cumsum()), dtype=dtype))
        for ids, own in zip(workloads.ids_of_batches(values, lengths), lengths, strict=True)
    ]


def recommender(
    rows: Array,
    values: Array,
    lengths: Array,
    numbers: Array,
    labels: Array,
    dim: int,
    steps: int = 1,
    **_: object,
) -> Ways:
    """It has no dynamic tables and no `fit`, so our other options change nothing."""
    bags = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(size, dim, EmbeddingLocation.HOST, training.ComputeDevice.CPU) for size in rows.tolist()],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=TABLE_RATE,
        eps=EPSILON,
        bounds_check_mode=BoundsCheckMode.NONE,
    )
    for table in bags.split_embedding_weights():
        table.zero_()
    dense = torch.nn.Linear(len(rows) * dim + NUMBERS, WIDTH)

    def hidden(ids: Tensor, offsets: Tensor, numbers: Tensor) -> Tensor:
        """Two products are faster than one after a concatenation."""
        of_vectors, of_numbers = dense.weight.T.split([len(rows) * dim, NUMBERS])
        start = torch.addmm(dense.bias, numbers, of_numbers)
        return start.addmm_(bags(ids, offsets), of_vectors).relu_()

    parts = zip(_batches(values, lengths, torch.int64), numbers, labels, strict=True)
    batches = [(*ids, *map(torch.tensor, rest)) for ids, *rest in parts]
    yield "FBGEMM", torch_training.training([dense], hidden, batches, steps)


def serve(rows: Array, values: Array, lengths: Array, bits: int, **_: Array) -> Ways:
    ops, kind = torch.ops.quantized, "byte" if bits == 8 else "4bit"
    table = torch.from_numpy(workloads.table_for_serving(rows[0]))
    packed = getattr(ops, f"embedding_bag_{kind}_prepack")(table)
    batches = _batches(values, lengths, torch.int32)

    def one_call(batch: tuple[Tensor, Tensor]) -> Tensor:
        bag = getattr(ops, f"embedding_bag_{kind}_rowwise_offsets")
        sums = bag(packed, *batch, include_last_offset=True)
        return sums.view(len(rows), -1, WIDTH).transpose(0, 1).flatten(1)

    yield "FBGEMM, PyTorch's quantized bag", in_turn(one_call, batches)

    spec = "all", len(packed), WIDTH, SparseType(f"int{bits}"), EmbeddingLocation.HOST
    bags = inference.IntNBitTableBatchedEmbeddingBagsCodegen(
        [spec],
        feature_table_map=[0] * len(rows),
        device="cpu",
        output_dtype=SparseType.FP32,
        bounds_check_mode=BoundsCheckMode.NONE,
    )
    bags.initialize_weights()
    factors = packed[:, -bits:].contiguous()
    if bits == 8:
        factors = factors.view(torch.float32).half().view(torch.uint8)
    bags.assign_embedding_weights([(packed[:, :-bits], factors)])
    yield "FBGEMM, table-batched", in_turn(lambda batch: bags(*batch), batches)


OPS = [recommender, serve]
