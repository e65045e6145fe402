#!/usr/bin/env bash
# `coll run --nodes` on two test hosts. status/hosts.sh makes the hosts, puts the program at
# /run/coll, and runs this inside their namespaces.
# shellcheck disable=SC2016 # The ranks' shells expand these.
set -euo pipefail
[[ -e /run/netns/host1 && -x /run/coll ]] || { echo "error: run status/hosts.sh instead" >&2 && exit 2; }
export COLL_JOB_KEY="the key of this test's jobs" COLL_START_TIMEOUT=2m
declare -A launchers
port=7100
busy=(/run/coll perf barrier --calls 10000000)

fail() {
    tail /run/launcher-* >&2
    echo "error: $1" >&2
    exit 1
}

# Waits until the command succeeds.
await() {
    local end=$((SECONDS + 120))
    until "$@"; do
        ((SECONDS < end)) || fail "it has waited in vain for: $*"
        sleep 0.05
    done
}

has_ended() { ! kill -0 "${launchers[$1]}" 2>/dev/null; }
has_lines() { (($(grep -c "$2" "/run/launcher-$1") >= $3)); }
is_busy() { [[ $(ip netns exec host0 /run/coll status 2>&1) =~ collective\ [0-9]{2} ]]; }
no_process_is_left() { ! grep -qsE '^[0-9]+ \((coll|sh|sleep)\) [^Z]' /proc/[0-9]*/stat; }

next() {
    local host
    for host in "${!launchers[@]}"; do await has_ended "$host"; done
    await no_process_is_left
    rm -f /run/launcher-*
    launchers=() port=$((port + 1))
    echo "== $1"
}

# Starts a launcher on host $1. A shell makes its background commands ignore SIGINT.
on() {
    : >"/run/launcher-$1"
    ip netns exec "host$1" unshare --uts sh -c 'echo "$0" >/proc/sys/kernel/hostname && exec "$@"' "host$1" \
        env --default-signal=INT /run/coll run --root "10.77.0.10:$port" "${@:2}" >>"/run/launcher-$1" 2>&1 &
    launchers[$1]=$!
}

# One rank on host 0, and two on host 1.
on_both() {
    on 1 -n 2 --nodes 2 --node-rank 1 "$@"
    on 0 -n 1 --nodes 2 --node-rank 0 "$@"
}

# The launchers of the hosts in $1 exit with status $2, and their last lines match $3.
ends() {
    local host status
    for host in $1; do
        await has_ended "$host"
        status=0
        wait "${launchers[$host]}" || status=$?
        ((status == $2)) || fail "the launcher of host $host has exited with $status, not $2"
        [[ $(tail -n 1 "/run/launcher-$host") =~ $3 ]] || fail "host $host has not said: $3"
    done
}

next "different numbers of ranks, with labels and binding"
on_both --label --report-bindings sh -c '/run/coll perf allreduce --sizes 8 --calls 2 && echo "$COLL_LOCAL_RANK of $COLL_SIZE"'
ends "0 1" 0 .
has_lines 0 '^\[0\] 0 of 3$' 1 || fail "rank 0 has not ended"
has_lines 0 '^\[0\] .*and is right' 1 || fail "the job has not run"
has_lines 1 '^\[1\] 0 of 3$\|^\[2\] 1 of 3$' 2 || fail "the labels are wrong"
(($(nproc) < 2)) || has_lines 1 '^coll: rank [12] is bound' 2 || fail "the ranks are not bound"

next "a rank fails on host 1"
on_both sh -c '[ "$COLL_RANK" != 2 ] || exit 7; exec sleep 300'
ends "0 1" 7 '^coll: rank 2 exited with status 7; ended 2 other ranks \[rank 2: host host1, '

for killed in 0 1; do
    next "the launcher of host $killed is killed"
    on_both "${busy[@]}"
    await is_busy
    disown "${launchers[$killed]}"
    kill -KILL "${launchers[$killed]}"
    ends $((1 - killed)) 1 "lost the launcher of node $killed \(host host$killed\).*: it has exited or was killed"
done

next "a second Ctrl-C on host 1, in a job that outlives failures"
on_both --keep-going sh -c 'trap "echo interrupted" INT; echo ready; while :; do sleep 0.05; done'
await has_lines 0 ready 1
await has_lines 1 ready 2
kill -INT "${launchers[1]}"
await has_lines 1 interrupted 2
# Interrupts within 0.1 s count as one.
sleep 0.2
kill -INT "${launchers[1]}"
ends "0 1" 130 '^coll: killed 3 ranks after a second interrupt on node 1 \(host host1\)$'

next "a time limit on host 1 only"
on 0 -n 1 --nodes 2 --node-rank 0 sleep 300
on 1 -n 1 --nodes 2 --node-rank 1 --time-limit 200ms sleep 300
ends "0 1" 124 'time limit of 200ms, given on node 1 \(host host1\)$'

next "both hosts have --node-rank 0"
on 1 -n 1 --nodes 2 --node-rank 0 true
on 0 -n 1 --nodes 2 --node-rank 0 true
ends "0 1" 1 'node 0 is used twice, at the root and at 10\.77\.0\.11$'

next "host 0 expects a third node, and says at once that host 1 does not"
on 0 -n 1 --nodes 3 --node-rank 0 true
on 1 -n 1 --nodes 2 --node-rank 1 true
ends 1 1 'node 1 is in a job of 2, but node 0 is in one of 3$'
await has_lines 0 'stays to tell latecomers why: node 1 is in a job of 2' 1
kill "${launchers[0]}"

# The ranks' shorter timeout makes them the first to notice, as they often are with equal ones.
next "host 1 falls silent"
COLL_HOST_TIMEOUT=60s on 0 -n 1 --nodes 2 --node-rank 0 env COLL_HOST_TIMEOUT=3s "${busy[@]}"
COLL_HOST_TIMEOUT=3s on 1 -n 2 --nodes 2 --node-rank 1 "${busy[@]}"
await is_busy
ip -n host1 link set test-eth down
ends 0 1 'lost the launcher of node 1 \(host host1\), with 2 of its ranks running: .*its host has stopped answering$'
ends 1 1 'lost the launcher of node 0 \(host host0\): its host has stopped answering$'

next "coll run has passed on the test hosts."
