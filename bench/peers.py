"""The MPI libraries that this project is compared with: how each is installed, built on and launched.

The first use installs them under ~/.cache/coll-peers (micromamba and pip; under a minute).
Every job runs in a network namespace of its own, with loopback alone (needs unshare and ip).
"""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

CACHE = Path(os.environ.get("COLL_PEERS", Path.home() / ".cache/coll-peers"))
PROGRAMS = CACHE / "bench"
PRELOAD = Path(__file__).resolve().parent.parent / "target/release/libcoll_mpi.so"
PREFIX = {"openmpi": "ompi", "ucc": "ompi", "mpich": "mpich", "intel": "impi"}
ISOLATED = ["unshare", "-rn" if os.geteuid() else "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

Command = list[str | Path]


def home(peer: str) -> Path:
    """The peer's install prefix."""
    prefix = CACHE / PREFIX[peer]
    if not (prefix / "include/mpi.h").exists():
        print(f"installing {peer} under {CACHE}", file=sys.stderr)
        install: Command
        if peer == "intel":
            subprocess.run([sys.executable, "-m", "venv", prefix], check=True)
            install = [prefix / "bin/pip", "install", "-q", "impi-rt", "impi-devel"]
        else:
            packages = ["mpich>=5"] if peer == "mpich" else ["openmpi>=5", "ucc"]
            install = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *packages]
        subprocess.run(install, check=True, stdout=sys.stderr)
    return prefix


def build(source: Path, peer: str) -> Path:
    """Compiles one C file against the peer, and returns the program."""
    prefix, program = home(peer), PROGRAMS / f"{source.stem}.{peer}"
    PROGRAMS.mkdir(exist_ok=True)
    subprocess.run(
        [
            "cc",
            "-O3",
            "-march=native",
            source,
            f"-I{prefix}/include",
            f"-L{prefix}/lib",
            f"-Wl,-rpath,{prefix}/lib",
            "-Wl,--allow-shlib-undefined",
            "-lmpi",
            "-lm",
            "-lrt",
            "-o",
            program,
        ],
        check=True,
    )
    return program


def launcher(peer: str, ranks: int, tcp: bool) -> tuple[Command, dict[str, str]]:
    """The command and environment that give the peer its best shot on this machine."""
    prefix = home(peer)
    crowded = ranks > len(os.sched_getaffinity(0))
    env = {
        "UCX_TLS": "self,tcp" if tcp else "self,sm",
        "UCX_NET_DEVICES": "lo",
        "UCX_LOG_LEVEL": "error",
        "FI_PROVIDER": "tcp",
        "FI_TCP_IFACE": "lo",
    }
    hydra = ["-hosts", "127.0.0.1", "-iface", "lo", "-n", str(ranks)]
    if peer == "mpich":
        env |= {"MPIR_CVAR_NOLOCAL": str(int(tcp)), "MPIR_CVAR_ENABLE_HEAVY_YIELD": str(int(crowded))}
        return [prefix / "bin/mpiexec", "-launcher", "fork", "-bind-to", "none" if crowded else "core", *hydra], env
    if peer == "intel":
        env |= {
            "I_MPI_ROOT": str(prefix),
            "PATH": f"{prefix}/bin:{os.environ['PATH']}",
            "I_MPI_FABRICS": "ofi" if tcp else "shm",
            "FI_PROVIDER_PATH": f"{prefix}/lib",
            "LD_LIBRARY_PATH": f"{prefix}/lib",
        }
        if tcp:
            env |= {"I_MPI_COLL_INTRANODE": "pt2pt"}  # Or its collectives still use shared memory.
        if crowded:
            env |= {"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"}
        return [prefix / "bin/mpiexec.hydra", "-bootstrap", "fork", *hydra], env
    env |= {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_pml": "ob1",
        "OMPI_MCA_btl": "self,tcp" if tcp else "self,sm",
        "OMPI_MCA_btl_tcp_if_include": "lo",
    }
    if peer == "ucc":
        env |= {
            "OMPI_MCA_coll_ucc_enable": "1",
            "OMPI_MCA_coll_ucc_priority": "100",
            "UCC_TLS": "ucp,self",
            "UCC_LOG_LEVEL": "error",
        }
    return [prefix / "bin/mpirun", "--oversubscribe", "-n", str(ranks)], env


def run(
    peer: str, ranks: int, command: Sequence[str | Path], *, coll: bool, tcp: bool, timeout: int
) -> tuple[int | None, str, str]:
    """Runs an MPI job on the peer, with this project preloaded if `coll`.

    Returns (status, stdout, stderr); the status is None if the job ran out of time.
    """
    launch, settings = launcher(peer, ranks, tcp)
    if coll:
        launch += ["env", f"LD_PRELOAD={PRELOAD}", *["COLL_BACKEND=tcp"] * tcp]
    job = subprocess.Popen(
        [*ISOLATED, *launch, *command],
        env=os.environ | settings,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    )
    try:
        out, err = job.communicate(timeout=timeout)
        return job.returncode, out, err
    except subprocess.TimeoutExpired:
        job.terminate()  # The launcher then ends its ranks.
    with contextlib.suppress(subprocess.TimeoutExpired):
        return None, *job.communicate(timeout=10)
    os.killpg(job.pid, signal.SIGKILL)
    return None, "", ""
