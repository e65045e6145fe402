//! `coll::init` under each launcher. The ranks are this program, running only [`rank`].

mod choice;
mod hand;
mod late;
mod pmi;
mod pmix;
mod ports;
mod real;
mod torch;

use std::io::{self, Write};
use std::process::{self, Child, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

const ARGUMENTS: [&str; 4] = ["--exact", "rank", "--ignored", "--nocapture"];
const PREFIX: &str = "outcome: ";
/// How many contexts a rank makes, one after another. The default is one.
const CONTEXTS: &str = "TEST_CONTEXTS";

/// Prints its place and the sum of all ranks' numbers, or the error that it met.
#[test]
#[ignore = "the other tests start it"]
fn rank() {
    thread::spawn(|| {
        thread::sleep(Duration::from_secs(120));
        report("hangs", 2);
    });
    let take_part = || {
        let mut team = coll::init()?;
        let mut sum = [team.rank()];
        team.allreduce(&mut sum, coll::Sum)?;
        let outcome = format!("{} of {}, sum {}", team.rank(), team.size(), sum[0]);
        team.close().map(|()| outcome)
    };
    let contexts = env::var(CONTEXTS).map_or(1, |count| count.parse().unwrap());
    match (0..contexts).try_fold("no context".into(), |_, _| take_part()) {
        Ok(outcome) => report(&outcome, 0),
        Err(error) => report(&format!("{error:?}"), 1),
    }
}

fn report(outcome: &str, status: i32) -> ! {
    io::stdout().write_all(format!("\n{PREFIX}{outcome}\n").as_bytes()).unwrap();
    process::exit(status)
}

/// Starts a rank whose whole environment is `variables`, which are words like `NAME=value`.
fn command(variables: &str) -> Command {
    wrapped(variables, &[])
}

/// Likewise, with the words of `wrapper` before the rank's own command.
fn wrapped(variables: &str, wrapper: &[&str]) -> Command {
    let program = env::current_exe().unwrap();
    let words = [wrapper, &[program.to_str().unwrap()], &ARGUMENTS].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).env_clear().stdin(Stdio::null()).stdout(Stdio::piped());
    command.envs(variables.split_whitespace().map(|word| word.split_once('=').unwrap()));
    command
}

fn start(variables: &str) -> Child {
    command(variables).spawn().unwrap()
}

fn outcomes_in(output: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(output);
    text.lines().filter_map(|line| Some(line.strip_prefix(PREFIX)?.to_owned())).collect()
}

fn outcome(rank: Child) -> String {
    outcomes_in(&rank.wait_with_output().unwrap().stdout).concat()
}

fn success(rank: usize, size: usize) -> String {
    format!("{rank} of {size}, sum {}", (0..size).sum::<usize>())
}

/// `ranks` are all of one job's, in order.
#[track_caller]
fn assert_succeed(ranks: impl IntoIterator<Item = Child>) {
    let ranks: Vec<_> = ranks.into_iter().collect();
    let expected: Vec<_> = (0..ranks.len()).map(|rank| success(rank, ranks.len())).collect();
    assert_eq!(ranks.into_iter().map(outcome).collect::<Vec<_>>(), expected);
}

#[track_caller]
fn assert_refused(ranks: impl IntoIterator<Item = Child>, words: &[&str]) {
    let ranks: Vec<_> = ranks.into_iter().collect();
    for outcome in ranks.into_iter().map(outcome).collect::<Vec<_>>() {
        for word in words.iter().chain(&["(Startup)"]) {
            assert!(outcome.contains(word), "{word:?} is not in: {outcome}");
        }
    }
}
