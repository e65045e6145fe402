//! The verbs backend on a real device, with a thread for each rank. Without a device it fails.

use std::sync::{Barrier, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use coll_core::Collective::{self, Allreduce, Bcast};
use coll_core::{Call, Datatype, Engine, Link, Progress, Result, TeamKey, VectorLevel};
use coll_tests::reference::Case;
use coll_verbs::rdma::{self, Rdma};
use coll_verbs::{Counters, Options, Verbs};

/// A sleep lasts this long unless it is woken, so a lost wake-up fails the test.
const LIMIT: Duration = Duration::from_secs(60);

/// From whom, to whom and what. `None` ends the service thread.
type Mail = Option<(Link, Link, Vec<u8>)>;

struct Rank<'a> {
    rank: usize,
    engines: &'a [Mutex<Engine<Verbs<Rdma>>>],
    mail: &'a mpsc::Sender<Mail>,
    everyone: &'a Barrier,
}

impl Rank<'_> {
    fn with<T>(&self, act: impl FnOnce(&mut Engine<Verbs<Rdma>>) -> T) -> T {
        let engine = &mut *self.engines[self.rank].lock().unwrap();
        let result = act(engine);
        for (to, letter) in engine.backend().take_letters() {
            self.mail.send(Some((Link(self.rank as u32), to, letter))).unwrap();
        }
        result
    }

    fn wait<T>(&self, mut end: impl FnMut(&mut Engine<Verbs<Rdma>>) -> Option<T>) -> T {
        let (sleeper, start) = (self.with(|engine| engine.backend().sleeper()), Instant::now());
        loop {
            sleeper.arm();
            let (ended, is_idle) = self.with(|engine| {
                let before = engine.activity();
                engine.progress();
                (end(engine), engine.activity() == before)
            });
            assert!(start.elapsed() < LIMIT, "rank {} hangs", self.rank);
            match ended {
                Some(ended) => return ended,
                None if is_idle => sleeper.sleep(LIMIT),
                None => {}
            }
        }
    }

    fn call(&self, call: &Call) -> Result<()> {
        // SAFETY: the caller keeps the buffers, and this returns only once the call has ended.
        let started = self.with(|engine| unsafe { engine.submit(TeamKey::WORLD, call, || false) });
        let Some(request) = started? else { return Ok(()) };
        let ended = self
            .wait(|engine| Some(engine.status(request)).filter(|it| *it != Ok(Progress::Started)));
        self.with(|engine| engine.release(request));
        ended.map(drop)
    }

    fn run(&self, case: Case) {
        let mut buffers = case.exact(true).buffers(self.rank, self.engines.len());
        self.call(&buffers.call()).unwrap();
        buffers.check().unwrap();
    }

    fn counters(&self) -> Counters {
        self.with(|engine| engine.backend().counters())
    }
}

fn job(size: usize, options: &Options, body: impl Fn(&Rank) + Sync) {
    let engine = |rank| {
        let backend =
            rdma::open(Options { backends_in_process: size, ..options.clone() }, rank, size)
                .unwrap();
        Mutex::new(Engine::new(backend, rank, size, coll_verbs::tuning(), VectorLevel::best()))
    };
    let engines: Vec<_> = (0..size).map(engine).collect();
    let ((mail, inbox), everyone) = (mpsc::channel::<Mail>(), Barrier::new(size));
    let rank = |rank| Rank { rank, engines: &engines, mail: &mail, everyone: &everyone };
    let play = |nth| {
        let me = rank(nth);
        body(&me);
        me.with(|engine| engine.backend().solicit());
        me.wait(|engine| engine.backend().is_drained().then_some(()));
    };
    thread::scope(|scope| {
        scope.spawn(move || {
            for (from, to, letter) in inbox.iter().map_while(|mail| mail) {
                rank(to.index()).with(|engine| engine.backend().hear(from, &letter));
            }
        });
        let ranks: Vec<_> = (0..size).map(|nth| scope.spawn(move || play(nth))).collect();
        let ends: Vec<_> = ranks.into_iter().map(|rank| rank.join()).collect();
        mail.send(None).unwrap();
        assert!(ends.iter().all(Result::is_ok), "a rank has panicked");
    });
}

fn bytes(collective: Collective, count: usize) -> Case {
    Case::new(collective).elements(count, Datatype::U8).seed(count as u64)
}

fn bcast(buffer: &mut [u8]) -> Call {
    Call::new(Bcast).elements(buffer.len(), Datatype::U8).output(buffer.as_mut_ptr())
}

fn everything(me: &Rank, lens: &[usize]) {
    for &collective in Collective::ALL {
        for (nth, &len) in lens.iter().enumerate() {
            me.run(bytes(collective, len).root(nth % me.engines.len()).in_place(nth as u64));
        }
    }
}

#[test]
fn the_survey_agrees_with_the_kernel() {
    let survey = rdma::survey(&Options::default());
    println!("{survey}");
    assert!(coll_verbs::devices_in_sysfs().contains(&survey.choice.unwrap().device));
}

#[test]
fn every_collective_is_right() {
    for size in [2, 3, 5] {
        job(size, &Options::default(), |me| everything(me, &[1, 3000, 140_000]));
    }
}

#[test]
fn every_collective_is_right_with_one_entry_and_one_slot() {
    let (queue_depth, ring_bytes, rendezvous_bytes) = (1, 1024, 8000);
    let options = Options { queue_depth, ring_bytes, rendezvous_bytes, ..Options::default() };
    job(3, &options, |me| {
        everything(me, &[1, 3000, 9000]);
        let parks = || me.with(|engine| engine.counters().parks);
        let before = parks();
        (0..50).for_each(|_| me.run(bytes(Bcast, 8)));
        assert!(me.rank != 0 || parks() > before);
    });
}

#[test]
fn small_allreduces_are_one_request_each_seldom_signalled_and_carry_the_credits() {
    job(2, &Options::default(), |me| {
        (0..640).for_each(|_| me.run(bytes(Allreduce, 8)));
        let counters = me.counters();
        assert_eq!((counters.work_requests, counters.credit_messages), (640, 0));
        assert!(counters.signalled_completions <= 640 / 16, "{counters:?}");
    });
}

#[test]
fn the_cpu_copies_no_byte_of_a_large_bcast() {
    job(2, &Options::default(), |me| {
        me.run(bytes(Bcast, 4 << 20));
        assert_eq!(me.counters().bytes_copied, 0);
    });
}

#[test]
fn a_megabyte_through_the_ring_has_four_work_requests_for_a_doorbell() {
    job(2, &Options { rendezvous_bytes: usize::MAX, ..Options::default() }, |me| {
        me.run(bytes(Bcast, 1 << 20));
        let counters = me.counters();
        assert!(me.rank != 0 || counters.work_requests >= 4 * counters.doorbells, "{counters:?}");
    });
}

#[test]
fn the_librarys_buffers_need_no_registration() {
    job(2, &Options::default(), |me| {
        let mut buffer = me.with(|engine| engine.backend().allocate(1 << 20)).unwrap();
        buffer.fill(7 + me.rank as u8);
        me.call(&bcast(&mut buffer)).unwrap();
        assert!(buffer.iter().all(|&byte| byte == 7));
        assert_eq!((me.counters().registrations, me.counters().bytes_copied), (0, 0));
    });
}

#[test]
fn a_read_with_a_revoked_key_fails_and_names_the_status() {
    job(2, &Options::default(), |me| {
        me.run(Case::new(Collective::Barrier));
        let mut buffer = vec![1 - me.rank as u8; 50_000];
        if me.rank == 0 {
            // SAFETY: the abort below ends the call before the buffer goes.
            me.with(|engine| unsafe {
                engine.submit(TeamKey::WORLD, &bcast(&mut buffer), || false)
            })
            .unwrap();
            me.with(|engine| engine.backend().solicit());
            me.wait(|engine| engine.backend().is_drained().then_some(()));
        }
        me.everyone.wait();
        // The reader takes in the advert, and will not poll again before it reads.
        me.with(|engine| engine.progress());
        me.everyone.wait();
        if me.rank == 0 {
            me.with(|engine| engine.abort(TeamKey::WORLD, "enough"));
        }
        me.everyone.wait();
        if me.rank == 1 {
            let error = me.call(&bcast(&mut buffer)).unwrap_err().to_string();
            assert!(error.contains("rank 0") && error.contains("REM_ACCESS_ERR"), "{error}");
            assert!(buffer.iter().all(|&byte| byte == 0));
        }
    });
}
