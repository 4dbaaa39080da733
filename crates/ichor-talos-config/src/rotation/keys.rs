//! The service account key and the secretbox key. Only the documents of Talos 1.14 can hold two of either.

use ichor_yaml::Node;

use super::{Rotation, RotationPhase, child_mut, document_mut, holds, set_list};
use crate::secrets::secret;
use crate::{Config, Secrets};

const SERVICE_ACCOUNT: &str = "KubeServiceAccountConfig";
const ENCRYPTION: &str = "KubeEtcdEncryptionConfig";

pub(super) fn service_account_phase(rotation: &Rotation, config: &Config) -> Option<RotationPhase> {
    let document = config.of_kind(SERVICE_ACCOUNT).next()?;
    let signer = document.at("issuer.privateKey");
    let uses_new = holds(signer, &rotation.new.service_account_key);
    if !uses_new && !holds(signer, &rotation.old.service_account_key) {
        return None;
    }
    let [old, new] = &rotation.public_keys;
    let other = if uses_new { old } else { new }.as_ref()?;
    let accepts_other = document.items_at("accepted.publicKeys").iter().any(|key| holds(Some(key), other));
    Some(RotationPhase::of(uses_new, accepts_other))
}

pub(super) fn set_service_account(rotation: &Rotation, phase: RotationPhase, config: &mut Config) {
    let Some(document) = document_mut(config, Some(SERVICE_ACCOUNT)) else { return };
    let (signer, _) = phase.choose(&rotation.old, &rotation.new);
    document.set("issuer.privateKey", secret(signer.service_account_key.text()));

    let [old, new] = &rotation.public_keys;
    let mut keys = document.items_at("accepted.publicKeys").to_vec();
    keys.retain(|key| old.iter().chain(new).all(|ours| !holds(Some(key), ours)));
    keys.extend(phase.choose(old, new).1.into_iter().flatten().map(|key| Node::from(key.text())));
    let mut accepted = document.get("accepted").cloned().unwrap_or_else(|| ichor_yaml::map! {});
    set_list(&mut accepted, "publicKeys", keys);
    if accepted.entries().next().is_some() {
        document.set("accepted", accepted);
    } else if let Some(map) = document.as_map_mut() {
        map.remove("accepted");
    }
}

pub(super) fn secretbox_key(secrets: &Secrets) -> Option<&str> {
    secrets.secretbox_key.as_ref()?.as_str()
}

/// The place of the provider whose only key is `key`.
fn place_of(providers: &[Node], key: &str) -> Option<usize> {
    providers
        .iter()
        .position(|it| matches!(it.items_at("secretbox.keys"), [only] if only.str_at("secret") == Some(key)))
}

/// Each stored value names its key, so every secretbox key keeps that name, in a provider of its own. The API server
/// tries each provider in turn, and the config is then what a bundle with only the new key would need.
fn with_key(provider: &Node, key: &str) -> Node {
    let mut entry = provider.items_at("secretbox.keys").first().cloned().unwrap_or_else(Node::null);
    entry.set("secret", secret(key));
    let mut provider = provider.clone();
    provider.set("secretbox.keys", Node::list([entry]));
    provider
}

fn provider_lists(config: &mut Config) -> impl Iterator<Item = &mut Vec<Node>> {
    let settings = document_mut(config, Some(ENCRYPTION)).and_then(|document| child_mut(document, "config"));
    let entries = settings.and_then(|settings| child_mut(settings, "resources")?.as_list_mut());
    entries.into_iter().flatten().filter_map(|entry| child_mut(entry, "providers")?.as_list_mut())
}

pub(super) fn secretbox_phase(rotation: &Rotation, config: &Config) -> Option<RotationPhase> {
    let (old, new) = (secretbox_key(&rotation.old)?, secretbox_key(&rotation.new)?);
    let entries = config.of_kind(ENCRYPTION).next()?.items_at("config.resources");
    let phases = entries.iter().filter_map(|entry| {
        let providers = entry.items_at("providers");
        let (old, new) = (place_of(providers, old)?, place_of(providers, new));
        Some(RotationPhase::of(new.is_some_and(|new| new < old), new.is_some()))
    });
    phases.min()
}

pub(super) fn set_secretbox(rotation: &Rotation, phase: RotationPhase, config: &mut Config) {
    let (Some(old), Some(new)) = (secretbox_key(&rotation.old), secretbox_key(&rotation.new)) else { return };
    for providers in provider_lists(config) {
        if let Some(place) = place_of(providers, new) {
            providers.remove(place);
        }
        let Some(place) = place_of(providers, old) else { continue };
        let provider = with_key(&providers[place], new);
        match phase {
            RotationPhase::Old => {}
            RotationPhase::Accepting => providers.insert(place + 1, provider),
            RotationPhase::Issuing | RotationPhase::New => providers.insert(place, provider),
        }
    }
}

impl Config {
    /// Lets the API server read, but not write, with the secretbox keys that rotations have replaced.
    pub fn accept_retired_keys(&mut self, secrets: &Secrets) {
        let retired = &secrets.retired.secretbox_keys;
        let Some(current) = secretbox_key(secrets).filter(|_| !retired.is_empty()) else { return };
        for providers in provider_lists(self) {
            let Some(place) = place_of(providers, current) else { continue };
            let older: Vec<Node> =
                retired.iter().filter_map(Node::as_str).map(|key| with_key(&providers[place], key)).collect();
            providers.splice(place + 1..place + 1, older);
        }
    }
}
