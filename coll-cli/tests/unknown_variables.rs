//! Variables that look like settings, and are not.

mod common;

use common::{coll, finish, script, shell, succeed};

const WORK: &str = "perf barrier --calls 1";
const TIMEOUT: &str = "COLL_TIMOUT is unknown, and is ignored; the nearest name is COLL_TIMEOUT\n";
const BACKEND: &str = "coll_backend is unknown, and is ignored; the nearest name is COLL_BACKEND\n";

fn counts(text: &str) -> [usize; 3] {
    [TIMEOUT, BACKEND, "is unknown"].map(|words| text.matches(words).count())
}

#[test]
fn a_job_warns_once_of_each_however_many_ranks_and_contexts_it_has() {
    for options in ["", "-n 3", "-n 2 --threads 2"] {
        let mut command = coll(&format!("{WORK} {options}"));
        command.env("COLL_TIMOUT", "5s").env("coll_backend", "tcp");
        let said = succeed(command).stderr;
        assert_eq!(counts(&said), [1, 1, 2], "{said}");
    }
}

#[test]
fn one_that_only_some_ranks_have_is_told_of_once() {
    let line = format!("[ $COLL_RANK -lt 2 ] || export COLL_TIMOUT=5s; exec \"$COLL\" {WORK}");
    let said = succeed(script("-n 4", &line)).stderr;
    assert_eq!(counts(&said), [1, 0, 1], "{said}");
}

#[test]
fn a_rank_that_cannot_join_for_a_slip_tells_of_it() {
    let line = format!("COLL_RANK=1 COLL_SIZE=2 COLL_ROTO=localhost:1 \"$COLL\" {WORK}");
    let ended = finish(shell(&line));
    assert!(ended.status != 0 && ended.stderr.contains("nearest name is COLL_ROOT"), "{ended:?}");
}

#[test]
fn colls_own_variables_and_empty_ones_give_no_warning() {
    let mut command = coll(&format!("{WORK} -n 2"));
    command.env("COLL_TIMEOUT", "1m").env("COLL_TEST_SEED", "1").env("COLL_TIMOUT", "");
    assert_eq!(counts(&succeed(command).stderr), [0; 3]);
}

#[test]
fn info_shows_them_but_not_their_values() {
    let line = "COLL_TIMOUT=5s coll_backend=tcp COLL_JOBKEY=sesame \"$COLL\" info";
    let text = succeed(shell(line)).stdout;
    assert!(counts(&text) == [1, 1, 3] && !text.contains("sesame"), "{text}");
    assert!(!succeed(coll("info")).stdout.contains("Warnings"));
}
