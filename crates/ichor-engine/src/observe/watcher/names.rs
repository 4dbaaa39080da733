//! Resolving the DNS names that tell which node is behind the cluster's endpoint.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use ichor_spec::{Cluster, Endpoint, Host};
use ichor_talos_config::Role;
use tokio::net::lookup_host;
use tokio::time::timeout;

use super::Watcher;

/// The resolver asks its second name server after five seconds.
const LOOKUP: Duration = Duration::from_secs(6);

impl Watcher {
    /// Resolves the endpoints that the spec and the nodes have, and the names at which control planes have answered.
    pub async fn resolve_names(&self, cluster: &Cluster) {
        // Behind a tunnel, a name means what the far side takes it to mean.
        if self.access.provider.needs_tunnel() {
            return;
        }
        let mut hosts = BTreeSet::from([cluster.kubernetes.endpoint.host.clone()]);
        let control_planes = cluster.nodes.iter().filter(|it| it.role == Role::ControlPlane).map(|it| &it.address);
        hosts.extend(control_planes.filter(|address| self.observed().machine_at(address).is_some()).cloned());
        for member in self.observed().machines().filter_map(|machine| machine.member.as_ref()) {
            hosts.extend(member.config.endpoint().and_then(|url| Endpoint::parse(&url.value)).map(|it| it.host));
        }
        join_all(hosts.into_iter().map(|host| self.resolve(host))).await;
        self.log_observed();
    }

    async fn resolve(&self, host: Host) {
        let Host::Name(name) = host else { return };
        let found = timeout(LOOKUP, lookup_host((name.clone(), 0))).await.unwrap_or_else(|late| Err(late.into()));
        let found = found.inspect_err(|error| tracing::debug!("{name} does not resolve: {error}"));
        self.observed().saw_name(name, found.into_iter().flatten().map(|address| address.ip()).collect());
    }
}
