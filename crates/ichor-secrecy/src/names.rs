//! What the name of a key, a variable, a flag or a file says about its value.

use crate::{text, values};

/// How strongly a name suggests that its value is a secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hint {
    None,
    /// The name has other uses too, as `key` has in a toleration, so the value must also look like a password.
    Weak,
    Strong,
}

/// These also count at the end of a longer word, as in `PGPASSWORD` and `jointoken`.
const SECRET_ENDINGS: &str = "password passwd passphrase passcode secret token credential apikey authkey privatekey \
    privkey accesskey secretkey sharedkey masterkey appkey bindpw rootpw masterauth pass pwd \
    dockerconfigjson dockercfg rocommunity rwcommunity";
const SECRET_WORDS: &str = "pw psk pat pin auth authorization cred creds dsn cookie salt jwt bearer mnemonic";
/// These only happen to have such an ending.
const LOOKALIKES: &str = "bypass compass multipass overpass surpass oldpwd";
const WEAK_WORDS: &str = "key keys secrets tokens passwords credentials seed license licence signature sig hmac \
    community session webhook";

/// A name that ends in one of these describes a secret without being one, such as its file.
const ABOUT: &str = "file files path dir directory folder name names namespace ref refs selector url uri endpoint host \
    server address port type kind mode method methods format ttl expiration expiry age duration seconds timeout \
    interval period length size bits count limit config issuer audience policy provider backend driver store class \
    enabled version algorithm header field label labels annotations prefix suffix id user username email command \
    image tag repository mount role scope scopes realm domain region create operator strategy refresh profile source";
/// A name that starts with one of these is a switch, a limit, or a reference to a Kubernetes Secret.
const SWITCHES: &str = "enable disable skip allow require use show hide with without no has is automount existing \
    create generate rotate max min num";
/// Before `key`, these make it the key of a map or a public key.
const PLAIN_KEYS: &str = "topology label annotation taint toleration selector partition sort cache foreign primary \
    public pub host authorized gpg tag map config data password token username name id cert crt ca certificate \
    group object remote lock leader election index field context path hot";
const SECRET_FILES: &str = "netrc pgpass htpasswd shadow kubeconfig talosconfig keytab p12 pfx jks keyfile keyring \
    rsa ecdsa ed25519";

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// The words of `camelCase`, `SNAKE_CASE` or `dashed-words`, in lower case and without digits.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::with_capacity(name.len() + 4);
    let mut after_lower = false;
    for character in name.chars() {
        if after_lower && character.is_ascii_uppercase() {
            spaced.push(' ');
        }
        spaced.push(if character.is_ascii_alphabetic() { character.to_ascii_lowercase() } else { ' ' });
        after_lower = character.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

fn is_secret_word(word: &str) -> bool {
    let has_secret_ending = SECRET_ENDINGS.split(' ').any(|ending| word.ends_with(ending));
    is_in(SECRET_WORDS, word) || (has_secret_ending && !is_in(LOOKALIKES, word))
}

/// A fast check that rules out most names without splitting them into words.
fn may_have_secret_word(name: &str) -> bool {
    const STEMS: &str = "pass secret token cred key pw auth docker community psk pat pin dsn cookie salt jwt bearer \
        mnemonic seed licen sig hmac session webhook connection literal access";
    let name = name.to_ascii_lowercase();
    STEMS.split(' ').any(|stem| name.contains(stem))
}

pub(crate) fn hint(name: &str) -> Hint {
    const LONGEST_NAME: usize = 128;
    // The domain of a label or an annotation, such as `external-secrets.io/`, says nothing about the value.
    let name = name.rsplit('/').next().unwrap_or(name);
    if name.len() > LONGEST_NAME || !may_have_secret_word(name) {
        return Hint::None;
    }
    let owned = words(name);
    let words: Vec<&str> = owned.iter().map(String::as_str).collect();
    let is_variable = !name.contains(|character: char| character.is_ascii_lowercase());
    hint_of_words(&words, is_variable)
}

fn hint_of_words(words: &[&str], is_variable: bool) -> Hint {
    match words {
        [] | ["proxy" | "fastcgi" | "grpc" | "uwsgi", "pass"] => Hint::None,
        [.., "secret", "id"] | [.., "connection", "string"] | [.., "access", "code"] => Hint::Strong,
        [.., "auth" | "authorization", "header"] | [.., "webhook", "url"] | ["from", "literal"] => Hint::Strong,
        // These only say in which form the value is.
        [rest @ .., "data" | "value" | "hash" | "b" | "base" | "hex" | "pem" | "json" | "string" | "plain"] => {
            hint_of_words(rest, is_variable)
        }
        // iSCSI has a password for each direction.
        [.., "password", "in" | "out"] => Hint::Strong,
        // Some services use these names for a credential, and some charts for the key of a Secret's entry.
        [.., "user" | "hash", "key"] => Hint::Weak,
        ["create" | "generate", _, .., "password" | "token"] => Hint::Strong,
        [.., last] if is_in(ABOUT, last) => Hint::None,
        [.., "pull", "secret" | "secrets"] => Hint::Weak,
        [first, _, ..] if is_in(SWITCHES, first) => {
            if words.iter().any(|word| is_secret_word(word)) {
                Hint::Weak
            } else {
                Hint::None
            }
        }
        [.., before, "key" | "keys"] if is_in(PLAIN_KEYS, before) => Hint::None,
        [.., _, "key"] | [.., "credentials"] => Hint::Strong,
        ["key"] if is_variable => Hint::Strong,
        [.., last] if is_secret_word(last) => Hint::Strong,
        _ if words.iter().any(|word| ["public", "pub", "pubkey", "publickey"].contains(word)) => Hint::None,
        _ if words.iter().any(|word| is_secret_word(word)) => {
            if is_variable {
                Hint::Strong
            } else {
                Hint::Weak
            }
        }
        [.., last] if is_in(WEAK_WORDS, last) || last.ends_with("key") => Hint::Weak,
        _ => Hint::None,
    }
}

/// Whether a map under this name, such as `credentials`, has secrets under names of any kind.
pub(crate) fn holds_secrets(name: &str) -> bool {
    if !may_have_secret_word(name) && name != "stringData" && name != "secureJsonData" {
        return false;
    }
    let owned = words(name);
    let words: Vec<&str> = owned.iter().map(String::as_str).collect();
    match words.as_slice() {
        [.., "pull", "secret" | "secrets"] | [.., "external" | "sealed", "secret" | "secrets"] => false,
        ["existing", ..] => false,
        [.., "secret" | "secrets" | "credentials" | "password" | "passwords" | "chpasswd" | "tokens"] => true,
        [.., "basic", "auth"] => true,
        [.., "secret", "data" | "env" | "files" | "contents" | "values"] | [.., "api", "keys"] => true,
        ["string", "data"] | ["secure", "json", "data"] => true,
        _ => false,
    }
}

/// Whether the name describes a secret without being one, such as `name` or `mountPath`.
pub(crate) fn is_about_secret(name: &str) -> bool {
    // Among secrets, a variable such as `DATABASE_URL` is one of them.
    let is_variable = !name.contains(|character: char| character.is_ascii_lowercase());
    let words = words(name);
    let is_reference = words.first().is_some_and(|first| first == "existing");
    is_reference || (!is_variable && words.last().is_some_and(|last| is_in(ABOUT, last) || last == "key"))
}

/// Whether any word of the text sounds like a secret, regardless of context.
pub fn mentions_secret(text: &str) -> bool {
    let sounds_secret = |word: &String| is_secret_word(word) || is_secret_word(word.trim_end_matches('s'));
    let mut names = text.split(|character: char| !character.is_ascii_alphanumeric());
    names.any(|name| may_have_secret_word(name) && words(name).iter().any(sounds_secret))
}

/// Whether the file at this path is a secret whatever is in it.
pub(crate) fn is_secret_file(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    if [".pub", ".crt", ".cer"].iter().any(|ending| name.ends_with(ending)) {
        return false;
    }
    let stem = name.rsplit_once('.').filter(|(_, ending)| ["txt", "json", "pem", "csv"].contains(ending));
    let stem = stem.map_or(name, |(stem, _)| stem);
    let has_secret_ending = name.split(['.', '_', '-']).next_back().is_some_and(|last| is_in(SECRET_FILES, last));
    has_secret_ending || hint(stem) == Hint::Strong || ["key", "keys", "secrets", "tokens", "passwords"].contains(&stem)
}

/// Whether a secret belongs under this name, as under `password`, `apiKey` or `TS_AUTHKEY`.
pub fn names_secret(name: &str) -> bool {
    hint(name) == Hint::Strong
}

/// Whether a variable is secret. Its value is used far from its name, so any doubt about the name counts.
pub fn variable_is_secret(name: &str, value: &str) -> bool {
    const DOUBTFUL: [&str; 8] = ["secret", "token", "pass", "key", "credential", "auth", "private", "b64"];
    // A shell's working folders only sound like passwords.
    if name == "PWD" || name == "OLDPWD" {
        return false;
    }
    let lower = name.to_ascii_lowercase();
    DOUBTFUL.iter().any(|word| lower.contains(word)) || is_secret_pair(name, value) || text::holds_secret(value)
}

/// Whether `value` is a secret because its key is `name`.
pub(crate) fn is_secret_pair(name: &str, value: &str) -> bool {
    match hint(name) {
        Hint::None => false,
        Hint::Weak => values::could_be_secret(value) && values::looks_like_password(value),
        Hint::Strong => values::could_be_secret(value),
    }
}

/// Whether values under this name look random and are public, as checksums and serial numbers are.
pub(crate) fn is_public_randomness(name: &str) -> bool {
    const PUBLIC: &str = "public pub pubkey publickey crt cert certificate ca bundle checksum digest sha hash \
        fingerprint id uid uuid serial wwid wwn image tag commit revision ref version schematic name path";
    words(name).iter().rev().take(2).any(|word| is_in(PUBLIC, word)) || name.starts_with("checksum/")
}
