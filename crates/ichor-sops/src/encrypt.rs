//! Encrypting a new file.

use std::path::{Path, PathBuf};

use ichor_yaml::{Diagnostic, Findings, Indent, Node, Source, emit, map};

use crate::age_key;
use crate::cipher::{self, DataKey, Mac, Plain, each_scalar};
use crate::creation::{self, Recipients};
use crate::decrypt::open;
use crate::keys::Keys;
use crate::metadata::{self, Metadata};
use crate::new_key::ensure_key;
use crate::program::{INSTALL, Program};
use crate::rules::{CONFIG, KEY_UNUSABLE, LOCKED_OUT, PROGRAM, RULE_WIDENED};
use crate::selector::{self, Selector};

/// The oldest sops that knows every setting written here.
const FORMAT_VERSION: &str = "3.9.0";
pub(crate) const EVERYTHING: (&str, &str) = ("encrypted_regex", ".*");
const SECRET_DATA: (&str, &str) = ("encrypted_regex", "^(data|stringData)$");

/// A file's text, and what the user has to be told about it.
#[derive(Debug)]
pub struct Encrypted {
    pub text: String,
    /// The file in which a new age key was created. The user has to be told to back it up.
    pub new_key: Option<PathBuf>,
    /// Warnings, such as that none of the user's own keys opens the file.
    pub findings: Findings,
}

/// The text for a new SOPS file at `path` that holds `document`, a map, with every value encrypted.
///
/// The recipients are those that sops would choose for the path. Where nothing names any, it is the user's own key,
/// which is made if there is none. The file itself is not written.
pub fn encrypt(document: &Node, path: &Path, keys: &Keys) -> Result<Encrypted, Diagnostic> {
    encrypt_only(None, document, path, keys)
}

/// Like [`encrypt`], for a text that is to replace the file at `path`, and keeps that file's age recipients.
///
/// It gets a new data key, since whoever could read the old file knows the old one.
pub fn encrypt_like(document: &Node, path: &Path, keys: &Keys) -> Result<Encrypted, Diagnostic> {
    let old = ichor_yaml::parse(&Source::read_sensitive(path)?)?;
    let recipients: Vec<Node> = crate::recipients_of(path).into_iter().map(Node::from).collect();
    let has_only_those = |block: &Node| {
        let metadata = Metadata::read("", block);
        metadata.is_ok_and(|it| it.other_keys().is_empty() && it.age().count() == recipients.len())
    };
    if recipients.is_empty() || !metadata::block(&old).is_some_and(has_only_those) {
        return encrypt(document, path, keys);
    }
    let sealed = seal(document, &map! { selector::DEFAULT.0 => selector::DEFAULT.1 }, &recipients, |_| true)?;
    let is_json = path.extension().is_some_and(|extension| extension == "json");
    let text = if is_json { format!("{:#}\n", sealed.to_json()) } else { emit([&sealed], Indent::Four) };
    Ok(Encrypted { text, new_key: None, findings: Findings::new() })
}

/// Like [`encrypt`], for a Kubernetes Secret: only its data is encrypted, so that Flux can tell what it is.
pub fn encrypt_secret(secret: &Node, path: &Path, keys: &Keys) -> Result<Encrypted, Diagnostic> {
    encrypt_only(Some(SECRET_DATA), secret, path, keys)
}

fn encrypt_only(
    only: Option<(&str, &str)>,
    document: &Node,
    path: &Path,
    keys: &Keys,
) -> Result<Encrypted, Diagnostic> {
    let name = path.display().to_string();
    if document.as_map().is_none_or(|map| map.get(metadata::KEY).is_some()) {
        let finding = CONFIG.finding(format!("{name} cannot be a SOPS file")).at(document, "");
        return Err(finding.help("only a map that has no key called `sops` can be encrypted"));
    }
    let mut findings = Vec::new();
    let (mut rule, recipients) = creation::rule_for(path, keys, &mut findings)?;
    match only {
        Some(setting) => choose(&mut rule, setting),
        None => cover_everything(&mut rule, document, &name, &mut findings),
    }
    let only = only.and_then(Selector::new);
    let is_chosen = |path: &[String]| only.as_ref().is_none_or(|only| only.encrypts(path));
    let is_json = path.extension().is_some_and(|extension| extension == "json");
    let mut new_key = None;
    let text = match recipients {
        Recipients::Age(mut recipients) => {
            if recipients.is_empty() {
                let own = ensure_key(keys)?;
                recipients.push(own.recipient.into());
                new_key = own.created_in;
            }
            let sealed = seal(document, &rule, &recipients, is_chosen)?;
            if is_json { format!("{:#}\n", sealed.to_json()) } else { emit([&sealed], Indent::Four) }
        }
        Recipients::NeedProgram => {
            refuse_private_keys(&rule)?;
            let program = Program::find(keys).ok_or_else(|| {
                let message = format!("the keys for {name} need the sops program, and it is not installed");
                PROGRAM.finding(message).at(&rule, "").help(format!("{INSTALL}, or use one group of plain age keys"))
            })?;
            let text = program.encrypt(document, &rule, if is_json { "json" } else { "yaml" })?;
            refuse_clear_values(&name, &text, is_chosen)?;
            text
        }
    };
    if let Err(error) = open(&Source::new(&name, &text), keys) {
        let finding = LOCKED_OUT.finding(error.message()).at(&rule, "the recipients are named here");
        findings.push(finding.help(error.help_text().unwrap_or_default()));
    }
    Ok(Encrypted { text, new_key, findings })
}

/// Leaves the rule with one setting that encrypts every value of `document`: its own, if that does.
fn cover_everything(rule: &mut Node, document: &Node, name: &str, found: &mut Findings) {
    let covers = |setting: &(&str, &str)| {
        Selector::new(*setting).is_some_and(|selector| all_values(document, |_, path| selector.encrypts(path)))
    };
    let original = rule.clone();
    let asked = selector::setting(&original);
    let chosen = asked.into_iter().chain([selector::DEFAULT]).find(covers).unwrap_or(EVERYTHING);
    if let Some((setting, _)) = asked.filter(|asked| *asked != chosen) {
        let message = format!("every value of {name} is encrypted, since `{setting}` could leave secrets unencrypted");
        let finding = RULE_WIDENED.finding(message).at(original.get(setting).unwrap_or(&original), "");
        found.push(finding.help("no action is needed: sops keeps every value encrypted when you edit the file"));
    }
    choose(rule, chosen);
}

fn choose(rule: &mut Node, chosen: (&str, &str)) {
    if let Some(map) = rule.as_map_mut() {
        map.retain(|key, _| key != "path_regex" && !selector::SETTINGS.contains(&key));
        map.insert(chosen.0, chosen.1);
    }
}

/// Whether `test` holds for each value that SOPS can encrypt.
fn all_values(document: &Node, test: impl Fn(&Node, &[String]) -> bool) -> bool {
    let mut check =
        |node: &mut Node, path: &[String]| (Plain::of(node).is_none() || test(node, path)).then_some(()).ok_or(());
    each_scalar(&mut document.clone(), &mut Vec::new(), &mut check).is_ok()
}

/// A private key in the recipients must be caught here, since sops would repeat it in its error.
fn refuse_private_keys(rule: &Node) -> Result<(), Diagnostic> {
    let is_private = |node: &Node| node.as_str().is_some_and(|text| text.contains("AGE-SECRET-KEY-"));
    let mut private = None;
    rule.visit(&mut |node| private = private.or(is_private(node).then_some(node)));
    private.map_or(Ok(()), |node| Err(bad_recipient(node)))
}

/// The last guard between another program's output and a file that will be committed.
fn refuse_clear_values(name: &str, text: &str, is_chosen: impl Fn(&[String]) -> bool) -> Result<(), Diagnostic> {
    let is_sealed = |node: &Node, path: &[String]| {
        cipher::is_sealed(node) || !is_chosen(path) || path.first().is_some_and(|key| key == metadata::KEY)
    };
    match ichor_yaml::parse(&Source::new(name, text)).as_deref() {
        Ok(all @ [document]) if metadata::block(all).is_some() && all_values(document, is_sealed) => Ok(()),
        _ => Err(PROGRAM
            .finding(format!("sops did not encrypt every value of {name}"))
            .help("check that `sops` is SOPS itself, version 3.7 or newer")),
    }
}

fn seal(
    document: &Node,
    rule: &Node,
    recipients: &[Node],
    is_chosen: impl Fn(&[String]) -> bool,
) -> Result<Node, Diagnostic> {
    let key_bytes = DataKey::random_bytes().ok_or_else(no_randomness)?;
    let key = DataKey::new(&key_bytes).ok_or_else(no_randomness)?;
    let age = recipients.iter().map(|recipient| {
        let wrapped = recipient.as_str().and_then(|text| age_key::wrap(text, &key_bytes));
        Ok(map! { "recipient" => recipient, "enc" => wrapped.ok_or_else(|| bad_recipient(recipient))? })
    });
    let mut block = map! { "age" => Node::list(age.collect::<Result<Vec<_>, Diagnostic>>()?) };

    let (setting, value) = selector::setting(rule).unwrap_or(EVERYTHING);
    // The checksum and the time come before the settings, as sops writes them.
    block.set("lastmodified", "");
    block.set("mac", "");
    block.set(setting, value);
    if metadata::mac_only_encrypted(rule) {
        block.set("mac_only_encrypted", true);
    }
    block.set("version", FORMAT_VERSION);
    let mut sealed = [document.clone()];
    seal_values(&mut sealed, &mut block, &key, is_chosen)?;
    let [mut sealed] = sealed;
    sealed.set(metadata::KEY, block);
    Ok(sealed)
}

/// Encrypts the chosen values, and writes their checksum into the `sops` block.
pub(crate) fn seal_values(
    documents: &mut [Node],
    block: &mut Node,
    key: &DataKey,
    is_chosen: impl Fn(&[String]) -> bool,
) -> Result<(), Diagnostic> {
    let only_encrypted = metadata::mac_only_encrypted(block);
    let mut mac = Mac::new(only_encrypted);
    for document in documents {
        each_scalar(document, &mut Vec::new(), &mut |node, path| {
            let Some(plain) = Plain::of(node) else { return Ok(()) };
            if is_chosen(path) || !only_encrypted {
                mac.add(&plain);
            }
            if is_chosen(path) {
                let sealed = key.seal(&plain, &cipher::context(path)).ok_or_else(no_randomness)?;
                *node = Node { span: node.span.clone(), ..sealed.into() };
            }
            Ok::<_, Diagnostic>(())
        })?;
    }
    let now = timestamp();
    block.set("lastmodified", &now);
    block.set("mac", key.seal(&Plain::text(mac.finish()), &now).ok_or_else(no_randomness)?);
    Ok(())
}

pub(crate) fn no_randomness() -> Diagnostic {
    KEY_UNUSABLE.finding("the system gave no random numbers").help("try again")
}

/// The text is not repeated, and its file not quoted: a common mistake is to paste the private key.
fn bad_recipient(recipient: &Node) -> Diagnostic {
    let origin = recipient.span.as_ref().map_or("SOPS_AGE_RECIPIENTS", |span| {
        span.source().mark_sensitive();
        span.source().name()
    });
    CONFIG.finding(format!("a recipient in {origin} is not an age public key")).at(recipient, "").help(
        "copy the whole key that starts with `age1` from the `# public key` line of its key file, with commas between keys",
    )
}

pub(crate) fn timestamp() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}
