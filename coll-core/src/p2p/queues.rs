//! Posted receives and unmatched messages, and finding the oldest of one that suits the other.
//!
//! Both are sorted by pattern and then by age, so no search passes over what does not match.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use crate::id::{ChannelKey, TeamKey};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Channel(ChannelKey),
    Any(TeamKey),
}

/// A source and a tag, in one word.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key(u64);

/// A key, and an age among its like.
pub(super) type Place = (Key, u64);

impl Key {
    const ANY_TAG: u64 = 1 << 32;
    const ANY_RANK: u64 = 1 << 33;
    /// The low bits of a key that no message matches.
    const NO_TAG: u64 = Self::ANY_RANK - 1;

    #[inline]
    pub(super) fn new(source: Source, tag: Option<u32>) -> Self {
        let source = match source {
            Source::Channel(ChannelKey(key)) => (key as u64) << 34,
            Source::Any(TeamKey(key)) => (key as u64) << 34 | Self::ANY_RANK,
        };
        Self(source | tag.map_or(Self::ANY_TAG, u64::from))
    }

    pub(super) fn for_no_message(source: Source) -> Self {
        Self(Self::new(source, None).0 | Self::NO_TAG)
    }

    /// 1 for any tag, plus 2 for any rank.
    #[inline]
    fn wildcards(self) -> u8 {
        (self.0 >> 32) as u8 & 3
    }

    pub(super) fn is_for_any_rank(self) -> bool {
        self.0 & Self::ANY_RANK != 0
    }

    fn places(self) -> RangeInclusive<Place> {
        (self, 0)..=(self, u64::MAX)
    }

    fn places_of(source: Source) -> RangeInclusive<Place> {
        (Self::new(source, Some(0)), 0)..=(Self::for_no_message(source), u64::MAX)
    }
}

/// What a message is matched by.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub(super) team: TeamKey,
    pub(super) channel: ChannelKey,
    pub(super) tag: u32,
}

impl Address {
    #[inline]
    fn key(self, wildcards: u8) -> Key {
        let is_named = wildcards & 2 == 0;
        let source = if is_named { Source::Channel(self.channel) } else { Source::Any(self.team) };
        Key::new(source, Some(self.tag).filter(|_| wildcards & 1 == 0))
    }
}

pub(super) struct Queues<R, M> {
    receives: BTreeMap<Place, R>,
    /// Under their own channel and tag.
    messages: BTreeMap<Place, (Address, M)>,
    /// Leads to those from each key with wildcards.
    index: BTreeMap<Place, Key>,
    /// The [`Key::wildcards`] that have been used, so that a program pays for no others.
    in_use: Vec<u8>,
    arrivals: u64,
}

impl<R, M> Default for Queues<R, M> {
    fn default() -> Self {
        let (receives, messages, index) = Default::default();
        Self { receives, messages, index, in_use: Vec::new(), arrivals: 0 }
    }
}

impl<R, M> Queues<R, M> {
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.receives.is_empty() & self.messages.is_empty()
    }

    /// Whether a receive under this key may have to take a message that is kept.
    #[inline(never)]
    pub(super) fn may_have_message(&self, key: Key) -> bool {
        match key.wildcards() {
            _ if self.messages.is_empty() => false,
            wildcards if wildcards > 0 && !self.in_use.contains(&wildcards) => true,
            _ => self.find_message(key).is_some(),
        }
    }

    fn find_message(&self, key: Key) -> Option<Place> {
        match key.wildcards() {
            0 => self.messages.range(key.places()).next().map(|(&place, _)| place),
            _ => self.index.range(key.places()).next().map(|(&(_, age), &own)| (own, age)),
        }
    }

    /// The oldest message that suits a key. It must be asked before a receive is posted.
    pub(super) fn oldest_message(&mut self, key: Key) -> Option<Place> {
        let wildcards = key.wildcards();
        if wildcards > 0 && !self.in_use.contains(&wildcards) {
            self.in_use.push(wildcards);
            for (&(own, age), (address, _)) in &self.messages {
                self.index.insert((address.key(wildcards), age), own);
            }
        }
        if self.messages.is_empty() { None } else { self.find_message(key) }
    }

    pub(super) fn message(&self, place: Place) -> &(Address, M) {
        &self.messages[&place]
    }

    /// The message at a place, unless it has been taken.
    pub(super) fn message_mut(&mut self, place: Place) -> Option<&mut M> {
        self.messages.get_mut(&place).map(|(_, message)| message)
    }

    pub(super) fn take_message(&mut self, place: Place) -> (Address, M) {
        let (address, message) = self.messages.remove(&place).expect("it was just found");
        for &wildcards in &self.in_use {
            self.index.remove(&(address.key(wildcards), place.1));
        }
        (address, message)
    }

    pub(super) fn keep(&mut self, address: Address, message: M) -> Place {
        self.arrivals += 1;
        self.messages.insert((address.key(0), self.arrivals), (address, message));
        for &wildcards in &self.in_use {
            self.index.insert((address.key(wildcards), self.arrivals), address.key(0));
        }
        (address.key(0), self.arrivals)
    }

    pub(super) fn messages_of(
        &self,
        channel: ChannelKey,
    ) -> impl Iterator<Item = (Place, u32, &M)> {
        let messages = self.messages.range(Key::places_of(Source::Channel(channel)));
        messages.map(|(&place, (address, message))| (place, address.tag, message))
    }

    /// The oldest receive that suits a message.
    #[inline(never)]
    pub(super) fn oldest_receive(&self, address: Address) -> Option<Place> {
        if self.receives.is_empty() {
            return None;
        }
        let oldest = |&wildcards: &u8| self.receives.range(address.key(wildcards).places()).next();
        let places = [0].iter().chain(&self.in_use).filter_map(oldest).map(|(&place, _)| place);
        places.min_by_key(|&(_, age)| age)
    }

    pub(super) fn post(&mut self, place: Place, receive: R) {
        self.receives.insert(place, receive);
    }

    pub(super) fn take_receive(&mut self, place: Place) -> Option<R> {
        self.receives.remove(&place)
    }

    pub(super) fn take_oldest_under(&mut self, key: Key) -> Option<R> {
        let (&place, _) = self.receives.range(key.places()).next()?;
        self.take_receive(place)
    }

    pub(super) fn receives_of(&self, source: Source) -> impl Iterator<Item = (Place, &R)> {
        self.receives.range(Key::places_of(source)).map(|(&place, receive)| (place, receive))
    }

    /// Takes out those of a source's receives that `picks` says.
    pub(super) fn take_receives(&mut self, source: Source, picks: impl Fn(&R) -> bool) -> Vec<R> {
        let picked = self.receives_of(source).filter(|(_, receive)| picks(receive));
        let places = Vec::from_iter(picked.map(|(place, _)| place));
        places.into_iter().filter_map(|place| self.take_receive(place)).collect()
    }
}
