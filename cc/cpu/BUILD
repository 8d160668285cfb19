cc_library(
    name = "cpu",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = [
            "backend.h",
            "pages.h",
            "rank_offset.h",
            "simd.h",
        ],
    ),
    hdrs = [
        "backend.h",
        "pages.h",
        "rank_offset.h",
        "simd.h",
    ],
    # Highway compiles each of these once per instruction set, by having it include itself.
    textual_hdrs = [
        "bounds.cc",
        "exponentiate.cc",
        "ftrl.cc",
        "hashed_bag.cc",
        "hashed_bag_grad.cc",
        "rank_attention.cc",
        "reduce.cc",
        "rowwise_adagrad.cc",
        "scatter.cc",
        "send_ue_recv.cc",
        "send_uv.cc",
        "stochastic_cast.cc",
    ],
    visibility = ["//:__subpackages__"],
    deps = [
        "//cc/core",
        "//cc/engine",
        "@tensorflow//:highway",
    ],
)
