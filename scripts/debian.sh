# shellcheck shell=bash
# Installs what a script needs and the machine lacks.

# need PROGRAM_OR_FILE PACKAGE
need() {
    if command -v "$1" >/dev/null || [ -e "$1" ]; then return; fi
    if ! command -v apt-get >/dev/null; then
        echo "$1 is missing; install your system's equivalent of Debian's $2" >&2
        exit 2
    fi
    local as_root=()
    if [ "$(id -u)" != 0 ]; then as_root=(sudo); fi
    if [ -z "${apt_updated:-}" ]; then
        "${as_root[@]}" apt-get update -qq
        apt_updated=1
    fi
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$2" >&2
}
