#!/usr/bin/env bash
# Puts `infersweep` on the job's PATH, installed from what source.txt names: a pinned URL, or a path in the checkout.
# A runner keeps the installation until that changes. One that sets INFERSWEEP_VENV installs nothing and uses that.
set -euo pipefail

extra=${1:-}
source=$(tr -d '\r\n' <"$(dirname "$0")/source.txt")
venv=${INFERSWEEP_VENV:-$RUNNER_TOOL_CACHE/infersweep}
program=$venv/bin/infersweep
runners_own=$(command -v infersweep || true)

find_python() {
  for name in python3 python3.14 python3.13 python3.12 python3.11; do
    "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo "$name" && return
  done
  echo "error: this runner needs Python 3.11 or later, with its venv module" >&2
  return 1
}

# It is called as a condition, where `set -e` does not hold.
install() {
  local wanted=$source requirement="infersweep${extra:+[$extra]} @ $source" python
  if [[ $source != *://* ]]; then
    [[ -f $source || -d $source/utils/infersweep ]] || return
    wanted=$(git rev-parse "HEAD:./$source") || return
    requirement="./$source${extra:+[$extra]}"
  fi
  if [[ $(cat "$venv/installed" 2>/dev/null) != "$wanted" ]]; then
    python=$(find_python) && "$python" -m venv --clear "$venv" || return
  elif [[ -e $venv/installed-$extra ]]; then
    return 0
  fi
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$requirement" || return
  echo "$wanted" | tee "$venv/installed-" "$venv/installed-$extra" >"$venv/installed"
}

if [[ -n ${INFERSWEEP_VENV:-} ]]; then
  [[ -x $program ]] || { echo "error: INFERSWEEP_VENV is set, but there is no $program" >&2; exit 1; }
elif [[ -n $runners_own && -z $extra ]] && "$runners_own" ci is-from "$source" 2>/dev/null; then
  program=$runners_own
elif ! install; then
  echo "error: infersweep could not be installed from $source, which source.txt names; see above," \
    "run infersweep init . --workflows-only, or name an installation of your own in the runner's INFERSWEEP_VENV" >&2
  exit 1
fi

# The command alone: an engine that runs as `python3 -m ...` must keep the machine's own Python.
bin=$(mktemp -d "$RUNNER_TEMP/infersweep.XXXXXX")
ln -s "$program" "$bin"
echo "$bin" >>"$GITHUB_PATH"
