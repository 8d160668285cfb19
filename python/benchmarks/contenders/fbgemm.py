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
from python.benchmarks.workloads import EPSILON, TABLE_RATE, WIDTH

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
    labels: Array,
    dim: int,
    ids: str = "index",
    steps: int = 1,
) -> Ways:
    """It has no dynamic tables, so `ids` changes nothing."""
    bags = training.SplitTableBatchedEmbeddingBagsCodegen(
        [(size, dim, EmbeddingLocation.HOST, training.ComputeDevice.CPU) for size in rows.tolist()],
        optimizer=EmbOptimType.EXACT_ROWWISE_ADAGRAD,
        learning_rate=TABLE_RATE,
        eps=EPSILON,
        bounds_check_mode=BoundsCheckMode.NONE,
    )
    for table in bags.split_embedding_weights():
        table.zero_()
    dense = torch.nn.Linear(len(rows) * dim, WIDTH)
    pairs = zip(_batches(values, lengths, torch.int64), labels, strict=True)
    batches = [(*batch, torch.tensor(clicks)) for batch, clicks in pairs]
    step = torch_training.training([dense], lambda *ids: dense(bags(*ids)).relu_(), batches, steps)
    yield "FBGEMM", step


def serve(rows: Array, values: Array, lengths: Array, labels: Array, bits: int) -> Ways:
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
