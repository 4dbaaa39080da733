//! Parsers for the values of flags.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PathBufValueParser, TypedValueParser};
use ichor_spec::BucketPath;

/// A path to write to. `s3://bucket/x` is a valid relative path, and nobody means it as one.
pub(super) fn local_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        if path.to_string_lossy().contains("://") {
            return Err(
                "this is a URL, and ichor writes only to this machine; give a path, or pipe `-o -` to an uploader",
            );
        }
        Ok(path)
    })
}

/// Where a snapshot is, or is to go.
#[derive(Clone)]
pub(crate) enum Place {
    Local(PathBuf),
    Bucket(BucketPath),
}

pub(super) fn place() -> impl TypedValueParser<Value = Place> {
    PathBufValueParser::new().try_map(|path| match path.to_str().filter(|text| text.contains("://")) {
        Some(url) => url.parse().map(Place::Bucket),
        None => Ok(Place::Local(path)),
    })
}

/// What `plan` compares the spec with.
#[derive(Clone)]
pub(crate) enum Against {
    Configs(PathBuf),
    Revision(String),
}

pub(super) fn against() -> impl TypedValueParser<Value = Against> {
    PathBufValueParser::new().map(|path| match path.to_str().and_then(|text| text.strip_prefix("git:")) {
        Some(revision) => Against::Revision(revision.to_owned()),
        None => Against::Configs(path),
    })
}

pub(super) fn recipient(text: &str) -> Result<String, &'static str> {
    ichor_sops::is_recipient(text)
        .then(|| text.to_owned())
        .ok_or("expected the `age1...` line that `age-keygen -y` prints")
}

/// A user or a group, as a certificate holds it.
pub(super) fn subject(text: &str) -> Result<String, &'static str> {
    let fits = (1..=64).contains(&text.chars().count()) && text.trim() == text && !text.contains(char::is_control);
    if fits && !text.contains(',') { Ok(text.to_owned()) } else { Err("expected one name of up to 64 characters") }
}

pub(super) fn local_folder() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| {
        if path.as_os_str() == "-" || path.to_string_lossy().contains("://") {
            return Err("this command writes several files, so it needs a folder on this machine");
        }
        Ok(path)
    })
}

pub(super) fn object_name(text: &str) -> Result<String, String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte));
    let is_name = is_plain && text.starts_with(|first: char| first.is_ascii_alphanumeric());
    is_name.then(|| text.to_owned()).ok_or_else(|| "expected lower-case letters, digits, `-` and `.`".to_owned())
}

pub(super) fn assignment(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or_else(|| "expected NAME=VALUE".to_owned())
}

pub(super) fn duration(text: &str) -> Result<Duration, String> {
    let span = text.parse::<jiff::Span>().ok();
    let signed = span.and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok());
    let duration = signed.and_then(|signed| Duration::try_from(signed).ok()).filter(|duration| !duration.is_zero());
    duration.ok_or_else(|| "expected a length of time such as 90s, 15m, 8h or 30d".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_have_units_and_are_positive() {
        for (text, seconds) in
            [("90s", Some(90)), ("1h30m", Some(5400)), ("2d", Some(172_800)), ("5", None), ("0s", None)]
        {
            assert_eq!(duration(text).ok().map(|duration| duration.as_secs()), seconds, "{text}");
        }
    }
}
