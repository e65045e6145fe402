//! `coll perf`, on real processes.

mod common;

use coll::raw::{Collective, Datatype, Operator};
use common::{COLL, Terminal, assert_fails, coll, script, shell, succeed};
use serde_json::{Value, json};

const CSV_HEADER: &str =
    "collective,backend,ranks,type,op,bytes,calls,median_us,p99_us,bus_gb_per_s";

fn results(options: &str) -> Vec<Value> {
    let ended = succeed(coll(&format!("perf {options} --format json")));
    assert_eq!(ended.stderr, "");
    serde_json::from_str::<Value>(&ended.stdout).unwrap()["results"].as_array().unwrap().clone()
}

fn column(results: &[Value], name: &str) -> Value {
    results.iter().map(|result| result[name].clone()).collect()
}

#[test]
fn with_no_collective_named_all_are_run_and_pass() {
    for ranks in [1, 3] {
        let mut results = results(&format!("-n {ranks} --sizes 0,100K"));
        results.dedup_by_key(|result| result["collective"].clone());
        let all: Value = Collective::ALL.iter().map(ToString::to_string).collect();
        assert_eq!(column(&results, "collective"), all);
    }
}

#[test]
fn every_type_and_operator_agrees_with_the_reference() {
    for datatype in Datatype::ALL {
        for operator in Operator::ALL {
            results(&format!("allreduce -n 3 --sizes 1000 --type {datatype} --op {operator}"));
        }
    }
}

#[test]
fn json_holds_consistent_figures_for_sizes_rounded_up_to_elements() {
    let results = results("allgather -n 3 --sizes 1..20,64k --type f64 --backend sm");
    assert_eq!(column(&results, "bytes"), json!([8, 16, 24, 65536]));
    for result in results {
        let names: Vec<_> = result.as_object().unwrap().keys().cloned().collect();
        assert_eq!(names.join(","), CSV_HEADER);
        let number = |name| result[name].as_f64().unwrap();
        assert!(0.0 < number("median_us") && number("median_us") <= number("p99_us"));
        let bandwidth = 2.0 * number("bytes") / number("median_us") / 1e3;
        assert!((number("bus_gb_per_s") - bandwidth).abs() < 1e-5, "{result}");
    }
}

#[test]
fn csv_has_one_header_and_leaves_empty_what_does_not_apply() {
    let ended = succeed(coll("perf barrier bcast reduce -n 2 --sizes 4K --op max --format csv"));
    let [header, barrier, bcast, reduce] = ended.stdout.lines().collect::<Vec<_>>()[..] else {
        panic!("{ended:?}");
    };
    assert_eq!(header, CSV_HEADER);
    assert!(barrier.starts_with("barrier,sm,2,,,0,") && barrier.ends_with(','), "{barrier}");
    assert!(bcast.starts_with("bcast,sm,2,f32,,4096,"), "{bcast}");
    assert!(reduce.starts_with("reduce,sm,2,f32,max,4096,"), "{reduce}");
}

#[test]
fn without_n_it_joins_the_job_that_it_is_in() {
    let mut launched = coll("run -n 3");
    launched.args([COLL, "perf", "allreduce", "--sizes", "1K"]);
    let table = succeed(launched).stdout;
    assert!(table.starts_with("3 ranks, backend sm\n\nallreduce (f32, sum)\n"), "{table}");
    assert_eq!(table.matches("1 KiB").count(), 1);
    assert!(succeed(coll("perf barrier")).stdout.starts_with("1 rank,"));
}

#[test]
fn a_wrong_result_is_located_and_fails_the_run() {
    // A broadcast only moves bytes, so the engine delivers integers to ranks that expect floats.
    let disagree = r#"[ $COLL_RANK = 0 ] && type=i32 || type=f32
        exec "$COLL" perf bcast --sizes 4K --type $type"#;
    let phrases = ["wrong result", "bcast of 4 KiB", "rank 1 has", "at index 0 "];
    assert_fails(script("-n 3", disagree), 1, &phrases);
}

#[test]
fn bad_arguments_and_settings_are_reported_once_with_the_valid_values() {
    assert_fails(coll("perf -n 4 gossip"), 2, &["alltoall"]);
    assert_fails(coll("perf -n 4 --type f7"), 2, &["f64"]);
    assert_fails(coll("perf -n 4 --op mean"), 2, &["product"]);
    assert_fails(coll("perf -n 4 --format xml"), 2, &["csv"]);
    assert_fails(coll("perf -n 4 --sizes 1M..8"), 2, &["write 8..1M"]);
    assert_fails(coll("perf -n 4 --backend pigeon"), 2, &["pigeon", "sm"]);
    assert_fails(coll("perf -n 99999999999"), 2, &["not 99999999999"]);
    assert_fails(shell("COLL_BACKEND=pigeon \"$COLL\" perf -n 4"), 2, &["pigeon", "sm"]);
}

#[test]
fn a_run_too_big_for_memory_is_refused_with_the_numbers() {
    let phrases = ["needs 128.0 TiB", "of memory is available"];
    assert_fails(coll("perf alltoall -n 4 --sizes 4096G"), 2, &phrases);
    assert_fails(script("-n 4", "exec \"$COLL\" perf alltoall --sizes 4096G"), 2, &phrases);
}

#[test]
fn a_reader_that_leaves_ends_the_run_quietly() {
    let ended = succeed(shell("{ \"$COLL\" perf -n 2 --format csv; echo $? >&2; } | head -n 1"));
    assert_eq!((ended.stdout.trim(), ended.stderr.trim()), (CSV_HEADER, "141"));
}

#[test]
fn a_terminal_shows_a_progress_bar() {
    let (status, screen) = Terminal::start(coll("perf bcast -n 2 --sizes 8,16")).finish();
    assert_eq!(status, Some(0));
    assert!(screen.contains("0/2 bcast of 8 B"), "{screen:?}");
}
