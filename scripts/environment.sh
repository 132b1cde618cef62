# Sourced by ./run and ./check: installs the pinned toolchain and libraries if need be, and puts them on the path.
# BALEEN_ENV moves the environment, so that several checkouts can share one.
# shellcheck shell=bash

BALEEN_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
BALEEN_ENV=${BALEEN_ENV:-$BALEEN_ROOT/build/env}

die() {
  echo "error: $*" >&2
  exit 1
}

# Prints the path of a conda-compatible installer, fetching a pinned micromamba if there is none.
installer() {
  command -v micromamba || command -v mamba || command -v conda || {
    local program=$BALEEN_ROOT/build/micromamba
    local url=https://github.com/mamba-org/micromamba-releases/releases/download/2.9.0-0/micromamba-linux-64
    local sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
    if [[ ! -x $program ]]; then
      mkdir -p "$BALEEN_ROOT/build"
      curl -fsSL --retry 3 -o "$program.part" "$url" ||
        die "could not fetch $url; put micromamba, mamba or conda on the path"
      sha256sum --check --status <<<"$sha256  $program.part" || die "$url does not have the expected checksum"
      chmod +x "$program.part"
      mv "$program.part" "$program"
    fi
    echo "$program"
  }
}

# install_environment FILE PREFIX: makes PREFIX hold what FILE pins. A copy of FILE marks a finished install.
install_environment() (
  local file=$1 prefix=$2 program packages
  mkdir -p "$(dirname "$prefix")"
  exec 9>"$prefix.lock"
  flock 9
  cmp -s "$file" "$prefix/.pins" && return
  [[ $(uname -sm) == "Linux x86_64" ]] || die "the pinned environment is for x86-64 Linux; see docs/building.md"
  [[ ! -e $prefix || -d $prefix/conda-meta ]] || die "$prefix exists and is not an environment"
  echo "Installing the packages of ${file#"$BALEEN_ROOT"/} into $prefix" >&2
  program=$(installer)
  mapfile -t packages < <(sed -nE 's/^ *- "?([^" ]+=[^" ]+)"?$/\1/p' "$file")
  rm -rf "$prefix"
  "$program" create --yes --quiet --prefix "$prefix" --override-channels -c conda-forge "${packages[@]}" >&2
  cp "$file" "$prefix/.pins"
)

python_env=$BALEEN_ENV-python
use_python() { install_environment "$BALEEN_ROOT/environment-python.yml" "$python_env"; }

# XGrammar's C++ core is packaged only as source.
export XGRAMMAR_SOURCE=${XGRAMMAR_SOURCE:-$BALEEN_ENV-xgrammar-0.2.8}
fetch_xgrammar() (
  exec 9>"$BALEEN_ENV-xgrammar.lock"
  flock 9
  [[ ! -d $XGRAMMAR_SOURCE ]] || return 0
  use_python
  "$python_env/bin/python" "$BALEEN_ROOT/scripts/fetch_source.py" xgrammar 0.2.8 \
    8305646fd2b319d6c3003f51a1665e54cbbe9cba1fb636bc41d0b46434ccbb80 "$XGRAMMAR_SOURCE"
)

# nvidia-smi's status is ignored, because one faulty card among good ones makes it fail.
has_gpu() { grep -q '^GPU ' <<<"$(nvidia-smi --list-gpus 2>/dev/null)"; }

# The kernel's driver lists gfx942 by this number.
has_amd_gpu() { grep -qs '^gfx_target_version 90402$' /sys/class/kfd/kfd/topology/nodes/*/properties; }

# The compute capabilities to build for: Hopper's, and those of the GPUs here.
cuda_targets() {
  { echo 90; nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null || true; } |
    sed -nE 's/^(90)$/\1/p; s/^(8|10|12)\.[0-9]+$/\10/p' | sort -nu | paste -sd';'
}

# Sets CUDACXX to the host's CUDA compiler, if it has one of release 13 or later.
find_nvcc() {
  local nvcc
  for nvcc in "${CUDACXX:-}" "$(command -v nvcc)" "${CUDA_HOME:-/usr/local/cuda}/bin/nvcc"; do
    if [[ -x $nvcc && $("$nvcc" --version) =~ release\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 13)); then
      CUDACXX=$nvcc
      return
    fi
  done
  return 1
}

# use_cuda DEFAULT: sets `cuda_options` by BALEEN_CUDA, or else DEFAULT. ON finds a compiler or installs the pinned one.
use_cuda() {
  local cuda=${BALEEN_CUDA:-$1}
  if [[ $cuda == ON ]] && ! find_nvcc; then
    install_environment "$BALEEN_ROOT/environment-cuda.yml" "$BALEEN_ENV-cuda"
    CUDACXX=$BALEEN_ENV-cuda/bin/nvcc
  fi
  cuda_options=(-DBALEEN_CUDA="$cuda")
  [[ $cuda != ON ]] || cuda_options+=(-DCMAKE_CUDA_COMPILER="$CUDACXX")
  local targets=${BALEEN_CUDA_TARGETS:-$(cuda_targets)}
  [[ $cuda != ON || $targets == 90 ]] || cuda_options+=(-DBALEEN_CUDA_TARGETS="$targets")
}

# Installs HIP's runtime, its device libraries and a linker, and sets `hip_options`. The compiler is the pinned clang.
use_hip() {
  install_environment "$BALEEN_ROOT/environment-hip.yml" "$BALEEN_ENV-hip"
  hip_options=(-DHIP_ROOT="$BALEEN_ENV-hip")
}

# build PRESET TARGET [CMAKE OPTIONS]: configures only when the settings have changed, and one caller at a time.
build() (
  local preset=$1 target=$2 log
  shift 2
  cd "$BALEEN_ROOT"
  mkdir -p build
  exec 9>build/.lock
  flock 9
  local stamp=build/.configured-$preset settings="$(cksum <environment.yml) $BALEEN_ENV $*"
  if [[ $(cat "$stamp" 2>/dev/null) != "$settings" ]]; then
    rm -f "$stamp"
    log=$(cmake --preset "$preset" --fresh "$@" 2>&1) || die "CMake could not configure the build:"$'\n'"$log"
    echo "$settings" >"$stamp"
  fi
  cmake --build --preset "$preset" --target "$target" --parallel "$(nproc)"
)

install_environment "$BALEEN_ROOT/environment.yml" "$BALEEN_ENV"
fetch_xgrammar
export PATH=$BALEEN_ENV/bin:$PATH
export CXX=$BALEEN_ENV/bin/x86_64-conda-linux-gnu-g++
export CMAKE_PREFIX_PATH=$BALEEN_ENV
export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache
export CCACHE_BASEDIR=$BALEEN_ROOT
