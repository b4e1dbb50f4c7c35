# shellcheck shell=bash
# The main job, shown and checked through a running proxy. Source it after lib.sh.

demo_rules() {
    cat <<TOML

[[rule]]
match = "xxx:<ad>:<date>"
key_ttl = "1d"

[[rule]]
match = "xxx:<ad>"
field_ttl = "3s"

[offline]
channel = "ad:offline"
unlink = ["xxx:<ad>", "xxx:<ad>:<date>"]
TOML
}

ports=()

# start_redis PORT MODULE [SETTING...]: on that port or the next free one, which is added to `ports`.
start_redis() {
    local port
    port=$(free_port "$1")
    mkdir "$SCRATCH/$port"
    printf '%s\n' "port $port" "bind 127.0.0.1" "dir \"$SCRATCH/$port\"" 'save ""' "loadmodule \"$2\"" "${@:3}" \
        >"$SCRATCH/$port/redis.conf"
    serve "redis-$port" "Ready to accept connections" redis-server "$SCRATCH/$port/redis.conf"
    ports+=("$port")
}

# start_proxy PROGRAM CONFIG: sets proxy_pid.
start_proxy() {
    serve proxy " ready " "$1" proxy --config "$2"
    # shellcheck disable=SC2034
    proxy_pid=$!
}

# expect PATTERN COMMAND...: shows a command and its reply, which must match.
expect() {
    local reply
    reply=$(redis-cli -p "$demo_port" "${@:2}" | paste -sd ' ')
    printf '  > %-52s %s\n' "${*:2}" "${reply:-(nil)}"
    [[ $reply =~ ^($1)$ ]] || die "that reply should have matched /$1/"
}

are_gone() { [[ $(redis-cli -p "$demo_port" EXISTS "$@") == 0 ]]; }

# demo PORT: the proxy on that port must have demo_rules.
demo() {
    local demo_port=$1 today
    today=$(date -u +%Y%m%d)

    say "A legacy HSET gains a TTL: on its field, or on a key with a date in its name"
    expect 1 HSET xxx:42 alice 1
    expect '[1-3]' HTTL xxx:42 FIELDS 1 alice
    expect 1 HSET "xxx:42:$today" alice 1
    expect '86[34][0-9]{2}' TTL "xxx:42:$today"

    say "Three seconds later the field has expired, and the empty hash with it"
    await "the field expires" are_gone xxx:42
    expect '' HGET xxx:42 alice
    expect 0 EXISTS xxx:42

    say "Ad 42 goes offline: its keys are unlinked, and those of ad 420 stay"
    expect 1 HSET "xxx:420:$today" bob 1
    expect '[0-9]+' PUBLISH ad:offline 42
    await "the ad's keys are unlinked" are_gone "xxx:42:$today"
    expect 0 EXISTS "xxx:42:$today"
    expect 1 EXISTS "xxx:420:$today"
}
