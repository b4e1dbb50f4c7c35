# shellcheck shell=bash
# What the scripts share: set-up, and child processes that end with the script. Source it first.
set -euo pipefail
SELF=$(realpath "$0")
cd "$(dirname "${BASH_SOURCE[0]}")/.."
exec </dev/null

PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/sbin:/sbin
CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/lapse
TARGET=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# shellcheck disable=SC2034
SERVERS=(redis-6.2 redis-7.0 redis-7.2 redis-7.4 redis-8.8 valkey-9.1)

say() { printf '\n== %s\n' "$*" >&2; }
die() { printf 'error: %s\n' "$*" >&2; exit 1; }
have() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the script, and exits with the status given.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$SELF" | sed '/^shellcheck/d'
    exit "$1"
}

# ---- Child processes

SCRATCH=$(mktemp -d -t lapse.XXXXXX)
children=()

# Starts a command in a process group of its own, so that whatever it starts can be ended with it.
spawn() {
    set -m
    "$@" &
    set +m
    children+=($!)
}

# Ends the child that was started last, and its group.
stop_last() {
    local child=${children[-1]}
    if kill -TERM -- "-$child"; then
        for _ in {1..100}; do kill -0 "$child" || break; sleep 0.05; done
        kill -KILL -- "-$child" || true
        wait "$child" || true
    fi 2>/dev/null
    unset 'children[-1]'
}

# Runs a command to its end. Unlike a plain call, it does not hold up a signal to the script.
# The command cannot ask for a password, so install what it needs first.
supervise() {
    local status=0
    spawn "$@"
    wait $! || status=$?
    stop_last
    return $status
}

# serve NAME TEXT COMMAND...: starts a service and waits until its log has TEXT.
serve() {
    local log=$SCRATCH/$1.log
    spawn "${@:3}" &>"$log"
    await "$1 starts" has_started "$log" "$2" $!
}

has_started() {
    grep -q "$2" "$1" && return
    kill -0 "$3" 2>/dev/null || die "$(tail -n 20 "$1")"
    return 1
}

# await WHAT COMMAND...: polls until the command succeeds.
await() {
    local deadline=$((SECONDS + 60))
    until "${@:2}"; do
        ((SECONDS < deadline)) || die "gave up waiting until $1"
        sleep 0.1
    done
}

clean_up() {
    trap '' INT TERM HUP PIPE
    while ((${#children[@]})); do stop_last; done
    rm -rf "$SCRATCH"
}

trap clean_up EXIT
trap 'exit 129' HUP
trap 'exit 130' INT
trap 'exit 141' PIPE
trap 'exit 143' TERM

# The first port from $1 on that is free, as is the cluster bus port that goes with it.
free_port() {
    local port taken
    # State 06 is TIME_WAIT, which does not keep a server from the port.
    taken=$(cat /proc/net/tcp{,6} 2>/dev/null | awk '$4 != "06" { print $2 }') || true
    for ((port = $1; ; port++)); do
        grep -qE ":($(printf '%04X|%04X' "$port" $((port + 10000))))$" <<<"$taken" || break
    done
    echo "$port"
}

# ---- Set-up

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# apt_install WHAT PACKAGE...: WHAT tells users of other systems what to get.
apt_install() {
    local package missing=()
    have apt-get || die "install $1, then run this again"
    for package in "${@:2}"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    as_root true || die "as root, run: apt-get install ${missing[*]}"
    say "Installing ${missing[*]}"
    # One unreachable third-party source need not stop the rest.
    as_root apt-get -qq update >&2 || true
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get -qqy -o DPkg::Lock::Timeout=300 --no-install-recommends install "${missing[@]}" >&2
    # Debian starts a service when it installs one, and only the program is wanted here.
    for package in "${missing[@]}"; do
        [[ -e /etc/init.d/$package ]] || continue
        as_root service "$package" stop >&2 || true
        as_root update-rc.d "$package" disable >&2 || true
    done
}

has_libclang() {
    [[ -n ${LIBCLANG_PATH:-} ]] || compgen -G '/usr/lib*/libclang.so*' || compgen -G '/usr/lib*/llvm*/lib*/libclang.so*'
} >/dev/null

need_compilers() {
    have cargo || die "Rust is missing: see https://rustup.rs"
    { have cc && has_libclang; } ||
        apt_install "a C compiler and libclang (clang-devel, clang)" gcc libc6-dev libclang-dev
}

# Sets ARTIFACTS to the folder with lapse and liblapse.so: LAPSE_ARTIFACTS, or else a fresh release build.
need_release() {
    # shellcheck disable=SC2034
    ARTIFACTS=${LAPSE_ARTIFACTS:-$TARGET/release}
    [[ -z ${LAPSE_ARTIFACTS:-} ]] || return 0
    need_compilers
    say "Building"
    supervise cargo build --release --locked
}

# The redis-server on PATH, as a name such as redis-7.0.
system_server() {
    { redis-server --version 2>/dev/null || true; } | sed -nE 's/^(\w+) server v=([0-9]+\.[0-9]+).*/\L\1-\2/p'
}

need_system_server() {
    { have redis-server && have redis-cli; } || apt_install "Redis 6.2 or later" redis-server redis-tools
}

# Puts a fetched server first on PATH. $1 is what is wrong with the system's.
fall_back_to_fetched_server() {
    say "The system's server is $(system_server), $1. Using redis-7.2 instead"
    supervise scripts/servers redis-7.2
    PATH=$CACHE/servers/redis-7.2/bin:$PATH
}

# Leaves a redis-server on PATH that Lapse runs on.
need_server() {
    need_system_server
    local name
    name=$(system_server)
    printf '6.2\n%s\n' "${name#*-}" | sort -CV || fall_back_to_fetched_server "and Lapse needs 6.2 or later"
}

# need_test_server NAME...: leaves the harness one of these, as LAPSE_SERVER or else on PATH.
need_test_server() {
    need_system_server
    if [[ -n ${LAPSE_SERVER:-} ]]; then
        [[ " $* " == *" $LAPSE_SERVER "* ]] || die "LAPSE_SERVER must be one of $*"
        supervise scripts/servers "$LAPSE_SERVER"
    elif [[ " $* " != *" $(system_server) "* ]]; then
        fall_back_to_fetched_server "and this needs one of $*"
    fi
}

need_python() {
    have python3 || apt_install "Python 3.10 or later" python3
}
