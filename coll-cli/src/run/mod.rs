//! `coll run`: starts ranks on this host and sees them to their end.
//!
//! The main thread starts the ranks and then acts on [`Event`]s. Three more threads wait for
//! signals, serve the bootstrap and relay the output, so that a stalled reader delays no signal.
//! Another listens to each launcher on another node.

mod bind;
mod cause;
mod follow;
mod followers;
mod group;
mod lines;
mod nodes;
mod relay;
mod signals;
mod start;
mod supervise;
mod verdict;

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, io, thread};

use coll_boot::launch::{Job, NodeJob};

use self::followers::Followers;
use self::group::Group;
use self::nodes::{Heard, Nodes};
use self::relay::Relay;
pub(crate) use self::signals::is_ignored;
pub(crate) use self::start::cannot_run;
use self::verdict::Verdict;
use crate::failure::{FAILED, Failure, Result};

/// The status that `timeout` uses.
const TIMED_OUT: u8 = 124;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  coll run -n 4 ./solver input.dat             flags after the program are the program's
  coll run -n 2 --label printenv COLL_RANK     show which rank prints what
  COLL_BACKEND=tcp coll run -n 4 ./solver      ranks inherit the environment
  coll run -n 8 --nodes 2 --node-rank 0 --root node1:7000 ./solver
                                               on node1, and the same with --node-rank 1 on node2

Exit status:
  0         every rank succeeded
  a rank's  that of the rank which caused the failure, or 128 + the signal that killed it
  1         a process could not be started, a node was lost, or the output could not be written
  2         a bad argument, or too few file descriptors
  124       the job ran past its time limit
  126, 127  the program is not executable, or was not found")]
pub(crate) struct Options {
    /// How many ranks to start on this host; -np works too
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    #[arg(value_hint = clap::ValueHint::Other)]
    ranks: usize,
    /// Begin each line of output with its rank
    #[arg(short, long)]
    label: bool,
    /// Leave the ranks free to run on any core
    #[arg(long)]
    no_bind: bool,
    /// Say on standard error where each rank is bound
    #[arg(long)]
    report_bindings: bool,
    /// Let the other ranks run on when one fails
    #[arg(short, long)]
    keep_going: bool,
    /// End the job after this long, such as 90s, 10m or "1h 30m"
    #[arg(long, value_name = "TIME", value_parser = crate::times::parse_time_limit)]
    #[arg(value_hint = clap::ValueHint::Other)]
    time_limit: Option<Duration>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    nodes: nodes::Options,
}

pub(crate) fn parse_ranks(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().ok().filter(|&ranks| ranks > 0).ok_or("expected a whole number, 1 or more")
}

pub(crate) fn main(options: &Options) -> Result<()> {
    launch(&Launch {
        ranks: options.ranks,
        program: &options.command[0],
        arguments: &options.command[1..],
        bind: !options.no_bind,
        reports_bindings: options.report_bindings,
        output: if options.label { Output::Labelled } else { Output::Lines },
        keep_going: options.keep_going,
        explained: &[],
        time_limit: options.time_limit.filter(|limit| !limit.is_zero()),
        nodes: Some(&options.nodes),
    })
}

/// A job to start.
pub(crate) struct Launch<'a> {
    pub(crate) ranks: usize,
    pub(crate) program: &'a OsStr,
    pub(crate) arguments: &'a [OsString],
    pub(crate) bind: bool,
    pub(crate) reports_bindings: bool,
    pub(crate) output: Output,
    /// A rank that fails does not end the job.
    pub(crate) keep_going: bool,
    /// The statuses that this program exits with only once it has said why.
    pub(crate) explained: &'a [u8],
    pub(crate) time_limit: Option<Duration>,
    pub(crate) nodes: Option<&'a nodes::Options>,
}

/// What becomes of the ranks' standard output and error.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Output {
    /// The ranks write to the launcher's own, and so can tell if it is a terminal.
    Direct,
    /// The launcher passes it on in whole lines.
    Lines,
    /// As `Lines`, each with its rank in front.
    Labelled,
}

enum Event {
    /// Some ranks may have exited; of them, this process was the first.
    Child(u32),
    /// The launcher got a signal that is meant for the ranks.
    Signal(i32),
    /// The relay has passed on all that it will.
    Relayed(relay::Outcome),
    /// The launcher of this node has said something, or has gone.
    Node(usize, Heard),
    TimeIsUp(Failure),
}

/// Runs a job to its end. Must be called on the main thread, before any other is started.
pub(crate) fn launch(launch: &Launch<'_>) -> Result<()> {
    let job = Job::new(launch.ranks)?;
    start::provide_descriptors(launch, launch.nodes.map_or(0, nodes::Options::descriptors))?;
    let met = launch.nodes.map(|options| nodes::meet(options, launch.ranks)).transpose()?;
    let Some(mut nodes) = met.flatten() else {
        warn_of_an_unused_root();
        return run(launch, job, None);
    };
    let outcome = run(launch, job, Some(&mut nodes));
    nodes.tell(outcome.as_ref().err());
    outcome
}

/// `job` serves only a job on this host alone. On several, the ranks meet at the root.
fn run(launch: &Launch<'_>, mut job: Job, mut nodes: Option<&mut Nodes>) -> Result<()> {
    let cannot = |error: io::Error| Failure::new(FAILED, start::explain("the job", &error));
    let (first_rank, size) =
        nodes.as_ref().map_or((0, launch.ranks), |it| (it.first_rank, it.size));
    let part = nodes.as_ref().map(|nodes| NodeJob::new(&nodes.root, size)).transpose()?;
    // Without the log the job still runs, and its verdict goes by the order of the exits.
    let blame = part.as_ref().map_or_else(|| job.log_blame().ok(), NodeJob::blame_log);
    let signals = signals::catch().map_err(cannot)?;
    let mut group = Group::new().map_err(cannot)?;
    let mut relay = Relay::new(size, launch.output == Output::Labelled);
    let spawn = |rank, command: &mut _| match &part {
        Some(part) => part.spawn(rank, command),
        None => job.spawn(rank, command),
    };
    start::ranks(launch, (first_rank, spawn), &mut group, &mut relay).map_err(|mut failure| {
        if let Some(nodes) = &nodes {
            failure.message += &format!(" [node {}: host {}]", nodes.node, coll_boot::host_name());
        }
        failure
    })?;

    let (sender, events) = mpsc::channel();
    for peer in nodes.iter_mut().flat_map(|nodes| &mut nodes.peers) {
        let (node, heard, sender) = (peer.node, peer.messages(), sender.clone());
        let pass_on = move |message| drop(sender.send(Event::Node(node, message)));
        background(move || heard.for_each(pass_on)).map_err(cannot)?;
    }
    if let Some(limit) = launch.time_limit {
        let (sender, shown) = (sender.clone(), humantime::format_duration(limit));
        let place = nodes.as_ref().map_or(String::new(), |it| format!(", given on {}", it.name()));
        let failure =
            Failure::new(TIMED_OUT, format!("the job ran past its time limit of {shown}{place}"));
        background(move || {
            thread::sleep(limit);
            drop(sender.send(Event::TimeIsUp(failure)));
        })
        .map_err(cannot)?;
    }
    let (ranks_ended, ranks_running) = io::pipe().map_err(cannot)?;
    let relayed = sender.clone();
    background(move || job.serve()).map_err(cannot)?;
    background(move || signals::announce(signals, &sender)).map_err(cannot)?;
    background(move || drop(relayed.send(Event::Relayed(relay.run(&ranks_ended)))))
        .map_err(cannot)?;

    let followers = match nodes.as_deref() {
        Some(nodes) if nodes.node > 0 => {
            return follow::follow(
                group,
                (nodes, blame),
                launch.keep_going,
                &events,
                ranks_running,
            );
        }
        nodes => Followers::new(nodes.map_or(&[], |nodes| &nodes.peers)),
    };
    let mut verdict = Verdict::new(size, blame, launch.explained);
    verdict.locate(0..launch.ranks, &coll_boot::host_name(), &group.processes());
    supervise::supervise((group, followers), verdict, launch.keep_going, &events, ranks_running)
}

fn warn_of_an_unused_root() {
    let root = env::var_os("COLL_ROOT").unwrap_or_default();
    let root = root.to_string_lossy();
    if !root.trim().is_empty() {
        let warning = format!(
            "coll: COLL_ROOT={root} is ignored: the ranks that coll starts are a job of their own, \
             on this host; to span hosts, give --nodes, --node-rank and --root\n"
        );
        let _ = io::stderr().write_all(warning.as_bytes());
    }
}

/// These threads are never joined: a process that a rank left behind could keep them waiting.
fn background(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().spawn(work).map(drop).map_err(coll_sm::explain_thread)
}
