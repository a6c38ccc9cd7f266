"""Has cffi write the extension module's C source, from the library's own headers."""

import re
import sys
from pathlib import Path

from cffi import FFI

ENGINE = Path(__file__).resolve().parents[2]
PUBLIC = ["core", "sync", "residuals", "audit", "counters", "collectives", "table"]
HEADERS = [f"include/gradweave/{name}.h" for name in PUBLIC]
HEADERS += [f"python/native/{name}.h" for name in ("bridge", "ddp", "exit", "facts")]

# From headers that cffi cannot read whole. The compiler checks these against the originals.
EXCERPTS = """
gw_status gw_engine_destroy(gw_engine *);
gw_status gw_allreduce(gw_engine *, const char *, const void *, void *, size_t, gw_dtype,
                       const char *);
gw_status gw_forget(gw_engine *, const char *);
void gw_cuda_set_stream(struct CUstream_st *);
"""


def declarations(header: str) -> str:
    text = (ENGINE / header).read_text(encoding="utf-8")
    return re.sub(r"(?ms)^#ifdef __cplusplus.*?^#endif|^#[^\n]*|\bGW_API\b", "", text)


def main(target: str) -> None:
    ffi = FFI()
    ffi.cdef("typedef ... gw_topology;")
    for header in HEADERS:
        ffi.cdef(declarations(header))
    ffi.cdef(EXCERPTS)
    ffi.cdef('extern "Python" int gw_py_optimize(const gw_table_update *, void *);')
    includes = ["gradweave.h", "gradweave/cuda.h", *HEADERS]
    ffi.set_source("gradweave._native", "".join(f"#include <{name}>\n" for name in includes))
    ffi.emit_c_code(target)


if __name__ == "__main__":
    main(sys.argv[1])
