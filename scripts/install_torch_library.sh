#!/usr/bin/env bash
# Builds the library of the PyTorch operators, and puts it with all that it needs into FOLDER/baleen_torch.
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "${BASH_SOURCE[0]}")/environment.sh"

use_cuda "$(has_gpu && echo ON || echo OFF)"
build default baleen_torch "${cuda_options[@]}"
cmake --install "$BALEEN_ROOT/build" --component torch --strip --prefix "${1:?give a folder}"
