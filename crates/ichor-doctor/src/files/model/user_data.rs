//! What a VM's cloud-init volume hands to it.

use ichor_yaml::{Diagnostic, Node};

use crate::files::field::Field;
use crate::files::objects::{Object, Objects};
use crate::files::read::{Embedded, is_talos, is_unknown};

/// Each kind of volume, and the platform whose image reads it.
pub(in crate::files) const CLOUD_INIT: [(&str, &str); 2] =
    [("cloudInitNoCloud", "nocloud"), ("cloudInitConfigDrive", "openstack")];

pub(in crate::files) enum UserData<'a> {
    None,
    /// In a Secret that is not here, encrypted, or yet to be filled in.
    Unseen,
    /// The Secret has no key that KubeVirt reads.
    WrongKey(&'a Object),
    /// For cloud-init. `is_meant` says that it contains more than its header and a hostname.
    CloudConfig {
        at: Field<'a>,
        is_meant: bool,
    },
    Malformed {
        at: Field<'a>,
        error: Diagnostic,
    },
    Other {
        at: Field<'a>,
        is_base64: bool,
    },
    Config {
        at: Field<'a>,
        documents: Vec<Node>,
    },
}

pub(in crate::files) fn secret_keys(secret: &Object) -> Vec<&str> {
    [secret.get("stringData").keys(), secret.get("data").keys()].concat()
}

/// The whole machine configs in a Secret or ConfigMap, under whatever key.
pub(super) fn configs_in<'a>(holder: &'a Object) -> Vec<(Field<'a>, Vec<Node>)> {
    let fields = ["stringData", "data"].into_iter().flat_map(|part| {
        let section = holder.get(part);
        section.keys().into_iter().map(move |key| (section.key(key), part == "data" && holder.kind == "Secret"))
    });
    let config = |(field, is_encoded): (Field<'a>, bool)| {
        let embedded = if is_encoded { Embedded::base64(field.node?) } else { Embedded::text(field.node?) };
        let documents = embedded.filter(|it| it.text.contains("machine"))?.documents().ok()?;
        is_whole(&documents).then_some((field, documents))
    };
    fields.filter_map(config).collect()
}

/// Whether these documents are a config rather than a patch to one.
pub(super) fn is_whole(documents: &[Node]) -> bool {
    documents.iter().any(|it| ["machine.type", "machine.ca", "cluster"].iter().all(|path| it.at(path).is_some()))
}

impl<'a> UserData<'a> {
    /// Whether a machine config is there, even one that does not reach the node.
    pub(super) fn is_for_talos(&self) -> bool {
        match self {
            Self::Config { .. } | Self::Malformed { .. } | Self::Other { is_base64: true, .. } => true,
            Self::WrongKey(secret) => !configs_in(secret).is_empty(),
            Self::CloudConfig { at, .. } => at.text().is_some_and(|text| text.contains("\nmachine:")),
            _ => false,
        }
    }
    /// The VM's cloud-init sources, each with the platform that reads it.
    pub(in crate::files) fn sources(spec: &Field<'a>) -> Vec<(Field<'a>, &'static str)> {
        let source =
            |volume: Field<'a>| CLOUD_INIT.iter().find_map(|(key, by)| Some((volume.get(key).present()?, *by)));
        spec.items("volumes").into_iter().filter_map(source).collect()
    }

    pub(super) fn of(spec: &Field<'a>, objects: &'a Objects) -> Self {
        let Some((source, _)) = Self::sources(spec).into_iter().next() else { return Self::None };
        let (plain, encoded) = match source.get("secretRef").present() {
            None => (vec![source.get("userData")], vec![source.get("userDataBase64")]),
            Some(reference) => {
                let Some(secret) = objects.meant(&reference, "Secret") else { return Self::Unseen };
                let keys = ["userdata", "userData"];
                match secret_keys(secret) {
                    own if own.is_empty() => return Self::Unseen,
                    own if !own.iter().any(|key| keys.contains(key)) => return Self::WrongKey(secret),
                    _ => ["stringData", "data"].map(|part| keys.map(|key| secret.get(part).key(key)).to_vec()).into(),
                }
            }
        };
        let written = |fields: Vec<Field<'a>>| fields.into_iter().find(|field| field.text().is_some());
        let (at, text) = match (written(plain), written(encoded)) {
            (Some(at), _) => (at.clone(), at.node.and_then(Embedded::text)),
            (_, Some(at)) => (at.clone(), at.node.and_then(Embedded::base64)),
            _ if source.has("userDataSecretRef") => return Self::Unseen,
            _ => return Self::None,
        };
        text.map_or(Self::Unseen, |text| Self::read(at, &text))
    }

    fn read(at: Field<'a>, embedded: &Embedded) -> Self {
        let text = &embedded.text;
        if text.starts_with("#cloud-config") {
            let is_idle = |line: &str| line.trim().is_empty() || line.starts_with('#') || line.starts_with("hostname:");
            return Self::CloudConfig { at, is_meant: !text.lines().all(is_idle) };
        }
        match embedded.documents() {
            Ok(documents) if documents.iter().any(is_talos) => Self::Config { at, documents },
            Ok(documents) if documents.is_empty() => Self::None,
            // Talos unpacks gzip, and nocloud follows an `#include`.
            _ if is_unknown(text) || text.starts_with('\u{1f}') || text.starts_with("#include") => Self::Unseen,
            Err(error) if text.lines().any(|line| line == "machine:") => Self::Malformed { at, error },
            _ => {
                let decoded = Embedded::base64(&Node::from(text));
                Self::Other { at, is_base64: decoded.is_some_and(|inner| inner.text.contains("machine:")) }
            }
        }
    }
}
