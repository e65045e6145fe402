//! What must hold of [`text`] for any input. The property test and the fuzz target both check it.

use super::text::{self, MAX_LINE, Reply};

pub(super) fn check(input: &[u8]) {
    let mut rest = input;
    let outcome = Reply::read(&mut rest, "get_result");
    let line = &input[..input.len() - rest.len()];
    let first_line = input.split_inclusive(|&byte| byte == b'\n').next().unwrap_or_default();
    assert_eq!(line, &first_line[..first_line.len().min(MAX_LINE)], "one line is read");
    if let Ok(reply) = outcome {
        let line = String::from_utf8_lossy(line);
        assert!(line.ends_with('\n') && line.contains("cmd=get_result"));
        assert!(matches!(reply.field("rc"), None | Some("0")));
        if let Ok(value) = reply.require("value") {
            assert!(line.contains(&format!("value={value}")) && !value.contains(' '));
        }
    }

    if let Some(bytes) = text::decode(&String::from_utf8_lossy(input), 300) {
        assert!(bytes.len() <= 300);
    }
    let value = text::encode(input);
    assert!(value.chars().all(|c| c.is_ascii_alphanumeric() || c == text::END));
    assert_eq!(value.find(text::END), Some(value.len() - 1));
    assert_eq!(text::decode(&value, input.len()).as_deref(), Some(input));
    assert_eq!(text::decode(&value[..value.len() / 2], input.len()), None);
    if let Some(less) = input.len().checked_sub(1) {
        assert_eq!(text::decode(&value, less), None);
    }
}
