//! Makes small calls whose data have already arrived, for `.ci/instructions` to count the
//! instructions of. One thread plays all ranks, so no count depends on timing.
//!
//! It takes the name of a case, and prints how many calls it made after warming up.

mod common;

use std::hint::black_box;

use coll::raw::{Call, Collective, Datatype, Operator};
use coll::{Config, Max, Min, Operation, Parts, Result, Sum, Team};

/// Both are multiples of every case's period.
const WARM_UP: usize = 240;
const CALLS: usize = 2400;

/// What callgrind counts in.
#[inline(never)]
fn counted<T>(call: impl FnOnce() -> T) -> T {
    call()
}

/// Where callgrind forgets what it has counted so far.
#[inline(never)]
#[unsafe(no_mangle)]
fn warmed_up() {
    black_box(WARM_UP);
}

fn repeat(mut round: impl FnMut(usize) -> Result<()>) -> Result<()> {
    for nth in 0..WARM_UP + CALLS {
        if nth == WARM_UP {
            warmed_up();
        }
        round(black_box(nth))?;
    }
    println!("{CALLS}");
    Ok(())
}

/// The counted rank has the default settings. It makes its progress thread only for a request that
/// is left running, and its peer has none.
fn default_pair() -> Result<[Team; 2]> {
    common::join([Config::default(), common::without_thread()?])
}

fn allreduce([mut team, mut peer]: [Team; 2]) -> Result<()> {
    repeat(|nth| {
        let (request, mut sum) = (peer.start(Operation::allreduce(vec![nth], Sum))?, [0]);
        let (input, output) = black_box((&[1][..], &mut sum[..]));
        counted(|| team.allreduce_into(input, output, Sum))?;
        assert_eq!((sum[0], request.wait()?[0]), (nth + 1, nth + 1));
        Ok(())
    })
}

/// Goes through 24 shapes: 1 to 8 integers, and three operators.
fn changing_allreduce([mut team, mut peer]: [Team; 2]) -> Result<()> {
    repeat(|nth| {
        let count = 1 + nth % 8;
        let (input, mut output, theirs) = (vec![2_u32; count], vec![0; count], vec![3_u32; count]);
        macro_rules! with {
            ($operator:expr, $expected:expr) => {{
                let request = peer.start(Operation::allreduce(theirs, $operator))?;
                let (from, to) = black_box((&input[..], &mut output[..]));
                counted(|| team.allreduce_into(from, to, $operator))?;
                assert_eq!([output, request.wait()?], [(); 2].map(|()| vec![$expected; count]));
            }};
        }
        match nth % 3 {
            0 => with!(Sum, 5),
            1 => with!(Max, 3),
            _ => with!(Min, 2),
        }
        Ok(())
    })
}

fn allreduce_within_a_host() -> Result<()> {
    let mut configs = [Config::default(), common::without_thread()?, common::without_thread()?];
    for config in &mut configs {
        config.set("COLL_SPLIT_HOSTS", "0,0,1")?;
    }
    let [mut first, mut second, _remote] = common::join(configs)?;
    allreduce([first.subteam(&[0, 1])?, second.subteam(&[0, 1])?])
}

fn recorded_allreduce(setting: &str, value: &str) -> Result<()> {
    let mut configs = [Config::default(), common::without_thread()?];
    configs.iter_mut().try_for_each(|config| config.set(setting, value).map(drop))?;
    allreduce(common::join(configs)?)
}

fn traced_allreduce() -> Result<()> {
    let file = std::env::temp_dir().join(format!("coll-bench-{}.json", std::process::id()));
    recorded_allreduce("COLL_TRACE", &file.to_string_lossy())?;
    std::fs::remove_file(file).expect("the timeline has been written");
    Ok(())
}

fn allreduce_beside_a_request([mut team, mut peer]: [Team; 2]) -> Result<()> {
    let pending = team.start(Operation::barrier())?;
    allreduce([team.duplicate()?, peer.duplicate()?])?;
    peer.barrier()?;
    Ok(pending.wait()?)
}

fn allgatherv([mut team, mut peer]: [Team; 2]) -> Result<()> {
    let parts = Parts::packed(&[2, 3])?;
    repeat(|nth| {
        let (value, mut all) = (nth as u32, [0; 5]);
        let request = peer.start(Operation::allgatherv(vec![value; 5], &parts))?;
        let (input, output) = black_box((&[1, 2][..], &mut all[..]));
        counted(|| team.allgatherv_into(input, output, &parts))?;
        assert_eq!(all, [1, 2, value, value, value]);
        assert_eq!(request.wait()?, all);
        Ok(())
    })
}

fn start_and_wait([mut team, mut peer]: [Team; 2]) -> Result<()> {
    repeat(|nth| {
        let request = peer.start(Operation::allreduce(vec![nth], Sum))?;
        let mine = black_box(vec![1_usize]);
        let sum = counted(|| team.start(Operation::allreduce(mine, Sum))?.wait())?;
        assert_eq!((sum[0], request.wait()?[0]), (nth + 1, nth + 1));
        Ok(())
    })
}

fn persistent([mut team, mut peer]: [Team; 2]) -> Result<()> {
    let mut idle = Some(team.persist(Operation::allreduce(vec![0_usize], Sum))?);
    repeat(|nth| {
        let request = peer.start(Operation::allreduce(vec![nth], Sum))?;
        let mut sum = idle.take().expect("each round gives it back");
        sum.buffer_mut()[0] = 1;
        let running = counted(|| sum.start(&mut team))?;
        let sum = idle.insert(counted(|| running.wait())?);
        assert_eq!((sum.buffer()[0], request.wait()?[0]), (nth + 1, nth + 1));
        Ok(())
    })
}

/// Goes through so many `shapes`, with the type and the operator known only at run time, as in C.
fn raw_allreduce([mut team, mut peer]: [Team; 2], shapes: usize) -> Result<()> {
    repeat(|nth| {
        let (shape, input, mut output, mut theirs) = (nth % shapes, [2_u32; 8], [0; 8], [3_u32; 8]);
        let (operator, expected) =
            [(Operator::Sum, 5), (Operator::Max, 3), (Operator::Min, 2)][shape % 3];
        let (count, datatype) = black_box((1 + (shape + 1) % 8, Datatype::U32));
        let call = || Call::new(Collective::Allreduce).elements(count, datatype).operator(operator);
        let (from, to) = black_box((input.as_ptr().cast(), output.as_mut_ptr().cast()));
        // SAFETY: the buffers are long enough, and are left alone until their calls have ended.
        unsafe {
            let request = peer.start_raw(&call().output(theirs.as_mut_ptr().cast()))?;
            counted(|| team.run_raw(&call().input(from).output(to)))?;
            request.wait()?;
        }
        assert_eq!([output[count - 1], theirs[count - 1]], [expected; 2]);
        Ok(())
    })
}

fn raw_bcast([mut team, mut peer]: [Team; 2]) -> Result<()> {
    repeat(|nth| {
        let (root, mut value) = (nth % 2, nth as u64);
        let request = peer.start(Operation::bcast(vec![value + 1], root))?;
        let (buffer, count, datatype) = black_box(((&raw mut value).cast(), 1, Datatype::U64));
        let call = || Call::new(Collective::Bcast).elements(count, datatype).root(root);
        // SAFETY: the buffer has the one element.
        counted(|| unsafe { team.run_raw(&call().output(buffer)) })?;
        assert_eq!([value, request.wait()?[0]], [(nth + root) as u64; 2]);
        Ok(())
    })
}

/// Each call first fills its parts from lists, which are what C has.
fn raw_allgatherv([mut team, mut peer]: [Team; 2]) -> Result<()> {
    let (theirs, mut parts) = (Parts::packed(&[2, 3])?, Parts::default());
    repeat(|nth| {
        let (value, mine, mut all) = (nth as u32, [1_u32, 2], [0; 5]);
        let request = peer.start(Operation::allgatherv(vec![value; 5], &theirs))?;
        let (counts, offsets, datatype) = black_box((&[2, 3][..], &[0, 2][..], Datatype::U32));
        let (from, to) = black_box((mine.as_ptr().cast(), all.as_mut_ptr().cast()));
        counted(|| {
            parts.assign(counts.iter().copied().zip(offsets.iter().copied()))?;
            let call = Call::new(Collective::Allgatherv).elements(counts[0], datatype);
            // SAFETY: the buffers fit the parts.
            unsafe { team.run_raw(&call.input(from).output(to).output_parts(&parts)) }
        })?;
        assert_eq!(request.wait()?, all);
        Ok(())
    })
}

/// The peer's data arrive between the start and the wait.
fn start_first([mut team, mut peer]: [Team; 2]) -> Result<()> {
    repeat(|nth| {
        let mine = black_box(vec![1_usize]);
        let request = counted(|| team.start(Operation::allreduce(mine, Sum)))?;
        let theirs = peer.start(Operation::allreduce(vec![nth], Sum))?;
        let sum = counted(|| request.wait())?;
        assert_eq!((sum[0], theirs.wait()?[0]), (nth + 1, nth + 1));
        Ok(())
    })
}

fn bcast([mut team, mut peer]: [Team; 2]) -> Result<()> {
    repeat(|nth| {
        let (root, mut value) = (nth % 2, [nth]);
        let request = peer.start(Operation::bcast(vec![nth + 1], root))?;
        let buffer = black_box(&mut value[..]);
        counted(|| team.bcast(buffer, root))?;
        assert_eq!((value[0], request.wait()?[0]), (nth + root, nth + root));
        Ok(())
    })
}

fn barrier([mut team, mut peer]: [Team; 2]) -> Result<()> {
    repeat(|_| {
        let request = peer.start(Operation::barrier())?;
        counted(|| team.barrier())?;
        Ok(request.wait()?)
    })
}

fn send<const IS_RAW: bool>([mut team, mut peer]: [Team; 2]) -> Result<()> {
    repeat(|nth| {
        let (value, mut got) = ([nth], [0_usize]);
        let (buffer, to, tag) = black_box((&value[..], 1, 0));
        counted(|| match IS_RAW {
            // SAFETY: those are the buffer's bytes.
            true => unsafe { team.send_raw(buffer.as_ptr().cast(), size_of_val(buffer), to, tag) },
            false => team.send(buffer, to, tag),
        })?;
        peer.receive(&mut got, 0, tag)?;
        assert_eq!(got, value);
        Ok(())
    })
}

fn receive<const IS_RAW: bool>([mut team, mut peer]: [Team; 2]) -> Result<()> {
    repeat(|nth| {
        let mut got = [0_usize];
        let (buffer, from, tag) = black_box((&mut got[..], 1, 0));
        let request = peer.start(Operation::send(vec![nth], 0, tag))?;
        if IS_RAW {
            let (data, room) = (buffer.as_mut_ptr().cast(), size_of_val(buffer));
            // SAFETY: those are the buffer's bytes.
            counted(|| unsafe { team.receive_raw(data, room, Some(from), Some(tag)) }.map(drop))?;
        } else {
            counted(|| team.receive(buffer, from, tag))?;
        }
        assert_eq!(request.wait()?, got);
        Ok(())
    })
}

/// Every other rank sends once, and from then on `sender` says who sends the nth message. The receive
/// is from any rank, unless it `is_named`.
fn receive_among<const RANKS: usize>(sender: fn(usize) -> usize, is_named: bool) -> Result<()> {
    let config = common::without_thread()?;
    let mut ranks = common::join::<RANKS>(std::array::from_fn(|_| config.clone()))?;
    repeat(|nth| {
        let (mut got, sender) = ([0_usize], if nth + 1 < RANKS { nth + 1 } else { sender(nth) });
        let (buffer, from, tag) = black_box((&mut got[..], is_named.then_some(sender), 0));
        ranks[sender].send(&[nth], 0, tag)?;
        let team = &mut ranks[0];
        let status = counted(|| team.receive_any(buffer, from, tag))?;
        assert_eq!((got, status.from), ([nth], sender));
        Ok(())
    })
}

/// Polls with nothing to do, once every other rank has sent a message and has then been idle for a while.
fn poll_among<const RANKS: usize>() -> Result<()> {
    let config = common::without_thread()?;
    let [team, others @ ..] =
        &mut common::join::<RANKS>(std::array::from_fn(|_| config.clone()))?[..]
    else {
        unreachable!("there are ranks");
    };
    for other in others {
        other.send(&[other.rank()], 0, 0)?;
        team.receive(&mut [0_usize], other.rank(), 0)?;
    }
    (0..1000).for_each(|_| _ = team.progress());
    repeat(|_| {
        assert!(counted(|| team.progress()));
        Ok(())
    })
}

fn main() -> Result<()> {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "allreduce" => allreduce(default_pair()?),
        "profiled" => recorded_allreduce("COLL_STATS", "1"),
        "traced" => traced_allreduce(),
        "changing" => changing_allreduce(default_pair()?),
        "split-hosts" => allreduce_within_a_host(),
        "allgatherv" => allgatherv(default_pair()?),
        "start-wait" => start_and_wait(default_pair()?),
        // These two leave a request running, which a progress thread would take up by the clock.
        "start-first" => start_first(common::both_ranks()?),
        "pending" => allreduce_beside_a_request(common::both_ranks()?),
        "bcast" => bcast(default_pair()?),
        "persistent" => persistent(default_pair()?),
        "raw-allreduce" => raw_allreduce(default_pair()?, 1),
        "raw-changing" => raw_allreduce(default_pair()?, 24),
        "raw-bcast" => raw_bcast(default_pair()?),
        "raw-allgatherv" => raw_allgatherv(default_pair()?),
        "barrier" => barrier(default_pair()?),
        "send" => send::<false>(default_pair()?),
        "receive" => receive::<false>(default_pair()?),
        "raw-send" => send::<true>(default_pair()?),
        "raw-receive" => receive::<true>(default_pair()?),
        "receive-any" => receive_among::<2>(|_| 1, false),
        "receive-idle" => receive_among::<66>(|_| 1, true),
        "receive-any-idle" => receive_among::<66>(|_| 1, false),
        "receive-any-turns" => receive_among::<66>(|nth| 65 - nth % 60, false),
        "receive-any-random" => receive_among::<66>(|nth| 1 + nth.pow(3) % 1009 % 65, false),
        "poll" => poll_among::<2>(),
        "poll-128" => poll_among::<128>(),
        unknown => panic!("there is no case {unknown:?}; .ci/instructions lists them"),
    }
}
