load("//tests:defs.bzl", "SIMD_LEVELS", "needs")

package(default_visibility = ["//tests/cuda:__pkg__"])

cc_library(
    name = "harness",
    testonly = True,
    srcs = ["harness.cc"],
    hdrs = ["harness.h"],
    deps = ["//cc/core"],
)

cc_test(
    name = "core",
    size = "small",
    srcs = ["core_test.cc"],
    deps = [":harness"],
)

# What any back end must pass. A rig, chosen at link time, supplies the back end.
cc_library(
    name = "backend_tests",
    testonly = True,
    srcs = [
        "arrays.cc",
        "graphs.cc",
    ] + glob(
        ["*_test.cc"],
        exclude = ["core_test.cc"],
    ),
    hdrs = [
        "arrays.h",
        "graphs.h",
        "rig.h",
    ],
    copts = ["-O1"],  # Compiling takes longer than running.
    deps = [":harness"],
    alwayslink = True,
)

cc_library(
    name = "cpu_rig",
    testonly = True,
    srcs = ["cpu_rig.cc"],
    deps = [
        ":backend_tests",
        "//cc/cpu",
    ],
    alwayslink = True,
)

[cc_test(
    name = "cpu_" + simd,
    size = "small",
    env = {"TSO_SIMD": simd},
    target_compatible_with = needs(simd),
    deps = [":cpu_rig"],
) for simd in SIMD_LEVELS]

# The best instruction set that the machine has, for the sanitizers.
cc_test(
    name = "cpu",
    tags = ["manual"],
    deps = [":cpu_rig"],
)

cc_test(
    name = "cpu_large",
    size = "large",
    args = ["--large"],
    tags = ["slow"],
    deps = [":cpu_rig"],
)
