//! `coll perf`, on real processes.

mod common;

use coll::Algorithm;
use coll::raw::{Collective, Datatype, Operator};
use common::{COLL, Terminal, assert_fails, coll, script, shell, succeed};
use serde_json::{Value, json};

const CSV_HEADER: &str = "collective,backend,ranks,type,op,bytes,calls,median_us,p99_us,\
    bus_gb_per_s,algorithm,mode,thread,caller_us,overlap_percent,memcpy_us,counters,memory";

fn results_and_warning(options: &str) -> (Vec<Value>, String) {
    let ended = succeed(coll(&format!("perf {options} --format json")));
    let document: Value = serde_json::from_str(&ended.stdout).unwrap();
    (document["results"].as_array().unwrap().clone(), ended.stderr)
}

fn results(options: &str) -> Vec<Value> {
    let (results, warning) = results_and_warning(options);
    assert_eq!(warning, "");
    results
}

fn column(results: &[Value], name: &str) -> Value {
    results.iter().map(|result| result[name].clone()).collect()
}

/// The collectives that were run, in order.
fn collectives(mut results: Vec<Value>) -> Vec<Collective> {
    results.dedup_by_key(|result| result["collective"].clone());
    results.iter().map(|result| result["collective"].as_str().unwrap().parse().unwrap()).collect()
}

#[test]
fn with_no_collective_named_all_are_run_and_pass() {
    for ranks in [1, 2, 5] {
        let results = results(&format!("-n {ranks} --sizes 0,4,100K --calls 2"));
        assert!(results.iter().all(|result| result["calls"] == 2));
        assert_eq!(collectives(results), Collective::ALL);
    }
}

#[test]
fn every_type_and_operator_agrees_with_the_reference_or_is_refused() {
    for &datatype in Datatype::ALL {
        results(&format!("allgatherv -n 2 --sizes 100 --calls 1 --type {datatype}"));
        for operator in Operator::ALL {
            let options = format!(
                "allreduce exscan reduce-scatterv -n 3 --sizes 500 --calls 1 \
                 --type {datatype} --op {operator}"
            );
            if operator.accepts(datatype) {
                let bytes = 500_usize.next_multiple_of(operator.element_size(datatype));
                assert_eq!(results(&options)[0]["bytes"], bytes);
            } else {
                let refusal = format!("--op {operator} does not apply to --type {datatype}");
                assert_fails(coll(&format!("perf {options}")), 2, &[&refusal]);
            }
        }
    }
}

#[test]
fn a_forced_algorithm_runs_what_it_serves_and_is_named_in_each_row() {
    for algorithm in Algorithm::ALL {
        let options = format!("-n 3 --sizes 8,40K --calls 1 --algorithm {algorithm}");
        let (results, warning) = results_and_warning(&options);
        let mut unforced = results.iter().filter(|result| result["algorithm"] != algorithm.name());
        assert_eq!(warning.is_empty(), unforced.clone().count() == 0, "{warning}");
        // Only these two regroup reductions, which shared memory does not allow.
        let regroups = matches!(algorithm, Algorithm::Ring | Algorithm::Chain);
        assert!(unforced.all(|result| regroups && result["op"] == "sum"), "{results:?}");
        let served = Collective::ALL.iter().copied().filter(|&it| algorithm.serves(it));
        assert_eq!(collectives(results), served.collect::<Vec<_>>());
    }
}

#[test]
fn a_forced_algorithm_that_cannot_be_used_is_not_claimed() {
    let mut command = coll("perf allreduce -n 3 --sizes 8 --calls 1 --algorithm ring");
    command.env("COLL_REPRODUCIBLE", "1");
    let ended = succeed(command);
    assert!(!ended.stdout.contains("ring") && ended.stdout.contains("algorithm\n"), "{ended:?}");
    assert!(ended.stderr.contains("ring could not run 1 of the cases"), "{ended:?}");
}

#[test]
fn every_mode_runs_every_collective() {
    for mode in ["nonblocking", "persistent", "overlap"] {
        let results = results(&format!("-n 3 --sizes 8,200K --calls 2 --mode {mode}"));
        for result in &results {
            assert_eq!(result["mode"], mode);
            assert_eq!(result["overlap_percent"].is_number(), mode == "overlap");
        }
        assert_eq!(collectives(results), Collective::ALL);
    }
}

#[test]
fn overlap_is_the_share_left_free_and_the_table_says_so() {
    let result = &results("allreduce -n 2 --sizes 1M --mode overlap")[0];
    let number = |name| result[name].as_f64().unwrap();
    let free = (100.0 - 100.0 * number("caller_us") / number("median_us")).max(0.0);
    assert!((number("overlap_percent") - free).abs() < 0.11, "{result}");
    let table = succeed(coll("perf bcast -n 2 --sizes 8 --calls 1 --mode Overlap")).stdout;
    assert!(table.contains("left free while the caller sleeps") && table.contains('%'), "{table}");
}

#[test]
fn counters_are_what_one_call_adds_and_shared_memory_has_none() {
    let options = "bcast -n 2 --sizes 8 --calls 20 --counters";
    let table = succeed(coll(&format!("perf {options}"))).stdout;
    assert!(table.contains("per call: no network"), "{table}");
    let rows = results(&format!("{options} --backend tcp"));
    assert_eq!(rows[0]["counters"]["messages_sent"], 1.0);
    assert_eq!(results(options)[0]["counters"], json!({}));
    let csv = succeed(coll(&format!("perf {options} --backend tcp --format csv"))).stdout;
    let cell = csv.lines().nth(1).unwrap().rsplit(',').nth(1).unwrap();
    assert!(cell.split(' ').any(|count| count == "messages_sent=1.0"), "{csv}");
}

#[test]
fn every_row_has_the_same_fields_whatever_was_asked_for() {
    for asked in ["barrier", "get bcast", "bcast --counters --backend tcp", "scan --mode overlap"] {
        let options = format!("{asked} -n 2 --sizes 8 --calls 1");
        for result in results(&options) {
            let names: Vec<_> = result.as_object().unwrap().keys().cloned().collect();
            assert_eq!(names.join(","), CSV_HEADER, "{asked}");
            assert_eq!(result["counters"].is_null(), !asked.contains("--counters"));
        }
        let csv = succeed(coll(&format!("perf {options} --format csv"))).stdout;
        assert_eq!(csv.lines().next(), Some(CSV_HEADER));
        assert!(csv.lines().all(|line| line.split(',').count() == CSV_HEADER.split(',').count()));
    }
}

#[test]
fn names_are_read_as_people_type_them() {
    let options = "All_Reduce --type BF16 --op MaxLocation --algorithm FLAT --backend SM";
    let rows = results(&format!("{options} --sizes 8 --calls 1"));
    let shown = ["collective", "type", "op", "algorithm", "backend"].map(|name| &rows[0][name]);
    assert_eq!(shown, ["allreduce", "bf16", "max-location", "flat", "sm"]);
}

#[test]
fn each_thread_has_a_result_of_its_own() {
    let results = results("allreduce alltoallv -n 2 --threads 3 --sizes 100K --calls 2");
    assert_eq!(column(&results, "thread"), json!([0, 1, 2, 0, 1, 2]));
    let table = succeed(coll("perf bcast --threads 2 --sizes 8 --calls 1")).stdout;
    assert!(table.starts_with("1 rank of 2 threads,") && table.contains(" thread "), "{table}");
}

#[test]
fn ranks_that_differ_in_their_threads_are_refused() {
    let differ = r#"exec "$COLL" perf barrier --threads $((COLL_RANK + 1))"#;
    assert_fails(script("-n 2", differ), 2, &["rank 0 has --threads 1, but another has 2"]);
}

#[test]
fn json_holds_consistent_figures_for_sizes_rounded_up_to_elements() {
    let results = results("allgather -n 3 --sizes 1..20,64k --type f64 --backend sm");
    assert_eq!(column(&results, "bytes"), json!([8, 16, 24, 65536]));
    for result in results {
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
    assert!(
        barrier.starts_with("barrier,sm,2,,,0,") && barrier.ends_with(",blocking,0,,,,,host"),
        "{barrier}"
    );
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
    let disagree = |threads| {
        let line = format!(
            r#"[ $COLL_RANK = 0 ] && type=i32 || type=f32
            exec "$COLL" perf bcast --sizes 4K --calls 1 --type $type --threads {threads}"#
        );
        script("-n 3", &line)
    };
    let phrases = ["coll: wrong result", "bcast of 4 KiB", "rank 1 has", "at index 0 "];
    assert_fails(disagree(1), 1, &phrases);
    assert_fails(disagree(2), 1, &["thread 0: wrong result", "thread 1: wrong result"]);
}

#[test]
fn bad_arguments_and_settings_are_reported_once_with_the_valid_values() {
    assert_fails(coll("perf -n 4 gossip"), 2, &["alltoallv"]);
    assert_fails(coll("perf -n 4 --type f7"), 2, &["bf16"]);
    assert_fails(coll("perf -n 4 --op mean"), 2, &["product"]);
    assert_fails(coll("perf -n 4 --type bool"), 2, &["for bool are and, or, xor\n"]);
    assert_fails(coll("perf -n 4 --algorithm guess"), 2, &["bruck"]);
    assert_fails(coll("perf -n 4 bcast scan --algorithm tree"), 2, &["scan", "doubling, chain"]);
    assert_fails(coll("perf -n 4 --mode lazy"), 2, &["nonblocking"]);
    assert_fails(coll("perf -n 4 --threads 0"), 2, &["from 1 to 1024"]);
    assert_fails(coll("perf -n 4 --calls 0"), 2, &["from 1 to"]);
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
    assert_fails(coll("perf alltoall -n 4 --threads 2 --sizes 2048G"), 2, &phrases);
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

#[test]
fn sendrecv_is_a_checked_ping_pong_between_the_first_two_ranks() {
    for job in ["-n 2", "-n 3 --backend tcp --counters"] {
        let results = results(&format!("Send-Recv barrier {job} --sizes 0,8,300K --calls 2"));
        assert_eq!(
            column(&results, "collective"),
            json!(["sendrecv", "sendrecv", "sendrecv", "barrier"])
        );
        assert_eq!(column(&results, "bytes"), json!([0, 8, 307_200, 0]));
        assert!(results[1]["algorithm"].is_null() && results[1]["median_us"].as_f64() > Some(0.0));
    }
    assert_fails(coll("perf sendrecv"), 2, &["needs two ranks"]);
    assert_fails(coll("perf sendrecv -n 2 --mode overlap"), 2, &["does not apply to sendrecv"]);
}

#[test]
fn get_and_put_are_checked_and_set_beside_memcpy_where_that_reaches() {
    for (job, reaches) in [("-n 2", cfg!(target_os = "linux")), ("-n 3 --backend tcp", false)] {
        let results = results(&format!("get PUT {job} --sizes 0,300K --calls 2"));
        assert_eq!(column(&results, "collective"), json!(["get", "get", "put", "put"]));
        assert_eq!(results[3]["memcpy_us"].as_f64() > Some(0.0), reaches);
    }
    assert_fails(coll("perf get"), 2, &["get needs two ranks"]);
    assert_fails(coll("perf put -n 2 --allocate"), 2, &["--allocate does not apply to put"]);
}

#[test]
fn collectives_run_on_the_librarys_buffers() {
    let results = results("bcast alltoallv -n 2 --allocate --sizes 0,300K --calls 2");
    assert_eq!(column(&results, "bytes"), json!([0, 307_200, 0, 307_200]));
}

#[test]
fn device_memory_is_refused_where_it_cannot_work() {
    assert_fails(coll("perf put -n 2 --memory cuda"), 2, &["--memory cuda does not apply to put"]);
    assert_fails(coll("perf --memory CUDA --allocate"), 2, &["does not go with --allocate"]);
    let mut hidden = coll("perf -n 2 --memory cuda");
    hidden.env("CUDA_VISIBLE_DEVICES", "");
    assert_fails(hidden, 2, &["--memory cuda does not work here: "]);
}
