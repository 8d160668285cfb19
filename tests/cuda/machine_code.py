"""Reads the sm_90 machine code of the hot kernels, and fails if one has lost what makes it fast.

python tests/cuda/machine_code.py NVCC [FILE...]
"""

import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
REGISTERS_OF_AN_SM, BLOCK_THREADS = 65536, 256


@dataclass(frozen=True)
class Promise:
    """`kernel` is a pattern for one kernel's name, without spaces or namespaces."""

    title: str
    file: str
    kernel: str
    in_flight: int
    blocks: int
    words: int = 4
    """The least size of the loads that count."""


def _runs(fold):
    return rf"FinishRuns<{fold},"


PROMISES = [
    Promise("send and receive", "reduce", _runs("RowFold<float,4,SumReducer>"), 4, 4),
    Promise("the same in bfloat16", "reduce", _runs("RowFold<BFloat16,8,SumReducer>"), 4, 3),
    Promise("gradient of a maximum", "send_recv", _runs("MatchingFold<float,4>"), 4, 3),
    Promise("weighted messages", "messages", _runs("WeightedFold<float,4,1>"), 4, 3),
    Promise("send_uv", "messages", "ByCell<WriteMessage<float,4>", 2, 4),
    Promise("send_uv with a sum", "messages", "SumSpansKernel<float,4>", 2, 4),
    Promise("bag", "hashed_bag", _runs("BagSumFold<float,4>"), 4, 4),
    Promise("the same in bfloat16", "hashed_bag", _runs("BagSumFold<BFloat16,8>"), 4, 3),
    Promise("bag with a maximum", "hashed_bag", _runs("BagMaxFold<float,4>"), 4, 3),
    Promise(
        "collection, and an optimizer's sums", "addressed", _runs("AddressedFold<float,4>"), 4, 4
    ),
    Promise("int8 bag", "packed", _runs("PackedFold<Packing<8>,4>"), 12, 4, words=1),
    Promise("int4 bag", "packed", _runs("PackedFold<Packing<4>,4>"), 12, 4, words=1),
    Promise("Adam's step", "apply_rows", "StepRowsKernel<float,4,AdamRule<float,false>", 3, 4),
    Promise("GAT", "attention", _runs("SharedAttendFold<1>"), 4, 3),
    Promise("its gradient at sources", "attention", _runs("SharedBackFold<1,true>"), 4, 2),
    Promise("its gradient at destinations", "attention", _runs("SharedBackFold<1,false>"), 4, 2),
    Promise("GATv2 and transformer", "attention", _runs("SharedAttendFold<4>"), 8, 2),
    Promise("their gradient at sources", "attention", _runs("SharedBackFold<4,true>"), 4, 2),
    Promise("their gradient at destinations", "attention", _runs("SharedBackFold<4,false>"), 4, 2),
    Promise("rank attention", "rank_attention", "MultiplyPairsKernel<float>", 0, 3),
    Promise("its weights' gradient", "rank_attention", "SumOuterProductsKernel<float>", 0, 3),
    Promise("stochastic cast", "stochastic_cast", "CastBlock<float,BFloat16>", 1, 4),
]


@dataclass(frozen=True)
class Kernel:
    registers: int
    local_bytes: int
    code: str

    @property
    def blocks(self):
        """How many the registers of an SM have room for. They are handed out in eights."""
        return REGISTERS_OF_AN_SM // (BLOCK_THREADS * -(-self.registers // 8) * 8)


def loads_in_flight(code, least_words):
    """The most loads from global memory that are issued before any of them is used.

    It reads straight through branches, and takes a use to wait for all earlier loads too.
    """
    pending, most = [], 0
    for opcode, operands in re.findall(r"\*/\s+(?:@\S+ )?([A-Z][\w.]*) ?([^;]*);", code):
        registers = [int(number) for number in re.findall(r"\bR(\d+)", operands)]
        is_load = re.match(r"LDG?\.E", opcode)
        used = set(registers[1:] if is_load else registers)
        waits_for = [i for i, load in enumerate(pending) if load & used]
        if opcode.startswith(("CALL", "RET", "BAR")):
            pending = []
        elif waits_for:
            pending = pending[waits_for[-1] + 1 :]
        if is_load:
            words = 4 if ".128" in opcode else 2 if ".64" in opcode else 1
            pending.append(set(range(registers[0], registers[0] + words)))
            most = max(most, sum(len(load) >= least_words for load in pending))
    return most


def loop_over_entries(code, least_words):
    """The first loop that loads rows. A later one merges the chunks of long runs."""
    for jump in re.finditer(r"BRA .*?\((\.L\w+)\)", code):
        start = code.find(f"{jump[1]}:", 0, jump.start())
        if start >= 0 and loads_in_flight(body := code[start : jump.start()], least_words):
            return body
    return ""


def _output(*command):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stderr}")
    return done.stdout + done.stderr


def kernels_of(nvcc, file):
    (nvdisasm,) = (
        path.locate() for path in metadata.files("nvidia-cuda-nvdisasm") if path.name == "nvdisasm"
    )
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        flags = ["--options-file=cuda/nvcc.options", "-I.", "-arch=sm_90", "--resource-usage"]
        usage = _output(nvcc, *flags, "-cubin", f"cuda/{file}.cu", "-o", cubin.name)
        listing = _output(nvdisasm, "--print-code", cubin.name)
    _, *parts = re.split(r"^\.text\.(\S+):$", listing, flags=re.MULTILINE)
    code = dict(zip(parts[::2], parts[1::2], strict=True))
    found = re.findall(
        r"entry function '(\S+)'.*?(\d+) bytes stack frame.*?Used (\d+) reg", usage, re.DOTALL
    )
    names = _output("c++filt", *(symbol for symbol, _, _ in found)).splitlines()
    return {
        re.sub(r"(\w+|\(anonymous namespace\))::| ", "", name): Kernel(
            int(registers), int(local), code[symbol]
        )
        for name, (symbol, local, registers) in zip(names, found, strict=True)
    }


def main():
    nvcc, *files = sys.argv[1:]
    broken = []
    print("| Kernel | Loads in flight | Registers | Blocks to an SM |\n|---|--:|--:|--:|")
    for file in files or dict.fromkeys(promise.file for promise in PROMISES):
        kernels = kernels_of(nvcc, file)
        for promise in (each for each in PROMISES if each.file == file):
            (kernel,) = (each for name, each in kernels.items() if re.search(promise.kernel, name))
            code = kernel.code
            if promise.kernel.startswith("FinishRuns"):
                code = loop_over_entries(code, promise.words)
            in_flight = loads_in_flight(code, promise.words)
            print(
                f"| {promise.title} | {in_flight} | {kernel.registers} | {kernel.blocks} |",
                flush=True,
            )
            if in_flight < promise.in_flight or kernel.blocks < promise.blocks:
                broken.append(f"{promise} is not kept")
        broken += [
            f"{name} keeps {kernel.local_bytes} bytes in local memory"
            for name, kernel in kernels.items()
            if kernel.local_bytes
        ]
    sys.exit("\n".join(broken) or None)


if __name__ == "__main__":
    main()
