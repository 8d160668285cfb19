load(":defs.bzl", "SIMD_LEVELS", "pytest_test")

exports_files(["run_pytest.py"])

py_library(
    name = "support",
    testonly = True,
    srcs = [
        "conftest.py",
        "forms.py",
        "reference.py",
        "support.py",
    ],
    visibility = [":__subpackages__"],
    deps = ["//tf_sparse_ops"],
)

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
    "test_benchmarks.py",
    "test_build_hook.py",
    "test_docs.py",
    "test_examples.py",
    "test_interface.py",
]

SLOW_TESTS = [
    "test_clusters.py",
    "test_limits.py",
    "test_real_data.py",
]

# The tests of ops, which forms.py reruns over the portable forms.
OP_TESTS = [file for file in KERNEL_TESTS if file != "test_determinism.py"] + [
    "test_graph.py",
    "test_hashed_bag_inputs.py",
    "test_shards.py",
]

[pytest_test(
    name = "kernels_" + simd,
    env = {"TSO_SIMD": simd},
    files = KERNEL_TESTS,
) for simd in SIMD_LEVELS]

[pytest_test(
    name = "portable_" + form,
    args = ["--form=" + form],
    files = OP_TESTS,
    shard_count = 4,  # In one process, XLA's programs fill 7 GB and take over half an hour.
    tags = ["slow"],
) for form in [
    "eager",
    "graph",
    "xla",
]]

pytest_test(
    name = "package",
    data = ["saved_files.py"] + glob(["saved/**"]),
    files = glob(
        ["test_*.py"],
        exclude = KERNEL_TESTS + PROGRAM_TESTS + SLOW_TESTS,
    ),
)

pytest_test(
    name = "programs",
    data = [
        "promised_interface.json",
        "//:manual",
    ],
    files = PROGRAM_TESTS,
    deps = ["//python"],
)

pytest_test(
    name = "limits",
    files = ["test_limits.py"],
    tags = [
        "exclusive",
        "slow",
    ],
)

pytest_test(
    name = "real_data",
    files = ["test_real_data.py"],
    tags = ["slow"],
    deps = ["//python"],
)

pytest_test(
    name = "clusters",
    data = [
        "cluster_task.py",
        "local_cluster.py",
    ],
    files = ["test_clusters.py"],
    tags = [
        "exclusive",
        "slow",
    ],
    deps = ["//python"],
)
