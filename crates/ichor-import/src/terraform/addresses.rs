//! Lays the module's addresses out in its subnet, and reports those that collide.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;

use ichor_yaml::Diagnostic;

use super::module::Module;
use crate::rules::SOURCE;
use crate::work::Work;

impl Module<'_> {
    fn address(&self, offset: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.subnet.network().to_bits().saturating_add(offset))
    }

    /// What is in the way of these offsets.
    fn obstacle(&self, range: &RangeInclusive<u32>) -> Option<&'static str> {
        let last = self.subnet.hostmask().to_bits();
        let overlaps =
            |(_, other): &&(_, RangeInclusive<u32>)| other.start() <= range.end() && range.start() <= other.end();
        let outside = (*range.start() == 0 || *range.end() >= last).then_some("the subnet's ends");
        self.taken.iter().find(overlaps).map(|(what, _)| *what).or(outside)
    }

    /// Takes `count` addresses from the offset that `name` gives, or else from the next place that has room.
    pub(super) fn claim(
        &mut self,
        what: &'static str,
        name: &str,
        first: u32,
        count: u32,
        work: &mut Work<'_>,
    ) -> Result<Ipv4Addr, Diagnostic> {
        let range = |first: u32| first..=first + count - 1;
        let mut starts = (first..self.subnet.hostmask().to_bits()).chain(2..first);
        let free = starts.find(|start| self.obstacle(&range(*start)).is_none()).ok_or_else(|| {
            SOURCE
                .finding(format!("{} has no room for {what}", self.subnet))
                .at(&self.value(name), "")
                .help("lower `kvm_cidr`, or ask for fewer")
        })?;
        if let Some(obstacle) = self.obstacle(&range(first)) {
            let message = format!("from {}, the addresses of {what} overlap {obstacle}", self.shown(name));
            self.contradiction(&[name], message, format!("in the spec they start at {}", self.address(free)), work);
        }
        self.taken.push((what, range(free)));
        Ok(self.address(free))
    }

    /// The VIP is the given one if that can work, else the endpoint's address if that can, else a free one.
    pub(super) fn endpoint(&mut self, work: &mut Work<'_>) -> Result<(Ipv4Addr, String), Diagnostic> {
        let (given, url) = (self.parsed::<Ipv4Addr>("cluster_vip", "an IPv4 address")?, self.value("cluster_endpoint"));
        let authority =
            url.spelling().strip_prefix("https://").ok_or_else(|| self.unfit("cluster_endpoint", "an https URL"))?;
        let host = authority.split([':', '/']).next().and_then(|host| host.parse::<Ipv4Addr>().ok());
        let fault = |address: Ipv4Addr| {
            let offset = address.to_bits() & self.subnet.hostmask().to_bits();
            let outside = (!self.subnet.contains(&address)).then(|| format!("lies outside {}", self.subnet));
            outside.or_else(|| self.obstacle(&(offset..=offset)).map(|what| format!("is an address of {what}")))
        };
        let free = (2..self.subnet.hostmask().to_bits()).map(|offset| self.address(offset));
        let vip = [given].into_iter().chain(host).chain(free).find(|address| fault(*address).is_none());
        let vip = vip.ok_or_else(|| self.unfit("cluster_vip", "a free address, and the subnet has none"))?;
        let outcome =
            || format!("the spec has {vip} as the VIP{}", if host.is_some() { " and the endpoint" } else { "" });
        if host.is_some_and(|host| host != given) {
            let message = format!("{} is not at {}", self.shown("cluster_endpoint"), self.shown("cluster_vip"));
            self.contradiction(&["cluster_endpoint", "cluster_vip"], message, outcome(), work);
        }
        for (name, address) in [("cluster_vip", Some(given)), ("cluster_endpoint", host.filter(|host| *host != given))]
        {
            if let Some(fault) = address.and_then(fault) {
                self.contradiction(&[name, "kvm_subnet"], format!("{} {fault}", self.shown(name)), outcome(), work);
            }
        }
        Ok((
            vip,
            host.map_or_else(
                || url.spelling().to_owned(),
                |host| url.spelling().replacen(&host.to_string(), &vip.to_string(), 1),
            ),
        ))
    }
}
