#!/usr/bin/env bash
# Adds NCCL, which the high-throughput exchange between GPU nodes loads, to the baleen that is installed in PREFIX.
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

prefix=${1:?give the prefix}
"$(installer)" create --yes --quiet --no-deps --prefix "$BALEEN_ENV-nccl" --override-channels -c conda-forge \
  nccl=2.29.3.1=h8340e53_0
cp --dereference "$BALEEN_ENV-nccl/lib/libnccl.so.2" "$prefix/lib/baleen/"
echo "nccl 2.29.3: BSD-3-Clause" >>"$prefix/share/doc/baleen/licences/index.txt"
