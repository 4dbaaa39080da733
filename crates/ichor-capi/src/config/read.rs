//! The options of the provider `capi`, and the keys that it has no use for.

use ichor_spec::provider::{Files, Scope, items, parsed};
use ichor_spec::rules::MISSING_KEY;
use ichor_yaml::Node;

use crate::config::rules::{PER_NODE, UNREACHABLE};
use crate::config::{ApiVersion, Capi, NAMESPACE};

pub(super) fn options(written: Option<&Node>, name: &Node, files: &Files<'_>, scope: &Scope<'_>) -> Capi {
    let mut management = ichor_kubevirt::config::read::options(written, files, scope);
    if scope.env.is_for_template() {
        NAMESPACE.clone_into(&mut management.namespace);
    }
    let mut host = management.clone();
    let infra = written.and_then(|options| options.get("infraCluster"));
    if let Some(infra) = infra {
        host.kubeconfig = infra.get("kubeconfig").and_then(|path| files.path(path, scope)).or(host.kubeconfig);
        host.context = infra.get("context").and_then(parsed);
        host.namespace = infra.get("namespace").and_then(parsed).unwrap_or(host.namespace);
        let is_named = ["context", "kubeconfig"].iter().any(|key| infra.get(key).is_some());
        if !is_named && !scope.report.is_damaged(&["context", "kubeconfig"]) {
            let finding = MISSING_KEY.finding("`infraCluster` does not say which cluster it is").at(infra, "");
            scope.refuse(finding.help("add its `context`, or a `kubeconfig` of its own"));
        }
        if host.network.is_pod() {
            let finding = UNREACHABLE.finding("the controllers have no route to another cluster's pod network");
            let help = "add `network: {multus: NAME}`, for a network that the controllers can reach";
            scope.add(finding.at(infra, "").help(help));
        }
    }
    let secret =
        |infra: &Node| infra.get("secret").and_then(parsed).unwrap_or_else(|| format!("{}-infra", name.shown()));
    Capi {
        management,
        host,
        infra_secret: infra.map(secret),
        api_version: written.and_then(|options| ApiVersion::named(options.str_at("apiVersion")?)),
    }
}

/// Removes static addressing, which is already gone on the pod network, and from a template any one cluster's Service.
pub(super) fn remove_unusable_keys(kubernetes: &mut Node, network: &mut Node, scope: &Scope<'_>) {
    if let Some(keys) = kubernetes.as_map_mut().filter(|_| scope.env.is_for_template()) {
        keys.retain(|key, value| key != "endpoint" || value.as_str().is_none_or(|url| !url.contains(".svc.")));
    }
    let Some(keys) = network.as_map_mut() else { return };
    let written: Vec<Node> = ["subnet", "gateway"].into_iter().filter_map(|key| keys.remove(key)).collect();
    written
        .iter()
        .filter(|it| !items(Some(it)).is_empty() && !it.is_null())
        .take(1)
        .for_each(|it| refuse_address(it, scope));
}

pub(super) fn refuse_address(written: &Node, scope: &Scope<'_>) {
    let finding = PER_NODE.finding("the machines of a pool cannot have fixed addresses").at(written, "");
    scope.refuse(finding.help("remove it, and let the network's DHCP or IPAM assign them; `network.vip` is supported"));
}

pub(super) fn refuse_node_list(nodes: &Node, count: usize, scope: &Scope<'_>) {
    let finding = PER_NODE
        .finding("Cluster API names the machines itself, and all machines in a pool are identical")
        .at(nodes, "");
    scope.refuse(finding.help(format!("write `count: {count}`; machines that differ go in pools of their own")));
}

pub(super) fn refuse_node_variable(written: &Node, name: &str, scope: &Scope<'_>) {
    let finding = PER_NODE.finding(format!("`node.{name}` is not known until Cluster API creates the machine"));
    scope.refuse(finding.at(written, "").help("use `node.pool` or `node.role`, or a variable of the pool"));
}
