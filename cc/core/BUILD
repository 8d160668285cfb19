cc_library(
    name = "core",
    hdrs = glob(["*.h"]),
    visibility = ["//:__subpackages__"],
)
