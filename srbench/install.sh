#!/usr/bin/env bash
# Installs gpusr from the source archive beside this file.
set -euo pipefail
python -m pip install "$(dirname "$0")"/gpusr-*.tar.gz
