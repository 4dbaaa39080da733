//! Client certificates, and the talosconfig and kubeconfig files that carry them.

use std::fmt;
use std::str::FromStr;
use std::time::SystemTime;

use ichor_yaml::{Node, map};
use rcgen::DnType::{self, CommonName, OrganizationName};

use crate::secrets::{CertificateError, Identity, Pem, Secrets, secret};

/// What a client of the Talos API may do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TalosRole {
    #[default]
    Admin,
    /// Reads, reboots and takes etcd snapshots, but sees no secret.
    Operator,
    Reader,
    EtcdBackup,
}

impl TalosRole {
    fn name(self) -> &'static str {
        match self {
            Self::Admin => "os:admin",
            Self::Operator => "os:operator",
            Self::Reader => "os:reader",
            Self::EtcdBackup => "os:etcd:backup",
        }
    }
}

/// Text that is not a [`TalosRole`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected os:admin, os:operator, os:reader or os:etcd:backup")]
pub struct InvalidTalosRole;

/// The `os:` may be left out.
impl FromStr for TalosRole {
    type Err = InvalidTalosRole;

    fn from_str(text: &str) -> Result<Self, InvalidTalosRole> {
        [Self::Admin, Self::Operator, Self::Reader, Self::EtcdBackup]
            .into_iter()
            .find(|role| role.name() == text || role.name().strip_prefix("os:") == Some(text))
            .ok_or(InvalidTalosRole)
    }
}

impl fmt::Display for TalosRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A client's certificate and key, and the CA with which it verifies the server.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientCertificate {
    ca: Pem,
    identity: Identity,
}

impl ClientCertificate {
    /// The credentials of a talosconfig's current context, if they are complete.
    pub fn from_talosconfig(config: &Node) -> Option<Self> {
        let context = config.get("contexts")?.get(config.str_at("context")?)?;
        Self::from_base64(context.str_at("ca")?, context.str_at("crt")?, context.str_at("key")?)
    }

    /// The credentials of a kubeconfig's current context, if they are complete.
    pub fn from_kubeconfig(config: &Node) -> Option<Self> {
        let named = |list, name: &str| config.items_at(list).iter().find(|item| item.str_at("name") == Some(name));
        let context = named("contexts", config.str_at("current-context")?)?;
        let cluster = named("clusters", context.str_at("context.cluster")?)?;
        let user = named("users", context.str_at("context.user")?)?;
        Self::from_base64(
            cluster.str_at("cluster.certificate-authority-data")?,
            user.str_at("user.client-certificate-data")?,
            user.str_at("user.client-key-data")?,
        )
    }

    fn from_base64(ca: &str, certificate: &str, key: &str) -> Option<Self> {
        let identity = Identity { certificate: Pem::from_base64(certificate)?, key: Pem::from_base64(key)? };
        identity.key.is_key_of(&identity.certificate).then_some(Self { ca: Pem::from_base64(ca)?, identity })
    }

    pub fn ca(&self) -> &Pem {
        &self.ca
    }

    pub fn certificate(&self) -> &Pem {
        &self.identity.certificate
    }

    pub fn key(&self) -> &Pem {
        &self.identity.key
    }

    pub fn expires(&self) -> SystemTime {
        self.certificate().expires()
    }

    /// The Kubernetes user name.
    fn common_name(&self) -> Option<String> {
        let certificate = self.certificate().certificate()?;
        certificate.subject().iter_common_name().next()?.as_str().ok().map(str::to_owned)
    }
}

impl Secrets {
    /// A new certificate for the Talos API.
    pub fn talos_client(
        &self,
        role: TalosRole,
        not_before: SystemTime,
        not_after: SystemTime,
    ) -> Result<ClientCertificate, CertificateError> {
        issue(&self.talos, &[(OrganizationName, role.name())], not_before, not_after)
    }

    /// A new certificate for the Kubernetes API, with the name and group that Talos gives its own administrator.
    pub fn kubernetes_admin(
        &self,
        not_before: SystemTime,
        not_after: SystemTime,
    ) -> Result<ClientCertificate, CertificateError> {
        issue(&self.kubernetes, &[(OrganizationName, "system:masters"), (CommonName, "admin")], not_before, not_after)
    }

    /// A new certificate for the Kubernetes API, which may do what RBAC grants to that user or group.
    pub fn kubernetes_user(
        &self,
        user: &str,
        group: Option<&str>,
        not_before: SystemTime,
        not_after: SystemTime,
    ) -> Result<ClientCertificate, CertificateError> {
        let group = group.map(|group| (OrganizationName, group));
        let subject: Vec<_> = group.into_iter().chain([(CommonName, user)]).collect();
        issue(&self.kubernetes, &subject, not_before, not_after)
    }

    /// Whether `client` trusts this cluster's Talos or Kubernetes CA, current or retired, and was signed by that same CA.
    pub fn issued(&self, client: &ClientCertificate) -> bool {
        let retired = self.retired.talos_cas.iter().chain(&self.retired.kubernetes_cas);
        [self.talos_ca(), self.kubernetes_ca()]
            .into_iter()
            .chain(retired)
            .any(|ca| ca.der() == client.ca.der() && client.certificate().is_signed_by(ca))
    }
}

fn issue(
    authority: &Identity,
    subject: &[(DnType, &str)],
    not_before: SystemTime,
    not_after: SystemTime,
) -> Result<ClientCertificate, CertificateError> {
    let identity = authority.issue_client(subject, not_before, not_after)?;
    Ok(ClientCertificate { ca: authority.certificate.clone(), identity })
}

/// A talosconfig with one context, called `name`.
pub fn talosconfig(name: &str, endpoints: &[String], nodes: &[String], client: &ClientCertificate) -> Node {
    let mut context = map! { "endpoints" => Node::list(endpoints) };
    if !nodes.is_empty() {
        context.set("nodes", Node::list(nodes));
    }
    context.set("ca", client.ca.base64());
    context.set("crt", client.certificate().base64());
    context.set("key", secret(client.key().base64()));
    map! { "context" => name, "contexts" => map! { name => context } }
}

/// A kubeconfig for the cluster `name`. Its user and context are `USER@name`, as in Talos's own.
///
/// `tls_server_name` is the name to expect in the server's certificate, where `server` is a tunnel.
pub fn kubeconfig(name: &str, server: &str, tls_server_name: Option<&str>, client: &ClientCertificate) -> Node {
    let identity = format!("{}@{name}", client.common_name().as_deref().unwrap_or("admin"));
    let mut cluster = map! { "server" => server, "certificate-authority-data" => client.ca.base64() };
    if let Some(tls_server_name) = tls_server_name {
        cluster.set("tls-server-name", tls_server_name);
    }
    let user = map! {
        "client-certificate-data" => client.certificate().base64(),
        "client-key-data" => secret(client.key().base64()),
    };
    let context = map! { "cluster" => name, "namespace" => "default", "user" => &identity };
    map! {
        "apiVersion" => "v1",
        "kind" => "Config",
        "clusters" => Node::list([map! { "name" => name, "cluster" => cluster }]),
        "users" => Node::list([map! { "name" => &identity, "user" => user }]),
        "contexts" => Node::list([map! { "name" => &identity, "context" => context }]),
        "current-context" => &identity,
    }
}
