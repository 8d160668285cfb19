cc_binary(
    name = "serial_share",
    srcs = ["serial_share.cc"],
    tags = ["manual"],
    deps = [
        "//cc/core",
        "//cc/cpu",
    ],
)
