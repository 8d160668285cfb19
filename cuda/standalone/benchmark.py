"""Times the kernels beside PyTorch on the same bytes. run.py calls it: LIBRARY DEVICE OP"""

import statistics
import sys
import time

import attention_cases
import graph_cases
import optimizer_cases
import other_cases
import retrieval_cases
import table_cases
import torch
from bridge import Kernels
from comparison import Comparison, Step

MODULES = attention_cases, graph_cases, optimizer_cases, other_cases, retrieval_cases, table_cases


def milliseconds(step: Step, on_gpu: bool) -> float:
    """The median over batches of calls, by the host's clock, so that waits and launches count."""
    if not on_gpu:
        batches, calls = 1, 1
    else:
        batches, calls = 5, 10
        for _ in range(3):
            step()
    times = []
    for _ in range(batches):
        if on_gpu:
            torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            step()
        if on_gpu:
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start) / calls)
    return statistics.median(times)


def report(case: Comparison, on_gpu: bool) -> bool:
    agrees = case.agrees()
    ours = milliseconds(case.ours, on_gpu)
    theirs, peer = min((milliseconds(step, on_gpu), name) for name, step in case.peers.items())
    ratio = theirs / ours * case.peer_share
    print(
        f"{case.name:<34}{ours:>9.3f}{case.bytes_moved / ours / 1e6:>8.0f}{theirs:>10.3f}"
        f"{ratio:>7.2f}{case.target or '':>8}  {peer}{'' if agrees else '  RESULTS DIFFER'}",
        flush=True,
    )
    return agrees


def main() -> None:
    library, device, op = sys.argv[1:]
    on_gpu = device == "cuda"
    torch.set_default_device(device)
    torch.manual_seed(0)
    where = torch.cuda.get_device_name() if on_gpu else "a rehearsal, whose times mean nothing"
    print(f"PyTorch {torch.__version__}, {where}")
    print(
        f"{'':<34}{'ours ms':>9}{'GB/s':>8}{'peer ms':>10}{'ratio':>7}{'target':>8}  fastest peer"
    )
    kernels = Kernels(library, on_gpu)
    scale = 1 if on_gpu else 1 / 256
    (cases,) = (getattr(module, op) for module in MODULES if hasattr(module, op))
    results = [report(case, on_gpu) for case in cases(kernels, scale)]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
