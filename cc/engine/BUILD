cc_library(
    name = "engine",
    hdrs = glob(["*.h"]),
    visibility = ["//:__subpackages__"],
    deps = ["//cc/core"],
)
