//! The public constants whose values the snapshot in `api/` does not show.

use coll::network::MAX_LETTER;
use coll::raw::{Trigger, UserOperator};

#[test]
fn the_limits_that_programs_build_on_do_not_shrink() {
    assert_eq!((MAX_LETTER, UserOperator::MAX_ELEMENT), (65_535, 16_384));
}

#[test]
fn a_trigger_is_failed_by_its_highest_bit() {
    assert_eq!(Trigger::FAILED, 0x8000_0000_0000_0000);
}
