"""NVRTC from its PyPI wheel. It needs no driver."""

import ctypes
import importlib.util
from functools import cache
from pathlib import Path


@cache
def library():
    spec = importlib.util.find_spec("nvidia")
    for folder in spec.submodule_search_locations if spec else []:
        for path in Path(folder).glob("*/lib/libnvrtc.so.*"):
            for builtins in path.parent.glob("libnvrtc-builtins.so.*"):
                ctypes.CDLL(builtins)
            return ctypes.CDLL(path)
    return None


def compile_cubin(source, options, architecture):
    """The machine code, and the assembler's report on each function."""
    nvrtc, program = library(), ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"gpusr.cu", 0, None, None)
    flags = [*options, f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    encoded = (ctypes.c_char_p * len(flags))(*(flag.encode() for flag in flags))
    status = nvrtc.nvrtcCompileProgram(program, len(flags), encoded)

    def fetch(what):
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer

    log, cubin = fetch("ProgramLog").value.decode(), fetch("CUBIN").raw
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert status == 0, log
    return cubin, log
