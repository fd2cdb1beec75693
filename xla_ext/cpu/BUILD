load("@rules_cc//cc:defs.bzl", "cc_binary")

cc_binary(
    name = "_cpu.abi3.so",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    linkopts = ["-Wl,--gc-sections"],
    linkshared = True,
    visibility = ["//:__pkg__"],
    deps = ["//xla_ext/common"],
)
