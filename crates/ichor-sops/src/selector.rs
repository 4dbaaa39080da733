//! Which of a file's values are encrypted.

use ichor_yaml::Node;
use regex::Regex;

/// The settings that choose values, alike in a creation rule and in a file's `sops` block. At most one is set.
pub(crate) const SETTINGS: [&str; 6] = [
    "unencrypted_suffix",
    "encrypted_suffix",
    "unencrypted_regex",
    "encrypted_regex",
    "unencrypted_comment_regex",
    "encrypted_comment_regex",
];

/// What sops goes by when none is set.
pub(crate) const DEFAULT: (&str, &str) = ("unencrypted_suffix", "_unencrypted");

pub(crate) fn setting(block: &Node) -> Option<(&'static str, &str)> {
    SETTINGS.into_iter().find_map(|name| Some((name, block.str_at(name).filter(|value| !value.is_empty())?)))
}

pub(crate) struct Selector {
    pattern: Pattern,
    matches_are_encrypted: bool,
}

enum Pattern {
    Suffix(String),
    Regex(Regex),
}

impl Selector {
    /// `None` if the keys alone do not decide: the setting depends on comments, or is a pattern that only Go compiles.
    pub(crate) fn new((name, value): (&str, &str)) -> Option<Self> {
        let pattern = match name.split_once('_')?.1 {
            "suffix" => Pattern::Suffix(value.to_owned()),
            "regex" => Pattern::Regex(Regex::new(value).ok()?),
            _ => return None,
        };
        Some(Self { pattern, matches_are_encrypted: name.starts_with("encrypted") })
    }

    pub(crate) fn encrypts(&self, path: &[String]) -> bool {
        let matches = |key: &String| match &self.pattern {
            Pattern::Suffix(suffix) => key.ends_with(suffix),
            Pattern::Regex(regex) => regex.is_match(key),
        };
        path.iter().any(matches) == self.matches_are_encrypted
    }
}
