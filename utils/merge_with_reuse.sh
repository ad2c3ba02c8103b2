#!/usr/bin/env bash
# Usage: utils/merge_with_reuse.sh PULL_REQUEST. The same as `infersweep merge`; REPO names another repository.
set -euo pipefail

venv=$(dirname "$0")/../.venv/bin
PATH="$PATH:$venv" exec infersweep merge ${REPO:+--repo "$REPO"} "$@"
