#!/usr/bin/env bash
# `coll status` with no argument, across two test hosts, and between two users; then `coll run` on
# those hosts. It all runs in namespaces of its own, so it sees no other job, and nothing outlives it.
# Needs root, or sudo.
# usage: hosts.sh [PROGRAM]
set -euo pipefail
cd "$(dirname "$0")/../../.."

if [[ ${1-} != --inside ]]; then
    program=${1-$(.ci/programs --workspace --bin coll --test failures | grep '/coll$')}
    isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
    ((EUID == 0)) || isolate=(sudo "${isolate[@]}")
    exec "${isolate[@]}" coll-cli/tests/status/hosts.sh --inside "$program"
fi
PATH=$PATH:/usr/sbin:/sbin
# Another user may not be able to enter the checkout.
mount -t tmpfs -o mode=755 none /run
install "$2" /run/coll
install coll-cli/tests/run_hosts.sh /run
cd /
mount -t tmpfs none /tmp
mount -t tmpfs none /dev/shm
export TMPDIR=/tmp
nobody=(setpriv --reuid=65534 --regid=65534 --clear-groups)
# Large vectors keep the rounds few, and sleeping keeps the ranks off the cores while one is stopped.
work=(/run/coll perf allreduce --sizes 1M --calls 1000000)
export COLL_SPIN=0

ip netns add host0
ip netns add host1
ip -n host0 link add test-eth type veth peer name test-eth netns host1
for n in 0 1; do
    ip -n "host$n" address add "10.77.0.1$n/24" dev test-eth
    ip -n "host$n" link set test-eth up
    ip -n "host$n" link set lo up
done

fail() {
    cat /run/output /run/ranks >&2
    echo "error: $1" >&2
    exit 1
}

# Runs the command after `--` on host $1, until its output has all the patterns before that.
shows() {
    local host=$1 patterns=() pattern end=$((SECONDS + 120))
    while shift && [[ $1 != -- ]]; do patterns+=("$1"); done
    while ((SECONDS < end)); do
        timeout 120 ip netns exec "$host" "${@:2}" >/run/output 2>&1 || echo "status $?" >>/run/output
        for pattern in "${patterns[@]}"; do
            grep -Eq -- "$pattern" /run/output || { sleep 0.1 && continue 2; }
        done
        return
    done
    fail "it never said: $pattern"
}

# The connections that wait for host 1's ranks to accept them.
backlog() {
    ip netns exec host1 ss -Hltn | awk '{ sum += $2 } END { print sum }'
}

: >/run/ranks
shows host0 '^No job of yours' -- /run/coll status

echo "== a job on two hosts"
pids=()
for rank in 0 1 2 3; do
    # shellcheck disable=SC2016 # The inner shell expands these.
    COLL_RANK=$rank COLL_SIZE=4 COLL_ROOT=10.77.0.10:7000 COLL_JOB_KEY="the key of this test's job" \
        ip netns exec "host$((rank / 2))" unshare --uts sh -c 'echo "$0" >/proc/sys/kernel/hostname && exec "$@"' \
        "host$((rank / 2))" "${work[@]}" >>/run/ranks 2>&1 &
    pids+=($!)
done
shows host0 '^job [0-9a-f]{8}, 4 ranks: /run/coll perf' "host host1, pids? .*${pids[3]}" \
    'collective [0-9]{2}' -- /run/coll status
id=$(sed -En 's/^job ([0-9a-f]+).*/\1/p' /run/output)

echo "== a stopped rank, from its own host and from the other"
kill -STOP "${pids[3]}"
shows host1 "^  rank 3: stopped \[host host1, pid ${pids[3]}\]" -- /run/coll status
shows host0 '^  ranks 0-2: waiting in coll' ': in collective [0-9]+, .*, for ' \
    "^  rank 3: not answering.* \[host host1, pid ${pids[3]}\]" -- /run/coll status
cat /run/output
TIMEFORMAT='it answered in %R s'
time ip netns exec host0 /run/coll status >/run/output

echo "== watching does not fill that rank's backlog"
before=$(backlog)
{ timeout 120 ip netns exec host0 /run/coll status --watch 10ms --timeout 200ms --format json || true; } |
    head -n 12 >/run/output
# The job's own ranks may add one each.
(($(backlog) - before <= 5)) || fail "the backlog has grown from $before to $(backlog)"

echo "== another user's job, and two jobs at once"
ip netns exec host0 "${nobody[@]}" "${work[@]}" -n 2 >>/run/ranks 2>&1 &
theirs=$!
shows host0 '^job .*, 2 ranks' 'team "world"' -- "${nobody[@]}" /run/coll status
! grep -q '4 ranks' /run/output || fail "it shows another user's job"
shows host0 "^coll: job $id is another user's" '^status 1' -- "${nobody[@]}" /run/coll status --job "$id"
shows host0 "is another user's" '^status 1' -- /run/coll status --pid "$theirs"
kill "$theirs"
ip netns exec host0 "${work[@]}" -n 3 >>/run/ranks 2>&1 &
second=$!
shows host0 '^job .*, 4 ranks' '^job .*, 3 ranks' -- /run/coll status
shows host0 '^job .*, 3 ranks' -- /run/coll status --pid "$second"
! grep -q '4 ranks' /run/output || fail "it shows a job that was not asked for"
kill "$second"

echo "== the job goes on, and no file is left"
shows host0 'in collective [0-9]+' -- /run/coll status --job "$id"
stuck=$(grep -Eo 'in collective [0-9]+' /run/output | sort -nk3 | tail -n 1)
kill -CONT "${pids[3]}"
end=$((SECONDS + 120)) now=0
while ((now < ${stuck##* } + 3)); do
    ((SECONDS < end)) || fail "the job has not gone on"
    shows host0 'collective [0-9]+' -- /run/coll status --job "$id"
    now=$(grep -Eo 'collective [0-9]+' /run/output | cut -d ' ' -f 2 | sort -n | tail -n 1)
done
left=$(find /dev/shm /tmp -mindepth 1)
[[ -z $left ]] || fail "files are left: $left"
echo "coll status has passed on the test hosts."

# The others may already have ended over the first one's death.
kill -KILL "${pids[@]}" 2>/dev/null || true
wait 2>/dev/null
/run/run_hosts.sh
