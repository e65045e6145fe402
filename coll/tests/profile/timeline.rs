//! What `COLL_TRACE` writes.

use std::collections::HashMap;

use coll::{ErrorKind, Operation};

use super::*;

#[test]
fn every_call_is_a_span_and_no_rank_leaves_a_barrier_before_another_host_has_come() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        env::set_current_dir("/").unwrap();
        barriers(&mut team, 20);
        team.set_name("\"</script>\\\u{7}é").unwrap();
        let start = |_| team.start(Operation::allreduce(vec![1_u8; 300_000], Sum)).unwrap();
        Vec::from_iter((0..4).map(start)).into_iter().for_each(|it| _ = it.wait().unwrap());
    });
    let folder = Folder::passes(4, command.env("COLL_SPLIT_HOSTS", "0,1,1,2"));
    let trace = folder.trace("trace.json");
    assert_eq!(folder.files(), ["err", "trace.json"]);
    assert_eq!(trace.0["otherData"]["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(trace.0["otherData"]["notes"], Value::Array(Vec::new()));
    assert_eq!([trace.counts("barrier"), trace.counts("allreduce")], [[20; 4], [4; 4]]);
    assert_eq!(trace.counts("fragment"), [0; 4]);
    let last = trace.named(3, "allreduce")[3];
    assert!(last["args"]["call"] == 24 && last["args"]["bytes"] == 300_000, "{last}");
    assert_eq!(trace.named(1, "thread_name")[0]["args"]["name"], r#"team "\"</script>\\\u{7}é""#);

    let error = trace.0["otherData"]["clock_error_us"].as_f64().unwrap();
    for nth in 0..20 {
        let spans = [0, 1, 2, 3].map(|rank| bounds(trace.named(rank, "barrier")[nth]));
        assert!(spans.iter().all(|a| spans.iter().all(|b| a.0 <= b.1 + error + 5.0)), "{spans:?}");
    }
    let mut ends = HashMap::new();
    for span in trace.events().filter(|it| it["ph"] == "X") {
        let (start, end) = bounds(span);
        assert!(ends.insert(&span["tid"], end).is_none_or(|end| end < start), "{span} overlaps");
    }
}

#[test]
fn fragments_and_stalls_lie_inside_their_call() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        let mut side = team.duplicate().unwrap();
        let mut data = vec![1_u8; 16 << 20];
        if team.rank() == 1 {
            side.fan_out(0).unwrap();
            return team.bcast(&mut data, 0).unwrap();
        }
        let request = team.start(Operation::bcast(data, 0)).unwrap();
        pause_until(|| team.counters().window_stalls > 0);
        side.fan_out(0).unwrap();
        request.wait().unwrap();
    });
    command.env("COLL_TRACE_FRAGMENTS", "1").env("COLL_FRAGMENT_SIZE", "64k");
    let trace = Folder::passes(2, command.env("COLL_BACKEND", "tcp")).trace("trace.json");
    assert_eq!(trace.counts("fragment"), [256; 2]);
    let (stalls, call) = (trace.named(0, "no receive credit"), trace.named(0, "bcast")[0]);
    assert!(stalls[0]["args"]["to"] == 1 && bounds(stalls[0]).1 > bounds(stalls[0]).0);
    for span in stalls.into_iter().chain(trace.named(0, "fragment")) {
        let (inner, outer) = (bounds(span), bounds(call));
        assert!(span["args"]["call"] == 1 && outer.0 <= inner.0 && inner.1 <= outer.1 + 0.01);
    }
}

#[test]
fn a_full_timeline_keeps_the_latest_calls_and_says_what_it_dropped() {
    let mut command = child(|| barriers(&mut coll::init().unwrap(), 1000));
    let folder = Folder::passes(2, command.env("COLL_TRACE_SIZE", "4000"));
    let trace = folder.trace("trace.json");
    let kept = trace.named(1, "barrier").into_iter().map(|it| it["args"]["call"].as_u64().unwrap());
    assert!(kept.eq(901..=1000));
    assert_eq!(trace.counts("dropped the earliest 900 calls"), [1, 1]);
    assert!(folder.err().contains("dropped the earliest 1800 calls; raise COLL_TRACE_SIZE"));
    line(&folder.table(), "barrier 0 B 2000 ");
}

#[test]
fn a_path_that_cannot_be_written_fails_the_start_and_a_failed_start_keeps_the_old_file() {
    let (folder, mut config) = (Folder::new(), Config::default());
    let path = |name| folder.0.join(name).into_os_string().into_string().unwrap();
    for (name, why) in
        [("no/trace.json", "No such file"), (".", "not a plain file"), ("new/", "not a plain")]
    {
        config.set("COLL_TRACE", &path(name)).unwrap();
        let words = ["COLL_TRACE: cannot write", why];
        assert_fails(config.join(0, 1, |_, _| Ok(())), ErrorKind::InvalidSetting, &words);
        assert_fails(watched(|| config.threads(3, |_| Ok(()))), ErrorKind::Startup, &words);
    }
    fs::write(path("old.json"), "mine").unwrap();
    config.set("COLL_TRACE", &path("old.json")).unwrap();
    assert!(config.join(0, 2, |_, _| Err(coll::Error::new(ErrorKind::Startup, "no"))).is_err());
    assert_eq!(fs::read_to_string(path("old.json")).unwrap(), "mine");
    assert_eq!(folder.files(), ["old.json"]);
}

#[test]
fn each_job_of_a_process_has_its_own_file() {
    let (folder, mut config) = (Folder::new(), Config::default());
    config.set("COLL_TRACE", folder.0.join("t.json").to_str().unwrap()).unwrap();
    for ranks in [3, 1, 2] {
        watched(|| config.threads(ranks, |mut team| team.barrier())).unwrap();
    }
    let counts =
        ["t.json", "t.2.json", "t.3.json"].map(|name| folder.trace(name).counts("barrier"));
    assert_eq!(counts, [3, 1, 2].map(|ranks| vec![1; ranks]));
}
