//! What a single value looks like.

use std::net::IpAddr;

use ichor_yaml::REDACTED;

/// Words that turn something on or off, or choose how it works.
const SETTINGS: &str = "true false null ~ yes no on off none some never always enabled disabled required optional auto \
    default basic bearer token ldap oidc oauth anonymous kubernetes rbac webhook tls mtls";

fn is_setting(text: &str) -> bool {
    text.is_empty() || SETTINGS.split(' ').any(|word| word.eq_ignore_ascii_case(text))
}

/// Whether the text is a switch, a small number, a quantity, a version or an address, and so says nothing secret.
pub fn is_ordinary(text: &str) -> bool {
    let is_address = |part: &str| {
        let host = part.split_once('/').filter(|(_, bits)| bits.parse::<u8>().is_ok()).map_or(part, |(host, _)| host);
        host.parse::<IpAddr>().is_ok() || part.parse::<std::net::SocketAddr>().is_ok()
    };
    let text = text.trim();
    is_setting(text) || is_quantity(text) || text.split(',').all(is_address)
}

/// Such as `110`, `1h30m`, `500Mi`, `85%` or `v1.34.3`.
fn is_quantity(text: &str) -> bool {
    const UNITS: &str = " . ms s m h d % k K M G T Ki Mi Gi Ti KB MB GB TB KiB MiB GiB TiB";
    const MOST_DIGITS: usize = 5;
    let text = text.strip_prefix(['v', '-']).unwrap_or(text);
    let is_digit = |character: char| character.is_ascii_digit();
    text.starts_with(is_digit)
        && text.len() <= 12
        && text.split(is_digit).all(|unit| UNITS.split(' ').any(|known| known == unit))
        && text.split(|character| !is_digit(character)).all(|number| number.len() <= MOST_DIGITS)
}

/// Whether the text stands for a value that is elsewhere, or has been hidden already.
pub fn is_reference(text: &str) -> bool {
    const WRAPPED: [(&str, &str); 6] =
        [("${", "}"), ("$(", ")"), ("{{", "}}"), ("ENC[", "]"), ("%(", ")s"), ("\u{fdd0}", "\u{fdd1}")];
    let is_shell_variable = text
        .strip_prefix('$')
        .is_some_and(|name| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_uppercase() || byte == b'_'));
    let is_blank_to_fill =
        text.starts_with('<') && text.ends_with('>') && !text.contains(|it: char| it.is_ascii_digit());
    is_shell_variable
        || is_blank_to_fill
        || text.starts_with("<path:")
        || text.starts_with(REDACTED)
        || text.bytes().all(|byte| byte == b'*')
        || ["op://", "ref+", "vault:"].iter().any(|start| text.starts_with(start))
        || WRAPPED.iter().any(|(open, close)| text.starts_with(open) && text.ends_with(close))
}

fn is_path(text: &str) -> bool {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/._-".contains(&byte);
    let Some(rest) = ["/", "./", "~/"].iter().find_map(|start| text.strip_prefix(start)) else { return false };
    rest.contains(['/', '.']) && rest.bytes().all(is_plain) && !has_random_word(rest)
}

/// Whether the text can be the secret that its name announces.
pub(crate) fn could_be_secret(text: &str) -> bool {
    let text = text.trim();
    !is_setting(text) && !is_reference(text) && !is_path(text) && !["{}", "[]"].contains(&text)
}

/// Whether the text is more like a password than like a word, a name or an address.
pub(crate) fn looks_like_password(text: &str) -> bool {
    const SHORTEST: usize = 8;
    let text = text.trim();
    if has_random_word(text) {
        return true;
    }
    if text.len() < SHORTEST || text.contains(char::is_whitespace) || text.contains(['/', '.']) || is_ordinary(text) {
        return false;
    }
    let has = |test: fn(&u8) -> bool| text.as_bytes().iter().any(test);
    let has_symbol = text.contains(['!', '@', '#', '$', '%', '^', '&', '*', '+', '?']);
    let letter_meets_digit = text
        .replace("k8s", "")
        .as_bytes()
        .windows(2)
        .any(|pair| pair.iter().any(u8::is_ascii_digit) && pair.iter().any(u8::is_ascii_alphabetic));
    // A name in CamelCase has no dashes, and one with dashes has a single case.
    let is_mixed = has(u8::is_ascii_uppercase) && has(u8::is_ascii_lowercase) && text.contains(['-', '_']);
    has_symbol || letter_meets_digit || is_mixed
}

pub(crate) fn is_token_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '+' | '/' | '_' | '-')
}

pub(crate) fn has_random_word(text: &str) -> bool {
    text.split(|character| !is_token_character(character)).any(is_random_token)
}

/// Whether a run of the characters of base64 and hex seems to have been generated.
pub(crate) fn is_random_token(token: &str) -> bool {
    const SHORTEST_WORD: usize = 16;
    const SHORTEST_BASE64: usize = 24;
    if token.len() < SHORTEST_WORD {
        return false;
    }
    let mut words = token.split(|character: char| !character.is_ascii_alphanumeric());
    if words.any(|word| word.len() >= SHORTEST_WORD && is_random_word(word.as_bytes())) {
        return true;
    }
    // The punctuation of base64 may cut a key into short words.
    let letters: Vec<u8> = token.bytes().filter(u8::is_ascii_alphanumeric).collect();
    let uppercase = letters.iter().filter(|byte| byte.is_ascii_uppercase()).count();
    let lowercase = letters.iter().filter(|byte| byte.is_ascii_lowercase()).count();
    letters.len() >= SHORTEST_BASE64
        && (token.len() - letters.len()) * 8 <= token.len()
        && uppercase.min(lowercase) * 5 >= letters.len()
        && is_random_word(&letters)
}

/// Generated text changes often between digits, capitals and small letters, and has few syllables.
fn is_random_word(word: &[u8]) -> bool {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let changes = word.chunk_by(|a, b| class(a) == class(b)).count() - 1;
    if changes * 4 < word.len() {
        return false;
    }
    let syllables = word.split(|byte| !byte.is_ascii_lowercase()).filter(|run| run.len() >= 3);
    let in_syllables: usize = syllables.map(<[u8]>::len).sum();
    let is_camel_case = word.iter().any(u8::is_ascii_uppercase) && in_syllables * 20 >= word.len() * 9;
    !is_camel_case
}
