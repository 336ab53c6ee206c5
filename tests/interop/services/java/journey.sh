#!/bin/sh
# The club's smoke test. It calls the club at PORT, and stops at the first step that fails.
set -eu

call() {
    path=$1
    shift
    curl --silent --show-error --fail --max-time 30 "$@" "http://127.0.0.1:$PORT$path"
}

name="member-$(od -An -N6 -tx1 /dev/urandom | tr -d ' ')"
joined=$(call /members --data "name=$name")
member=$(echo "$joined" | cut -d '"' -f 4)
call /renewals --data "member=$member" >/dev/null
page=$(call "/accounts/$member")

for expected in '"renewals":1' 'Bring a friend'; do
    echo "$page" | grep -qF "$expected" || { echo "no $expected in $page" >&2; exit 1; }
done
echo "ok: $name joined and renewed"
