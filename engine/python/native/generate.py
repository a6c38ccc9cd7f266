"""Has cffi write the extension module's C source, from the library's own headers."""

import re
import sys
from pathlib import Path

from cffi import FFI

ENGINE = Path(__file__).resolve().parents[2]
PUBLIC = [
    "core",
    "engine",
    "rendezvous",
    "sync",
    "residuals",
    "audit",
    "counters",
    "collectives",
    "table",
]
HEADERS = [f"include/gradweave/{name}.h" for name in PUBLIC]
HEADERS += ["python/native/mpi_glue.h", "python/native/exit.h"]

# From headers of which the package needs little. The compiler checks these against the originals.
EXCERPTS = """
const gw_topology *gw_engine_topology(const gw_engine *);
int gw_topology_ranks(const gw_topology *);
int gw_topology_host(const gw_topology *, int);
void gw_cuda_set_stream(struct CUstream_st *);
extern "Python" int gw_py_optimize(const gw_table_update *, void *);
extern "Python" int gw_py_store_set(void *, const char *, const void *, size_t);
extern "Python" int gw_py_store_get(void *, const char *, void *, size_t);
#define GW_PY_CUDA ...
#define GW_PY_UCX ...
"""


def declarations(header: str) -> str:
    """Without the preprocessor's lines."""
    text = (ENGINE / header).read_text(encoding="utf-8")
    return re.sub(r"^#.*|\bGW_API\b", "", text, flags=re.MULTILINE)


def main(target: str) -> None:
    ffi = FFI()
    ffi.cdef("typedef ... gw_topology;")
    for header in HEADERS:
        ffi.cdef(declarations(header))
    ffi.cdef(EXCERPTS)
    included = ["include/gradweave.h", *HEADERS]
    ffi.set_source("gradweave._native", "".join(f'#include "{ENGINE / h}"\n' for h in included))
    ffi.emit_c_code(target)


if __name__ == "__main__":
    main(sys.argv[1])
