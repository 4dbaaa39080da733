//! The addresses that DNS names resolve to, on the machine that runs ichor.

use std::net::IpAddr;

use ichor_spec::Host;

use super::Observed;

impl Observed {
    /// Records what a DNS name resolves to, which is nothing if the lookup failed.
    pub fn saw_name(&mut self, name: String, addresses: Vec<IpAddr>) {
        self.names.insert(name, addresses);
    }

    pub(crate) fn has_failed_to_resolve(&self, host: &Host) -> bool {
        matches!(host, Host::Name(name) if self.names.get(name).is_some_and(Vec::is_empty))
    }

    /// The hosts at which a connection may end. A name with no known address leads only to itself.
    pub(crate) fn resolved(&self, host: &Host) -> Vec<Host> {
        if let Host::Name(name) = host
            && let Some(addresses) = self.names.get(name).filter(|it| !it.is_empty())
        {
            return addresses.iter().copied().map(Host::Ip).collect();
        }
        vec![host.clone()]
    }
}
