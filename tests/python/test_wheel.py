"""The wheel of ./run wheel, on machines that lack its libraries and on those that have others."""

import gzip
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from test_imports import make_library
from test_jobs import ENVIRONMENT, python

import gradweave

ROOT = Path(__file__).parents[2]
SITE = Path(gradweave.__file__).parents[1]
LIBRARIES = SITE / "gradweave.libs"

pytestmark = pytest.mark.skipif(not LIBRARIES.exists(), reason="the package is not that wheel")
needs_pypi = pytest.mark.skipif(not (SITE / "torch").exists(), reason="PyTorch is the system's")
needs_root = pytest.mark.skipif(
    os.geteuid() != 0 or subprocess.run(["unshare", "--mount", "--net", "true"]).returncode != 0,
    reason="only root can make a bare machine",
)

# Ends a program. Rank 0 prints the files of these libraries that it has loaded.
LIST_LIBRARIES = """
import os, re
if os.environ.get("RANK", "0") == "0":
    names = "mpi|starpu|hwloc|uc[mpst]|jansson|cudart"
    files = re.findall(rf"/\\S*/lib(?:{names})\\S*", open("/proc/self/maps").read())
    print(*(f"loaded {file}" for file in set(files)), sep="\\n")
"""


def loaded(output):
    return {Path(file) for file in re.findall(r"loaded (\S+)", output)}


def assert_only_the_wheels_are_loaded(output):
    files = {file for file in loaded(output) if "cudart" not in file.name}
    assert {file.parent for file in files} == {LIBRARIES}, output
    assert {"libstarpu", "libhwloc", "libucp"} <= {file.name.split("-")[0] for file in files}


def run(*command):
    job = subprocess.run(
        ["timeout", "200", *map(str, command)], env=ENVIRONMENT, capture_output=True, text=True
    )
    assert job.returncode == 0, job.stdout + job.stderr
    return job.stdout + job.stderr


def bare_python(folder):
    return ROOT / "tests/python/bare", sys.prefix, folder


@needs_pypi
@needs_root
def test_two_bare_hosts_train_the_transformer(tmp_path):
    shutil.copy(ROOT / "examples/transformer.py", tmp_path)
    (tmp_path / "train.py").write_text(f"import transformer\ntransformer.main()\n{LIST_LIBRARIES}")
    (tmp_path / "text.gz").write_bytes(gzip.compress(b"the quick brown fox jumps " * 50_000))
    torchrun = tmp_path / "torchrun"
    command = " ".join(f"'{word}'" for word in bare_python(tmp_path))
    torchrun.write_text(f'#!/bin/sh\nexec {command} -m torch.distributed.run "$@"\n')
    torchrun.chmod(0o755)

    program = "train.py", "--data=text.gz", "--steps=60"
    output = run(ROOT / "tests/bench/cluster", 2, 1, "1gbit", torchrun, *program)
    # Knowing only the letters' frequencies gives 2.8.
    assert float(re.search(r"^60 \S+ (\S+)$", output, re.MULTILINE)[1]) < 2, output
    assert 2 <= float(re.search(r"# (\S+) bits a value", output)[1]) < 3, output
    assert_only_the_wheels_are_loaded(output)


@needs_pypi
@needs_root
def test_it_starts_in_silence_without_nvidias_packages(tmp_path):
    for name in ("gradweave*", "numpy*", "_cffi_backend*"):
        for path in SITE.glob(name):
            (tmp_path / path.name).symlink_to(path)
    program = f"import gradweave\ngradweave.barrier()\n{LIST_LIBRARIES}"
    output = run(*bare_python(tmp_path), "-S", "-c", program)
    runtimes = {file for file in loaded(output) if "cudart" in file.name}
    assert runtimes == set(SITE.glob("gradweave/cuda/*")), output
    assert all(line.startswith("loaded ") for line in output.splitlines()), output


@needs_pypi
def test_the_hosts_libraries_and_their_plugins_stay_out_of_it(tmp_path):
    """Open MPI loads its hwloc and UCX for all to see. Here they would abort."""
    names = "hwloc_topology_load", "starpu_init", "ucp_worker_create", "uct_md_open", "ucs_calloc"
    source = tmp_path / "others.c"
    source.write_text("".join(f"void {name}(void) {{ __builtin_abort(); }}" for name in names))
    others = make_library(tmp_path / "others.so", "-fPIC", source)
    script = tmp_path / "job.py"
    script.write_text(f"import gradweave\ngradweave.barrier()\n{LIST_LIBRARIES}")

    status, output = python(script, ranks=2, launcher="torchrun", LD_PRELOAD=str(others))
    assert status == 0, output
    assert_only_the_wheels_are_loaded(output)


def test_each_library_has_its_licence():
    files = importlib.metadata.files("gradweave")
    folders = {file.parent.name for file in files if "licenses" in file.parts}
    parts = ["xxhash", "random123", "cffi", *(path.name for path in SITE.glob("gradweave/cuda"))]
    for library in set(LIBRARIES.iterdir()) - {LIBRARIES / "libno-cublas.so"}:
        parts.append(re.sub("^uc.$", "ucx", library.name[3:].split("-")[0]))
    assert [part for part in parts if not any(part in folder for folder in folders)] == []
