//! Secrets that need no name: private keys, vendors' tokens, password hashes, and what looks generated.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::{Spans, find_plain, last_name, span_of, tail, until};
use crate::names::is_public_randomness;
use crate::values::{is_random_token, is_token_character};

/// How vendors start their tokens, so that scanners can find them.
const PREFIXES: &str = "AGE-SECRET-KEY- tskey- hskey- ghp_ gho_ ghu_ ghs_ ghr_ github_pat_ glpat- gldt- glrt- glptt- \
    glcbt- glsa_ glc_ hvs. hvb. hvr. xoxb- xoxp- xoxa- xoxs- xapp- sk_live_ sk_test_ rk_live_ whsec_ sk-ant- sk-proj- \
    dop_v1_ doo_v1_ dckr_pat_ dckr_oat_ pypi-Ag ya29. GOCSPX- ops_eyJ dp.st. dp.pt. dp.sa. shpat_ tfp_ sbp_ pul- \
    cfut_ nbp_ PVEAPIToken";
/// These also start ordinary words, so what follows must look generated.
const SHORT_PREFIXES: &str = "AKIA ASIA AIza SG. sk- hf_ npm_ K10 eyJ";
const HASHES: [&str; 10] = ["$1$", "$2a$", "$2b$", "$2y$", "$5$", "$6$", "$y$", "$apr1$", "$argon2", "{SHA}"];
const SHORTEST_TOKEN: usize = 12;

pub(super) fn find(text: &str, spans: &mut Spans) {
    if text.len() < SHORTEST_TOKEN {
        return;
    }
    for (block, label) in pem_blocks(text) {
        if ["PRIVATE KEY", "Static key", "SECRET"].iter().any(|kind| label.contains(kind)) {
            spans.push(span_of(text, block));
        }
    }
    if let Some(start) = text.find("PuTTY-User-Key-File-") {
        spans.push(start..text.len());
    }
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && !"_-.".contains(character));
    for word in words.filter(|word| word.len() >= SHORTEST_TOKEN) {
        let word = word.trim_end_matches('.');
        if is_vendor_token(word) || is_bootstrap_token(word) {
            spans.push(span_of(text, word));
        }
    }
    if text.contains(['$', '{']) {
        for word in text.split(|character: char| character.is_whitespace() || ":\"'".contains(character)) {
            let start = HASHES.iter().find_map(|prefix| word.find(prefix)).unwrap_or(word.len());
            spans.extend((word.len() - start >= SHORTEST_TOKEN).then(|| span_of(text, &word[start..])));
        }
    }
}

fn is_vendor_token(word: &str) -> bool {
    const SHORTEST_TAIL: usize = 6;
    let has_tail = |prefix: &str| word.strip_prefix(prefix).is_some_and(|rest| rest.len() >= SHORTEST_TAIL);
    let is_aws_key = word.len() == 20
        && (word.starts_with("AKIA") || word.starts_with("ASIA"))
        && word.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit());
    is_aws_key
        || PREFIXES.split(' ').any(has_tail)
        || (SHORT_PREFIXES.split(' ').any(has_tail) && word.split('.').any(is_random_token))
}

/// Kubernetes and Talos write theirs as six characters, a dot, and sixteen more.
fn is_bootstrap_token(word: &str) -> bool {
    let is_part = |part: &str| part.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit());
    word.split_once('.').is_some_and(|(id, secret)| {
        (id.len(), secret.len()) == (6, 16)
            && is_part(id)
            && is_part(secret)
            && word.contains(|character: char| character.is_ascii_digit())
    })
}

/// Each PEM block with its label. One that is cut short goes to the end of the text.
fn pem_blocks(text: &str) -> Vec<(&str, &str)> {
    const BEGIN: &str = "-----BEGIN ";
    let mut blocks = Vec::new();
    let mut starts = text.match_indices(BEGIN).map(|(start, _)| start).peekable();
    while let Some(start) = starts.next() {
        let block = &text[start..starts.peek().copied().unwrap_or(text.len())];
        let label = until(&block[BEGIN.len()..], |character| character == '-');
        let end = block.find("-----END ").map_or(block.len(), |end| end + "-----END ".len() + label.len() + 5);
        blocks.push((&block[..block.floor_char_boundary(end)], label));
    }
    blocks
}

fn long_tokens(text: &str) -> impl Iterator<Item = &str> {
    text.split(|character| !is_token_character(character)).filter(|token| token.len() >= 16)
}

/// The span of a token with the padding that follows it.
fn padded(text: &str, token: &str) -> std::ops::Range<usize> {
    let span = span_of(text, token);
    span.start..span.end + until(&text[span.end..], |character| character != '=').len()
}

/// Base64 of a text that holds a secret, as in a kubeconfig or a machine config.
pub(super) fn find_encoded(text: &str, spans: &mut Spans) {
    for token in long_tokens(text) {
        // Whole groups of four decode whatever follows them.
        let Ok(bytes) = STANDARD_NO_PAD.decode(&token[..token.len() / 4 * 4]) else { continue };
        let Ok(decoded) = str::from_utf8(&bytes) else { continue };
        let mut inside = Spans::new();
        find_plain(decoded, &mut inside);
        if !inside.is_empty() {
            spans.push(padded(text, token));
        }
    }
}

/// Words that look generated, except certificates, public keys, digests and identifiers.
pub(super) fn find_random(text: &str, spans: &mut Spans) {
    const ENCODED_CERTIFICATE: &str = "LS0tLS1CRUdJTiBDRVJUSUZJQ0FUR";
    // The blocks that are secret have been found already.
    let mut blocks = pem_blocks(text).into_iter().map(|(block, _)| span_of(text, block)).peekable();
    for token in long_tokens(text).filter(|token| is_random_token(token)) {
        let span = padded(text, token);
        while blocks.next_if(|block| block.end <= span.start).is_some() {}
        let is_in_block = blocks.peek().is_some_and(|block| block.start <= span.start);
        let before = tail(&text[..span.start]).trim_end_matches([' ', '"', '\'', ':', '=', '\\']);
        let name = last_name(before);
        let is_ssh_key = name.starts_with("ssh-") || name.starts_with("ecdsa-");
        let is_device = token.starts_with("/dev/")
            || before.rsplit([' ', '\n', '"']).next().is_some_and(|path| path.starts_with("/dev/"));
        let is_public = is_in_block
            || is_ssh_key
            || is_device
            || token.starts_with(ENCODED_CERTIFICATE)
            || token.starts_with("age1")
            || is_public_randomness(name)
            || is_path_with_digest(token);
        if !is_public {
            spans.push(span);
        }
    }
}

/// A path whose only random parts are commits or schematic IDs.
fn is_path_with_digest(token: &str) -> bool {
    let is_digest = |part: &str| matches!(part.len(), 40 | 64) && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    token.contains('/')
        && token.split('/').any(is_digest)
        && token.split('/').all(|part| is_digest(part) || !is_random_token(part))
}
