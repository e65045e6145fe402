//! What holds on any driver.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use coll::cuda::{self, Span};
use coll::raw::{Call, Collective, Datatype, Trigger};
use coll::{Access, Config, ErrorKind, Layout, Operation, Status, Sum, Team};
use coll_tests::conformance::{
    Forcing, Sizes, Watchdog, on_processes, run_on_device_buffers, suite,
};

use crate::stream::Stream;
use crate::{MIB, allreduce, contents, job, on_device, pattern, sum};

const TCP: &[(&str, &str)] = &[("COLL_BACKEND", "tcp")];

fn run_suite(team: &mut Team, sizes: &Sizes) {
    for script in suite(team.size(), sizes) {
        let _watchdog = Watchdog::new(format!("script {:?} on device memory", script.name));
        run_on_device_buffers(&script, team);
    }
}

#[test]
fn the_conformance_suite_passes_in_many_fragments() {
    for ranks in [1, 3] {
        job(ranks, &[("COLL_FRAGMENT_SIZE", "256")], |it| {
            run_suite(it, &Sizes::with_fragments_of(256))
        });
    }
}

#[test]
fn the_conformance_suite_passes_on_processes() {
    coll_tests::cuda::driver();
    on_processes("any::the_conformance_suite_passes_on_processes", &[], &[2], |config| {
        run_suite(&mut config.init().unwrap(), &Sizes::of(config));
    });
}

#[test]
fn every_algorithm_passes_on_one_host_and_on_several() {
    for (forcing, hosts) in Forcing::all().flat_map(|it| [(it.clone(), "off"), (it, "0,0,1,1")]) {
        let algorithm = forcing.to_string();
        let settings = [
            ("COLL_ALGORITHM", &*algorithm),
            ("COLL_FRAGMENT_SIZE", "256"),
            ("COLL_SPLIT_HOSTS", hosts),
        ];
        job(4, &settings, |team| {
            let scripts = forcing.scripts(4, &Sizes::with_fragments_of(256));
            scripts.iter().for_each(|script| run_on_device_buffers(script, team));
        });
    }
}

#[test]
fn a_stream_orders_collectives_among_its_copies_with_no_call_in_between() {
    const LEN: usize = MIB + 3;
    job(3, &[], |team| {
        let (rank, memory) = (team.rank(), on_device(&vec![0; LEN]));
        let stream = Stream::closed(3 * LEN, || team.barrier().unwrap());
        stream.pinned[..LEN].copy_from_slice(&pattern(rank, LEN));
        let (device, pinned) = (memory.as_ptr(), stream.pinned.as_mut_ptr());
        stream.order(team).unwrap();
        // SAFETY: each buffer has room, and is left alone until the stream has finished.
        let mut requests = unsafe {
            let mut start = |call| team.start_raw(&call).unwrap();
            stream.copy(pinned, device, LEN);
            let first = start(allreduce(device, LEN));
            stream.copy(device, pinned.add(LEN), LEN);
            let (second, barrier) =
                (start(allreduce(device, LEN)), start(Call::new(Collective::Barrier)));
            stream.copy(device, pinned.add(2 * LEN), LEN);
            [first, second, barrier, start(allreduce(pinned.add(2 * LEN), LEN))]
        };
        assert!(!requests.iter_mut().any(|request| request.test()));
        stream.finish();
        let once = sum(3, LEN);
        assert!(stream.pinned[LEN..2 * LEN] == once);
        assert!(
            stream.pinned[2 * LEN..].iter().zip(once).all(|(&it, once)| it == once.wrapping_mul(9))
        );
        requests.into_iter().for_each(|request| request.wait().unwrap());
        team.barrier().unwrap();
    });
}

#[test]
fn a_collective_that_fails_releases_its_stream_and_reports_why() {
    job(2, &[], |team| {
        let (mut twin, memory) = (team.duplicate().unwrap(), on_device(&[0; 100]));
        let stream = Stream::closed(0, || team.barrier().unwrap());
        let call = allreduce(memory.as_ptr(), 99 + team.rank());
        stream.order(&mut twin).unwrap();
        // SAFETY: the buffer has room, and outlives the call.
        let request = unsafe { twin.start_raw(&call) }.unwrap();
        team.barrier().unwrap();
        stream.finish();
        assert_eq!(request.wait().unwrap_err().error.kind(), ErrorKind::Mismatch);
        team.barrier().unwrap();
    });
}

#[test]
fn a_call_that_is_refused_leaves_its_stream_alone() {
    for (has_thread, root, why) in [("1", 1, "`root` is 1"), ("0", 0, "needs the progress thread")]
    {
        job(1, &[("COLL_PROGRESS_THREAD", has_thread)], |team| {
            let (memory, stream) = (on_device(&[0]), Stream::closed(0, || ()));
            let call = Call::new(Collective::Bcast).elements(1, Datatype::U8).root(root);
            // SAFETY: it does not start.
            let start = |team: &mut Team| unsafe { team.start_raw(&call.output(memory.as_ptr())) };
            let refused = stream.order(team).and_then(|()| start(team));
            assert!(refused.unwrap_err().to_string().contains(why));
            stream.finish();
            team.barrier().unwrap();
        });
    }
}

#[test]
fn every_form_of_a_collective_takes_device_memory() {
    const LEN: usize = 1000;
    type Form = unsafe fn(&mut Team, &Call, Span<u8>) -> coll::Result<()>;
    let forms: [Form; 7] = [
        // SAFETY: here and below, the call and the span are of one buffer, which outlives the wait.
        |team, call, _| unsafe { team.persist_raw(call) }?.run(team),
        // SAFETY: as above.
        |team, call, _| Ok(unsafe { team.persist_raw(call) }?.start(team)?.wait().map(drop)?),
        // SAFETY: as above.
        |team, call, _| match unsafe { team.run_raw_for(call, Duration::from_micros(50)) }? {
            Some(request) => Ok(request.wait()?),
            None => Ok(()),
        },
        |team, call, _| {
            let ready = AtomicU64::new(0);
            // SAFETY: as above, and so does the counter.
            let request = unsafe { team.start_triggered_raw(call, Trigger::at(&ready, 1)) }?;
            ready.store(1, Release);
            Ok(request.wait()?)
        },
        |team, _, span| Ok(team.start(Operation::allreduce(span, Sum))?.wait().map(drop)?),
        |team, _, span| team.persist(Operation::allreduce(span, Sum))?.run(team),
        |team, _, span| {
            Ok(team.arm(Operation::allreduce(span, Sum))?.release().wait().map(drop)?)
        },
    ];
    job(2, &[], |team| {
        for (nth, form) in forms.iter().enumerate() {
            let memory = on_device(&pattern(team.rank(), LEN));
            let start = memory.as_ptr();
            // SAFETY: the memory is as long as that, and only the call uses it.
            unsafe { form(team, &allreduce(start, LEN), Span::new(start, LEN)) }.unwrap();
            assert!(contents(&memory, LEN) == sum(2, LEN), "form {nth}");
        }
        let layout = Layout::strided(team.rank(), 10, 12, LEN / 10).unwrap();
        let (given, len) = (spread(&pattern(team.rank(), LEN), &layout), layout.extent() + 1);
        let memory = on_device(&given);
        // SAFETY: as above.
        let bcast = Operation::bcast_pieces(unsafe { Span::new(memory.as_ptr(), len) }, &layout, 1);
        team.start(bcast).unwrap().wait().unwrap();
        assert!(contents(&memory, len) == spread(&pattern(1, LEN), &layout));
    });
}

/// `bytes` in the pieces of a buffer that otherwise holds 0xEE.
fn spread(bytes: &[u8], layout: &Layout) -> Vec<u8> {
    let mut buffer = vec![0xEE; layout.extent() + 1];
    layout.walk(0).flatten().zip(bytes).for_each(|(at, &byte)| buffer[at] = byte);
    buffer
}

#[test]
fn ranks_reduce_pieces_of_device_memory_by_their_own_layouts() {
    const LEN: usize = 600_000;
    job(3, &[], |team| {
        let layout = match team.rank() {
            0 => Layout::strided(5, 100, 130, LEN / 100),
            1 => Layout::listed([(LEN, 1000), (3, LEN - 1000)]),
            _ => Ok(Layout::contiguous(0..LEN)),
        };
        let (layout, expected) = (layout.unwrap(), sum(3, LEN));
        let memory = on_device(&spread(&pattern(team.rank(), LEN), &layout));
        let (call, output) =
            (allreduce(memory.as_ptr(), LEN), cuda::pieces(memory.as_ptr(), &layout));
        // SAFETY: the pieces are as long as the call says, and outlive it.
        unsafe { team.start_packed_raw(&call, None, Some(output)) }.unwrap().wait().unwrap();
        assert!(contents(&memory, layout.extent() + 1) == spread(&expected, &layout));
    });
}

/// Each rank sends to the one `step` further on, gets that back, and sends it again. Rank 2 has host memory.
fn pass_round(team: &mut Team, len: usize, step: usize) {
    let (rank, layout) = (team.rank(), Layout::strided(1, 7, 9, len / 7).unwrap());
    let (to, from, room) = ((rank + step) % 3, (rank + 3 - step) % 3, layout.extent() + 1);
    let (mut sent, mut received) = (pattern(rank, len), spread(&[], &layout));
    let mirrors = (rank != 2).then(|| [on_device(&sent), on_device(&received)]);
    let [input, output] = (mirrors.as_ref().map(|it| [it[0].as_ptr(), it[1].as_ptr()]))
        .unwrap_or([sent.as_mut_ptr(), received.as_mut_ptr()]);
    let fetch = |host: &[u8]| mirrors.as_ref().map_or(host.to_vec(), |it| contents(&it[1], room));
    let mut status = Status::default();
    // SAFETY: the buffers have room, and they and the status outlive the requests.
    unsafe {
        let send = team.start_send_raw(input, len, to, 5).unwrap();
        let receive = Operation::receive_pieces(Span::new(output, room), &layout, from, 5);
        team.start(receive).unwrap().wait().unwrap();
        send.wait().unwrap();
        assert!(fetch(&received) == spread(&pattern(from, len), &layout), "{len} from {from}");

        let receive = team.start_receive_raw(input, len, None, None, NonNull::from(&mut status));
        let send = Operation::send_pieces(Span::new(output, room), &layout, from, 6);
        team.start(send).unwrap().wait().unwrap();
        receive.unwrap().wait().unwrap();
        assert_eq!((status.from, status.tag, status.bytes), (to, 6, len));
        team.barrier().unwrap();

        let status = team.send_receive_raw((input, len), to, (output, room), from, 7).unwrap();
        assert!(fetch(&received)[..status.bytes] == pattern(from, len), "{len} from {from}");
    }
    team.barrier().unwrap();
}

#[test]
fn messages_go_between_any_kinds_of_memory() {
    for settings in [&[], TCP] {
        job(3, settings, |team| {
            for len in [0, 7, 4900, 42_000, 700_000] {
                [0, 1].into_iter().for_each(|step| pass_round(team, len, step));
            }
        });
    }
}

/// Ranks 0 and 1 have their parts in the middle of device memory, and rank 2 in the host's.
fn use_window(team: &mut Team) {
    const LEN: usize = 300_000;
    let (rank, memory) = (team.rank(), on_device(&vec![0; 3 * LEN + 64]));
    let mut window = match rank {
        2 => team.window::<u8>(3 * LEN),
        // SAFETY: the memory outlives the window, and only that uses it.
        _ => unsafe { team.window_raw(memory.as_ptr().add(64), 3 * LEN) },
    }
    .unwrap();
    let (mine, got) = (on_device(&pattern(rank, LEN)), on_device(&vec![0; LEN]));
    // SAFETY: each access ends before its memory is used again.
    let span = |memory: &cuda::Memory, len| unsafe { Span::new(memory.as_ptr(), len) };
    for target in 0..3 {
        window.put(&pattern(rank, 10), target, rank * LEN).unwrap();
        let rest = Access::put_signal(span(&mine, LEN), target).local(Layout::contiguous(10..LEN));
        window.run(rest.at(rank * LEN + 10)).unwrap();
    }
    (0..3).for_each(|from| window.wait_signal(from).unwrap());
    let mut all = vec![0; 3 * LEN];
    window.get(&mut all, rank, 0).unwrap();
    assert!(all == [0, 1, 2].map(|rank| pattern(rank, LEN)).concat());
    window.fence().unwrap();
    let column = Layout::strided(3, 4, 100, 3 * LEN / 100).unwrap();
    let expected = Vec::from_iter(column.walk(0).flatten().map(|at| all[at]));
    for target in 0..3 {
        let access = Access::get(span(&got, expected.len()), target).remote(column.clone());
        window.start(access).unwrap().wait().unwrap();
        assert!(contents(&got, expected.len()) == expected, "from {target}");
        window.run(Access::get(span(&got, LEN), target)).unwrap();
    }
    for refused in [window.closed(|_| ()), window.fetch_add(1_u64, 0, 0).map(drop)] {
        assert!(refused.unwrap_err().to_string().contains("rank 0 lies in device memory"));
    }
    window.free().unwrap();
}

#[test]
fn a_window_lies_in_device_memory() {
    job(3, &[], use_window);
    job(3, TCP, use_window);
}

#[test]
fn processes_reach_a_window_by_its_handles() {
    const LEN: usize = 100_000;
    coll_tests::cuda::driver();
    on_processes("any::processes_reach_a_window_by_its_handles", &[], &[3], |config: &Config| {
        let (mut team, _watchdog) = (config.init().unwrap(), Watchdog::new("a window"));
        use_window(&mut team);
        let (next, memory) = ((team.rank() + 1) % 3, on_device(&pattern(team.rank(), LEN)));
        // SAFETY: the memory outlives the window, and only that uses it.
        let mut window = unsafe { team.window_raw(memory.as_ptr(), LEN) }.unwrap();
        let (before, mut got) = (team.counters().requests, vec![0; LEN]);
        window.get(&mut got, next, 0).unwrap();
        assert!(got == pattern(next, LEN));
        assert_eq!(team.counters().requests, before, "the get has gone by messages");
        window.free().unwrap();
    });
}
