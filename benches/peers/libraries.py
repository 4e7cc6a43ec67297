"""Builds and loads the code in native/."""

import ctypes
import functools
import json
import subprocess
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

NATIVE = Path(__file__).resolve().parent / "native"


def pointer(array: NDArray[Any]) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


@functools.cache
def rust_library() -> ctypes.CDLL:
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics"]
    messages = subprocess.run(command, cwd=NATIVE, check=True, stdout=subprocess.PIPE).stdout
    library = ctypes.CDLL(json.loads(messages.splitlines()[-2])["filenames"][0])
    library.peak_flops.restype = ctypes.c_double
    return library


@functools.cache
def cpp_library(name: str, *options: str, **macros: object) -> ctypes.CDLL:
    """It is built once for each value of the macros."""
    stem = "-".join([name, *map(str, macros.values())])
    path = NATIVE.parent / "target" / f"{stem}.so"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        flags = "-std=c++17 -O3 -march=native -DNDEBUG -w -shared -fPIC -fvisibility-inlines-hidden"
        defines = [f"-D{macro}={value}" for macro, value in macros.items()]
        files = [str(NATIVE / f"{name}.cpp"), "-o", str(path)]
        subprocess.run(["c++", *flags.split(), *defines, *files, *options], check=True)
    return ctypes.CDLL(str(path))
