# shellcheck shell=bash
# Puts the Python tools of tests/interop on PATH, installing them under target/ the first time.

tools="$PWD/target/tools"
need python3 python3
if ! cmp -s tests/interop/requirements.txt "$tools/python/requirements.txt"; then
    python3 -c 'import ensurepip' 2>/dev/null || need /usr/share/doc/python3-venv python3-venv
    python3 -m venv "$tools/python"
    "$tools/python/bin/pip" install --quiet --requirement tests/interop/requirements.txt
    cp tests/interop/requirements.txt "$tools/python/"
fi
export PATH="$tools/python/bin:$PATH"
