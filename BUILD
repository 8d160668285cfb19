alias(
    name = "tf_sparse_ops",
    actual = "//tf_sparse_ops",
)

filegroup(
    name = "manual",
    srcs = glob([
        "*.md",
        "docs/**",
    ]),
    visibility = ["//tests:__pkg__"],
)

exports_files([
    "configure.sh",
    "pyproject.toml",
])
