//! `COLL_JOB_KEY`: what the ranks of a job know before they meet. It is never sent or shown.

use hmac::{Hmac, Mac};
use sha2::{Digest, Sha256, Sha512};

use crate::{Error, ErrorKind, Result};

const HIDDEN: &str = "(hidden)";

/// Holds only a digest of what was typed, which is one block of HMAC-SHA-256 long.
#[derive(Clone, Default)]
pub struct JobKey(Option<[u8; 64]>);

impl JobKey {
    /// Takes what was typed. Empty text is no key.
    pub fn parse(text: &str) -> Result<Self> {
        if text == HIDDEN {
            let why = format!("{HIDDEN} is what is shown in place of a key; give the key itself");
            return Err(Error::new(ErrorKind::InvalidSetting, why));
        }
        Ok(Self((!text.is_empty()).then(|| Sha512::digest(text).into())))
    }

    /// What to show in place of the key.
    pub fn show(&self) -> String {
        if self.0.is_some() { HIDDEN.into() } else { String::new() }
    }

    /// Whether there is a key.
    pub fn is_set(&self) -> bool {
        self.0.is_some()
    }

    /// Makes a secret for one `purpose` out of the key and of `public`, which others may have seen.
    pub(crate) fn derive(&self, purpose: &str, public: &[u8]) -> [u8; 32] {
        let mac = Hmac::<Sha256>::new(&self.0.unwrap_or([0; 64]).into());
        mac.chain_update(purpose)
            .chain_update([0])
            .chain_update(public)
            .finalize()
            .into_bytes()
            .into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_depends_on_the_key_the_purpose_and_what_is_public() {
        let derive = |key, purpose, public| JobKey::parse(key).unwrap().derive(purpose, public);
        let secret = derive("key", "ab", b"c");
        assert_eq!(secret, derive("key", "ab", b"c"));
        for (key, purpose, public) in
            [("Key", "ab", &b"c"[..]), ("", "ab", b"c"), ("key", "a", b"bc"), ("key", "ab", b"d")]
        {
            assert_ne!(secret, derive(key, purpose, public));
        }
    }
}
