//! Messages from and into device memory, on the simulator and on a model whose clock the test moves.

use std::ptr::NonNull;

use coll_core::device::{Device, Stage};
use coll_core::{Checks, ErrorKind, Layout, Message, Pattern, Progress, RequestKey, Result};
use coll_core::{Status, TeamKey, Tuning};
use coll_cuda::model::{Clock, Fault};
use coll_tests::sim::{Conditions, Sim, SimEngine, Team, Wire, fine_tuning, meagre_tuning};

use crate::card::Card;
use crate::pattern;

const CLOCK: Clock = Clock { overhead: 2000, kibibyte: 50 };
const UNTOUCHED: u8 = 0xEE;
const ANY: Pattern = Pattern { from: None, tag: None };

/// No message of up to this many bytes waits for its receive, if its rank has credits for it.
const EAGER: usize = 32;
/// More chunks than a channel has stages for.
const LONG: usize = 20 * EAGER + 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Host,
    Device,
}
use Kind::{Device as OnDevice, Host as OnHost};

/// The sender's and the receiver's.
const KINDS: [[Kind; 2]; 3] = [[OnDevice, OnDevice], [OnDevice, OnHost], [OnHost, OnDevice]];

struct Buffer {
    start: *mut u8,
    layout: Layout,
    /// Empty for a device's memory.
    on_host: Vec<u8>,
    /// What it is to hold once its request has succeeded.
    expected: Vec<u8>,
}

impl Buffer {
    fn message(&self, peer: usize, tag: u32) -> Message<'_> {
        Message { peer, tag, buffer: self.start, layout: &self.layout }
    }
}

struct Transfer {
    rank: usize,
    /// They are freed as soon as it has ended.
    buffers: Vec<Buffer>,
    status: Box<Status>,
    request: Option<RequestKey>,
    outcome: Option<Result<()>>,
}

/// Two ranks that share a card. Its methods give each transfer's number.
struct Job {
    // The engines come first, so that they are dropped before the memory that they use.
    sim: Sim,
    team: Team,
    transfers: Vec<Transfer>,
    card: Card,
    /// How often the model had been waited for before the job, and by the test itself.
    own_waits: usize,
}

// SAFETY, for every call into an engine: a transfer keeps its buffers and its status, and leaves them
// alone until it has ended.
#[expect(clippy::undocumented_unsafe_blocks, reason = "one comment covers them all")]
impl Job {
    /// Pieces for `room` bytes, which hold the first `len` of a pattern from the start if `is_full`,
    /// and otherwise in the end.
    fn buffer(&mut self, kind: Kind, [len, room, seed]: [usize; 3], is_full: bool) -> Buffer {
        let layout = match (seed + usize::from(is_full)) % 2 {
            0 => Layout::contiguous(3..3 + room),
            _ => Layout::listed((0..room).step_by(7).map(|at| (2 * at, 7.min(room - at)))).unwrap(),
        };
        let mut on_host = vec![UNTOUCHED; layout.extent() + 1];
        let mut expected = on_host.clone();
        layout.walk(0).flatten().zip(pattern(seed, len)).for_each(|(at, it)| expected[at] = it);
        if is_full {
            on_host.clone_from(&expected);
        }
        let start = match kind {
            OnHost => on_host.as_mut_ptr(),
            OnDevice => self.by_hand(|card| card.upload(&std::mem::take(&mut on_host))),
        };
        let device = (kind == OnDevice).then_some(self.card.gpu as _);
        Buffer { start, layout: layout.in_bytes(1).unwrap().on(device), on_host, expected }
    }

    fn source(&mut self, kind: Kind, len: usize, seed: usize) -> Buffer {
        self.buffer(kind, [len, len, seed], true)
    }

    fn sink(&mut self, kind: Kind, len: usize, seed: usize) -> Buffer {
        self.buffer(kind, [len, len + 9, seed], false)
    }

    fn by_hand<T>(&mut self, work: impl FnOnce(Card) -> T) -> T {
        let before = self.card.model.counters().waits;
        let result = work(self.card);
        self.own_waits += self.card.model.counters().waits - before;
        result
    }

    fn start(
        &mut self,
        rank: usize,
        buffers: Vec<Buffer>,
        call: impl FnOnce(
            &mut SimEngine<Wire>,
            TeamKey,
            &[Buffer],
            &mut Status,
        ) -> Result<Option<RequestKey>>,
    ) -> usize {
        let (team, mut status) = (self.sim.make_team(rank, self.team), Box::<Status>::default());
        let started = self.sim.with_engine(rank, |it| call(it, team, &buffers, &mut status));
        let (nth, request) = (self.transfers.len(), started.clone().ok().flatten());
        self.transfers.push(Transfer { rank, buffers, status, request, outcome: None });
        if request.is_none() {
            self.end(nth, started.map(drop));
        }
        nth
    }

    fn send(&mut self, [rank, to]: [usize; 2], tag: u32, buffer: Buffer) -> usize {
        self.start(rank, vec![buffer], |engine, team, buffers, _| unsafe {
            let (buffer @ Buffer { layout, .. }, len) = (&buffers[0], buffers[0].layout.total());
            match layout.piece_count() == 1 && !buffer.on_host.is_empty() {
                true => {
                    let data = buffer.start.add(layout.extent() - len);
                    engine.send_bytes(team, (to, tag), (data, len))
                }
                false => engine.send(team, &buffer.message(to, tag)),
            }
        })
    }

    fn receive(&mut self, rank: usize, pattern: Pattern, buffer: Buffer) -> usize {
        self.start(rank, vec![buffer], |engine, team, buffers, status| unsafe {
            let room = (buffers[0].start, buffers[0].layout.clone());
            engine.receive_pieces(team, pattern, room, NonNull::from(status))
        })
    }

    fn send_receive(&mut self, [rank, peer]: [usize; 2], buffers: [Buffer; 2]) -> usize {
        self.start(rank, buffers.into(), |engine, team, buffers, status| unsafe {
            let [sent, received] = [0, 1].map(|nth| buffers[nth].message(peer, 0));
            let length = Some(NonNull::from(&mut status.bytes));
            engine.send_receive(team, [&sent, &received], length, || false)
        })
    }

    /// Starts a message's receive, and then its send. Gives them in the other order.
    fn pass(&mut self, [from, to]: [usize; 2], kinds: [Kind; 2], len: usize) -> [usize; 2] {
        let seed = self.transfers.len() / 2;
        let (source, sink) = (self.source(kinds[0], len, seed), self.sink(kinds[1], len, seed));
        let receive = self.receive(to, Pattern { from: Some(from), tag: None }, sink);
        [self.send([from, to], 0, source), receive]
    }

    fn end(&mut self, nth: usize, outcome: Result<()>) {
        for mut buffer in std::mem::take(&mut self.transfers[nth].buffers) {
            if buffer.on_host.is_empty() {
                buffer.on_host.resize(buffer.expected.len(), 0);
                if outcome.is_ok() {
                    self.by_hand(|card| card.download(buffer.start, &mut buffer.on_host));
                }
                self.card.free(buffer.start);
            }
            assert!(outcome.is_err() || buffer.on_host == buffer.expected, "{nth} is wrong");
            // Whoever still reads them gets something else.
            buffer.on_host.fill(0);
        }
        self.transfers[nth].outcome = Some(outcome);
    }

    fn collect(&mut self) {
        for nth in 0..self.transfers.len() {
            if let Transfer { rank, request: Some(request), outcome: None, .. } =
                self.transfers[nth]
                && self.sim.is_available(rank)
                && let status = self.sim.engine(rank).status(request)
                && status != Ok(Progress::Started)
            {
                self.end(nth, status.map(drop));
                self.sim.with_engine(rank, |engine| engine.release(request));
            }
        }
    }

    /// Does all that can be done while the device stands still.
    fn settle(&mut self) {
        self.sim.settle();
        self.collect();
    }

    /// Lets the device get on a little, amid other things.
    fn tick(&mut self) {
        for _ in 0..4 {
            self.card.model.set_time(self.card.model.time() + CLOCK.overhead / 2);
            self.sim.stir();
            self.collect();
        }
        self.settle();
    }

    /// Time passes only while an engine says that it must look again, as for ranks that sleep.
    fn run(&mut self) {
        self.settle();
        while (0..2).any(|it| self.sim.is_available(it) && self.sim.engine(it).is_holding_back()) {
            self.tick();
        }
    }

    /// Every transfer must succeed, and leave nothing behind.
    fn finish(&mut self) {
        self.run();
        self.transfers.iter().for_each(|it| assert_eq!(it.outcome, Some(Ok(()))));
        self.sim.finish();
    }

    fn engine_waits(&self) -> usize {
        self.card.model.counters().waits - self.own_waits
    }

    fn has_ended(&self, transfer: usize) -> bool {
        self.transfers[transfer].outcome.is_some()
    }

    #[track_caller]
    fn failure(&self, transfer: usize, kind: ErrorKind) -> String {
        match &self.transfers[transfer].outcome {
            Some(Err(error)) if error.kind() == kind => error.to_string(),
            other => panic!("transfer {transfer} got {other:?}, and no {kind:?}"),
        }
    }
}

/// Takes all the pinned memory that is free.
fn exhaust(card: Card) -> Vec<Box<dyn Stage>> {
    let take = |bytes| std::iter::from_fn(move || card.gpu.stage(bytes, false).unwrap());
    take(1 << 20).chain(take(1)).collect()
}

/// Runs a scenario on each kind of wire. All pinned memory must be back after each job.
fn each_job(card: Card, tunings: &[Tuning], scenario: impl Fn(&mut Job)) {
    let free = exhaust(card).len();
    for (&tuning, (seed, conditions)) in
        tunings.iter().flat_map(|it| (0..).zip(Conditions::ALL).map(move |wire| (it, wire)))
    {
        println!("depth {}, {conditions:?}", tuning.depth);
        let (sim, own_waits) = (Sim::new(2, tuning, conditions, seed), card.model.counters().waits);
        let mut job = Job { sim, team: Team::WORLD, transfers: Vec::new(), card, own_waits };
        scenario(&mut job);
        assert_eq!(exhaust(card).len(), free);
    }
}

/// Both send at most [`EAGER`] bytes in one piece. With the second, no message is eager.
fn tunings() -> [Tuning; 2] {
    [fine_tuning(4000), meagre_tuning()]
}

/// From rank 0 to the other and to itself, between each two kinds of memory.
fn routes() -> impl Iterator<Item = ([usize; 2], [Kind; 2])> {
    [[0, 1], [0, 0]].into_iter().flat_map(|ranks| KINDS.map(|kinds| (ranks, kinds)))
}

fn pass_every_kind_of_message(job: &mut Job) {
    for ((ranks, kinds), len) in routes().flat_map(|it| [0, 1, EAGER, LONG].map(|len| (it, len))) {
        job.pass(ranks, kinds, len);
        job.run();
        for is_receive_late in [false, true] {
            let seed = usize::from(is_receive_late);
            let (source, sink) = (job.source(kinds[0], len, seed), job.sink(kinds[1], len, seed));
            job.send(ranks, 7, source);
            if is_receive_late {
                job.run();
            }
            let receive = job.receive(ranks[1], ANY, sink);
            job.run();
            let Status { from, tag, bytes, .. } = *job.transfers[receive].status;
            assert_eq!((from, tag, bytes), (0, 7, len));
        }
    }
    job.finish();
}

#[test]
fn early_and_late_messages_of_any_length_arrive_and_no_engine_waits_for_the_device() {
    each_job(Card::new(CLOCK), &tunings(), |job| {
        pass_every_kind_of_message(job);
        assert_eq!(job.engine_waits(), 0);
    });
}

#[test]
fn messages_arrive_while_others_hold_all_pinned_memory_or_nearly_all() {
    let card = Card::new(CLOCK);
    let (last, _held) = (card.gpu.stage(1, false).unwrap(), exhaust(card));
    each_job(card, &tunings()[..1], pass_every_kind_of_message);
    drop(last);
    each_job(card, &tunings()[..1], pass_every_kind_of_message);
}

#[test]
fn send_receive_exchanges_with_another_rank_and_with_oneself() {
    each_job(Card::new(CLOCK), &tunings(), |job| {
        for (kinds, len) in KINDS.into_iter().flat_map(|it| [(it, 5), (it, LONG)]) {
            for [rank, peer] in [[0, 1], [1, 0], [1, 1]] {
                let buffers = [job.source(kinds[0], len, rank), job.sink(kinds[1], len, peer)];
                job.send_receive([rank, peer], buffers);
            }
        }
        job.finish();
        assert_eq!(job.engine_waits(), 0);
    });
}

#[test]
fn a_short_send_needs_no_receive_and_no_later_message_overtakes_it_while_it_is_loaded() {
    each_job(Card::new(CLOCK), &tunings()[..1], |job| {
        let messages = [(OnDevice, 9), (OnHost, 8), (OnDevice, LONG), (OnHost, 6), (OnDevice, 5)];
        for (to, is_receive_late) in [(1, false), (1, true), (0, false), (0, true)] {
            let sends = Vec::from_iter(messages.iter().enumerate().map(|(seed, &(kind, len))| {
                let source = job.source(kind, len, seed);
                job.send([0, to], 0, source)
            }));
            job.settle();
            assert!(!job.has_ended(sends[0]) && job.sim.engine(0).is_holding_back());
            if is_receive_late {
                job.run();
                let has_ended = sends.iter().map(|&send| job.has_ended(send));
                assert_eq!(Vec::from_iter(has_ended), [true, true, false, true, true]);
            }
            for (seed, &(_, len)) in messages.iter().enumerate() {
                let sink = job.sink(OnHost, len, seed);
                job.receive(to, ANY, sink);
            }
            job.finish();
        }
    });
}

#[test]
fn a_receive_that_is_being_stored_is_not_cancelled_and_outlasts_its_sender() {
    let card = Card::new(CLOCK);
    for (len, dies) in [(8, false), (8, true), (2 * EAGER, false), (2 * EAGER, true)] {
        each_job(card, &tunings()[..1], |job| {
            job.team = job.sim.define_team(Team::WORLD, &[0, 1]);
            let [send, receive] = job.pass([0, 1], [OnHost, OnDevice], len);
            job.settle();
            assert!(job.has_ended(send));
            if dies {
                job.sim.kill(0)
            } else {
                job.sim.drop_team(0, job.team)
            }
            job.settle();
            let request = job.transfers[receive].request.unwrap();
            assert!(!job.sim.engine(1).cancel_receive(request, true) && !job.has_ended(receive));
            job.run();
            assert_eq!(job.transfers[receive].outcome, Some(Ok(())));
        });
    }
}

#[test]
fn a_message_that_is_too_long_writes_nothing() {
    let card = Card::new(CLOCK);
    for (to, len) in [(0, 20), (1, 20), (0, LONG), (1, LONG)] {
        each_job(card, &tunings()[..1], |job| {
            let (source, sink) = (job.source(OnHost, len, 0), job.sink(OnDevice, 0, 0));
            let (before, receive) = (card.model.counters().copies, job.receive(to, ANY, sink));
            job.send([0, to], 0, source);
            job.run();
            job.failure(receive, ErrorKind::Mismatch);
            assert_eq!(card.model.counters().copies, before);
        });
    }
}

#[test]
fn a_copy_that_fails_at_any_step_aborts_the_team_and_delivers_nothing() {
    let card = Card::new(CLOCK);
    let steps = [(8, 0), (LONG, 0), (LONG, 3), (LONG, LONG / EAGER)];
    for (fault, (len, spared)) in
        [Fault::Refused, Fault::Late].into_iter().flat_map(|it| steps.map(|step| (it, step)))
    {
        for (to, side) in [(1, 0), (1, 1), (0, 0), (0, 1)] {
            each_job(card, &tunings()[..1], |job| {
                let buffers = [job.source(OnDevice, len, 0), job.sink(OnDevice, len, 0)];
                card.model.inject(buffers[side].start, fault, spared);
                let [source, sink] = buffers;
                let (send, receive) = (job.send([0, to], 0, source), job.receive(to, ANY, sink));
                job.run();
                let why = format!("rank {} cannot copy device memory", [0, to][side]);
                for transfer in [receive, send].into_iter().take(2 - side) {
                    let text = job.failure(transfer, ErrorKind::Aborted);
                    assert!(text.contains(&why) && text.contains("ILLEGAL_ADDRESS"), "{text}");
                }
                assert!(job.has_ended(send));
                job.sim.drain();
            });
        }
    }
}

/// Each buffer is freed as soon as its request has failed, which the model checks.
#[test]
fn an_abort_or_a_death_at_any_step_ends_a_message_only_once_the_device_has_let_go() {
    let card = Card::new(CLOCK);
    for (steps, victim) in [0, 1, 2, 4].into_iter().flat_map(|it| [(it, 0), (it, 1)]) {
        for (dies, is_tolerant) in [(false, false), (true, false), (true, true)] {
            each_job(card, &tunings()[..1], |job| {
                let survivor = 1 - victim;
                job.sim.engine(survivor).set_fault_tolerant(TeamKey::WORLD, is_tolerant);
                let long = job.pass([0, 1], [OnDevice; 2], LONG);
                job.pass([1, 0], [OnDevice; 2], 8);
                let [own, _] = job.pass([survivor; 2], [OnDevice; 2], LONG);
                job.settle();
                (0..steps).for_each(|_| job.tick());
                match dies {
                    true => job.sim.kill(victim),
                    false => job.sim.abort(victim, Team::WORLD, "it has had enough"),
                }
                job.collect();
                job.run();
                let kind = if dies { ErrorKind::RankGone } else { ErrorKind::Aborted };
                job.failure(long[survivor], kind);
                assert!(!is_tolerant || job.transfers[own].outcome == Some(Ok(())));
                for nth in 0..job.transfers.len() {
                    if dies && job.transfers[nth].rank == victim && !job.has_ended(nth) {
                        job.end(nth, Err(coll_core::Error::new(kind, "its engine has gone")));
                    }
                    assert!(job.has_ended(nth), "transfer {nth} hangs");
                }
                job.sim.drain();
            });
        }
    }
}
