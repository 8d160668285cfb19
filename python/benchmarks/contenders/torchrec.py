"""One worker of TorchRec's `DistributedModelParallel` in sharded.py: `PLAN KIND SCALE`."""

import json
import os
import sys
import time
from typing import Any

import numpy as np
import torch
import torchrec
from torch import Tensor
from torch import distributed as dist
from torchrec.distributed import DistributedModelParallel, planner
from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
from torchrec.optim.apply_optimizer_in_backward import apply_optimizer_in_backward
from torchrec.optim.rowwise_adagrad import RowWiseAdagrad

from python.benchmarks import workloads
from python.benchmarks.workloads import DENSE_RATE, NUMBERS, TABLE_RATE, WIDTH


class Recommender(torch.nn.Module):
    def __init__(self, rows: dict[str, int], dim: int) -> None:
        super().__init__()
        tables = [
            torchrec.EmbeddingBagConfig(size, dim, name, feature_names=[name])
            for name, size in rows.items()
        ]
        self.bags = torchrec.EmbeddingBagCollection(tables, device=torch.device("meta"))
        apply_optimizer_in_backward(RowWiseAdagrad, self.bags.parameters(), {"lr": TABLE_RATE})
        self.of_vectors = torch.nn.Linear(len(rows) * dim, WIDTH)
        self.of_numbers = torch.nn.Linear(NUMBERS, WIDTH, bias=False)
        self.head = torch.nn.Linear(WIDTH, 1)

    def forward(self, ids: Any, numbers: Tensor) -> Tensor:
        hidden = self.of_vectors(self.bags(ids).values()) + self.of_numbers(numbers)
        return self.head(hidden.relu())[:, 0]


def step_ms(plan: str, kind: str, scale: float) -> float:
    data = workloads.recommender(kind, dist.get_rank(), scale)
    rows = {f"f{number:02}": size for number, size in enumerate(data["rows"].tolist())}
    module, sharders = Recommender(rows, data["dim"]), [EmbeddingBagCollectionSharder()]
    only = planner.ParameterConstraints(sharding_types=[plan], compute_kernels=["fused"])
    chosen = planner.EmbeddingShardingPlanner(
        planner.Topology(dist.get_world_size(), "cpu"),
        batch_size=data["labels"].shape[1],
        constraints=None if plan == "planner" else dict.fromkeys(rows, only),
    ).collective_plan(module, sharders, dist.group.WORLD)
    model = DistributedModelParallel(
        module, device=torch.device("cpu"), plan=chosen, sharders=sharders
    )
    dense = [weight for name, weight in model.named_parameters() if "bags" not in name]
    adam = torch.optim.Adam(dense, DENSE_RATE, fused=True)
    ids = workloads.ids_of_batches(data["values"], data["lengths"])
    parts = zip(ids, data["lengths"], data["numbers"], data["labels"], strict=True)
    batches, starts = [list(map(torch.tensor, each)) for each in parts], []
    for values, lengths, numbers, labels in batches * 4:
        starts.append(time.perf_counter())
        bags = torchrec.KeyedJaggedTensor(list(rows), values, lengths=lengths.flatten())
        loss = torch.nn.functional.binary_cross_entropy_with_logits(model(bags, numbers), labels)
        adam.zero_grad()
        loss.backward()
        adam.step()
    return 1000 * float(np.median(np.diff(starts[len(batches) :])))


if __name__ == "__main__":
    config = json.loads(os.environ["TF_CONFIG"])
    workers, os.environ["GLOO_SOCKET_IFNAME"] = config["cluster"]["worker"], "lo"
    torch.set_num_threads(1)
    dist.init_process_group(
        "gloo", f"tcp://{workers[0]}", rank=config["task"]["index"], world_size=len(workers)
    )
    print(json.dumps({"ms": step_ms(sys.argv[1], sys.argv[2], float(sys.argv[3]))}))
    dist.destroy_process_group()
