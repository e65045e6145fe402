use super::*;

/// Layouts in bytes, each with the offset of every byte, worked out naively.
fn samples() -> Vec<(Layout, Vec<usize>)> {
    let mut lists = vec![vec![], vec![(3, 0)], vec![(9, 2), (11, 3), (5, 0), (0, 4), (2, 5)]];
    let mut layouts: Vec<_> = lists.iter().map(|list| Layout::listed(list.clone())).collect();
    for (len, stride, count) in [(0, 3, 4), (2, 2, 5), (2, 5, 4), (3, 1, 3), (4, 0, 2), (1, 9, 1)] {
        layouts.push(Layout::strided(7, len, stride, count));
        lists.push((0..count).map(|nth| (7 + nth * stride, len)).collect());
    }
    let mut samples = Vec::new();
    for (layout, list) in layouts.into_iter().map(Result::unwrap).zip(lists) {
        for size in [1, 3] {
            let bytes = list.iter().flat_map(|&(offset, len)| offset * size..(offset + len) * size);
            samples.push((layout.in_bytes(size).unwrap(), bytes.collect()));
        }
    }
    samples
}

#[test]
fn a_walk_from_any_place_gives_the_rest_in_merged_pieces() {
    for (layout, bytes) in samples() {
        let extent = bytes.iter().max().map_or(0, |last| last + 1);
        assert_eq!((layout.total(), layout.extent()), (bytes.len(), extent));
        assert_eq!(layout.piece_count(), bytes.chunk_by(|a, b| a + 1 == *b).count());
        for skipped in 0..=bytes.len() {
            assert_eq!(Vec::from_iter(layout.walk(skipped).flatten()), bytes[skipped..]);
        }
    }
}

#[test]
fn two_layouts_zipped_resume_where_they_stopped() {
    for (one, bytes) in samples() {
        for (other, other_bytes) in samples() {
            let (mut pairs, mut zip) = (Vec::new(), one.zip(&other, 0));
            while let Some(Stretch { offset, other_offset, len }) = zip.next_up_to(4) {
                pairs.extend((0..len).map(|nth| (offset + nth, other_offset + nth)));
                zip = one.zip(&other, zip.position());
            }
            assert_eq!(pairs, Vec::from_iter(bytes.iter().copied().zip(other_bytes)));
        }
    }
}

#[test]
fn overlaps_and_overruns_are_found() {
    for (layout, bytes) in samples() {
        let is_twice = |at: &usize| bytes.iter().filter(|&byte| byte == at).count() > 1;
        assert_eq!(layout.overlap(), bytes.iter().copied().filter(is_twice).min());
        assert_eq!(layout.check("it", layout.extent(), true).is_ok(), layout.overlap().is_none());
        for (other, theirs) in samples().iter().filter(|(other, _)| other.overlap().is_none()) {
            let shared = bytes.iter().copied().filter(|byte| theirs.contains(byte)).min();
            assert_eq!(layout.shared_with(other), shared);
        }
    }
    let error = Layout::contiguous(4..9).check("`buffer`", 8, false).unwrap_err();
    assert_eq!(error.to_string(), "the layout runs to element 9, past the 8 elements of `buffer`");
}

#[test]
fn layouts_that_overflow_are_refused() {
    assert!(Layout::strided(1, 1, usize::MAX, 2).is_err());
    assert!(Layout::strided(0, usize::MAX, 0, 2).is_err());
    assert!(Layout::listed([(usize::MAX, 1)]).is_err());
    assert!(Layout::listed([(0, usize::MAX), (0, 1)]).is_err());
    assert!(Layout::contiguous(0..usize::MAX / 8).in_bytes(8).is_err());
}
