//! Secrets that are separated from their names only by a space: `--token X`, `Bearer X`, netrc, and the like.

use super::{Spans, last_name, quoted, span_of, tail};
use crate::names::{is_secret_pair, names_secret};
use crate::values::{could_be_secret, looks_like_password};

/// Programs that take a password after a short flag.
const SHORT_FLAGS: [(&str, &str); 9] = [
    ("sshpass", "-p"),
    ("login", "-p"),
    ("mysql", "-p"),
    ("mysqldump", "-p"),
    ("mariadb", "-p"),
    ("redis-cli", "-a"),
    ("ipmitool", "-P"),
    ("mosquitto_pub", "-P"),
    ("ldapsearch", "-w"),
];

pub(super) fn find(text: &str, spans: &mut Spans) {
    // A flag may end one line and its value start the next, as in a YAML list or after a backslash.
    let mut flag = "";
    for line in text.lines() {
        let words = words_of(line);
        let mut found = in_directive(&words);
        let mut password_flag = None;
        for (index, word) in words.iter().copied().enumerate() {
            let is_announced = follows_flag(flag, word) || password_flag == Some(flag);
            if is_announced || follows_word(&words[..index], word) || is_quoted_after_name(line, word) {
                found.push(word);
            } else if let Some(login) = word.strip_prefix("-u").filter(|login| follows_flag("-u", login)) {
                found.push(login);
            } else if password_flag == Some("-p") && word.len() > 2 {
                found.extend(word.strip_prefix("-p"));
            }
            let program = word.rsplit('/').next().unwrap_or(word);
            password_flag = SHORT_FLAGS.iter().find(|(name, _)| *name == program).map(|it| it.1).or(password_flag);
            // The first flag of `ARGS=--token X` is one word with the name.
            flag = word.rsplit('=').next().filter(|last| last.starts_with("--")).unwrap_or(word);
        }
        spans.extend(found.into_iter().filter(|word| could_be_secret(word)).map(|word| span_of(text, word)));
    }
}

/// The words of a line, without the punctuation of lists. What is quoted after a flag is one word.
fn words_of(line: &str) -> Vec<&str> {
    let is_between = |character: char| character.is_whitespace() || "[],\\".contains(character);
    let mut words: Vec<&str> = Vec::new();
    let mut rest = line.trim_start_matches(is_between);
    let mut is_after_gap = true;
    while !rest.is_empty() {
        // A quote right after a word closes that word.
        let is_value = is_after_gap && words.last().is_some_and(|last| names_secret(last));
        let (word, length) = match quoted(rest).filter(|_| is_value) {
            Some(inside) => (inside, (inside.len() + 2).min(rest.len())),
            None => {
                let word = super::until(rest, |character| character.is_whitespace() || character == '"');
                let length = word.len().max(1);
                (word.trim_matches(|character| is_between(character) || character == '\''), length)
            }
        };
        if !word.is_empty() && word != "-" {
            words.push(word);
        }
        let after = &rest[rest.ceil_char_boundary(length)..];
        rest = after.trim_start_matches(is_between);
        is_after_gap = rest.len() < after.len();
    }
    words
}

/// As in `password "x";` and `define('DB_PASSWORD', 'x')`. `word` is a part of `line`.
fn is_quoted_after_name(line: &str, word: &str) -> bool {
    let Some(before) = tail(&line[..span_of(line, word).start]).strip_suffix(['"', '\'']) else { return false };
    let before = before.trim_end();
    let name = match before.strip_suffix("',").or(before.strip_suffix("\",")).map(last_name) {
        // In a list of names, such as `["password", "user"]`, the next item is no value.
        Some(name) if name.contains(|character: char| character.is_ascii_lowercase()) => return false,
        Some(constant) => constant,
        None => last_name(before),
    };
    // In `secret "regcred"`, `create token "flux"` and `auth.bearer "grafana" {`, the word is a name.
    let ends_statement = line[span_of(line, word).end..].trim_start_matches(['"', '\'']).starts_with([';', ')']);
    let is_password = name.to_ascii_lowercase().contains("pass");
    names_secret(name)
        && !name.eq_ignore_ascii_case("secret")
        && (ends_statement || is_password || looks_like_password(word))
}

fn follows_flag(flag: &str, word: &str) -> bool {
    if !flag.starts_with('-') || flag.contains(['=', ':', '`']) || word.starts_with('-') || word.ends_with(':') {
        return false;
    }
    match flag {
        "-u" | "--user" | "-U" | "--proxy-user" => {
            word.split_once(':').is_some_and(|(_, password)| password.parse::<u32>().is_err())
        }
        // It is `--password-stdin`.
        _ if flag.ends_with("stdin") => false,
        _ => is_secret_pair(flag, word),
    }
}

/// Sentences have these words too, so the value must look like a secret unless the line is clearly not a sentence.
fn follows_word(before: &[&str], word: &str) -> bool {
    match before {
        [.., "Bearer" | "bearer"] => word.len() >= 8 && !word.bytes().all(|byte| byte.is_ascii_lowercase()),
        [.., "PASSWORD" | "PSK"] | [.., "IDENTIFIED", "BY"] => !word.starts_with(['=', ':']),
        [.., "Authorization:" | "Proxy-Authorization:", scheme] => !could_be_secret(scheme) || *scheme == "ApiKey",
        // OSPF's and NTP's keys.
        [.., number, "md5"] => number.parse::<u32>().is_ok(),
        // Redis's access lists.
        ["user", _, ..] if word.starts_with('>') => word.len() > 1,
        [.., "Basic"] => looks_like_password(word),
        [.., "login" | "machine" | "neighbor" | "user" | "username", _, "password" | "insecure-password"] => true,
        [.., "password" | "passwd" | "passphrase" | "password:" | "token:"] => looks_like_password(word),
        _ => false,
    }
}

/// The lines of configuration files that have no sign between a name and its value.
fn in_directive<'a>(words: &[&'a str]) -> Vec<&'a str> {
    match words {
        // NUT's upsmon.conf.
        ["MONITOR", _, _, _, password, ..] => vec![password],
        // net-snmp.
        ["rocommunity" | "rwcommunity" | "rocommunity6" | "rwcommunity6", community, ..] => vec![community],
        ["createUser", _, _, rest @ ..] => rest.to_vec(),
        // chrony's and ntpd's keys.
        [number, "MD5" | "SHA1" | "SHA256" | "SHA512" | "AES128" | "AES256", key] if number.parse::<u32>().is_ok() => {
            vec![key]
        }
        _ if words.contains(&"chpasswd") => words.iter().filter_map(|word| Some(word.split_once(':')?.1)).collect(),
        [name, value] | [name, value, ";"] | ["ENV", name, value]
            if is_directive(name) && is_secret_pair(name, value) =>
        {
            vec![value]
        }
        // PostgreSQL's .pgpass.
        [line] => match line.splitn(5, ':').collect::<Vec<_>>()[..] {
            [_, "5432" | "*", _, _, password] => vec![password],
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

fn is_directive(name: &str) -> bool {
    // `Secret default/x` names a Kubernetes object.
    name != "Secret" && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-')
}
