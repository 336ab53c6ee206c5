# shellcheck shell=bash
# Installs from conda-forge what Debian lacks.

# need_conda FOLDER PACKAGE...
# The programs go to FOLDER/bin, and are installed again only when the list of packages changes.
need_conda() {
    local folder=$1
    shift
    if [ "$(cat "$folder/packages" 2>/dev/null)" = "$*" ]; then return; fi
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is missing; it is needed to install $* from conda-forge" >&2
        exit 2
    fi
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$@" >&2
    echo "$*" >"$folder/packages"
}
