#!/usr/bin/env bash
# A Ray head on this machine, on loopback only, for `ray job submit -- python jobs/pretrain.py`.
#   cluster/local.sh start [flags for `ray start`]
#   cluster/local.sh stop
set -euo pipefail
cd "$(dirname "$0")/.."  # Jobs run in the folder where the head was started.
export PATH="$PWD/.venv/bin:$PATH"
state="${RAY_TMPDIR:-$PWD/runs}/.ray-head"

running() {
    [ -f "$state/pid" ] && ps -o args= -p "$(cat "$state/pid")" | grep -q cluster/head.py
}

case "${1:-}" in
start)
    if running; then
        echo "The head is already running."
        exit 0
    fi
    mkdir -p "$state"
    set -m  # Its own process group, so that Ctrl-C in this terminal leaves it alone.
    nohup python cluster/head.py "$state" "${@:2}" >"$state/log.txt" 2>&1 </dev/null &
    echo $! >"$state/pid"
    until grep -qs "Ray runtime started" "$state/log.txt"; do
        sleep 0.5
        running || { cat "$state/log.txt" >&2 && exit 1; }
    done
    echo "Ray is running. Next: source .venv/bin/activate && ray job submit -- python jobs/pretrain.py"
    ;;
stop)
    if running; then
        kill "$(cat "$state/pid")"
        while running; do sleep 0.5; done
        rm -f "${RAY_TMPDIR:-${TMPDIR:-/tmp}}/ray/ray_current_cluster"
    fi
    rm -rf "$state"
    ;;
*)
    echo "usage: $0 start|stop" >&2
    exit 2
    ;;
esac
