//! The two kinds of age key that need no plugin.

// The `age` crate steers new users to post-quantum keys, which only the newest sops reads.
#![allow(deprecated)]

use age::{pq, x25519};
use secrecy::SecretString;

/// How every age file starts, unless it is armored.
pub(crate) const MAGIC: &[u8] = b"age-encryption.org/";

#[derive(Clone)]
pub(crate) enum Identity {
    Classic(x25519::Identity),
    PostQuantum(pq::Identity),
}

impl Identity {
    /// A key that every version of sops reads: its public and its private text.
    pub(crate) fn generate() -> (String, SecretString) {
        let identity = x25519::Identity::generate();
        (identity.to_public().to_string(), identity.to_string())
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self::Classic).or_else(|_| text.parse().map(Self::PostQuantum)).ok()
    }

    pub(crate) fn recipient(&self) -> String {
        match self {
            Self::Classic(identity) => identity.to_public().to_string(),
            Self::PostQuantum(identity) => identity.to_public().to_string(),
        }
    }

    pub(crate) fn for_age(&self) -> &dyn age::Identity {
        match self {
            Self::Classic(identity) => identity,
            Self::PostQuantum(identity) => identity,
        }
    }

    pub(crate) fn unwrap(&self, armored: &str) -> Option<Vec<u8>> {
        match self {
            Self::Classic(identity) => age::decrypt(identity, armored.as_bytes()).ok(),
            Self::PostQuantum(identity) => age::decrypt(identity, armored.as_bytes()).ok(),
        }
    }
}

/// Whether a recipient is an SSH key or a plugin's. A plugin's name is between two `1`s, and no key holds a `1`.
pub(crate) fn needs_program(recipient: &str) -> bool {
    let is_plugin = |rest: &str| rest.contains('1') && !rest.starts_with("pq1") && !rest.contains(char::is_whitespace);
    recipient.starts_with("ssh-") || recipient.strip_prefix("age1").is_some_and(is_plugin)
}

pub(crate) fn recipient(text: &str) -> Option<Box<dyn age::Recipient>> {
    match text.parse::<x25519::Recipient>() {
        Ok(classic) => Some(Box::new(classic)),
        Err(_) => Some(Box::new(text.parse::<pq::Recipient>().ok()?)),
    }
}

/// `secret` encrypted to `recipient`, or nothing if that is no valid key.
pub(crate) fn wrap(recipient: &str, secret: &[u8]) -> Option<String> {
    match recipient.parse::<x25519::Recipient>() {
        Ok(classic) => age::encrypt_and_armor(&classic, secret).ok(),
        Err(_) => age::encrypt_and_armor(&recipient.parse::<pq::Recipient>().ok()?, secret).ok(),
    }
}

/// Recipients for a message. A post-quantum one runs to 2,000 characters.
pub(crate) fn listed(recipients: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    const LONGEST: usize = 100;
    let shown = |recipient: &str| match recipient.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}...", recipient[..end].escape_debug()),
        None => recipient.escape_debug().to_string(),
    };
    recipients.into_iter().map(|recipient| shown(recipient.as_ref())).collect::<Vec<_>>().join(", ")
}
