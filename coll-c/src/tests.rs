//! What a C program cannot test: panics, and that the header agrees with the code.

use std::ffi::CStr;

use coll::Config;
use coll::raw::{Datatype, Operator};

use crate::collectives::coll_barrier;
use crate::operators::{FIRST_OPERATOR, FIRST_TYPE};
use crate::result::{INTERNAL, coll_last_error, coll_version, guard};
use crate::teams::{coll_team_drop, register};

const HEADER: &str = include_str!("../include/coll.h");

fn last_error() -> String {
    // SAFETY: it is a C string until this thread's next error.
    unsafe { CStr::from_ptr(coll_last_error()) }.to_string_lossy().into()
}

#[test]
fn a_panic_within_a_collective_is_a_result_and_leaves_the_handle_usable() {
    let mut config = Config::default();
    config.set_progress_hook(|| panic!("on purpose"));
    let mut teams = config.threads(2, Ok).unwrap();
    let team = register(teams.remove(0)).unwrap();
    // SAFETY: a barrier has no buffers.
    assert_eq!(unsafe { coll_barrier(team) }, INTERNAL);
    assert_eq!(last_error(), "coll panicked, which is a bug: on purpose");
    // SAFETY: as above.
    assert_ne!(unsafe { coll_barrier(team) }, 0);
    assert!(last_error().contains("its progress hook panicked"), "{}", last_error());
    assert_eq!(coll_team_drop(team), 0);
}

#[test]
fn a_panic_whose_payload_panics_is_a_result_too() {
    struct Payload;
    impl Drop for Payload {
        fn drop(&mut self) {
            panic!("again");
        }
    }
    assert_eq!(guard(|| std::panic::panic_any(Payload)), INTERNAL);
}

#[test]
fn the_header_gives_every_type_and_operator_its_number() {
    let number = |name: &str| {
        let (_, rest) = HEADER.split_once(&format!(" COLL_{name} = 0x")).expect(name);
        usize::from_str_radix(&rest[..3], 16).unwrap()
    };
    for (nth, datatype) in Datatype::ALL.iter().enumerate() {
        let name = datatype.to_string().to_uppercase().replace('-', "_");
        assert_eq!(number(&name), FIRST_TYPE as usize + nth, "{name}");
    }
    for (nth, operator) in Operator::ALL.iter().enumerate() {
        let name = operator.to_string().to_uppercase().replace('-', "_");
        assert_eq!(number(&name), FIRST_OPERATOR + nth, "{name}");
    }
}

#[test]
fn the_header_and_the_files_for_build_systems_have_the_crates_version() {
    let version = env!("CARGO_PKG_VERSION");
    assert!(HEADER.contains(&format!("#define COLL_VERSION {}\n", coll_version())));
    for file in [include_str!("../coll.pc"), include_str!("../coll-uninstalled.pc")] {
        assert!(file.contains(&format!("Version: {version}\n")));
    }
    assert!(include_str!("../coll-config-version.cmake").contains(&format!("VERSION {version})")));
}
