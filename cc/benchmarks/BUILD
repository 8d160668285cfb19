cc_binary(
    name = "serial_share",
    srcs = ["serial_share.cc"],
    tags = ["manual"],
    deps = [
        "//cc/core",
        "//cc/cpu",
    ],
)

# Highway has the file include itself.
cc_library(
    name = "machine_source",
    textual_hdrs = ["machine.cc"],
)

cc_binary(
    name = "machine",
    srcs = ["machine.cc"],
    deps = [
        ":machine_source",
        "//cc/cpu",
    ],
)
