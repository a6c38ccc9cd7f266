"""The package in environments other than this one."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from test_jobs import python

import gradweave

WHEELS = {"cu99": ["cudart.so.99", "cublas.so.99", "cublasLt.so.99"], "nccl": ["nccl.so.2"]}


def make_library(path, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [os.environ.get("CC", "cc"), "-shared", "-xc", "/dev/null", "-xnone", "-o", path]
    subprocess.run([*command, f"-Wl,-soname,{path.name},--no-as-needed", *flags], check=True)
    return path


@pytest.mark.parametrize("folder", ["site/nvidia/{}/lib", "conda/lib"])
@pytest.mark.parametrize("linked", ["cudart.so.99", "cudart.so.9", None])
def test_the_environments_cuda_comes_before_the_systems(linked, folder, tmp_path):
    """The extension is an empty one, so the import fails once that is loaded."""
    site, system = tmp_path / "site", tmp_path / "system"
    wheels_own = shutil.ignore_patterns("cuda")
    shutil.copytree(Path(gradweave.__file__).parent, site / "gradweave", ignore=wheels_own)
    installed = [
        make_library(tmp_path / folder.format(wheel) / f"lib{name}")
        for wheel, names in WHEELS.items()
        for name in names
    ]
    own = [make_library(system / f"lib{linked}")] if linked else []
    make_library(site / "gradweave" / "_native.abi3.so", *own, f"-Wl,-rpath,{system}")

    program = f"""if True:
        import numpy, sys
        sys.prefix = "{tmp_path}/conda"
        try:
            import gradweave
        except ImportError:
            print(open("/proc/self/maps").read())
    """
    _, maps = python("-c", program, PYTHONPATH=str(site))
    assert str(site / "gradweave" / "_native.abi3.so") in maps
    loaded = [library for library in installed + own if f"{library}\n" in maps]
    assert loaded == (installed if linked == "cudart.so.99" else own)


def test_a_python_that_was_built_for_an_old_c_library_will_do():
    """As conda's is. It lacks the functions that came after glibc 2.17."""
    program = """if True:
        import os
        late = "memfd_", "MFD_", "pidfd_", "getrandom", "copy_file_range", "statx"
        for name in [name for name in vars(os) if name.startswith(late)]:
            delattr(os, name)
        import gradweave
        print(gradweave.world().size, gradweave._launcher._has_claimed(os.getpid()))
    """
    assert python("-c", program) == (0, "1 True\n")


@pytest.mark.parametrize("ranks", [None, 1])
def test_mpi_is_loaded_at_its_first_use_and_only_under_its_launcher(ranks):
    program = """if True:
        import gradweave
        print("libmpi" in open("/proc/self/maps").read(), end=" ")
        gradweave.world()
        print("libmpi" in open("/proc/self/maps").read())
    """
    assert python("-c", program, ranks=ranks) == (0, f"False {ranks == 1}\n")


@pytest.mark.parametrize(
    ("case", "says"),
    [
        ("no plugin", "it was built without MPI"),
        ("no library", "libmpi.so.99: cannot open shared object file"),
        ("another MPI", "it was built for Open MPI, but this process has MPICH Version: 4.0"),
    ],
)
def test_an_mpi_that_cannot_be_used_is_named(case, says, tmp_path):
    for folder in Path(gradweave.__file__).parents[1].glob("gradweave*"):
        shutil.copytree(folder, tmp_path / folder.name)
    plugin, variables = tmp_path / "gradweave" / "_mpi_plugin.so", {}
    if case == "no plugin":
        plugin.unlink()
    elif case == "no library":
        make_library(plugin, make_library(tmp_path / "libmpi.so.99"))
    else:
        source = tmp_path / "other.c"
        source.write_text("""
            #include <string.h>
            int MPI_Get_library_version(char *text, int *length)
            {
                strncpy(text, "MPICH Version: 4.0\\nand more", *length = 8192);
                return 0;
            }
        """)
        variables["LD_PRELOAD"] = str(make_library(tmp_path / "libother.so", "-fPIC", source))

    program = "import gradweave; gradweave.world()"
    status, output = python("-c", program, PYTHONPATH=str(tmp_path), WORLD_SIZE="2", **variables)
    assert status == 1
    assert f"this job has 2 processes, but gradweave cannot load MPI: {says}" in output


def test_no_framework_is_imported_unasked():
    status, output = python("-c", "import gradweave.torch, sys; print(*sys.modules)")
    assert status == 0, output
    assert not {"accelerate", "lightning", "pytorch_lightning", "transformers"} & {*output.split()}
