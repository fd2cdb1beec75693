"""Compiles a CUDA file with NVRTC and writes its PTX as a C++ string literal.

    embed_ptx.py libnvrtc.so.12 compute_60 kernels.cu kernels.ptx.inc

PTX from an early CUDA 12 compiler loads on every driver and GPU that JAX supports, and NVRTC,
unlike nvcc, does not depend on the version of the host compiler.
"""

import ctypes
import sys
from pathlib import Path

OPTIONS = (b"--std=c++17", b"-default-device", b"-I.")


def compile_to_ptx(library: Path, architecture: str, source: Path) -> str:
    nvrtc = ctypes.CDLL(str(library.resolve()))
    program = ctypes.c_void_p()

    def fetch(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, text)
        return text.value.decode()

    name = source.name.encode()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.read_bytes(), name, 0, None, None)
    options = f"--gpu-architecture={architecture}".encode(), *OPTIONS
    if nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options)):
        sys.exit(fetch("ProgramLog"))
    return fetch("PTX")


if __name__ == "__main__":
    library, architecture, source, output = sys.argv[1:]
    ptx = compile_to_ptx(Path(library), architecture, Path(source))
    Path(output).write_text(f'R"ptx({ptx})ptx"\n')
