load("@rules_cc//cc:defs.bzl", "cc_library")

filegroup(
    name = "extensions",
    srcs = [
        "//xla_ext/cpu:_cpu.abi3.so",
        "//xla_ext/cuda:_cuda.abi3.so",
    ],
)

# The header that the wheel ships, and that our own handlers use.
cc_library(
    name = "communicator",
    hdrs = ["jax_plugins/distlinalg/ffi/include/distlinalg/communicator.h"],
    includes = ["jax_plugins/distlinalg/ffi/include"],
    linkopts = ["-ldl"],
    visibility = ["//xla_ext/cuda:__pkg__"],
    deps = ["@xla_ffi//:headers"],
)
