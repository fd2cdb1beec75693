load("@rules_cc//cc:defs.bzl", "cc_binary")

genrule(
    name = "kernels_ptx",
    srcs = glob(["*.cuh"]) + [
        "kernels.cu",
        "panel.h",
        "//xla_ext/common:device_headers",
        "//tools:embed_ptx.py",
        "@nvrtc//:library",
    ],
    outs = ["kernels.ptx.inc"],
    cmd = "'$(python)' $(location //tools:embed_ptx.py) $(location @nvrtc//:library) " +
          "$(location kernels.cu) $@",
)

cc_binary(
    name = "_cuda.abi3.so",
    srcs = glob([
        "*.cc",
        "*.h",
    ]) + ["kernels.ptx.inc"],
    linkopts = ["-Wl,--gc-sections"],
    linkshared = True,
    visibility = ["//:__pkg__"],
    deps = [
        "//:communicator",
        "//xla_ext/common",
        "@cuda_headers//:headers",
    ],
)
