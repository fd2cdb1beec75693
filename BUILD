filegroup(
    name = "extensions",
    srcs = [
        "//xla_ext/cpu:_cpu.abi3.so",
        "//xla_ext/cuda:_cuda.abi3.so",
    ],
)
