//! Finds secrets in free text: a file, a command line, a URL or a message. Every rule runs in linear time.

mod assignments;
mod tokens;
mod urls;
mod words;

use std::ops::Range;

/// Byte ranges of a text, in any order. They may overlap.
pub(crate) type Spans = Vec<Range<usize>>;

/// The parts of `text` that are secrets by their form, or by a name beside them.
pub(crate) fn find(text: &str) -> Spans {
    let mut spans = Spans::new();
    find_plain(text, &mut spans);
    tokens::find_encoded(text, &mut spans);
    spans
}

/// Like `find`, plus the words that only look generated. Those may also be identifiers.
pub(crate) fn find_with_doubtful(text: &str) -> Spans {
    let mut spans = find(text);
    tokens::find_random(text, &mut spans);
    spans
}

fn find_plain(text: &str, spans: &mut Spans) {
    tokens::find(text, spans);
    urls::find(text, spans);
    assignments::find(text, spans);
    words::find(text, spans);
}

/// Whether the text has a secret in a form that is known, such as a URL's password or `--token X`.
pub fn holds_secret(text: &str) -> bool {
    !find(text).is_empty()
}

/// Like [`holds_secret`], but a word that looks generated counts too.
pub fn may_hold_secret(text: &str) -> bool {
    !find_with_doubtful(text).is_empty()
}

/// Where `part`, which is a slice of `text`, lies in it.
fn span_of(text: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - text.as_ptr().addr();
    start..start + part.len()
}

/// The text up to the first character for which `is_end` holds.
fn until(text: &str, is_end: impl Fn(char) -> bool) -> &str {
    text.split(is_end).next().unwrap_or(text)
}

/// The end of the text, but no more of it than any name is long. It keeps backward searches short.
fn tail(text: &str) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(160))..]
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '-' | '.')
}

/// The name that `text` ends in.
fn last_name(text: &str) -> &str {
    let text = tail(text);
    text.rsplit(|character| !is_name_character(character)).next().unwrap_or(text)
}

/// The inside of the quotes that `text` starts with. They may be escaped, as in JSON that is quoted again.
fn quoted(text: &str) -> Option<&str> {
    let quote = ["\"", "'", "\\\""].into_iter().find(|quote| text.starts_with(quote))?;
    let inside = &text[quote.len()..];
    let mut is_escaped = false;
    for (index, character) in inside.char_indices() {
        if character == '\n' || (!is_escaped && inside[index..].starts_with(quote)) {
            return Some(&inside[..index]);
        }
        is_escaped = character == '\\' && !is_escaped;
    }
    Some(inside)
}
