//! A driver that fails or misleads, and a model that notices mistakes.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use coll::cuda::{self, Memory};
use coll::raw::{Call, Collective, Datatype};
use coll::{Access, ErrorKind, Operation, Team};
use coll_cuda::Driver;
use coll_cuda::abi::{self, unified};
use coll_cuda::model::{Fault, Model};
use coll_tests::cuda::model;

use crate::stream::Stream;
use crate::{MIB, allreduce, contents, job, on_device, pattern, sum};

fn assert_blames_rank_1(error: &coll::Error) {
    let text = error.to_string();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::Aborted, Some(1)), "{text}");
    assert!(
        text.contains("cannot copy device memory") && text.contains("ILLEGAL_ADDRESS"),
        "{text}"
    );
}

/// The model panics if memory is freed while a copy of it is under way.
#[test]
fn a_copy_that_fails_aborts_the_team_and_lets_go_of_the_buffers() {
    for (fault, side, spared) in [Fault::Refused, Fault::Late]
        .into_iter()
        .flat_map(|fault| [(fault, 0, 0), (fault, 0, 11), (fault, 1, 0), (fault, 1, 11)])
    {
        job(2, &[], |world| {
            let team = &mut world.duplicate().unwrap();
            let buffers = [(); 2].map(|()| on_device(&vec![1; 8 * MIB]));
            if team.rank() == 1 {
                model().inject(buffers[side].as_ptr(), fault, spared);
            }
            let call = allreduce(buffers[1].as_ptr(), 8 * MIB).input(buffers[0].as_ptr());
            // SAFETY: the buffers fit the call, and outlive it.
            let outcome = unsafe { team.start_raw(&call) }.and_then(|it| Ok(it.wait()?));
            assert!(outcome.is_err() || team.rank() == 0);
            assert_blames_rank_1(&outcome.and_then(|()| team.barrier()).unwrap_err());
            world.barrier().unwrap();
        });
    }
}

#[test]
fn a_copy_that_fails_releases_the_stream() {
    job(2, &[], |team| {
        let (mut twin, memory) = (team.duplicate().unwrap(), on_device(&[0; 100]));
        let stream = Stream::closed(0, || ());
        if team.rank() == 1 {
            model().inject(memory.as_ptr(), Fault::Late, 0);
        }
        stream.order(&mut twin).unwrap();
        // SAFETY: the buffer fits the call, and outlives it.
        let request = unsafe { twin.start_raw(&allreduce(memory.as_ptr(), 100)) };
        team.barrier().unwrap();
        stream.finish();
        assert_blames_rank_1(&request.unwrap().wait().unwrap_err().error);
    });
}

fn send_one(team: &mut Team, memory: &Memory, len: usize, sender: usize) -> coll::Result<()> {
    // SAFETY: the buffer has room.
    unsafe {
        match team.rank() == sender {
            true => team.send_raw(memory.as_ptr(), len, 1 - sender, 0),
            false => team.receive_raw(memory.as_ptr(), len, None, None).map(drop),
        }
    }
}

#[test]
fn a_message_whose_copy_fails_is_never_received() {
    for (len, sender) in [(8, 0), (8, 1), (MIB, 0), (MIB, 1)] {
        job(2, &[], |team| {
            let (memory, mut twin) = (on_device(&vec![0; len]), team.duplicate().unwrap());
            if team.rank() == 1 {
                model().inject(memory.as_ptr(), Fault::Late, len / MIB);
            }
            let outcome = send_one(&mut twin, &memory, len, sender);
            if (team.rank(), sender) != (0, 0) {
                assert_blames_rank_1(&outcome.unwrap_err());
            }
            team.barrier().unwrap();
        });
    }
}

#[test]
fn a_put_whose_copy_fails_does_not_leave_its_target_waiting_for_the_signal() {
    job(2, &[], |team| {
        let (memory, mut window) = (on_device(&[1; 100]), team.window::<u8>(100).unwrap());
        team.barrier().unwrap();
        let outcome = if team.rank() == 1 {
            model().inject(memory.as_ptr(), Fault::Late, 0);
            // SAFETY: the memory is as long as that, and outlives the access.
            let span = unsafe { cuda::Span::new(memory.as_ptr(), 100) };
            window.run(Access::put_signal(span, 0)).map(drop)
        } else {
            window.wait_signal(1)
        };
        assert_blames_rank_1(&outcome.unwrap_err());
        team.barrier().unwrap();
    });
}

#[test]
fn a_message_that_ends_within_an_element_is_a_mismatch() {
    job(2, &[], |team| {
        let (mut twin, memory) = (team.duplicate().unwrap(), on_device(&[0; 16]));
        if team.rank() == 0 {
            _ = twin.send(&[1_u8; 12], 1, 0);
        } else {
            // SAFETY: the memory is as long as that, and outlives the request.
            let span = unsafe { cuda::Span::<u64>::new(memory.as_ptr().cast(), 2) };
            let started = twin.start(Operation::receive_any(span, None, None));
            let outcome = started.map_err(Into::into).and_then(|it| Ok(it.wait().map(drop)?));
            assert_eq!(outcome.map_err(|it: coll::Error| it.kind()), Err(ErrorKind::Mismatch));
        }
        team.barrier().unwrap();
    });
}

#[test]
fn memory_from_a_pool_is_a_devices_though_it_says_otherwise() {
    job(2, &[], |team| {
        let memory = on_device(&pattern(team.rank(), 1000));
        model().disguise(memory.as_ptr());
        // SAFETY: the buffer fits the call, and outlives it.
        unsafe { team.run_raw(&allreduce(memory.as_ptr(), 1000)) }.unwrap();
        assert_eq!(contents(&memory, 1000), sum(2, 1000));
        assert!(!cuda::is_device_memory(Stream::closed(1, || ()).pinned.as_ptr()));
    });
}

#[test]
fn teams_that_hold_all_pinned_memory_block_no_other() {
    job(2, &[], |team| {
        let mut teams = Vec::from_iter((0..12).map(|_| team.duplicate().unwrap()));
        let buffers =
            Vec::from_iter(teams.iter().map(|_| on_device(&pattern(team.rank(), 2 * MIB))));
        let start = |(team, buffer): (&mut Team, &Memory)| {
            // SAFETY: the buffer fits the call, and outlives it.
            unsafe { team.start_raw(&allreduce(buffer.as_ptr(), 2 * MIB)) }.unwrap()
        };
        let calls = teams.iter_mut().zip(&buffers);
        if team.rank() == 0 {
            let requests = Vec::from_iter(calls.map(start));
            team.barrier().unwrap();
            requests.into_iter().for_each(|request| request.wait().unwrap());
        } else {
            team.barrier().unwrap();
            calls.rev().map(start).for_each(|request| request.wait().unwrap());
        }
        let expected = sum(2, 2 * MIB);
        assert!(buffers.iter().all(|buffer| contents(buffer, 2 * MIB) == expected));
    });
}

#[test]
fn bad_devices_lengths_and_streams_are_refused_in_words() {
    job(1, &[], |team| {
        let missing = Memory::new(2, &[]).unwrap_err();
        assert_eq!(missing.to_string(), "there is no CUDA device 2: this process sees 2");
        let short = on_device(&[0]).read(&mut [0; 2]).unwrap_err();
        assert_eq!(short.to_string(), "cannot copy 2 bytes: the memory has 1");
        let barrier = Call::new(Collective::Barrier).elements(0, Datatype::U8);
        // SAFETY: it has no buffers.
        let refusal = |team: &mut Team| unsafe { team.run_raw(&barrier) }.unwrap_err().to_string();
        // SAFETY: the default stream always exists.
        unsafe { team.set_stream(Some(cuda::Stream::from_raw(std::ptr::null_mut()))) }.unwrap();
        assert_eq!(refusal(team), "cuStreamGetCtx failed with CUDA_ERROR_INVALID_CONTEXT");
        let stream = Stream::closed(0, || ());
        model().capture(stream.handle);
        stream.order(team).unwrap();
        assert!(refusal(team).contains("captured into a graph"));
    });
}

#[test]
fn the_model_demands_a_context_and_copies_late() {
    let (model, mut address, mut context, mut event) = (Model::new(None), 0, 0, 0);
    let mut pinned = std::ptr::null_mut();
    // SAFETY: the places are writable, and each copy is within its allocations.
    unsafe {
        assert_eq!(model.cuMemAlloc_v2(&mut address, 8), abi::ERROR_NOT_INITIALIZED);
        model.cuInit(0);
        assert_eq!(model.cuMemAlloc_v2(&mut address, 8), abi::ERROR_INVALID_CONTEXT);
        model.cuDevicePrimaryCtxRetain(&mut context, 0);
        model.cuCtxPushCurrent_v2(context);
        model.cuMemAlloc_v2(&mut address, 8);
        model.cuMemHostAlloc(&mut pinned, 16, 0);
        model.cuEventCreate(&mut event, 0);
        assert_eq!(model.cuMemcpyAsync(unified(pinned), address, 9, 0), abi::ERROR_INVALID_VALUE);
        assert_eq!(model.cuMemcpyAsync(unified(pinned), address, 8, 0), abi::SUCCESS);
        model.cuEventRecord(event, 0);
        let look = || (model.cuEventQuery(event), pinned.cast::<u8>().read());
        assert_eq!([look(), look()], [(abi::ERROR_NOT_READY, 0xC5), (abi::SUCCESS, 0)]);
    }
}

#[test]
fn the_cpu_faults_on_the_models_device_memory() {
    const NAME: &str = "faults::the_cpu_faults_on_the_models_device_memory";
    if std::env::var_os("COLL_TEST_TOUCH").is_some() {
        model();
        let (no_core, memory) = (libc::rlimit { rlim_cur: 0, rlim_max: 0 }, on_device(&[0]));
        // SAFETY: the read ends this process, which exists for that.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &no_core);
            memory.as_ptr().read_volatile();
        }
        return;
    }
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.args(["--exact", NAME]).env("COLL_TEST_TOUCH", "1").stdout(Stdio::null());
    let signal = child.status().unwrap().signal();
    assert!(matches!(signal, Some(libc::SIGSEGV | libc::SIGBUS)), "{signal:?}");
}
