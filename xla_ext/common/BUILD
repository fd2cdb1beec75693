load("@rules_cc//cc:defs.bzl", "cc_library")

cc_library(
    name = "common",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    # Ranks that each solve a secular equation must round alike, whatever their processors.
    copts = [
        "-O3",
        "-ffp-contract=off",
    ],
    linkopts = ["-pthread"],
    visibility = ["//xla_ext:__subpackages__"],
    deps = [
        "@nanobind",
        "@xla_ffi//:headers",
    ],
)

# Those that NVRTC compiles too.
filegroup(
    name = "device_headers",
    srcs = [
        "bisection.h",
        "bulges.h",
        "chase.h",
        "scalar.h",
        "secular.h",
        "sylvester.h",
        "trapezoid.h",
    ],
    visibility = ["//xla_ext/cuda:__pkg__"],
)
