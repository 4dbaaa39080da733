//! The Talos CA and the Kubernetes CA. Accepted CAs that the user has added are kept.

use ichor_yaml::{Node, map};

use super::{RotatedField, Rotation, RotationPhase, child_mut, document_mut, holds, set_list};
use crate::Config;
use crate::secrets::{Identity, secret};

const DOCUMENT: &str = "KubeAPIServerCAConfig";
const ACCEPTED: &str = "acceptedCAs";

/// The section of the main document that has the CA, and the old and the new CA.
fn authorities(rotation: &Rotation, field: RotatedField) -> (&'static str, &Identity, &Identity) {
    match field {
        RotatedField::TalosCa => ("machine", &rotation.old.talos, &rotation.new.talos),
        _ => ("cluster", &rotation.old.kubernetes, &rotation.new.kubernetes),
    }
}

fn has_document(field: RotatedField, config: &Config) -> bool {
    field == RotatedField::KubernetesCa && config.of_kind(DOCUMENT).next().is_some()
}

/// The main document nests each certificate under `crt`.
fn certificate_in(entry: &Node) -> Option<&Node> {
    entry.get("crt").or(Some(entry))
}

pub(super) fn phase_of(rotation: &Rotation, field: RotatedField, config: &Config) -> Option<RotationPhase> {
    let (name, old, new) = authorities(rotation, field);
    let section = if has_document(field, config) { config.of_kind(DOCUMENT).next()? } else { config.at(name)? };
    let accepted = section.items_at(ACCEPTED);
    let is_ours = |value: &&Node| holds(Some(value), &old.certificate) || holds(Some(value), &new.certificate);
    // A worker's document has no issuing CA, and lists it first instead.
    let issuing = section.at("ca.crt").or(section.at("issuingCA.cert")).or(accepted.iter().find(is_ours));
    let uses_new = holds(Some(issuing.filter(is_ours)?), &new.certificate);
    let other = if uses_new { old } else { new };
    Some(RotationPhase::of(uses_new, accepted.iter().any(|entry| holds(certificate_in(entry), &other.certificate))))
}

pub(super) fn set(rotation: &Rotation, field: RotatedField, phase: RotationPhase, config: &mut Config) {
    let (name, old, new) = authorities(rotation, field);
    let (issuing, also) = phase.choose(old, new);
    let is_document = has_document(field, config);
    let section = if is_document {
        document_mut(config, Some(DOCUMENT))
    } else {
        document_mut(config, None).and_then(|main| child_mut(main, name))
    };
    let Some(section) = section else { return };

    let mut accepted = section.items_at(ACCEPTED).to_vec();
    accepted.retain(|entry| [old, new].iter().all(|ours| !holds(certificate_in(entry), &ours.certificate)));
    if is_document {
        accepted.splice(0..0, also.map(|also| Node::from(also.certificate.text())));
        if section.get("issuingCA").is_some() {
            section.set("issuingCA.cert", issuing.certificate.text());
            section.set("issuingCA.key", secret(issuing.key.text()));
        } else {
            accepted.insert(0, issuing.certificate.text().into());
        }
    } else {
        accepted.splice(0..0, also.map(|also| map! { "crt" => also.certificate.base64() }));
        section.set("ca.crt", issuing.certificate.base64());
        // A worker never gets the key.
        if section.str_at("ca.key").is_some_and(|key| !key.is_empty()) {
            section.set("ca.key", secret(issuing.key.base64()));
        }
    }
    set_list(section, ACCEPTED, accepted);
}
