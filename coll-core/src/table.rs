//! State for each peer: an array in a small group, and in a large one a map of the peers in use,
//! so that a rank with log n neighbours keeps log n entries.

use rustc_hash::FxHashMap;

const DENSE_UP_TO: usize = 256;

pub(crate) struct Table<T> {
    dense: Vec<T>,
    sparse: FxHashMap<usize, T>,
}

impl<T: Default> Table<T> {
    pub(crate) fn new(peers: usize) -> Self {
        let dense = if peers <= DENSE_UP_TO { peers } else { 0 };
        Self { dense: (0..dense).map(|_| T::default()).collect(), sparse: FxHashMap::default() }
    }

    #[inline]
    pub(crate) fn entry(&mut self, peer: usize) -> &mut T {
        #[inline(never)]
        fn in_map<T: Default>(map: &mut FxHashMap<usize, T>, peer: usize) -> &mut T {
            map.entry(peer).or_default()
        }
        self.dense.get_mut(peer).unwrap_or_else(|| in_map(&mut self.sparse, peer))
    }

    #[inline(never)]
    pub(crate) fn get(&self, peer: usize) -> Option<&T> {
        self.dense.get(peer).or_else(|| self.sparse.get(&peer))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let sparse = self.sparse.iter().map(|(&peer, entry)| (peer, entry));
        self.dense.iter().enumerate().chain(sparse)
    }
}
