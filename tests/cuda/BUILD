# g++ compiles each of the real kernel sources against the shim.
KERNELS = [
    "backend",
    "device",
    "exponentiate",
    "ftrl",
    "group",
    "hashed_bag",
    "hashed_bag_grad",
    "messages",
    "rank_attention",
    "reduce",
    "rowwise_adagrad",
    "stochastic_cast",
]

[genrule(
    name = kernel + "_as_cc",
    outs = [kernel + ".cc"],
    cmd = "echo '#include \"cuda/{}.cu\"' > $@".format(kernel),
) for kernel in KERNELS]

cc_library(
    name = "shim",
    testonly = True,
    srcs = ["shim/threads.cc"],
    hdrs = ["shim/cuda_runtime.h"],
    includes = ["shim"],
    textual_hdrs = ["shim/cub/cub.cuh"],
)

cc_test(
    name = "emulated",
    srcs = ["emulated_rig.cc"] + [kernel + ".cc" for kernel in KERNELS],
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
