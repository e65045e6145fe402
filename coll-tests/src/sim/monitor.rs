//! Stands between an engine and any backend, and panics when the engine breaks its side of the
//! trait. It keeps books of its own, to hold the engine's against.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use coll_core::backend::{
    Event, Header, Incoming, Outgoing, Peek, Peeked, Place, Posted, Route, Tag, Ticket, Work,
};
use coll_core::inspect::{Census, Credits, Tasks, credits_of};
use coll_core::{Backend, Link, Progress, TeamId};

/// A backend whose user is watched.
pub struct Monitor<B> {
    backend: B,
    /// The place and length of each message that the engine has not given back.
    tokens: HashMap<(Link, u64), (Place, usize)>,
    passing: usize,
    queue_credits: HashMap<Link, u32>,
    tasks: HashMap<Tag, Tasks>,
    /// The memory that the backend may touch under each tag.
    borrowed: HashMap<Tag, Vec<Range<usize>>>,
    /// The receive credits that this rank has out, and those that the peer has out here.
    credits: HashMap<(TeamId, Link), (isize, isize)>,
    closed: HashSet<Link>,
    latest_payload: Option<(*const u8, usize)>,
    /// What a peek has taken from the backend, which the engine has yet to pass or poll.
    peeked: Option<Event>,
    owes_doorbell: bool,
    calls: u64,
}

impl<B: Backend> Monitor<B> {
    pub(super) fn new(backend: B) -> Self {
        Self {
            backend,
            tokens: HashMap::new(),
            passing: 0,
            queue_credits: HashMap::new(),
            tasks: HashMap::new(),
            borrowed: HashMap::new(),
            credits: HashMap::new(),
            closed: HashSet::new(),
            latest_payload: None,
            peeked: None,
            owes_doorbell: false,
            calls: 0,
        }
    }

    /// How often the engine has posted, fetched or polled: a measure of work that needs no clock.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    /// How many loans and fetches are in flight, and not cancelled.
    pub fn borrowing(&self) -> Tasks {
        let tasks = || self.borrowed.keys().map(|tag| self.tasks[tag]);
        let (loans, fetches) = (tasks().map(|t| t.loans).sum(), tasks().map(|t| t.fetches).sum());
        Tasks { sends: 0, fetches, loans }
    }

    /// What must hold whenever the engine returns to its caller.
    pub(super) fn check_at_rest(&self) {
        assert!(!self.owes_doorbell, "the engine returned without ringing the doorbell");
        assert_eq!(self.passing, 0, "the engine returned with a link blocked");
    }

    pub(super) fn check_not_borrowed(&self, buffer: &Range<usize>) {
        let overlaps = |lent: &Range<usize>| lent.start < buffer.end && buffer.start < lent.end;
        let is_borrowed = self.borrowed.values().flatten().any(overlaps);
        assert!(!is_borrowed, "a call has returned while the backend has its buffer");
    }

    pub(super) fn check_books(&self, census: &Census) {
        let credits = census.queue_credits.iter().copied().collect();
        assert_eq!(self.queue_credits, credits, "1, 2: queue credits are not the started tasks");
        let busy = census.fragments.iter().filter(|(_, tasks)| *tasks != Tasks::default());
        assert_eq!(self.tasks, busy.copied().collect(), "6: the engine miscounts its tasks");
        for credits @ &Credits { team, link, taken, held, owed } in &census.credits {
            let seen = self.credits.get(&(team, link)).copied().unwrap_or_default();
            let booked = (taken as isize, (held + owed) as isize);
            assert_eq!(booked, seen, "1, 2: receive credits do not add up: {credits:?}");
        }
    }

    fn check_ticket(&self, link: Link, ticket: Ticket) {
        let held = self.queue_credits.get(&link).copied().unwrap_or(0);
        assert!(held < self.queue_depth(), "2: a task was posted without a queue credit");
        assert_eq!(ticket.last, held + 1 == self.queue_depth(), "7: the last credit must say so");
    }

    fn begin(&mut self, link: Link, tag: Tag, work: Work, memory: *const u8, len: usize) {
        *count_of(self.tasks.entry(tag).or_default(), work) += 1;
        if work != Work::Loan {
            *self.queue_credits.entry(link).or_default() += 1;
        }
        if work != Work::Send {
            self.borrowed.entry(tag).or_default().push(memory.addr()..memory.addr() + len);
        }
    }

    fn end(&mut self, link: Link, tag: Tag, work: Work) {
        let tasks = self.tasks.get_mut(&tag).expect("the backend reports only what it started");
        *count_of(tasks, work) -= 1;
        if tasks.loans + tasks.fetches == 0 {
            self.borrowed.remove(&tag);
        }
        if *tasks == Tasks::default() {
            self.tasks.remove(&tag);
        }
        if work != Work::Loan {
            let held = self.queue_credits.remove(&link).expect("the task held a credit");
            self.queue_credits.extend((held > 1).then_some((link, held - 1)));
        }
    }

    fn count_sent(&mut self, link: Link, header: &Header, len: usize) {
        let (taken, returned) = credits_of(header, len);
        let (mine, theirs) = self.credits.entry((header.team(), link)).or_default();
        (*mine, *theirs) = (*mine + taken as isize, *theirs - returned as isize);
        self.owes_doorbell = true;
    }

    fn give_back(&mut self, link: Link, token: u64) {
        let (place, _) = self.tokens.remove(&(link, token)).expect("a token is given back once");
        self.passing -= usize::from(matches!(place, Place::Passing(_)));
        self.owes_doorbell = true;
    }
}

fn count_of(tasks: &mut Tasks, work: Work) -> &mut u32 {
    match work {
        Work::Send => &mut tasks.sends,
        Work::Loan => &mut tasks.loans,
        Work::Fetch => &mut tasks.fetches,
    }
}

// SAFETY: every call and answer is passed on unchanged, and no payload is touched.
unsafe impl<B: Backend> Backend for Monitor<B> {
    fn queue_depth(&self) -> u32 {
        self.backend.queue_depth()
    }

    unsafe fn post(&mut self, message: &Outgoing) -> Posted {
        let &Outgoing { link, header, data, len, repeat, ticket, .. } = message;
        let (taken, _) = credits_of(&header, len);
        assert!(!self.closed.contains(&link), "a message was posted on a closed link");
        assert!(!repeat || self.latest_payload == Some((data, len)), "a repeat differs");
        assert_eq!(ticket.is_none(), taken == 0, "7: only a credit message has no ticket");
        ticket.inspect(|&ticket| self.check_ticket(link, ticket));
        self.calls += 1;
        // SAFETY: the caller's promise is passed on.
        let posted = unsafe { self.backend.post(message) };
        let tag = || ticket.expect("a credit message is complete or refused").tag;
        match posted {
            Posted::Refused => return posted,
            Posted::Complete => {}
            Posted::Started => self.begin(link, tag(), Work::Send, data, len),
            Posted::Lent => self.begin(link, tag(), Work::Loan, data, len),
        }
        self.count_sent(link, &header, len);
        self.latest_payload = Some((data, len));
        posted
    }

    unsafe fn fetch(&mut self, link: Link, token: u64, into: *mut u8, ticket: Ticket) -> Posted {
        let Some(&(Place::Remote, len)) = self.tokens.get(&(link, token)) else {
            panic!("only a remote payload is fetched, and only once");
        };
        self.check_ticket(link, ticket);
        self.calls += 1;
        // SAFETY: the caller's promise is passed on.
        let posted = unsafe { self.backend.fetch(link, token, into, ticket) };
        if posted != Posted::Refused {
            self.give_back(link, token);
        }
        if posted == Posted::Started {
            self.begin(link, ticket.tag, Work::Fetch, into, len);
        }
        posted
    }

    /// Every link has one, so that callers look at theirs on any backend.
    fn route(&self, link: Link) -> Route {
        Route { handle: link.index(), short_below: usize::MAX }
    }

    unsafe fn post_short(
        &mut self,
        route: usize,
        header: Header,
        data: *const u8,
        len: usize,
    ) -> bool {
        let (link, inner) = (Link(route as u32), self.backend.route(Link(route as u32)));
        assert!(!self.closed.contains(&link), "a message was posted on a closed link");
        // SAFETY: the route is the backend's, the payload is short, and the caller promises the rest.
        let is_sent = len < inner.short_below
            && unsafe { self.backend.post_short(inner.handle, header, data, len) };
        if is_sent {
            self.calls += 1;
            self.count_sent(link, &header, len);
            self.latest_payload = None;
        }
        is_sent
    }

    unsafe fn peek(&mut self, route: usize) -> Peek {
        assert_eq!(self.passing, 0, "the engine peeks past a message");
        self.calls += 1;
        self.peeked = self.peeked.take().or_else(|| self.backend.poll());
        match self.peeked {
            None if self.backend.progress() == Progress::Complete => Peek::Nothing,
            Some(Event::Arrived(Incoming {
                link,
                header,
                len,
                place: Place::Passing(data),
                ..
            })) if link.index() == route => Peek::Message(Peeked { header, data, len }),
            _ => Peek::Unknown,
        }
    }

    unsafe fn pass(&mut self, route: usize, len: usize) {
        let Some(Event::Arrived(message)) = self.peeked else { panic!("nothing was peeked at") };
        assert_eq!((message.link.index(), message.len), (route, len), "another message is passed");
        self.poll();
        self.release(message.link, message.token);
    }

    fn release(&mut self, link: Link, token: u64) {
        self.give_back(link, token);
        self.backend.release(link, token);
    }

    fn doorbell(&mut self) {
        self.owes_doorbell = false;
        self.backend.doorbell();
    }

    /// It pays no debt, since a backend may ignore it.
    fn nudge(&mut self) {
        self.backend.nudge();
    }

    fn progress(&mut self) -> Progress {
        self.backend.progress()
    }

    fn poll(&mut self) -> Option<Event> {
        assert_eq!(self.passing, 0, "the engine polls before it has released a passing message");
        self.calls += 1;
        let event = self.peeked.take().or_else(|| self.backend.poll())?;
        match event {
            Event::Arrived(message) => {
                self.tokens.insert((message.link, message.token), (message.place, message.len));
                self.passing += usize::from(matches!(message.place, Place::Passing(_)));
                let (taken, returned) = credits_of(&message.header, message.len);
                let key = (message.header.team(), message.link);
                let (mine, theirs) = self.credits.entry(key).or_default();
                (*mine, *theirs) = (*mine - returned as isize, *theirs + taken as isize);
            }
            Event::Finished { link, tag, work, .. } => self.end(link, tag, work),
            Event::Closed(link, _) => self.closed.extend([link]),
        }
        Some(event)
    }

    fn cancel(&mut self, tag: Tag) {
        self.borrowed.remove(&tag);
        self.backend.cancel(tag);
    }

    fn close(&mut self, link: Link) {
        self.closed.insert(link);
        self.backend.close(link);
    }
}
