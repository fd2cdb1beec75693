load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

# Ranks that each chase the bulges must round alike, whatever their processors.
cc_library(
    name = "chase",
    srcs = ["chase.cc"],
    copts = [
        "-O3",
        "-ffp-contract=off",
    ],
    deps = ["//xla_ext/common"],
    alwayslink = True,
)

cc_binary(
    name = "_cpu.abi3.so",
    srcs = glob(
        [
            "*.cc",
            "*.h",
        ],
        exclude = ["chase.cc"],
    ),
    copts = ["-O3"],
    linkopts = ["-Wl,--gc-sections"],
    linkshared = True,
    visibility = ["//:__pkg__"],
    deps = [
        ":chase",
        "//xla_ext/common",
    ],
)
