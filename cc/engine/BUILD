cc_library(
    name = "engine",
    hdrs = glob(["*.h"]),
    visibility = ["//:__subpackages__"],
    deps = ["//cc/core"],
)

filegroup(
    name = "headers",
    srcs = glob(["*.h"]),
    visibility = ["//cuda:__pkg__"],
)
