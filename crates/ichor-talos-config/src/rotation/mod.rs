//! Replacing a credential in running configs, with a time in between in which both the old and the new one work.

mod authority;
mod keys;
#[cfg(test)]
mod tests;

use std::fmt;

use ichor_yaml::Node;

use crate::{Config, Pem, Secrets};

/// What can be rotated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential {
    TalosCa,
    /// The bootstrap token and the trustd token.
    Tokens,
    KubernetesCa,
    ServiceAccount,
    Secretbox,
}

impl Credential {
    /// In the order of rotation. The tokens go before the Kubernetes CA, so that a leaked bootstrap token cannot be
    /// traded for a certificate from the new CA.
    pub const ALL: [Self; 5] = [Self::TalosCa, Self::Tokens, Self::KubernetesCa, Self::ServiceAccount, Self::Secretbox];

    pub fn fields(self) -> &'static [RotatedField] {
        match self {
            Self::TalosCa => &[RotatedField::TalosCa],
            Self::Tokens => &[RotatedField::BootstrapToken, RotatedField::TrustdToken],
            Self::KubernetesCa => &[RotatedField::KubernetesCa],
            Self::ServiceAccount => &[RotatedField::ServiceAccount],
            Self::Secretbox => &[RotatedField::Secretbox],
        }
    }

    /// The argument of `ichor rotate`.
    pub fn name(self) -> &'static str {
        match self {
            Self::TalosCa => "talos-ca",
            Self::Tokens => "tokens",
            Self::KubernetesCa => "kubernetes-ca",
            Self::ServiceAccount => "service-account",
            Self::Secretbox => "secretbox",
        }
    }
}

/// One value in a config that a rotation replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RotatedField {
    TalosCa,
    BootstrapToken,
    TrustdToken,
    KubernetesCa,
    ServiceAccount,
    Secretbox,
}

impl fmt::Display for RotatedField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::TalosCa => "Talos CA",
            Self::BootstrapToken => "bootstrap token",
            Self::TrustdToken => "trustd token",
            Self::KubernetesCa => "Kubernetes CA",
            Self::ServiceAccount => "service account key",
            Self::Secretbox => "secretbox key",
        })
    }
}

/// How far one config has got with one field. A token has no phase in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RotationPhase {
    Old,
    /// The old credential is used, and the new one is accepted too.
    Accepting,
    /// The new credential is used, and the old one is still accepted. A secretbox key stays in this phase, so that
    /// older snapshots can be restored.
    Issuing,
    New,
}

impl RotationPhase {
    fn of(uses_new: bool, accepts_other: bool) -> Self {
        match (uses_new, accepts_other) {
            (false, false) => Self::Old,
            (false, true) => Self::Accepting,
            (true, true) => Self::Issuing,
            (true, false) => Self::New,
        }
    }

    /// The value that is used in this phase, and the one that is only accepted.
    fn choose<T>(self, old: T, new: T) -> (T, Option<T>) {
        match self {
            Self::Old => (old, None),
            Self::Accepting => (old, Some(new)),
            Self::Issuing => (new, Some(old)),
            Self::New => (new, None),
        }
    }
}

/// The way from one bundle to another.
#[derive(Debug)]
pub struct Rotation {
    old: Secrets,
    new: Secrets,
    /// The old and the new service account key's public half, which is slow to derive from an RSA key.
    public_keys: [Option<Pem>; 2],
}

impl Rotation {
    pub fn between(old: Secrets, new: Secrets) -> Self {
        let public_keys = [&old, &new].map(|secrets| secrets.service_account_key.public_key());
        Self { old, new, public_keys }
    }

    pub fn old_secrets(&self) -> &Secrets {
        &self.old
    }

    pub fn new_secrets(&self) -> &Secrets {
        &self.new
    }

    /// Those that differ, in the order of rotation.
    pub fn credentials(&self) -> Vec<Credential> {
        let (old, new) = (&self.old, &self.new);
        let differs = |credential: &Credential| match credential {
            Credential::TalosCa => old.talos != new.talos,
            Credential::Tokens => old.bootstrap_token() != new.bootstrap_token(),
            Credential::KubernetesCa => old.kubernetes != new.kubernetes,
            Credential::ServiceAccount => old.service_account_key != new.service_account_key,
            Credential::Secretbox => keys::secretbox_key(old) != keys::secretbox_key(new),
        };
        Credential::ALL.into_iter().filter(differs).collect()
    }

    /// Whether both bundles are of one cluster.
    pub fn is_of_one_cluster(&self) -> bool {
        self.old.etcd == self.new.etcd && self.old.cluster_id() == self.new.cluster_id()
    }

    /// Whether the new bundle was made from the old one, or is the old one. Any other would bring back retired keys.
    pub fn leads_forward(&self) -> bool {
        self.old == self.new || self.new.retired().rotations == self.old.retired().rotations.saturating_add(1)
    }

    /// The old and the new bundle, each made to trust the servers of both. These are only for issuing clients.
    pub fn issuers(&self) -> [Secrets; 2] {
        [(&self.old, &self.new), (&self.new, &self.old)].map(|(own, other)| {
            let mut issuer = own.clone();
            issuer.talos.certificate = own.talos_ca().followed_by(other.talos_ca());
            issuer.kubernetes.certificate = own.kubernetes_ca().followed_by(other.kubernetes_ca());
            issuer
        })
    }

    /// A bundle for issuing clients, in which each CA is the new one if `is_new` says so, and trusts the servers of both.
    pub fn issuer(&self, is_new: impl Fn(RotatedField) -> bool) -> Secrets {
        let [mut issuer, new] = self.issuers();
        if is_new(RotatedField::TalosCa) {
            issuer.talos = new.talos;
        }
        if is_new(RotatedField::KubernetesCa) {
            issuer.kubernetes = new.kubernetes;
        }
        issuer
    }

    /// Whether the config has anything of the new bundle.
    pub fn has_touched(&self, config: &Config) -> bool {
        let mut fields = self.credentials().into_iter().flat_map(Credential::fields);
        fields.any(|field| self.phase_of(*field, config) > Some(RotationPhase::Old))
    }

    /// `None` if the config has neither the old nor the new value, or has it in a form that allows no overlap.
    pub fn phase_of(&self, field: RotatedField, config: &Config) -> Option<RotationPhase> {
        match field {
            RotatedField::TalosCa | RotatedField::KubernetesCa => authority::phase_of(self, field, config),
            RotatedField::ServiceAccount => keys::service_account_phase(self, config),
            RotatedField::Secretbox => keys::secretbox_phase(self, config),
            RotatedField::BootstrapToken | RotatedField::TrustdToken => {
                let (path, old, new) = self.token(field);
                let running = config.at(path)?.as_str();
                let is_known = running == old.as_str() || running == new.as_str();
                is_known.then(|| RotationPhase::of(running == new.as_str(), false))
            }
        }
    }

    /// `config` with the field in this phase, and nothing else changed.
    pub fn in_phase(&self, field: RotatedField, phase: RotationPhase, config: &Config) -> Config {
        let mut config = Config { documents: config.documents.clone(), draft: None };
        match field {
            RotatedField::TalosCa | RotatedField::KubernetesCa => authority::set(self, field, phase, &mut config),
            RotatedField::ServiceAccount => keys::set_service_account(self, phase, &mut config),
            RotatedField::Secretbox => keys::set_secretbox(self, phase, &mut config),
            RotatedField::BootstrapToken | RotatedField::TrustdToken => {
                let (path, old, new) = self.token(field);
                if let Some(main) = document_mut(&mut config, None) {
                    main.set(path, phase.choose(old, new).0);
                }
            }
        }
        config
    }

    fn token(&self, field: RotatedField) -> (&'static str, &Node, &Node) {
        match field {
            RotatedField::TrustdToken => ("machine.token", &self.old.trustd_token, &self.new.trustd_token),
            _ => ("cluster.token", &self.old.bootstrap_token, &self.new.bootstrap_token),
        }
    }
}

/// `None` is the main document.
fn document_mut<'a>(config: &'a mut Config, kind: Option<&str>) -> Option<&'a mut Node> {
    config.documents.iter_mut().find(|document| document.str_at("kind") == kind)
}

fn child_mut<'a>(node: &'a mut Node, key: &str) -> Option<&'a mut Node> {
    node.as_map_mut()?.get_mut(key)
}

/// Leaves the key out if the list is empty, as a generated config does.
fn set_list(section: &mut Node, key: &str, items: Vec<Node>) {
    if !items.is_empty() {
        section.set(key, Node::list(items));
    } else if let Some(map) = section.as_map_mut() {
        map.remove(key);
    }
}

fn holds(value: Option<&Node>, pem: &Pem) -> bool {
    value.and_then(Pem::from_config).is_some_and(|found| found.der() == pem.der())
}
