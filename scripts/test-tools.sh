# shellcheck shell=bash
# Installs the servers and clients that the tests use.

. scripts/debian.sh
. scripts/conda.sh
. scripts/python.sh

need cc build-essential
need curl curl
need openssl openssl
need h2load nghttp2-client
export PATH="$PATH:/usr/sbin"
need nghttpx nghttp2-proxy
need java default-jdk-headless
need redis-server redis-server
need redis-benchmark redis-tools
need /usr/lib/postgresql postgresql
need mosquitto mosquitto
need nats-server nats-server
need promtool prometheus
need chromium chromium
need firefox-esr firefox-esr
need git git
need javac default-jdk-headless
need /usr/share/java/postgresql.jar libpostgresql-jdbc-java
need /usr/share/java/jetty9-server.jar libjetty9-java
need /usr/share/java/HikariCP.jar libhikaricp-java
need /usr/share/java/slf4j-nop.jar libslf4j-java
need pgbouncer pgbouncer
need mariadbd mariadb-server-core
need my_print_defaults mariadb-client-core
need /usr/lib/rabbitmq/bin/rabbitmq-server rabbitmq-server
need_conda "$tools/servers" mysql-server mongodb
need npm npm
[ tests/interop/node/node_modules/.package-lock.json -nt tests/interop/node/package-lock.json ] ||
    npm ci --prefix tests/interop/node --silent --ignore-scripts --no-audit --no-fund
