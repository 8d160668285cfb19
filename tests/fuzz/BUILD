load("//tests:defs.bzl", "pytest_test")

PARTS = range(4)

py_library(
    name = "calls",
    testonly = True,
    srcs = [
        "calls.py",
        "oracle.py",
        "spoil.py",
    ],
)

pytest_test(
    name = "quick",
    files = ["test_fuzz.py"],
    deps = [":calls"],
)

# `make test-sanitized` runs these.
[pytest_test(
    name = "part_{}".format(part),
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
    files = ["test_fuzz.py"],
    tags = ["manual"],
    deps = [":calls"],
) for part in PARTS]

test_suite(
    name = "million",
    tags = ["manual"],
    tests = [":part_{}".format(part) for part in PARTS],
)
