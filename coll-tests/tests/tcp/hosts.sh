#!/usr/bin/env bash
# Jobs on four test hosts: network namespaces on a bridge, inside a namespace of their own, so that
# nothing reaches or outlives them. Needs iproute2, and root or user namespaces.
# With arguments, runs only the tests of hosts.rs that they name.
set -euo pipefail
cd "$(dirname "$0")/../../.."

if [[ ${1-} != --inside ]]; then
    program=$(.ci/programs --workspace --test tcp | grep '/tcp-')
    isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
    ((EUID == 0)) || isolate+=(--map-root-user)
    if ! "${isolate[@]}" true; then
        echo "error: the test hosts need root, or user namespaces" >&2
        exit 1
    fi
    exec "${isolate[@]}" coll-tests/tests/tcp/hosts.sh --inside "$program" "$@"
fi
program=$2
only=("${@:3}")
PATH=$PATH:/usr/sbin:/sbin
mount -t tmpfs none /run

# An interface of host $1 with the address $3, whose cable leads nowhere.
dead_end() {
    ip -n "$1" link add "$2" type veth peer name "$2-end"
    ip -n "$1" address add "$3" dev "$2"
    ip -n "$1" link set "$2" up
    ip -n "$1" link set "$2-end" up
}

# Only test-eth leads to the other hosts. Each host has three traps, which it offers first:
#   dark      a network that all seem to be on, where packets vanish
#   docker0   the same address on every host
#   virbr0    on hosts 2 and 3 the same address, which hosts 0 and 1 route to host 3
ip link add switch type bridge
ip link set switch up
for n in 0 1 2 3; do
    ip netns add "host$n"
    ip -n "host$n" link set lo up
    dead_end "host$n" dark "10.99.0.1$n/24"
    for other in 0 1 2 3; do
        ip -n "host$n" neighbour add "10.99.0.1$other" lladdr 02:00:00:00:00:01 dev dark
    done
    dead_end "host$n" docker0 172.17.0.1/16
    ((n < 2)) || dead_end "host$n" virbr0 192.168.122.1/24
    ip -n "host$n" link add test-eth type veth peer name "port$n" netns 1
    ip link set "port$n" master switch up
    ip -n "host$n" address add "10.77.0.1$n/24" dev test-eth
    ip -n "host$n" address add "fd77::1$n/64" dev test-eth nodad
    ip -n "host$n" link set test-eth up
    ((n >= 2)) || ip -n "host$n" route add 192.168.122.0/24 via 10.77.0.13
    # As on Debian, a host's own name resolves to loopback.
    for other in 0 1 2 3; do
        if ((other == n)); then echo "127.0.1.1 host$n"; else echo "10.77.0.1$other host$other"; fi
    done >"/run/hosts$n"
done
# The kernel takes a moment to see that a link is up.
for n in 0 1 2 3; do
    for _ in {1..100}; do
        [[ $(ip -n "host$n" link show up) == *NO-CARRIER* ]] || break
        sleep 0.05
    done
done

# Runs the test $1, with rank r on the host that word r of $2 names, and the settings that follow.
port=7000
job() {
    local test=$1 placement=$2 hosts rank pids=() status=0
    ((${#only[@]} == 0)) || [[ " ${only[*]} " == *" $test "* ]] || return 0
    read -ra hosts <<<"$placement"
    port=$((port + 1))
    echo "== $test, on hosts $placement ${*:3}"
    for rank in "${!hosts[@]}"; do
        # shellcheck disable=SC2016 # The inner shell expands these.
        env "${@:3}" TEST_PLACEMENT="$placement" COLL_JOB_KEY="the key of job $port" \
            COLL_RANK="$rank" COLL_SIZE="${#hosts[@]}" COLL_ROOT="host${hosts[0]}:$port" \
            ip netns exec "host${hosts[rank]}" sh -c 'mount --bind "$0" /etc/hosts && exec "$@"' \
            "/run/hosts${hosts[rank]}" "$program" --exact "hosts::$test" --ignored --nocapture \
            >"/run/rank$rank" 2>&1 &
        pids+=($!)
    done
    for rank in "${!hosts[@]}"; do
        if ! wait "${pids[rank]}" || ! grep -q 'this rank has passed' "/run/rank$rank"; then
            echo "rank $rank has failed:" >&2
            cat "/run/rank$rank" >&2
            status=1
        fi
    done
    grep -E '^(bytes_|after )' /run/rank0 || true
    return "$status"
}

job pass_the_suite "0 1 2 3 0 1 0"
job listen_only_where_asked "0 1 2 3 3" COLL_INTERFACE=fd77::/64
job a_sum_leaves_each_of_two_hosts_once "0 0 0 0 2 2 2 2"
job a_sum_leaves_each_of_two_hosts_once "1 2 1 2 1 2 1 2"
job a_bcast_enters_each_host_once "0 0 0 0 2 2 2 2"
job a_bcast_enters_each_host_once "0 1 2 3 0 1 2 0"
job ranks_behind_a_black_hole_fail_with_the_address "0 1" COLL_INTERFACE=dark COLL_HOST_TIMEOUT=3s
job a_stopped_rank_with_a_closed_window_outlasts_the_timeout "0 1" COLL_HOST_TIMEOUT=3s
# A dormant link is like one that has just come up: it carries packets, but is not shown as running.
ip -n host1 link set test-eth mode dormant state dormant
[[ $(ip -n host1 link show test-eth) == *'state DORMANT'* ]]
job a_link_that_is_not_yet_shown_as_running_is_offered "0 1 1"
job a_link_that_is_not_yet_shown_as_running_is_offered "1 0" COLL_INTERFACE=test-eth
ip -n host1 link set test-eth mode default state up
# These two leave a host's cable pulled.
job both_sides_of_a_partition_learn_of_it_and_go_on "0 3 3 3 1 2 2" COLL_HOST_TIMEOUT=3s
job a_silent_host_is_noticed "0 1" COLL_HOST_TIMEOUT=3s
echo "All jobs on the test hosts passed."
