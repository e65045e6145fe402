//! Copies the ranks' output from their pipes to the launcher's own.

use std::io::{self, IsTerminal, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, retry_on_intr};
use rustix::stdio;

use super::lines::{Cursor, Stream};

const CHUNK: usize = 64 << 10;

/// How long in all the others are kept waiting for a rank to go on with a very long line. There
/// must be a limit, because that rank may itself be waiting for one whose pipe is full.
const PATIENCE: Duration = Duration::from_secs(2);

/// How long output is awaited after the last rank has exited, from a filter that one has started.
const LINGER: Duration = Duration::from_millis(100);

pub(super) struct Outcome {
    /// Why some output could not be written.
    pub(super) error: Option<io::Error>,
    pub(super) stderr_is_mid_line: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Destination {
    Stdout,
    Stderr,
}

impl Destination {
    fn descriptor(self) -> BorrowedFd<'static> {
        match self {
            Self::Stdout => stdio::stdout(),
            Self::Stderr => stdio::stderr(),
        }
    }
}

struct Source {
    /// `None` once it has ended.
    pipe: Option<OwnedFd>,
    stream: Stream,
    destination: Destination,
}

pub(super) struct Relay {
    sources: Vec<Source>,
    /// The digits in a label, if there are labels.
    label_width: Option<usize>,
    /// Standard error uses the second only if it is not the same file as standard output.
    cursors: [Cursor; 2],
    same_file: bool,
    chunk: Vec<u8>,
    error: Option<io::Error>,
}

impl Relay {
    pub(super) fn new(ranks: usize, labelled: bool) -> Self {
        let identity = |file| rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino));
        Self {
            sources: Vec::new(),
            label_width: labelled.then(|| (ranks - 1).to_string().len()),
            cursors: Default::default(),
            same_file: identity(stdio::stdout()) == identity(stdio::stderr()),
            chunk: vec![0; CHUNK],
            error: None,
        }
    }

    pub(super) fn add(&mut self, rank: usize, stdout: OwnedFd, stderr: OwnedFd) {
        for (pipe, destination) in [(stdout, Destination::Stdout), (stderr, Destination::Stderr)] {
            let label = self.label_width.map_or(String::new(), |width| format!("[{rank:width$}] "));
            let prompts = rank == 0 && destination.descriptor().is_terminal();
            let stream = Stream::new(self.sources.len(), label, prompts);
            self.sources.push(Source { pipe: Some(pipe), stream, destination });
        }
    }

    /// Relays until every pipe has ended, or until shortly after `ranks_ended` has.
    pub(super) fn run(mut self, ranks_ended: &PipeReader) -> Outcome {
        while self.is_open() && !self.turn(Some(ranks_ended.as_fd()), None) {}
        let lingering = Instant::now();
        while let Some(left) = LINGER.checked_sub(lingering.elapsed()).filter(|_| self.is_open()) {
            self.turn(None, Some(left));
        }
        self.drain();
        let stderr_is_mid_line = self.cursors[self.cursor(Destination::Stderr)] != Cursor::AtStart;
        Outcome { error: self.error, stderr_is_mid_line }
    }

    fn is_open(&self) -> bool {
        self.sources.iter().any(|source| source.pipe.is_some())
    }

    fn cursor(&self, destination: Destination) -> usize {
        usize::from(destination == Destination::Stderr && !self.same_file)
    }

    fn is_mid_line(&self, index: usize) -> bool {
        let source = &self.sources[index];
        source.stream.occupies(self.cursors[self.cursor(source.destination)])
    }

    /// Serves each pipe that is ready once, and returns whether `also` is ready.
    fn turn(&mut self, also: Option<BorrowedFd<'_>>, timeout: Option<Duration>) -> bool {
        let (open, pipes): (Vec<_>, Vec<_>) = (self.sources.iter().enumerate())
            .filter_map(|(index, source)| Some((index, source.pipe.as_ref()?.as_fd())))
            .unzip();
        let ready = poll(pipes.into_iter().chain(also), PollFlags::IN, timeout);
        for (&index, _) in open.iter().zip(&ready).filter(|&(_, &ready)| ready) {
            let was_mid_line = self.is_mid_line(index);
            self.pump(index, CHUNK);
            if !was_mid_line {
                self.await_end_of_line(index);
            }
        }
        ready.get(open.len()) == Some(&true)
    }

    /// Keeps a line that is too long to hold back whole, by serving its pipe alone.
    fn await_end_of_line(&mut self, index: usize) {
        let mut patience = PATIENCE;
        while self.is_mid_line(index) && !patience.is_zero() {
            let Some(pipe) = &self.sources[index].pipe else { return };
            let start = Instant::now();
            let ready = poll([pipe.as_fd()], PollFlags::IN, Some(patience))[0];
            patience = patience.saturating_sub(start.elapsed());
            if ready {
                self.pump(index, CHUNK);
            }
        }
    }

    /// Takes what the pipes hold now and no more: a process that a rank left behind may keep one
    /// open, or write to it, for ever.
    fn drain(&mut self) {
        let mut order: Vec<_> = (0..self.sources.len()).collect();
        order.sort_by_key(|&index| !self.is_mid_line(index));
        for index in order {
            let Some(pipe) = &self.sources[index].pipe else { continue };
            let mut left = rustix::io::ioctl_fionread(pipe).unwrap_or(0) as usize;
            while left > 0 && self.sources[index].pipe.is_some() {
                left -= self.pump(index, left.min(CHUNK));
            }
            self.pass_on(index, 0);
        }
    }

    /// Reads up to `limit` bytes from a pipe that is ready, and returns how many there were.
    fn pump(&mut self, index: usize, limit: usize) -> usize {
        let Some(pipe) = &self.sources[index].pipe else { return 0 };
        let length =
            retry_on_intr(|| rustix::io::read(pipe, &mut self.chunk[..limit])).unwrap_or(0);
        self.pass_on(index, length);
        length
    }

    /// Passes on the first `length` bytes of `chunk`. A length of 0 ends the source.
    fn pass_on(&mut self, index: usize, length: usize) {
        let destination = self.sources[index].destination;
        let cursor = &mut self.cursors[self.cursor(destination)];
        let source = &mut self.sources[index];
        let mut out = Vec::new();
        if length == 0 {
            source.stream.finish(cursor, &mut out);
            source.pipe = None;
        } else {
            source.stream.push(&self.chunk[..length], cursor, &mut out);
        }
        if let Err(error) = write_all(destination.descriptor(), &out) {
            self.error.get_or_insert(error);
            // The ranks then find their output closed, as they would with no launcher between.
            for source in self.sources.iter_mut().filter(|s| s.destination == destination) {
                source.pipe = None;
            }
        }
    }
}

/// Which of `files` are ready. None is, after a timeout or a signal.
fn poll<'a>(
    files: impl IntoIterator<Item = BorrowedFd<'a>>,
    interest: PollFlags,
    timeout: Option<Duration>,
) -> Vec<bool> {
    let mut files: Vec<_> =
        files.into_iter().map(|f| PollFd::from_borrowed_fd(f, interest)).collect();
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    let polled = rustix::event::poll(&mut files, timeout.as_ref()).is_ok();
    files.iter().map(|file| polled && !file.revents().is_empty()).collect()
}

/// Writes everything, even to a file that another process has made non-blocking.
fn write_all(file: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match retry_on_intr(|| rustix::io::write(file, bytes)) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN) => drop(poll([file], PollFlags::OUT, None)),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
