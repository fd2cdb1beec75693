load("@rules_cc//cc:defs.bzl", "cc_binary")

[
    genrule(
        name = name + "_ptx",
        srcs = glob(["*.cuh"]) + [
            name + ".cu",
            "fused.h",
            "operands.h",
            "panel.h",
            "//xla_ext/common:device_headers",
            "//tools:embed_ptx.py",
            "@nvrtc//:library",
        ],
        outs = [name + ".ptx.inc"],
        cmd = "'$(python)' $(location //tools:embed_ptx.py) $(location @nvrtc//:library) " +
              "%s $(location %s.cu) $@" % (architecture, name),
    )
    for name, architecture in [
        ("kernels", "compute_60"),
        ("hopper", "compute_90a"),
    ]
]

cc_binary(
    name = "_cuda.abi3.so",
    srcs = glob([
        "*.cc",
        "*.h",
    ]) + [
        "hopper.ptx.inc",
        "kernels.ptx.inc",
    ],
    linkopts = ["-Wl,--gc-sections"],
    linkshared = True,
    visibility = ["//:__pkg__"],
    deps = [
        "//:communicator",
        "//xla_ext/common",
        "@cuda_headers//:headers",
    ],
)
