//! What is secret in a project: its bundle, its encrypted patches, and values that have to be encrypted anew.

use std::path::Path;

use ichor_talos_config::Secrets;
use ichor_yaml::{Diagnostic, Findings, Map, Node, Source, Value};

use crate::model::{Use, unused};
use crate::rules::{NEEDS_INPUT, NO_SECRETS};
use crate::source::{Opened, tidy};
use crate::variables::{is_name, mark, same};
use crate::work::Work;

impl Work<'_> {
    /// A patch that stays the encrypted file which it is.
    pub(crate) fn encrypted_patch(&mut self, patch: Use, opened: Opened) -> Use {
        let text = Some(opened.source.text().to_owned());
        let Some(locked) = opened.locked else { return Use { documents: opened.documents, text, ..patch } };
        let finding = NEEDS_INPUT
            .finding(format!("{}, so it was copied unread", locked.message()))
            .at(locked.span().cloned(), "");
        self.note(finding.help("if it uses the old tool's variables, import again with the key"));
        Use { text, is_opaque: true, ..patch }
    }

    /// A variable that stands for a secret, which goes into an encrypted file.
    pub(crate) fn seal(&mut self, hint: &str, secret: &Node) -> Node {
        let known = self.sealed.iter().find(|(_, value)| same(value, secret)).map(|(name, _)| name.to_owned());
        let stem = Some(hint).filter(|hint| is_name(hint) && *hint != "sops").unwrap_or("secret");
        let is_taken = |name: &str| {
            self.variables.get(&format!("vars.{name}")).is_some()
                || self.reserved.contains(name)
                || self.node_vars.contains(name)
        };
        let name = known.unwrap_or_else(|| unused(stem, "", is_taken));
        self.sealed.insert(&name, secret);
        self.reserved.insert(name.clone());
        self.variables.define(format!("vars.{name}"), secret.clone());
        Node { span: secret.span.clone(), ..mark(&format!("vars.{name}")).into() }
    }

    /// Replaces every secret by a variable. All that is written in the clear passes through here.
    pub(crate) fn seal_all(&mut self, tree: &Node, key: &str) -> Node {
        let value = match &tree.value {
            _ if !tree.holds_secret() => return tree.clone(),
            Value::Scalar(_) if tree.as_str().is_none_or(str::is_empty) => {
                return Node { secret: false, ..tree.clone() };
            }
            Value::Scalar(_) => return self.seal(key, tree),
            Value::List(items) => Node::list(items.iter().map(|item| self.seal_all(item, key))),
            Value::Map(map) => {
                map.entries().map(|(key, it)| (key, self.seal_all(it, key.spelling()))).collect::<Map>().into()
            }
        };
        Node { span: tree.span.clone(), ..value }
    }

    /// Copies the bundle at `path`, and returns its path from the spec. None if it is no bundle as it stands.
    pub(crate) fn take_bundle(&mut self, path: &Path) -> Result<Option<String>, Diagnostic> {
        let source = Source::read_sensitive(&tidy(path));
        let opened = match source.and_then(|source| self.open_source(source)) {
            Ok(opened) => opened,
            Err(error) if error.code() == "file-unreadable" => return Err(error),
            // Another program, such as git-crypt, may have encrypted it.
            Err(_) => return Ok(None),
        };
        let is_whole = |bundle| Secrets::from_yaml(bundle, &mut Findings::new()).is_some();
        if opened.locked.is_none() && !opened.documents.first().is_some_and(is_whole) {
            return Ok(None);
        }
        self.copy(path, !opened.is_encrypted).map(Some)
    }

    /// Says how to supply the bundle, and returns the path at which the spec expects it.
    pub(crate) fn lack_secrets(&mut self, why: &str, place: Option<&Node>) -> String {
        let name = crate::write::SECRETS;
        let finding =
            NO_SECRETS.finding(format!("{why}, and none were made")).at(place.and_then(|it| it.span.clone()), "");
        self.note(finding.help(format!(
            "save the cluster's bundle as {}, encrypted or plain; `talosctl gen secrets --from-controlplane-config FILE` \
             recovers it from a control plane's config",
            self.request.output.join(name).display()
        )));
        name.to_owned()
    }
}
