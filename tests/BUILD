load(":defs.bzl", "SIMD_LEVELS", "pytest_test")

# Tests of kernels run once for each instruction set. All others run on the best.
KERNEL_TESTS = [
    "test_determinism.py",
    "test_edge_softmax.py",
    "test_embedding_bag.py",
    "test_ftrl.py",
    "test_hashed_bag.py",
    "test_hashing.py",
    "test_messages.py",
    "test_rank_attention.py",
    "test_rowwise_adagrad.py",
    "test_send_recv.py",
    "test_stochastic_cast.py",
]

PROGRAM_TESTS = [
    "test_docs.py",
    "test_examples.py",
]

SLOW_TESTS = ["test_real_data.py"]

[pytest_test(
    name = "kernels_" + simd,
    env = {"TSO_SIMD": simd},
    files = KERNEL_TESTS,
) for simd in SIMD_LEVELS]

pytest_test(
    name = "package",
    files = glob(
        ["test_*.py"],
        exclude = KERNEL_TESTS + PROGRAM_TESTS + SLOW_TESTS,
    ),
)

pytest_test(
    name = "programs",
    data = ["//:manual"],
    files = PROGRAM_TESTS,
    deps = ["//python:examples"],
)

pytest_test(
    name = "real_data",
    files = SLOW_TESTS,
    tags = ["slow"],
    deps = ["//python:examples"],
)
