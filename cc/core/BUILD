cc_library(
    name = "core",
    hdrs = glob(["*.h"]),
    visibility = ["//:__subpackages__"],
)

filegroup(
    name = "headers",
    srcs = glob(["*.h"]),
    visibility = ["//cuda:__pkg__"],
)
