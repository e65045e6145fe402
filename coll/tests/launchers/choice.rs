//! Launchers that coll cannot use, and launchers inside launchers.

use std::process::Command;
use std::thread;

use coll::launch::Job;

use crate::pmi::{self, Dialect};
use crate::ports::Port;
use crate::torch::Store;
use crate::{assert_refused, assert_succeed, command, start};

const STEP_OF_ONE: &str = "SLURM_STEP_ID=0 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1";

#[test]
fn a_launcher_that_cannot_be_used_is_an_error_with_the_reason() {
    for (variables, words) in [
        ("SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4", "give it --mpi=pmi2"),
        ("PMI_RANK=1 PMI_SIZE=4", "PMI_SIZE is 4"),
        ("PMI_PORT=localhost:1 PMI_ID=1", "leave out -pmi-port"),
        (&format!("{STEP_OF_ONE} PMI_PORT=localhost:1 PMI_ID=1"), "leave out -pmi-port"),
        ("OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=4", "OMPI_COMM_WORLD_SIZE is 4"),
        ("MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=4", "MV2_COMM_WORLD_SIZE is 4"),
        (
            &format!("{STEP_OF_ONE} MV2_COMM_WORLD_RANK=1 MV2_COMM_WORLD_SIZE=4"),
            "MV2_COMM_WORLD_SIZE is 4",
        ),
        ("PMI_PORT=localhost:1 PMI_ID=1 COLL_ROOT=localhost:1", "leave out -pmi-port"),
        ("PALS_RANKID=0 PALS_LOCAL_SIZE=2", "set COLL_SIZE"),
        ("PALS_RANKID=1 COLL_ROOT=localhost:1", "set COLL_SIZE"),
        ("ALPS_APP_PE=1", "set COLL_SIZE"),
        (&format!("{STEP_OF_ONE} FLUX_TASK_RANK=1 FLUX_JOB_SIZE=4"), "FLUX_JOB_SIZE is 4"),
        ("WORLD_SIZE=4", "WORLD_SIZE is 4"),
        ("RANK=0 WORLD_SIZE=four", "WORLD_SIZE is \"four\""),
    ] {
        assert_refused([start(variables)], &[words]);
    }
}

#[test]
fn a_batch_script_or_a_job_of_one_is_a_team_of_one() {
    for variables in [
        "SLURM_PROCID=0 SLURM_NTASKS=4",
        STEP_OF_ONE,
        "RANK=0 WORLD_SIZE=1",
        "PMI_RANK=0 PMI_SIZE=1",
        "FLUX_TASK_RANK=0 FLUX_JOB_SIZE=1 PALS_RANKID=0",
        // What a script of `flux batch` keeps of its broker's variables.
        "FLUX_URI=local:///none PALS_RANKID=0 PALS_LOCAL_SIZE=1",
        "MP_PROCS=4",
        "PBS_NP=4 PBS_VNODENUM=0 LSB_DJOB_NUMPROC=4 NSLOTS=4 SLURM_ARRAY_TASK_ID=3",
        "PMI_PORT=localhost:1 PMI_ID=0 MV2_COMM_WORLD_RANK=0 MV2_COMM_WORLD_SIZE=1",
    ] {
        assert_succeed([start(variables)]);
    }
}

#[test]
fn variables_of_a_job_of_one_do_not_split_a_larger_job() {
    for stale in ["RANK=0 WORLD_SIZE=1", "COLL_RANK=0 COLL_SIZE=1", "PMI_RANK=0 PMI_SIZE=1"] {
        let task = start(&format!("{stale} SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4"));
        assert_refused([task], &["srun started 4 tasks"]);
    }
    for outer in ["SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=4", "FLUX_TASK_RANK=1 FLUX_JOB_SIZE=4"] {
        assert_succeed(coll_run(1, command(outer)));
    }
}

#[test]
fn a_plain_srun_needs_only_a_root() {
    let port = Port::any();
    let job = format!("SLURM_STEP_NUM_TASKS=2 COLL_ROOT=127.0.0.1:{}", port.number);
    assert_succeed([0, 1].map(|rank| start(&format!("{job} SLURM_PROCID={rank}"))));
}

/// Each launcher's variables in a job of 2, with `#` for the rank.
const PLAIN_LAUNCHERS: [(&str, &str); 8] = [
    ("Flux", "FLUX_TASK_RANK=# FLUX_JOB_SIZE=2"),
    ("Flux", "FLUX_TASK_RANK=# FLUX_JOB_SIZE=2 PALS_RANKID=#"),
    ("jsrun", "JSM_NAMESPACE_RANK=# JSM_NAMESPACE_SIZE=2"),
    ("POE", "MP_CHILD=# MP_PROCS=2"),
    ("horovodrun", "HOROVOD_RANK=# HOROVOD_SIZE=2"),
    ("mpirun_rsh", "PMI_PORT=localhost:1 PMI_ID=# MV2_COMM_WORLD_RANK=# MV2_COMM_WORLD_SIZE=2"),
    ("mpirun_rsh", "PMI_PORT=localhost:1 PMI_ID=# MVP_COMM_WORLD_RANK=# MVP_COMM_WORLD_SIZE=2"),
    ("mpirun_rsh", "PMI_PORT=localhost:1 PMI_ID=# MPIRUN_NPROCS=2"),
];

fn pair(variables: &str) -> [std::process::Child; 2] {
    ["0", "1"].map(|rank| start(&variables.replace('#', rank)))
}

#[test]
fn ranks_that_a_launcher_only_numbers_are_told_to_set_a_root_and_then_join() {
    let port = Port::any();
    for (name, variables) in PLAIN_LAUNCHERS {
        assert_refused(pair(variables), &[name, "set COLL_ROOT"]);
        assert_succeed(pair(&format!("{variables} COLL_ROOT=127.0.0.1:{}", port.number)));
    }
}

#[test]
fn a_launcher_that_tells_no_size_needs_only_a_size_and_a_root() {
    let port = Port::any();
    for rank in ["PALS_RANKID", "ALPS_APP_PE"] {
        assert_succeed(pair(&format!("{rank}=# COLL_SIZE=2 COLL_ROOT=127.0.0.1:{}", port.number)));
    }
}

#[test]
fn pmi_counts_over_its_launchers_own_variables() {
    let rank = |number, variables: &str| {
        command(&format!(
            "{variables} FLUX_TASK_RANK={number} FLUX_JOB_SIZE=2 PALS_RANKID={number}"
        ))
    };
    pmi::launch(Dialect::Hydra, 2, rank, assert_succeed);
}

fn coll_run(size: usize, mut command: Command) -> Vec<std::process::Child> {
    let mut job = Job::new(size).unwrap();
    let ranks = (0..size).map(|rank| job.spawn(rank, &mut command).unwrap()).collect();
    thread::spawn(|| job.serve());
    ranks
}

#[test]
fn coll_run_counts_inside_any_other_launcher() {
    for outer in [
        "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4 PMI_FD=9 PMI_RANK=3 PMI_SIZE=4",
        "RANK=3 WORLD_SIZE=4 TORCHELASTIC_RUN_ID=none",
        "COLL_RANK=3 COLL_SIZE=4 COLL_ROOT=localhost:1",
    ] {
        assert_succeed(coll_run(2, command(outer)));
    }
}

#[test]
fn torchrun_counts_under_srun_and_srun_counts_over_variables_that_a_script_exported() {
    let (store, step) = (Store::new(), "SLURM_PROCID=3 SLURM_STEP_NUM_TASKS=4");
    let outer = format!("{step} PMI_FD=9 PMI_RANK=3 PMI_SIZE=4 TORCHELASTIC_RUN_ID=none");
    assert_succeed([0, 1].map(|rank| start(&format!("{outer} {}", store.variables(rank, 2)))));

    let rank = |_, variables: &str| command(&format!("{variables} {step} RANK=0 WORLD_SIZE=9"));
    pmi::launch(Dialect::Slurm, 2, rank, assert_succeed);
}

/// A shell stands for the inner launcher: it has only the outer one's variables, and adds its own.
#[test]
#[cfg(target_os = "linux")]
fn the_ancestors_show_which_launcher_is_innermost_where_the_variables_do_not() {
    let nested = |outer: &str, inner: &str| {
        crate::wrapped(outer, &["/bin/sh", "-c", &format!("{inner} \"$@\"; exit"), "sh"])
    };
    for outer in ["RANK=3 WORLD_SIZE=4 TORCHELASTIC_RUN_ID=a", "COLL_LAUNCHER=9:9 COLL_RANK=3"] {
        pmi::launch(Dialect::Hydra, 2, |_, inner| nested(outer, inner), assert_succeed);
    }
    let step = nested("PMI_RANK=0 PMI_SIZE=1", "SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2").spawn();
    assert_refused([step.unwrap()], &["srun started 2 tasks"]);
    let task = nested("FLUX_TASK_RANK=1 FLUX_JOB_SIZE=4", "PMI_RANK=0 PMI_SIZE=1").spawn();
    assert_succeed([task.unwrap()]);
}

#[test]
fn ranks_choose_alike_though_a_wrapper_that_sets_pytorchs_variables_stays_above_only_one() {
    let rank = |number, variables: &str| {
        let run = if number == 0 { "\"$@\"; exit" } else { "exec \"$@\"" };
        let script = format!("export RANK=$PMI_RANK WORLD_SIZE=$PMI_SIZE; {run}");
        crate::wrapped(variables, &["/bin/sh", "-c", &script, "sh"])
    };
    pmi::launch(Dialect::Slurm, 2, rank, assert_succeed);
}
