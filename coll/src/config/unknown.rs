//! The warning about variables that are not settings.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::table::SETTINGS;

/// What there is to say about the environment that a configuration was read from.
#[derive(Clone, Default)]
pub(crate) struct Unknown(Vec<String>);

impl Unknown {
    pub(super) fn in_environment() -> Self {
        Self(coll_boot::unknown_variables(&Vec::from_iter(SETTINGS.iter().map(|spec| spec.name))))
    }

    /// Equal on ranks that would say the same.
    pub(crate) fn text(&self) -> String {
        self.0.concat()
    }

    /// A process warns once, however many jobs it joins.
    pub(crate) fn warn(&self) {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        if !self.0.is_empty() && !HAS_WARNED.swap(true, Relaxed) {
            self.0.iter().for_each(|warning| crate::report::warn(warning));
        }
    }
}
