//! A stand-in for kube-proxy, DNS and a load balancer: a Service's addresses lead to one of the machines it selects.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::{Value, json};

use super::api::{Api, POD, Resource, SERVICE, holds, items, name, namespace, text};
use super::launcher::Seats;
use super::{Controller, Switches};
use crate::handle::Node;
use crate::world::Service;

pub(super) struct Services {
    number: u8,
    seats: Seats,
    switches: Arc<Switches>,
    balanced: u8,
    known: Vec<Service>,
    resolved: BTreeSet<IpAddr>,
}

impl Controller for Services {
    fn watches(&self) -> Vec<Resource> {
        vec![SERVICE, POD]
    }

    fn reconcile<'a>(&'a mut self, api: &'a Api, nodes: &'a [Node]) -> BoxFuture<'a, Result<()>> {
        let pass = async move {
            let (mut all, pods) = (Vec::new(), api.all(POD));
            for service in api.all(SERVICE) {
                let service = self.balance(api, service).await?;
                all.extend(self.routes(&service, &pods));
            }
            for service in all.iter().filter(|service| self.resolved.insert(service.address)) {
                service.names.iter().for_each(|name| crate::isolation::add_host(name, service.address));
            }
            if let Some(node) = nodes.first().filter(|_| all != self.known) {
                self.known.clone_from(&all);
                node.0.shared.update_all(|world| {
                    for service in &mut all {
                        service.target =
                            world.services.iter().find(|it| it.address == service.address).and_then(|it| it.target);
                    }
                    world.services = all;
                });
            }
            Ok(())
        };
        pass.boxed()
    }
}

impl Services {
    pub(super) fn new(number: u8, seats: Seats, switches: Arc<Switches>) -> Self {
        Self { number, seats, switches, balanced: 0, known: Vec::new(), resolved: BTreeSet::new() }
    }

    async fn balance(&mut self, api: &Api, service: Value) -> Result<Value> {
        let is_waiting =
            service["spec"]["type"] == "LoadBalancer" && service["status"]["loadBalancer"]["ingress"].is_null();
        if !is_waiting || self.switches.no_load_balancer.load(Ordering::Relaxed) {
            return Ok(service);
        }
        self.balanced += 1;
        let ingress = json!([{"ip": format!("198.19.{}.{}", 200 + self.number, self.balanced)}]);
        Ok(api.set_status(SERVICE, &service, json!({"loadBalancer": {"ingress": ingress}})).await?)
    }

    fn routes(&self, service: &Value, pods: &[Value]) -> Vec<Service> {
        let Some(selector) = service["spec"].get("selector") else { return Vec::new() };
        let selected = pods
            .iter()
            .filter(|pod| namespace(pod) == namespace(service) && holds(&pod["metadata"]["labels"], selector));
        let node = |pod: &Value| self.seats.running(|it| pod["metadata"]["labels"]["kubevirt.io/created-by"] == it.uid);
        let backends: Vec<usize> = selected.filter_map(node).map(|node| node.index()).collect();
        let inside = (
            &service["spec"]["clusterIP"],
            vec![format!("{}.{}.svc.cluster.local", name(service), namespace(service))],
        );
        let outside = items(&service["status"]["loadBalancer"]["ingress"]).iter().map(|it| (&it["ip"], Vec::new()));
        let route = |(address, names): (&Value, _)| {
            Some(Service { address: text(address).parse().ok()?, names, backends: backends.clone(), target: None })
        };
        [inside].into_iter().chain(outside).filter_map(route).collect()
    }
}
