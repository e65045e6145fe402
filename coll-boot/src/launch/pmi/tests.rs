use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use super::properties;
use super::text::{MAX_LINE, Reply};

fn fragment() -> impl Strategy<Value = Vec<u8>> {
    let words = &["cmd=get_result ", "rc=0 ", "rc=-1 ", "value=", "=", " ", "\n", "zff", "0a", "."];
    prop_oneof![
        12 => select(words).prop_map(Vec::from),
        2 => vec(any::<u8>(), 0..6),
        1 => (0..600_usize).prop_map(|zeros| vec![0; zeros]),
        1 => (MAX_LINE - 20..MAX_LINE).prop_map(|length| vec![b'a'; length]),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn any_input_is_read_within_bounds_and_survives_as_a_value(parts in vec(fragment(), 0..10)) {
        properties::check(&parts.concat());
    }

    #[test]
    fn fields_are_found_in_any_order(
        words in Just(vec!["cmd=get_result", "msg=success", "novalue=1", "value=a=b", "", "word"])
            .prop_shuffle()
    ) {
        let reply = Reply::read(&mut (words.join(" ") + "\n").as_bytes(), "get_result").unwrap();
        prop_assert_eq!(reply.field("value"), Some("a=b"));
        prop_assert_eq!(reply.field("word"), None);
    }
}

#[test]
fn a_failure_is_quoted_but_not_its_value() {
    let line = "cmd=get_result rc=-1 msg=key_not_found value=5ec2e7\n";
    let error = Reply::read(&mut line.as_bytes(), "get_result").unwrap_err().to_string();
    assert!(error.contains("key_not_found") && !error.contains("5ec2e7"), "{error}");
}
