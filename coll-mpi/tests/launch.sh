# shellcheck shell=bash disable=SC2034
# What the test scripts share: their arguments, a scratch folder, and starting a job under $host.

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
library=$(realpath -m "${1:-${CARGO_TARGET_DIR:-$here/../../target}/release/libcoll_mpi.so}")
if [[ ! -f $library ]]; then
    echo "there is no $library; build it with cargo build --release" >&2
    exit 1
fi
hosts=("${@:2}")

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

# conda_prefix PACKAGE: installs it unless that has been done.
conda_prefix() {
    local program
    program=$("$here/../../.ci/conda" "$1" -- which mpicc)
    echo "${program%/bin/mpicc}"
}

# use_host NAME: sets `host`, and the commands `mpicc`, `mpifort` and `launcher`.
use_host() {
    local prefix hydra=(-hosts 127.0.0.1 -iface lo)
    local open_mpi=(--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca mpi_yield_when_idle 1)
    host=$1
    case $host in
    mpich)
        mpicc=(mpicc.mpich) mpifort=(mpifort.mpich) launcher=(mpiexec.mpich -launcher fork "${hydra[@]}")
        ;;
    openmpi)
        mpicc=(mpicc.openmpi) mpifort=(mpifort.openmpi)
        launcher=(mpiexec.openmpi "${open_mpi[@]}" --mca btl "self,vader" --mca oob_tcp_if_include lo)
        ;;
    mpich5 | abi)
        prefix=$(conda_prefix mpich=5)
        mpicc=(env MPICH_CC=cc "$prefix/bin/mpicc" "-Wl,-rpath,$prefix/lib")
        mpifort=(env MPICH_FC=gfortran "$prefix/bin/mpifort" "-Wl,-rpath,$prefix/lib")
        [[ $host == mpich5 ]] || mpicc+=(-mpi-abi)
        launcher=(env MPIR_CVAR_ENABLE_HEAVY_YIELD=1 "$prefix/bin/mpiexec" -launcher fork "${hydra[@]}")
        ;;
    openmpi5)
        prefix=$(conda_prefix openmpi=5)
        mpicc=(env OMPI_CC=cc "$prefix/bin/mpicc") mpifort=(env OMPI_FC=gfortran "$prefix/bin/mpifort")
        # Its launcher keeps to loopback only where there is nothing else. Without `:raw` it holds back
        # a line of standard error that it has read in part, and may put that on standard output.
        launcher=(unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh
            "$prefix/bin/mpiexec" "${open_mpi[@]}" --mca btl "self,sm" --output :raw)
        ;;
    intel)
        prefix=${XDG_CACHE_HOME:-$HOME/.cache}/coll/intel-mpi
        if [[ ! -e $prefix/include/mpi.h ]]; then
            /usr/bin/python3 -m venv "$prefix"
            "$prefix/bin/pip" install --quiet impi-rt impi-devel
        fi
        local intel=(env "I_MPI_ROOT=$prefix" "PATH=$prefix/bin:$PATH" "LD_LIBRARY_PATH=$prefix/lib")
        mpicc=("${intel[@]}" mpigcc) mpifort=("${intel[@]}" gfortran "-I$prefix/include/mpi/gfortran/12.4.0" "-I$prefix/include"
            "-L$prefix/lib" "-Wl,--no-as-needed" -lmpifort -lmpi)
        launcher=("${intel[@]}" I_MPI_FABRICS=shm I_MPI_THREAD_YIELD=2 I_MPI_SPIN_COUNT=1 FI_PROVIDER=tcp
            FI_TCP_IFACE=lo "FI_PROVIDER_PATH=$prefix/lib" mpiexec.hydra -bootstrap fork "${hydra[@]}")
        ;;
    *)
        echo "there is no host $host; the valid ones are mpich, openmpi, mpich5, abi, openmpi5 and intel" >&2
        exit 2
        ;;
    esac
}

# job RANKS [VARIABLE=VALUE...] PROGRAM [ARGUMENT...]: leaves its output in `out` and `err`.
job() {
    timeout -k 5 180 "${launcher[@]}" -n "$1" env "LD_PRELOAD=$library" "${@:2}" </dev/null >out 2>err
}
