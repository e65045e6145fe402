//! Queues of messages or of receives, one for each tag.

use std::collections::BTreeMap;

pub(super) struct ByTag<T> {
    entries: BTreeMap<(u32, u64), T>,
    pushed: u64,
}

impl<T> Default for ByTag<T> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), pushed: 0 }
    }
}

impl<T> ByTag<T> {
    pub(super) fn push(&mut self, tag: u32, entry: T) {
        self.pushed += 1;
        self.entries.insert((tag, self.pushed), entry);
    }

    #[inline]
    fn oldest(&self, tag: u32) -> Option<(u32, u64)> {
        if self.entries.is_empty() {
            return None;
        }
        self.entries.range((tag, 0)..=(tag, u64::MAX)).next().map(|(&key, _)| key)
    }

    #[inline]
    pub(super) fn has(&self, tag: u32) -> bool {
        self.oldest(tag).is_some()
    }

    #[inline]
    pub(super) fn pop(&mut self, tag: u32) -> Option<T> {
        self.entries.remove(&self.oldest(tag)?)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.entries.iter().map(|(&(tag, _), entry)| (tag, entry))
    }

    pub(super) fn drain(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.entries).into_values()
    }
}
