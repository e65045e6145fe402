//! The sizes at which a backend or the engine changes its ways.

use coll::Config;
use coll_core::Tuning;
use coll_core::sizes::parse_size;

/// A larger job gets small blocks only, since checking costs the square of its size.
const SMALL_JOB: usize = 8;

/// Which sizes the suite tries, in bytes of one block.
#[derive(Clone, Debug)]
pub struct Sizes {
    /// Each is tried, with an element less and an element more.
    pub thresholds: Vec<usize>,
    /// No block is larger, except around the size at which a reduction is shared out.
    pub most: usize,
}

impl Sizes {
    /// The thresholds of the engine and of shared memory, as far as `most` bytes.
    pub fn up_to(most: usize) -> Self {
        let Tuning { granule, pipeline_from, fragment_bytes, .. } = Tuning::default();
        // A record holds less than its lines by a header, whose size is the backend's own affair.
        let records = [64, 128, 4 << 10, 8 << 10].into_iter();
        let records = records.flat_map(|lines| [24, 32, 40, 48].map(|header| lines - header));
        // The last two: where fragments reach their full size, with enough cores and without.
        let others = [64, granule, pipeline_from, fragment_bytes, 4 * fragment_bytes, 160 << 10];
        Self { thresholds: records.chain(others).collect(), most }
    }

    /// Those that suit fragments of `bytes`: around one and two, and never more than 24.
    pub fn with_fragments_of(bytes: usize) -> Self {
        let mut sizes = Self::up_to(24 * bytes);
        sizes.thresholds.extend([bytes, 2 * bytes]);
        sizes
    }

    pub(super) fn most_for(&self, ranks: usize) -> usize {
        if ranks > SMALL_JOB { self.most.min(128) } else { self.most }
    }

    /// Those that suit a job's settings, as far as `COLL_TEST_BYTES` if that is set.
    pub fn of(config: &Config) -> Self {
        let fragment = config.settings().into_iter().find(|s| s.name == "COLL_FRAGMENT_SIZE");
        let sizes = match fragment.filter(|setting| !setting.is_default) {
            Some(setting) => Self::with_fragments_of(parse_size(&setting.value).expect("a size")),
            None => Self::up_to(usize::MAX),
        };
        let limit = std::env::var("COLL_TEST_BYTES").map_or(Ok(usize::MAX), |it| parse_size(&it));
        Self { most: sizes.most.min(limit.expect("COLL_TEST_BYTES is a size")), ..sizes }
    }
}
