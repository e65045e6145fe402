//! What the library prints, and seeing that it arrives.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

use rustix::fs::{FileType, fstat};

/// The longest that a job's end is put off for a reader of standard error.
const READ_LIMIT: Duration = Duration::from_millis(500);

/// Prints a line on standard error, in one piece, and unlike `eprintln!` never panics.
pub(crate) fn say(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("coll: {message}\n").as_bytes());
}

/// For before the job is aborted, when MPICH's launcher drops whatever it has yet to read.
pub(crate) fn drain() {
    // A terminal or a file has another meaning for its count of unread bytes.
    if fstat(io::stderr()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode) == FileType::Fifo) {
        await_reader(io::stderr(), READ_LIMIT);
    }
}

fn await_reader(pipe: impl AsFd, limit: Duration) {
    let began = Instant::now();
    while rustix::io::ioctl_fionread(&pipe).is_ok_and(|unread| unread > 0)
        && began.elapsed() < limit
    {
        thread::sleep(Duration::from_millis(1));
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn the_wait_lasts_until_all_is_read_or_the_limit_has_passed() {
        let (mut reader, mut writer) = io::pipe().unwrap();
        writer.write_all(b"why").unwrap();
        await_reader(&writer, Duration::from_millis(5));
        assert_eq!(rustix::io::ioctl_fionread(&writer), Ok(3));
        thread::scope(|scope| {
            scope.spawn(|| {
                thread::sleep(Duration::from_millis(20));
                reader.read_exact(&mut [0; 3]).unwrap();
            });
            await_reader(&writer, Duration::MAX);
            assert_eq!(rustix::io::ioctl_fionread(&writer), Ok(0));
        });
    }
}
