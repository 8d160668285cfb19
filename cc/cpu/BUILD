cc_library(
    name = "cpu",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "backend.h",
            "rank_offset.h",
            "simd.h",
        ],
    ),
    hdrs = [
        "backend.h",
        "rank_offset.h",
        "simd.h",
    ],
    # Highway compiles each of these once per instruction set, by having it include itself.
    textual_hdrs = [
        "ftrl.cc",
        "hashed_bag.cc",
        "hashed_bag_grad.cc",
        "rank_attention.cc",
        "reduce.cc",
        "stochastic_cast.cc",
    ],
    visibility = ["//:__subpackages__"],
    deps = [
        "//cc/core",
        "//cc/engine",
        "@tensorflow//:highway",
    ],
)
