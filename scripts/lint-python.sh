#!/bin/sh
# Runs ruff and mypy on the Python files, from a virtual environment that it keeps in DIR.
set -eu

tools="ruff==0.17.8 mypy==2.5.0"
venv=$(realpath -m "${1:?usage: $0 DIR}")
cd "$(dirname "$0")/.."

if [ "$(cat "$venv/tools" 2>/dev/null)" != "$tools" ]; then
    python3 -m venv "$venv"
    # shellcheck disable=SC2086
    "$venv/bin/pip" install --quiet --disable-pip-version-check $tools
    echo "$tools" >"$venv/tools"
fi
"$venv/bin/ruff" check --extend-exclude "$venv" .
"$venv/bin/ruff" format --check --exclude "$venv" .
"$venv/bin/mypy" bench
