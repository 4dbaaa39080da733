//! Kubeconfigs and talosconfigs: issuing them, and keeping a current pair in the state folder.

mod entries;
pub(crate) mod merge;

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ichor_engine::StateFolder;
use ichor_spec::{Cluster, NodeSpec};
use ichor_talos_config::{CertificateError, ClientCertificate, Secrets, TalosRole};
use ichor_yaml::{Diagnostic, Indent, Node, Source};

use crate::output::documents_in;
use crate::rules::BAD_ARGUMENT;

const DAY: Duration = Duration::from_secs(24 * 3600);
pub(crate) const KEPT_FOR: Duration = Duration::from_secs(365 * DAY.as_secs());
/// Certificates are renewed early, so that a copy of the file stays valid for a long time.
const RENEWED_WITHIN: Duration = Duration::from_secs(180 * DAY.as_secs());

#[derive(Clone, Copy)]
pub(crate) enum Client {
    Kubernetes,
    Talos(TalosRole),
}

impl Client {
    pub(crate) fn file_name(self) -> &'static str {
        match self {
            Self::Kubernetes => "kubeconfig",
            Self::Talos(_) => "talosconfig",
        }
    }

    pub(crate) fn variable(self) -> &'static str {
        match self {
            Self::Kubernetes => "KUBECONFIG",
            Self::Talos(_) => "TALOSCONFIG",
        }
    }

    /// This works offline.
    pub(crate) fn issue(self, cluster: &Cluster, secrets: &Secrets, ttl: Duration) -> Result<Node, Diagnostic> {
        Ok(self.config(cluster, &self.certify(secrets, ttl)?))
    }

    /// The certificate is backdated by a day, for nodes whose clocks are behind.
    pub(crate) fn certify(self, secrets: &Secrets, ttl: Duration) -> Result<ClientCertificate, Diagnostic> {
        self.certify_with(ttl, |from, until| match self {
            Self::Kubernetes => secrets.kubernetes_admin(from, until),
            Self::Talos(role) => secrets.talos_client(role, from, until),
        })
    }

    /// A kubeconfig for a user who is not the administrator.
    pub(crate) fn issue_for_user(
        cluster: &Cluster,
        secrets: &Secrets,
        (user, group): (&str, Option<&str>),
        ttl: Duration,
    ) -> Result<Node, Diagnostic> {
        let certificate =
            Self::Kubernetes.certify_with(ttl, |from, until| secrets.kubernetes_user(user, group, from, until))?;
        Ok(Self::Kubernetes.config(cluster, &certificate))
    }

    fn certify_with(
        self,
        ttl: Duration,
        sign: impl FnOnce(SystemTime, SystemTime) -> Result<ClientCertificate, CertificateError>,
    ) -> Result<ClientCertificate, Diagnostic> {
        let now = SystemTime::now();
        sign(now - DAY, now.checked_add(ttl).unwrap_or(now - DAY)).map_err(|error| {
            BAD_ARGUMENT
                .finding(format!("cannot issue a {}: {error}", self.file_name()))
                .help("ask for a shorter `--ttl`")
        })
    }

    pub(crate) fn issue_for_a_year(self, cluster: &Cluster, secrets: &Secrets) -> Result<String, Diagnostic> {
        Ok(ichor_yaml::emit([&self.issue(cluster, secrets, KEPT_FOR)?], Indent::Two))
    }

    fn config(self, cluster: &Cluster, certificate: &ClientCertificate) -> Node {
        let address = |node: &NodeSpec| node.address.to_string();
        let is_unplaced = cluster.provider.is_delegated() && cluster.nodes.iter().any(|it| it.address.ip().is_none());
        match self {
            Self::Kubernetes => {
                ichor_talos_config::kubeconfig(&cluster.name, &cluster.kubernetes.endpoint.url, None, certificate)
            }
            // Pod addresses do not last. Inside the host cluster, this reaches whichever control plane answers.
            Self::Talos(_) if cluster.provider.is_on_pod_network() => {
                let (endpoints, nodes) = ([cluster.kubernetes.endpoint.host.to_string()], ["127.0.0.1".to_owned()]);
                ichor_talos_config::talosconfig(&cluster.name, &endpoints, &nodes, certificate)
            }
            // Cluster API's machines get their addresses later, and lose them at each rollout.
            Self::Talos(_) if is_unplaced => {
                let endpoint = [cluster.kubernetes.endpoint.host.to_string()];
                ichor_talos_config::talosconfig(&cluster.name, &endpoint, &endpoint, certificate)
            }
            // The VIP is never an endpoint, since it is down exactly when talosctl is needed.
            Self::Talos(_) => {
                let endpoints: Vec<String> = cluster.control_planes().map(address).collect();
                let nodes: Vec<String> = cluster.nodes.iter().map(address).collect();
                ichor_talos_config::talosconfig(&cluster.name, &endpoints, &nodes, certificate)
            }
        }
    }

    /// Whether the file is one that ichor issued for this cluster, with nothing added or edited.
    ///
    /// A talosconfig's addresses may be old ones, since they change with each node.
    pub(crate) fn wrote(self, file: &Path, cluster: &Cluster, secrets: &Secrets) -> bool {
        let [found] = &documents_in(file)[..] else { return false };
        if found.span.as_ref().is_some_and(|span| span.source().text().contains('#')) {
            return false;
        }
        let certificate = match self {
            Self::Kubernetes => ClientCertificate::from_kubeconfig(found),
            Self::Talos(_) => ClientCertificate::from_talosconfig(found),
        };
        let Some(certificate) = certificate.filter(|certificate| secrets.issued(certificate)) else { return false };
        without_addresses(self.config(cluster, &certificate)) == without_addresses(found.clone())
    }

    /// Whether a stored file still matches the spec and the secrets. What `kubectl config` added to it is ignored.
    fn is_current(self, kept: &Node, cluster: &Cluster, secrets: &Secrets) -> bool {
        let (certificate, addresses) = match self {
            Self::Kubernetes => (ClientCertificate::from_kubeconfig(kept), "clusters"),
            Self::Talos(_) => (ClientCertificate::from_talosconfig(kept), "contexts"),
        };
        certificate.is_some_and(|certificate| {
            secrets.issued(&certificate)
                && [secrets.talos_ca(), secrets.kubernetes_ca()].contains(&certificate.ca())
                && certificate.expires() > SystemTime::now() + RENEWED_WITHIN
                && self.config(cluster, &certificate).get(addresses) == kept.get(addresses)
        })
    }
}

/// Also drops the empty `preferences` that kubectl adds to a file which it rewrites.
fn without_addresses(mut config: Node) -> Node {
    config.visit_mut(&mut |node| {
        if let Some(map) = node.as_map_mut() {
            map.retain(|key, _| !["endpoints", "nodes", "preferences"].contains(&key));
        }
    });
    config
}

/// Makes sure that the state folder has both files, and returns each one's variable and absolute path.
pub(crate) fn keep(cluster: &Cluster, secrets: &Secrets) -> Result<Vec<(&'static str, PathBuf)>, Diagnostic> {
    let folder = StateFolder::of(cluster);
    folder.create()?;
    let kept = [Client::Kubernetes, Client::Talos(TalosRole::Admin)].into_iter().map(|client| {
        let path = folder.path(client.file_name());
        let documents = Source::read(&path).and_then(|source| ichor_yaml::parse(&source)).unwrap_or_default();
        if !documents.first().is_some_and(|kept| client.is_current(kept, cluster, secrets)) {
            folder.write(client.file_name(), &client.issue_for_a_year(cluster, secrets)?)?;
        }
        Ok((client.variable(), path.canonicalize().unwrap_or(path)))
    });
    kept.collect()
}
