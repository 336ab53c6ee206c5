# shellcheck shell=bash
# start_postgres [FLAG...] starts a server that lasts as long as the script, and sets postgres_url.

start_postgres() {
    need /usr/lib/postgresql postgresql
    need python3 python3
    local port
    postgres_bin="$(find /usr/lib/postgresql -name bin | sort -V | tail -n 1)"
    postgres_home="$(mktemp -d)"
    port="$(python3 -c 'import socket; print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])')"
    # The server refuses to run as root.
    postgres_as=(env --chdir "$postgres_home")
    if [ "$(id -u)" = 0 ]; then
        chown postgres "$postgres_home"
        postgres_as+=(/usr/sbin/runuser -u postgres --)
    fi
    trap stop_postgres EXIT
    "${postgres_as[@]}" "$postgres_bin/initdb" -D data -U postgres -A trust -E UTF8 --no-sync >/dev/null
    "${postgres_as[@]}" "$postgres_bin/pg_ctl" start --silent -D data -l log -o "-p $port -h 127.0.0.1 -k $postgres_home -N 300 $*"
    # shellcheck disable=SC2034
    postgres_url="postgres://postgres@127.0.0.1:$port"
}

stop_postgres() {
    "${postgres_as[@]}" "$postgres_bin/pg_ctl" stop --silent -D data -m immediate || true
    rm -rf "$postgres_home"
}
