//! `coll run` with a launcher for each of several nodes, all on loopback; and its time limit.

mod common;

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread;

use common::{Ended, Turns, assert_fails, coll, finish, script, succeed};

/// Linux has an address of loopback for each test, with a port that is never handed out unasked.
fn root() -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    if cfg!(not(target_os = "linux")) {
        return TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    }
    let [_, _, high, low] = std::process::id().to_be_bytes();
    format!("127.{}.{low}.{}:27311", high % 127 + 128, NEXT.fetch_add(1, Relaxed))
}

/// Runs a launcher for each node, which `make` makes from the options that place it.
fn job(ranks: &[usize], make: impl Fn(usize, &str) -> Command) -> Vec<Ended> {
    let (root, nodes) = (root(), ranks.len());
    let launchers = ranks.iter().enumerate().map(|(node, ranks)| {
        let options = format!("-n {ranks} --nodes {nodes} --node-rank {node} --root {root}");
        let mut command = make(node, &options);
        command.env("COLL_START_TIMEOUT", "2m");
        thread::spawn(|| finish(command))
    });
    Vec::from_iter(launchers).into_iter().map(|launcher| launcher.join().unwrap()).collect()
}

#[track_caller]
fn assert_all_say(ended: &[Ended], status: i32, words: &str) {
    let last = |ended: &Ended| ended.stderr.lines().last().unwrap_or_default().to_owned();
    for each in ended {
        assert_eq!((each.status, last(each)), (status, last(&ended[0])), "{ended:?}");
        assert!(last(each).contains(words), "{ended:?}");
    }
}

#[test]
fn nodes_with_different_numbers_of_ranks_make_one_job() {
    let body =
        r#"echo "$COLL_RANK of $COLL_SIZE"; exec "$COLL" perf allreduce --sizes 8 --calls 2"#;
    let ended = job(&[1, 3, 2], |_, options| script(&format!("{options} --label"), body));
    assert_all_say(&ended, 0, "");
    assert!(ended[0].stdout.contains("[0] 6 ranks") && ended[0].stdout.contains("and is right"));
    assert_eq!(ended[1].sorted_lines(), ["[1] 1 of 6", "[2] 2 of 6", "[3] 3 of 6"]);
    assert_eq!(ended[2].sorted_lines(), ["[4] 4 of 6", "[5] 5 of 6"]);
}

#[test]
fn a_failure_on_any_node_ends_all_with_one_verdict() {
    for failing in [0, 3] {
        let body =
            format!(r#"[ "$COLL_RANK" != {failing} ] || exit 7; trap '' TERM; exec sleep 300"#);
        let ended = job(&[2, 2, 1], |_, options| script(options, &body));
        let words = format!(
            "rank {failing} exited with status 7; ended 4 other ranks [rank {failing}: host "
        );
        assert_all_say(&ended, 7, &words);
    }
}

#[test]
fn blame_is_followed_to_a_rank_on_another_node() {
    // Rank 2's program is killed, but its wrapper exits only after the ranks that blame it.
    let (turns, perf) = (Turns::new(), r#""$COLL" perf --sizes 8..64K"#);
    let body = format!(
        r#"case $COLL_RANK in
        0) {perf} | {{ read -r _; say running; cat; }}; say 0; exit 1 ;;
        1) {perf}; say 1; exit 1 ;;
        2) {perf} & await running; kill -9 $!; await 0; await 1; exit 5 ;;
        esac"#
    );
    let ended = job(&[1, 1, 1], |_, options| turns.script(options, &body));
    assert_all_say(&ended, 5, "rank 2 exited with status 5; ");
}

#[test]
fn with_keep_going_the_other_nodes_finish() {
    let body = r#"[ "$COLL_RANK" != 1 ] || exit 3; sleep 1.5; echo done"#;
    let ended = job(&[1, 1, 1], |_, options| script(&format!("{options} -k"), body));
    assert_all_say(&ended, 3, "rank 1 exited with status 3 [");
    assert_eq!([&ended[0].stdout, &ended[2].stdout], ["done\n"; 2]);
}

#[test]
fn a_program_that_is_missing_on_one_node_ends_the_job() {
    for lacking in [0, 1] {
        let program = |node| if node == lacking { "./missing" } else { "sleep 300" };
        let ended = job(&[1, 1], |node, options| coll(&format!("run {options} {}", program(node))));
        assert_all_say(&ended, 127, &format!("no such file [node {lacking}: host "));
    }
}

#[test]
fn a_launcher_that_is_killed_ends_the_job() {
    for killed in [0, 1] {
        let turns = Turns::new();
        let body = format!(
            r#"say $COLL_RANK; await 0; await 1; [ $COLL_RANK != {killed} ] || kill -9 $PPID; exec sleep 300"#
        );
        // The shell turns the signal into a status.
        let ended = job(&[1, 1], |_, options| {
            let launcher = turns.script(options, &body);
            let mut command = common::shell(r#""$0" "$@"; exit $?"#);
            command
                .arg(launcher.get_program())
                .args(launcher.get_args())
                .env("TURNS", turns.path(""));
            command
        });
        let words = format!("lost the launcher of node {killed}");
        assert_all_say(&ended[1 - killed..][..1], 1, &words);
    }
}

#[test]
fn a_launcher_whose_own_ranks_have_ended_tells_the_others_which_signal_ended_it() {
    for signalled in [0, 1] {
        // The child outlives its rank, and signals once the launcher has collected that.
        let body = format!(
            r#"[ $COLL_RANK = {signalled} ] || exec sleep 300
            {{ while kill -0 $$; do sleep 0.02; done; kill -TERM $PPID; }} >/dev/null 2>&1 &"#
        );
        let ended = job(&[1, 1], |_, options| script(options, &body));
        assert_eq!((ended[signalled].status, ended[signalled].stderr.as_str()), (143, ""));
        assert_all_say(&ended[1 - signalled..][..1], 143, ") was ended by SIGTERM");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_node_that_cannot_write_its_output_says_so_before_the_verdict() {
    let ended = job(&[1, 1], |node, options| {
        let (program, file) = [("sleep 300", "/dev/null"), ("yes", "/dev/full")][node];
        common::shell(&format!(r#""$COLL" run {options} {program} >{file}"#))
    });
    assert_all_say(&ended, 141, "rank 1 was killed by SIGPIPE");
    assert!(ended[1].stderr.contains("cannot write the output: No space"), "{ended:?}");
}

#[test]
fn a_node_that_never_comes_is_named() {
    let mut command = coll(&format!("run -n 1 --nodes 3 --node-rank 0 --root {} true", root()));
    command.env("COLL_START_TIMEOUT", "100ms");
    assert_fails(command, 1, &["nodes 1-2 did not arrive"]);
}

#[test]
fn node_0_tells_of_a_fault_even_after_it_has_said_that_it_waits() {
    let root = root();
    let node = |nodes, node| {
        script(&format!("-n 1 --nodes {nodes} --node-rank {node} --root {root}"), "true")
    };
    let mut first = node(3, 0);
    first.env("COLL_WARN_AFTER", "50ms").env("COLL_START_TIMEOUT", "1m").stderr(Stdio::piped());
    let mut first = first.spawn().unwrap();
    let mut lines = BufReader::new(first.stderr.take().unwrap()).lines().map(Result::unwrap);
    let waiting = lines.next().unwrap();
    let refused = finish(node(2, 1));
    let fault = lines.next().unwrap();
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(waiting.contains("has waited") && refused.status != 0, "{waiting} {refused:?}");
    assert!(fault.contains("stays to tell latecomers why"), "{fault}");
}

#[test]
fn bad_places_are_refused_at_once() {
    let refused =
        |options: &str, words| assert_fails(coll(&format!("run -n 1 {options} true")), 2, &[words]);
    refused("--nodes 2 --node-rank 2 --root localhost:7000", "must be below 2");
    refused("--nodes 2 --node-rank 0 --root localhost", "a host and a port");
    refused("--nodes 2 --node-rank 0", "were not provided");
    refused("--time-limit 10", "is not a time");
    succeed(coll("run --nodes 1 --node-rank 0 --root localhost:7000 -np 2 true"));
}

#[test]
fn a_time_limit_ends_even_ranks_that_ignore_it() {
    let body = "trap '' TERM; exec sleep 300";
    assert_fails(script("-n 2 --time-limit 200MS", body), 124, &["time limit of 200ms"]);
    for limit in ["1h", "0", "never"] {
        succeed(script(&format!("-n 2 --time-limit {limit}"), "true"));
    }
    let limit = |node| if node == 1 { "--time-limit 200ms" } else { "" };
    let ended = job(&[1, 1], |node, options| script(&format!("{options} {}", limit(node)), body));
    assert_all_say(&ended, 124, "time limit of 200ms, given on node 1 (host ");
}

#[test]
fn a_time_limit_holds_while_the_launcher_of_node_0_is_stopped() {
    let options = format!("-n 1 --nodes 2 --root {} --node-rank", root());
    let mut leader = coll(&format!("run {options} 0 sleep 300"));
    let mut leader = leader.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let stop = format!("kill -STOP {}; exec sleep 300", leader.id());
    let ended = finish(script(&format!("{options} 1 --time-limit 500ms"), &stop));
    succeed(common::shell(&format!("kill -CONT {}", leader.id())));
    assert!(!leader.wait().unwrap().success());
    assert_all_say(&[ended], 124, "time limit of 500ms");
}
