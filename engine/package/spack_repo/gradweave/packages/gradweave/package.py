from pathlib import Path

from spack.package import InstallError, conflicts, depends_on, requires, run_after, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage
from spack_repo.builtin.build_systems.cuda import CudaPackage


class Gradweave(CMakePackage, CudaPackage):
    """Exchanges gradients between the ranks of a job, exact or compressed, as StarPU tasks."""

    # The checkout that holds this recipe.
    git = Path(__file__).resolve().parents[6].as_uri()

    version("main", branch="main")

    variant("mpi", default=True, description="Engines on MPI, and the gradweave command")
    variant("ucx", default=True, description="Engines without MPI")
    variant("fortran", default=False, when="+mpi", description="The Fortran module")

    depends_on("c", type="build")
    depends_on("cxx", type="build", when="+cuda")
    depends_on("fortran", type="build", when="+fortran")
    depends_on("cmake@3.18:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("random123", type="build")
    depends_on("xxhash@0.8:", type="build")

    depends_on("starpu@1.3.10:1.4 ~simgrid")
    depends_on("hwloc@2:")
    depends_on("jansson")
    depends_on("mpi@3:", when="+mpi")
    depends_on("ucx@1.12:", when="+ucx")
    depends_on("cuda@12:", when="+cuda")

    requires("platform=linux")
    conflicts("~mpi ~ucx", msg="ranks need MPI or UCX to reach each other")
    conflicts("^starpu +cuda +opencl", msg="such a StarPU may reset the GPUs when it starts")

    def cmake_args(self) -> list:
        spec = self.spec
        settings = {
            "GRADWEAVE_MPI": spec.satisfies("+mpi"),
            "GRADWEAVE_UCX": spec.satisfies("+ucx"),
            "GRADWEAVE_CUDA": spec.satisfies("+cuda"),
            "GRADWEAVE_FORTRAN": spec.satisfies("+fortran"),
            "GRADWEAVE_EXAMPLES": False,
            "GRADWEAVE_TESTS": False,
        }
        if spec.satisfies("+mpi"):
            settings["MPI_C_COMPILER"] = spec["mpi"].mpicc
        if spec.satisfies("+fortran"):
            settings["MPI_Fortran_COMPILER"] = spec["mpi"].mpifc
        if spec.satisfies("+cuda") and not spec.satisfies("cuda_arch=none"):
            settings["CMAKE_CUDA_ARCHITECTURES"] = spec.variants["cuda_arch"].value
        return [self.define(name, value) for name, value in settings.items()]

    @run_after("install", when="+fortran")
    def check_fortran_module(self) -> None:
        """CMake leaves it out where it cannot be built."""
        if not any(Path(self.prefix).rglob("gradweave.mod")):
            raise InstallError("+fortran needs an MPI with mpi_f08, and no gfortran before 12")
