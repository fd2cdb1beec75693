load("@rules_cc//cc:defs.bzl", "cc_binary", "cc_library")

REPEATED = [
    "chase.cc",
    "sylvester.cc",
]

# Ranks that each chase the bulges, or solve one tile, must round alike, whatever their processors.
cc_library(
    name = "repeated",
    srcs = REPEATED,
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
        exclude = REPEATED,
    ),
    copts = ["-O3"],
    linkopts = ["-Wl,--gc-sections"],
    linkshared = True,
    visibility = ["//:__pkg__"],
    deps = [
        ":repeated",
        "//xla_ext/common",
    ],
)
