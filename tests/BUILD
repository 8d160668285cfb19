load(":defs.bzl", "FORMS", "SIMD_LEVELS", "needs", "pytest_test")

py_library(
    name = "support",
    testonly = True,
    srcs = glob(
        ["**/*.py"],
        exclude = ["**/test_*.py"],
    ),
    data = glob([
        "**/*.json",
        "**/*.npz",
        "saved/**",
    ]) + [
        "//:configure.sh",
        "//:pyproject.toml",
    ],
    deps = [
        "//python",
        "//tf_sparse_ops",
    ],
)

TESTS = glob(["*/test_*.py"])

pytest_test(
    name = "python",
    data = ["//:manual"],
    files = TESTS,
    marked = "not slow",
    shard_count = 2,
)

[pytest_test(
    name = "share_in_" + form,
    args = [
        "--form=" + form,
        "--share={}".format(share),
    ],
    files = TESTS,
    marked = "op and not native",
) for form, share in FORMS.items()]

# `make test-claims` runs this.
pytest_test(
    name = "claims",
    files = TESTS,
    marked = "claim",
    tags = [
        "exclusive",
        "manual",
    ],
)

# `make test-all` adds the rest.

[pytest_test(
    name = "ops_in_" + form,
    args = ["--form=" + form],
    files = TESTS,
    marked = "op",
    shard_count = 4,  # In one process, XLA's programs fill 7 GB and take over half an hour.
    tags = ["slow"],
) for form in FORMS]

[pytest_test(
    name = "ops_on_" + simd,
    env = {"TSO_SIMD": simd},
    files = TESTS,
    marked = "op",
    tags = ["slow"],
    target_compatible_with = needs(simd),
) for simd in SIMD_LEVELS[1:]]

pytest_test(
    name = "slow",
    files = TESTS,
    marked = "slow",
    tags = [
        "exclusive",
        "slow",
    ],
)

# `make test-sanitized` runs these.
PARTS = range(4)

[pytest_test(
    name = "fuzz_part_{}".format(part),
    # Otherwise pytest would swallow the sanitizer's report.
    args = [
        "--capture=sys",
        "-pno:faulthandler",
    ],
    env = {
        # Python leaks, and a size too large for memory must come back as an error.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0",
        # With oneDNN, tensors share large blocks, inside which the sanitizer sees no bounds.
        "TF_ENABLE_ONEDNN_OPTS": "0",
        "TSO_FUZZ_CALLS": str(1000000 // len(PARTS)),
        "TSO_FUZZ_SEED": str(part + 1),
    },
    files = ["fuzz/test_fuzz.py"],
    tags = ["manual"],
) for part in PARTS]

test_suite(
    name = "fuzz_million",
    tags = ["manual"],
    tests = [":fuzz_part_{}".format(part) for part in PARTS],
)

[config_setting(
    name = "has_" + simd,
    define_values = {simd: "present"},
    visibility = [":__subpackages__"],
) for simd in SIMD_LEVELS]

constraint_setting(name = "machine")

constraint_value(
    name = "another_machine",
    constraint_setting = ":machine",
    visibility = [":__subpackages__"],
)
