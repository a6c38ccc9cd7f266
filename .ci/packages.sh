# The Debian and Ubuntu packages that each job needs, and how to install them.
# shellcheck shell=bash disable=SC2034

library_packages=(gcc libc6-dev make cmake pkg-config libstarpu-dev mpi-default-dev
  mpi-default-bin libhwloc-dev libxxhash-dev libjansson-dev librandom123-dev libucx-dev)
# Where both are installed, in either order, Debian makes Open MPI the mpicc and the mpirun.
openmpi_packages=(libopenmpi-dev openmpi-bin)
mpich_packages=(libmpich-dev mpich)
trainer_packages=(libopenblas-dev zlib1g-dev)
test_packages=(gfortran libcmocka-dev g++ hwloc-nox graphviz jq locales libutf8proc-dev)
lint_packages=(gfortran libcmocka-dev g++ clang-format clang-tidy shellcheck libabsl-dev libutf8proc-dev)
python_packages=(git python3-dev python3-venv g++ libcmocka-dev iproute2 util-linux hostname
  "${openmpi_packages[@]}" "${mpich_packages[@]}")
debian_torch_packages=(python3-torch python3-mpi4py)
suite_packages=(gfortran libcmocka-dev g++ jq xz-utils python3-venv)
bench_packages=(gnuplot-nox libcmocka-dev iproute2 util-linux hostname jq g++ libabsl-dev dict-gcide
  python3-dev python3-venv)
if [[ $(uname -m) == x86_64 ]]; then
  test_packages+=(qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross libsimde-dev)
  lint_packages+=(libc6-dev-arm64-cross)
fi

has_command() {
  PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null
}

has_module() {
  pkg-config --exists "$1" 2>/dev/null
}

# mpi_header_defines WRAPPER MACRO
mpi_header_defines() {
  [[ $("$1" -E -dM -x c - <<<'#include <mpi.h>' 2>/dev/null) == *"#define $2 "* ]]
}

# Prints the folder of the CUDA toolkit, if there is one.
cuda_toolkit() {
  local nvcc
  nvcc=$(PATH=$PATH:/usr/local/cuda/bin command -v "${CUDACXX:-nvcc}") || return 0
  dirname "$(dirname "$nvcc")"
}

# Whether the machine has what PACKAGE brings, from wherever: a cluster's own MPI will do.
has_contents_of() {
  case $1 in
    gcc) has_command "${CC:-cc}" ;;
    g++) has_command "${CXX:-c++}" ;;
    libc6-dev) [[ -e /usr/include/stdio.h ]] ;;
    libstarpu-dev) has_module starpu-1.4 || has_module starpu-1.3 ;;
    mpi-default-dev) mpi_header_defines mpicc MPI_VERSION ;;
    mpi-default-bin) has_command mpirun ;;
    libopenmpi-dev) mpi_header_defines mpicc OPEN_MPI ;;
    openmpi-bin) has_command ompi_info ;;
    libmpich-dev) mpi_header_defines mpicc.mpich MPICH_VERSION ;;
    mpich) has_command mpiexec.mpich ;;
    libxxhash-dev) has_module libxxhash ;;
    librandom123-dev) [[ -e /usr/include/Random123/philox.h ]] ;;
    libsimde-dev) [[ -e /usr/include/simde/x86/avx512.h ]] ;;
    libabsl-dev) has_module absl_flat_hash_map ;;
    libutf8proc-dev) has_module libutf8proc ;;
    zlib1g-dev) has_module zlib ;;
    libc6-dev-arm64-cross) [[ -e /usr/aarch64-linux-gnu/include/stdio.h ]] ;;
    lib*-dev) has_module "${1:3:-4}" ;;
    dataset-fashion-mnist) [[ -d /usr/share/datasets/fashion-mnist ]] ;;
    hwloc-nox) has_command lstopo-no-graphics ;;
    gfortran) has_command "${FC:-gfortran}" ;;
    gnuplot-nox) has_command gnuplot ;;
    graphviz) has_command dot ;;
    locales) [[ -e /usr/share/i18n/locales/de_DE ]] ;;
    qemu-user) has_command qemu-aarch64 ;;
    gcc-aarch64-linux-gnu) has_command aarch64-linux-gnu-gcc ;;
    iproute2) has_command ip && has_command tc ;;
    util-linux) has_command unshare && has_command nsenter ;;
    *) has_command "$1" ;;
  esac
}

is_installed() {
  [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
}

apt_get() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
    apt-get --quiet --yes -o DPkg::Lock::Timeout=300 -o Acquire::Retries=3 "$@" </dev/null >&2
}

debian_mirror() {
  # shellcheck disable=SC2016 # apt expands the field.
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null | sed -n 1p
}

has_debian_mirror() {
  [[ -n $(debian_mirror) ]] || apt_get update || true
  [[ -n $(debian_mirror) ]]
}

# fetch_debian_source RELEASE PACKAGE: into this folder, with lists of its own, so that the
# machine's apt stays as it was.
fetch_debian_source() {
  local apt=(apt-get --quiet -o Acquire::Retries=3 -o Dir::Etc::SourceList="$PWD/sources.list"
    -o Dir::Etc::SourceParts="$PWD/none" -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD")
  mkdir -p none lists/partial
  echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) $1 main" \
    >sources.list
  "${apt[@]}" update
  "${apt[@]}" source --download-only "$2"
}

# install_missing PACKAGE...
install_missing() {
  local package missing=()
  for package; do
    has_contents_of "$package" || is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0

  if ! has_command apt-get; then
    echo "run: install this system's equivalents of these Debian packages: ${missing[*]}" >&2
    return 1
  fi
  if ((EUID != 0)) && ! has_command sudo; then
    echo "run: there is no sudo; as root, run: apt-get install ${missing[*]}" >&2
    return 1
  fi
  echo "Installing with apt-get: ${missing[*]}" >&2
  # One broken source fails the update, though the packages may come from another.
  apt_get update || echo "run: apt-get update failed; trying the lists at hand" >&2
  apt_get install --no-install-recommends --no-remove "${missing[@]}"
}
