//! A label in an age file's header. The header's MAC covers it, and age ignores a stanza that it does not know.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io::BufRead;

use age::{DecryptError, Decryptor, EncryptError, Identity, Recipient};
use age_core::format::{FileKey, Stanza};

const TAG: &str = "ichor-label";
const OWNER_TAG: &str = "ichor-owner";

/// What anybody can read of an encrypted file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Label {
    pub name: String,
    /// Tells apart the files of two owners with one name. Older files have none.
    pub owner: Option<String>,
}

/// A recipient that adds the label's stanza to its own. As a separate recipient, the label could not be combined with
/// every key type.
pub(crate) struct Labelled {
    pub(crate) recipient: Box<dyn Recipient>,
    pub(crate) label: Label,
}

impl Recipient for Labelled {
    fn wrap_file_key(&self, file_key: &FileKey) -> Result<(Vec<Stanza>, HashSet<String>), EncryptError> {
        let (mut stanzas, kinds) = self.recipient.wrap_file_key(file_key)?;
        let stanza = |tag: &str, text: &str| Stanza { tag: tag.to_owned(), args: Vec::new(), body: text.into() };
        stanzas.push(stanza(TAG, &self.label.name));
        stanzas.extend(self.label.owner.iter().map(|owner| stanza(OWNER_TAG, owner)));
        Ok((stanzas, kinds))
    }
}

/// The label of an age file. Reading it needs no key, so it is authenticated only once the file has been decrypted.
pub fn label_of(input: impl BufRead) -> Option<Label> {
    let reader = LabelReader::default();
    // age shows the header only to identities. This one opens nothing.
    let _ = Decryptor::new_buffered(input).ok()?.decrypt([&reader as &dyn Identity].into_iter());
    Some(Label { name: reader.name.into_inner()?, owner: reader.owner.into_inner() })
}

#[derive(Default)]
struct LabelReader {
    name: RefCell<Option<String>>,
    owner: RefCell<Option<String>>,
}

impl Identity for LabelReader {
    fn unwrap_stanza(&self, stanza: &Stanza) -> Option<Result<FileKey, DecryptError>> {
        let part = match stanza.tag.as_str() {
            TAG => &self.name,
            OWNER_TAG => &self.owner,
            _ => return None,
        };
        part.replace(String::from_utf8(stanza.body.clone()).ok());
        None
    }
}
