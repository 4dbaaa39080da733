//! The addresses that DNS names resolve to, on the machine that runs ichor.

use std::net::IpAddr;

use ichor_spec::Host;

use super::Observed;

impl Observed {
    /// Records what a DNS name resolves to.
    pub fn saw_name(&mut self, name: String, addresses: Vec<IpAddr>) {
        self.names.insert(name, addresses);
    }

    /// Whether every connection to `host` ends at one of `targets`. A name that did not resolve leads only to itself.
    pub(crate) fn leads_only_to(&self, host: &Host, targets: &[Host]) -> bool {
        let addresses = self.addresses_of(host);
        let is_target = |address| targets.iter().any(|target| self.addresses_of(target).contains(address));
        targets.contains(host) || (!addresses.is_empty() && addresses.iter().all(is_target))
    }

    fn addresses_of<'a>(&'a self, host: &'a Host) -> &'a [IpAddr] {
        match host {
            Host::Ip(address) => std::slice::from_ref(address),
            Host::Name(name) => self.names.get(name).map_or(&[], Vec::as_slice),
        }
    }
}
