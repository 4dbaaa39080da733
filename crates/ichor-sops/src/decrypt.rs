//! Reading a file that may be encrypted.

use std::path::Path;
use std::sync::Arc;

use ichor_yaml::{Diagnostic, Node, Source, Value, parse_keeping_merge_keys, resolve_merge_keys};
use sha2::{Digest, Sha256};

use crate::age_key;
use crate::cipher::{self, DataKey, Mac, Plain, each_scalar, is_sealed};
use crate::keys::{Keys, Place, State};
use crate::metadata::{self, Metadata, RESTORE};
use crate::program::{INSTALL, Program};
use crate::rules::{ALTERED, CONFLICT, DAMAGED, NO_KEY, PROGRAM};
use crate::selector::{self, Selector};

/// Whether these documents, as parsed, are a SOPS file.
pub fn is_encrypted(documents: &[Node]) -> bool {
    metadata::block(documents).is_some()
}

/// Whether some value in this text is encrypted, whatever the file's format.
pub fn has_ciphertext(text: &str) -> bool {
    text.contains(cipher::MARK)
}

/// The documents of a plain or encrypted file. Values that were encrypted are marked secret, and keep their places.
pub fn read(path: &Path, keys: &Keys) -> Result<Vec<Node>, Diagnostic> {
    open(&Source::read(path)?, keys)
}

/// Like [`read`], for a file that holds secrets even when it is plain: no finding will quote its lines.
pub fn read_secret(path: &Path, keys: &Keys) -> Result<Vec<Node>, Diagnostic> {
    open(&Source::read_sensitive(path)?, keys)
}

/// Like [`read`], for text that is already in memory. With [`Keys::only`] it does no I/O.
pub fn open(source: &Arc<Source>, keys: &Keys) -> Result<Vec<Node>, Diagnostic> {
    let has_ciphertext = has_ciphertext(source.text());
    if has_ciphertext {
        refuse_conflict(source)?;
    }
    let mut documents = parse_keeping_merge_keys(source)?;
    if let Some(block) = metadata::block(&documents).cloned() {
        // Whatever is wrong with the file, its lines are either ciphertext, or a secret that somebody typed in.
        decrypt(source, &block, &mut documents, keys).inspect_err(|_| source.mark_sensitive())?;
        documents.iter().for_each(ichor_secrecy::remember);
    } else if has_ciphertext {
        refuse_stray_ciphertext(source, &documents)?;
    }
    if source.text().contains("<<") {
        documents.iter_mut().try_for_each(resolve_merge_keys)?;
    }
    Ok(documents)
}

/// Like [`open`], with no key: each encrypted value is replaced by a secret placeholder of its type.
///
/// sops keeps the ciphertext of a value that an edit does not change, so the placeholder of a string changes with it.
pub fn open_masked(source: &Arc<Source>) -> Result<Vec<Node>, Diagnostic> {
    let mut documents = ichor_yaml::parse(source)?;
    for document in &mut documents {
        document.as_map_mut().and_then(|map| map.remove(metadata::KEY));
        document.visit_mut(&mut |node| {
            if let Some(items) = node.as_list_mut() {
                items.retain(|item| !cipher::is_comment(item));
            }
            if is_sealed(node) {
                *node = placeholder(node.spelling()).derived_from(node);
                node.mark_secret();
            }
        });
    }
    Ok(documents)
}

fn placeholder(sealed: &str) -> Node {
    match sealed.rsplit("type:").next() {
        Some("int]" | "float]") => Node::plain("1"),
        Some("bool]") => Node::from(false),
        // Lower-case hex of this length passes as a name, a password and base64.
        _ => Node::from(format!("e{}", &hex::encode(Sha256::digest(sealed))[..31])),
    }
}

fn refuse_conflict(source: &Arc<Source>) -> Result<(), Diagnostic> {
    const MARKER: &str = "<<<<<<<";
    let text = source.text();
    let mut starts = text.match_indices(MARKER).map(|(start, _)| start);
    let Some(start) = starts.find(|start| *start == 0 || text[..*start].ends_with('\n')) else { return Ok(()) };
    Err(CONFLICT
        .finding(format!("{} is encrypted, and has a merge conflict", source.name()))
        .at(source.span(start..start + MARKER.len()), "")
        .help(
            "take one side whole (`git checkout --ours` or `--theirs`), then redo the other's change with `sops edit`",
        ))
}

fn refuse_stray_ciphertext(source: &Source, documents: &[Node]) -> Result<(), Diagnostic> {
    let mut stray = None;
    for document in documents {
        document.visit(&mut |node| stray = stray.or(is_sealed(node).then_some(node)));
    }
    let Some(stray) = stray else { return Ok(()) };
    Err(DAMAGED
        .finding(format!("{} has encrypted values, and no `sops` block to decrypt them with", source.name()))
        .at(stray, "")
        .help("restore the whole file from version control; an encrypted value cannot be copied to another file"))
}

fn decrypt(source: &Source, block: &Node, documents: &mut [Node], keys: &Keys) -> Result<(), Diagnostic> {
    let metadata = Metadata::read(source.name(), block)?;
    for document in documents.iter_mut() {
        document.as_map_mut().and_then(|map| map.remove(metadata::KEY));
        document.visit_mut(&mut |node| {
            if let Some(items) = node.as_list_mut() {
                items.retain(|item| !cipher::is_comment(item));
            }
        });
    }
    let places = match find_data_key(&metadata, keys) {
        Ok(key) => return unseal(source.name(), &metadata, &key, documents),
        Err(places) => places,
    };
    let held = places.iter().flat_map(|place| &place.identities).map(|identity| identity.recipient());
    if let Some(own) = held.into_iter().find(|own| metadata.age().any(|(recipient, _)| recipient == own)) {
        let message = format!("the key of {} is damaged in its entry for {}", source.name(), age_key::listed([own]));
        return Err(DAMAGED.finding(message).at(block, "").help(RESTORE));
    }
    let mut others = metadata.other_keys();
    others.extend(places.iter().any(|place| place.state == State::Locked).then_some("a key with a passphrase"));
    others.extend(keys.variable("SOPS_KEYSERVICE").map(|_| "a key service"));
    match Program::find(keys).filter(|_| !others.is_empty()) {
        Some(program) => {
            let clear = program.decrypt(source).map_err(|error| error.at(block, ""))?;
            graft_all(source.name(), documents, &clear)
        }
        None => Err(no_key(source.name(), &metadata, &places, &others, keys)),
    }
}

/// The data key, or the places that were tried.
pub(crate) fn find_data_key(metadata: &Metadata<'_>, keys: &Keys) -> Result<DataKey, Vec<Place>> {
    let unwrap = |place: &Place| {
        let mut keys =
            place.identities.iter().flat_map(|key| metadata.age().filter_map(|(_, sealed)| key.unwrap(sealed)));
        keys.find_map(|bytes| DataKey::new(&bytes))
    };
    let mut places = keys.stored();
    if let Some(key) = places.iter().find_map(unwrap) {
        return Ok(key);
    }
    let mut commanded = None;
    for (recipient, _) in metadata.age() {
        if let Some(key) = unwrap(commanded.insert(keys.commanded(recipient))) {
            return Ok(key);
        }
    }
    places.extend(commanded);
    Err(places)
}

fn no_key(name: &str, metadata: &Metadata<'_>, places: &[Place], others: &[&str], keys: &Keys) -> Diagnostic {
    let recipients = age_key::listed(metadata.age().map(|(recipient, _)| recipient));
    let looked = places.iter().map(Place::to_string).collect::<Vec<_>>().join(", ");
    let home = keys.preferred_file().map_or_else(|| "SOPS_AGE_KEY".to_owned(), |path| path.display().to_string());
    let add_key = format!(
        "add the private key of a recipient to {home}, or have somebody who holds one add you with `sops updatekeys`. \
         Looked in: {looked}"
    );
    let finding = if others.is_empty() {
        NO_KEY.finding(format!("none of your keys opens {name}, which is encrypted to {recipients}")).help(add_key)
    } else {
        let or_add_key =
            if recipients.is_empty() { String::new() } else { format!("; or, for {recipients}, {add_key}") };
        PROGRAM
            .finding(format!("{name} needs the sops program for {}, and it is not installed", others.join(" and ")))
            .help(format!("{INSTALL}{or_add_key}"))
    };
    finding.at(metadata.block, "")
}

fn unseal(name: &str, metadata: &Metadata<'_>, key: &DataKey, documents: &mut [Node]) -> Result<(), Diagnostic> {
    let selector = Selector::new(selector::setting(metadata.block).unwrap_or(selector::DEFAULT));
    let only_encrypted = metadata::mac_only_encrypted(metadata.block);
    let mut mac = Mac::new(only_encrypted);
    let mut unseal_one = |node: &mut Node, path: &[String]| {
        let Some(written) = Plain::of(node) else { return Ok(()) };
        if !selector.as_ref().map_or_else(|| is_sealed(node), |selector| selector.encrypts(path)) {
            if !only_encrypted {
                mac.add(&written);
            }
            return Ok(());
        }
        let plain = key.unseal(&written.text, &cipher::context(path)).ok_or_else(|| {
            let what = if is_sealed(node) { "was moved, renamed or edited" } else { "was written unencrypted" };
            let field = path.join(".");
            let finding = ALTERED.finding(format!("`{}` in {name} {what} without sops", field.escape_debug()));
            finding.at(&*node, "").field(field).help(RESTORE)
        })?;
        mac.add(&plain);
        reveal(node, plain.to_node());
        Ok(())
    };
    documents.iter_mut().try_for_each(|document| each_scalar(document, &mut Vec::new(), &mut unseal_one))?;
    // sops binds the checksum to the time as Go prints it, and some YAML tools spell UTC the other way.
    let time = metadata.last_modified.replace("+00:00", "Z");
    let stored = metadata.mac.as_str().and_then(|sealed| key.unseal(sealed, &time));
    if stored.is_none_or(|stored| stored.text != mac.finish()) {
        return Err(ALTERED
            .finding(format!("{name} was changed without sops: its values do not match their checksum"))
            .at(metadata.mac, "")
            .help(format!("{RESTORE}; if you trust it as it is, save it again from `sops edit --ignore-mac`")));
    }
    Ok(())
}

fn reveal(sealed: &mut Node, clear: Node) {
    sealed.value = clear.value;
    sealed.mark_secret();
}

/// Puts what the sops program decrypted into the file's own tree, which knows the places and what was secret.
fn graft_all(name: &str, documents: &mut [Node], clear: &str) -> Result<(), Diagnostic> {
    let clear = parse_keeping_merge_keys(&Source::new(name, clear)).unwrap_or_default();
    let is_filled = |document: &Node| document.as_map().is_some_and(|map| !map.is_empty());
    let mut clear = clear.iter().filter(|document| is_filled(document));
    let mut filled = documents.iter_mut().filter(|document| is_filled(document));
    filled.try_for_each(|document| graft(document, clear.next())).ok_or_else(|| {
        PROGRAM
            .finding(format!("the output of sops is not the decrypted {name}"))
            .help("check that `sops` is SOPS itself")
    })
}

fn graft(node: &mut Node, clear: Option<&Node>) -> Option<()> {
    if is_sealed(node) {
        reveal(node, clear?.clone());
        return Some(());
    }
    match &mut node.value {
        Value::Scalar(_) => Some(()),
        Value::Map(map) => map.iter_mut().try_for_each(|(key, value)| graft(value, clear.and_then(|map| map.get(key)))),
        Value::List(items) => {
            let mut clear = clear.and_then(Node::as_list).unwrap_or_default().iter();
            Arc::make_mut(items).iter_mut().try_for_each(|item| graft(item, clear.next()))
        }
    }
}
