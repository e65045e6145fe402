# shellcheck shell=bash
# What the test scripts share: their arguments, a scratch folder, and starting a job under $host.

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
library=$(realpath -m "${1:-${CARGO_TARGET_DIR:-$here/../../target}/release/libcoll_mpi.so}")
if [[ ! -f $library ]]; then
    echo "there is no $library; build it with cargo build --release" >&2
    exit 1
fi
hosts=("${@:2}")
((${#hosts[@]} > 0)) || hosts=(mpich openmpi)
host=${hosts[0]}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
unset "${!COLL_@}"
export COLL_STATS=1 UCX_TLS=self,sm UCX_LOG_LEVEL=error

fail() {
    echo "FAILED under $host: $1" >&2
    cat out err >&2
    exit 1
}

# job RANKS [VARIABLE=VALUE...] PROGRAM [ARGUMENT...]: leaves its output in `out` and `err`.
job() {
    local launcher=(mpiexec.mpich -launcher fork -hosts 127.0.0.1 -iface lo)
    if [[ $host == openmpi ]]; then
        launcher=(mpiexec.openmpi --allow-run-as-root --oversubscribe --bind-to none
            --mca pml ob1 --mca btl "self,vader" --mca oob_tcp_if_include lo
            --mca mpi_yield_when_idle 1)
    fi
    timeout -k 5 180 "${launcher[@]}" -n "$1" env "LD_PRELOAD=$library" "${@:2}" </dev/null >out 2>err
}
