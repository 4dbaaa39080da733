//! Removes secrets from text: known secrets in any encoding, and text that has the form of a secret.

use std::collections::HashSet;
use std::sync::{LazyLock, Mutex, MutexGuard, OnceLock, PoisonError};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use ichor_yaml::{Node, REDACTED, Value};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::text::{self, Spans};
use crate::values::{is_ordinary, is_reference};

/// A shorter secret would be found in too many other places.
const SHORTEST_SOUGHT: usize = 4;
/// A shorter secret is replaced only where it is a whole word.
const SHORTEST_INSIDE_WORD: usize = 8;
/// A fully encrypted file has every value marked, but the values of these keys only describe its structure.
const STRUCTURAL_KEYS: [&str; 10] =
    ["apiVersion", "kind", "version", "op", "type", "role", "provider", "name", "namespace", "$patch"];
/// Passwords that are also words in our own messages. Redacting them there would only reveal them.
const COMMON_WORDS: [&str; 10] =
    ["password", "secret", "admin", "root", "user", "test", "talos", "ichor", "cluster", "node"];

/// A set of secrets to take out of text.
#[derive(Default)]
pub struct Scrubber {
    secrets: HashSet<String>,
    /// Built on first use, and again after a new secret.
    searcher: OnceLock<Option<AhoCorasick>>,
}

impl Scrubber {
    /// Adds every value that is marked secret.
    pub fn learn(&mut self, tree: &Node) {
        match &tree.value {
            Value::Scalar(scalar) if tree.secret => self.learn_text(scalar.text()),
            Value::Scalar(_) => {}
            Value::List(items) => items.iter().for_each(|item| self.learn(item)),
            Value::Map(map) => {
                for (key, value) in map.iter() {
                    if !STRUCTURAL_KEYS.contains(&key) || value.as_scalar().is_none() {
                        self.learn(value);
                    }
                }
            }
        }
    }

    fn learn_text(&mut self, secret: &str) {
        if !self.secrets.contains(secret) && is_worth_seeking(secret.trim()) {
            self.secrets.insert(secret.to_owned());
            self.searcher.take();
        }
    }

    /// Whether the text has one of these secrets in it.
    pub fn finds_known(&self, text: &str) -> bool {
        !self.find_known(text).is_empty()
    }

    /// The text without these secrets, and without those that have a known form.
    pub fn scrub(&self, text: &str) -> String {
        replace(text, [self.find_known(text), text::find(text)].concat())
    }

    fn find_known(&self, text: &str) -> Spans {
        let searcher = self.searcher.get_or_init(|| {
            let spellings: HashSet<String> = self.secrets.iter().flat_map(|secret| spellings(secret)).collect();
            AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(spellings).ok()
        });
        // Building fails only past two billion states. No text can be considered safe then.
        let Some(searcher) = searcher else { return std::iter::once(0..text.len()).collect() };
        let is_word = |span: &std::ops::Range<usize>| {
            !text[..span.start].ends_with(char::is_alphanumeric) && !text[span.end..].starts_with(char::is_alphanumeric)
        };
        let found = searcher.find_overlapping_iter(text).map(|found| found.range());
        found.filter(|span| span.len() >= SHORTEST_INSIDE_WORD || is_word(span)).collect()
    }
}

fn is_worth_seeking(secret: &str) -> bool {
    secret.len() >= SHORTEST_SOUGHT && !is_ordinary(secret) && !is_reference(secret) && !COMMON_WORDS.contains(&secret)
}

/// The ways in which other programs repeat a secret.
fn spellings(secret: &str) -> Vec<String> {
    const URL_ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
    /// Go's YAML library quotes this much of a longer value.
    const QUOTED_BY_GO: usize = 7;
    let trimmed = secret.trim();
    let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
    let json = unquoted(serde_json::Value::from(trimmed).to_string());
    let mut all = vec![
        trimmed.to_owned(),
        STANDARD_NO_PAD.encode(secret),
        utf8_percent_encode(trimmed, URL_ESCAPED).to_string(),
        percent_decode_str(trimmed).decode_utf8_lossy().into_owned(),
        unquoted(format!("{trimmed:?}")),
        json.replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e"),
        json,
        trimmed.replace('\'', "''"),
    ];
    all.extend(trimmed.get(..QUOTED_BY_GO).map(|start| format!("`{start}...`")));
    // Every manifest has lines such as `metadata:`, so of a manifest only the secret parts are searched for.
    if !trimmed.contains("apiVersion") {
        let lines = trimmed.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_INSIDE_WORD);
        all.extend(lines.map(str::to_owned));
    }
    // The password of `user:password` is often repeated alone.
    if let Some((_, password)) = trimmed.split_once(':').filter(|_| !trimmed.contains(['/', ' ', '\n'])) {
        all.push(password.to_owned());
    }
    all.extend(text::find(trimmed).into_iter().map(|span| trimmed[span].to_owned()));
    all.retain(|spelling| is_worth_seeking(spelling));
    all
}

/// Spans that overlap or touch are merged, so that no part of a secret is left over.
fn replace(text: &str, mut spans: Spans) -> String {
    spans.sort_by_key(|span| span.start);
    let mut scrubbed = String::with_capacity(text.len());
    let mut copied_until = None;
    for span in spans.into_iter().filter(|span| !span.is_empty()) {
        if copied_until.is_none_or(|end| span.start > end) {
            scrubbed.push_str(&text[copied_until.unwrap_or(0)..span.start]);
            scrubbed.push_str(REDACTED);
        }
        copied_until = copied_until.max(Some(span.end));
    }
    scrubbed + &text[copied_until.unwrap_or(0)..]
}

/// Every secret that this process has come across.
fn seen() -> MutexGuard<'static, Scrubber> {
    static SEEN: LazyLock<Mutex<Scrubber>> = LazyLock::new(Mutex::default);
    SEEN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes [`scrub`] remove this tree's secret values from now on.
pub fn remember(tree: &Node) {
    seen().learn(tree);
}

pub(crate) fn remember_text(secret: &str) {
    seen().learn_text(secret);
}

/// The text without the secrets that this process has come across, and without those that have a known form.
pub fn scrub(text: &str) -> String {
    seen().scrub(text)
}

/// Like [`scrub`], for another program's output about secrets that we never saw. Random-looking words are removed too.
pub fn scrub_untrusted(text: &str) -> String {
    replace(text, [seen().find_known(text), text::find_with_doubtful(text)].concat())
}
