cc_library(
    name = "shim",
    testonly = True,
    srcs = glob(["shim/*.cc"]),
    hdrs = [
        "shim/cuda_runtime.h",
        "shim/thrust/iterator/counting_iterator.h",
    ],
    includes = ["shim"],
    textual_hdrs = ["shim/cub/cub.cuh"],
)

# g++ compiles each of the real kernel sources against the shim.
cc_test(
    name = "emulated",
    srcs = [
        "device_memory.cc",
        "device_memory.h",
        "emulated_rig.cc",
        "waits_test.cc",
        "//cuda:sources_as_cc",
    ],
    copts = [
        "-O1",  # Compiling takes longer than running.
        "-Wno-unknown-pragmas",
    ],
    deps = [
        ":shim",
        "//cuda:sources",
        "//tests/cc:backend_tests",
    ],
)
