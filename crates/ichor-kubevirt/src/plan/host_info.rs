//! Facts about the host cluster, and whether a guest cluster can run in it.

use std::collections::BTreeMap;
use std::fmt;

use ichor_planner::rules::{HOST_LACKS, SUBNET_CLASH};
use ichor_spec::Cluster;
use ichor_yaml::{Diagnostic, Findings};
use ipnet::IpNet;

use crate::config::{Binding, KubeVirt, Manifest};
use crate::plan::rules::{DOMAIN_CLASH, HOST_UNREAD};

/// What does not change during a run. Each `None` is something that this user may not read.
#[derive(Clone, Debug, Default)]
pub struct HostInfo {
    /// The context and the namespace, for people.
    pub place: String,
    /// Where the cluster's own objects are. Under Cluster API, that is the management cluster.
    pub location: ichor_planner::HostLocation,
    /// The spec names no context, and the kubeconfig has several.
    pub follows_current_context: bool,
    /// Of `KubeVirt` and `CDI`, those whose kinds are not served.
    pub missing: Vec<&'static str>,
    pub has_namespace: Option<bool>,
    /// The subnets and single addresses that the host is known to use, each with its purpose.
    pub subnets: Vec<(IpNet, String)>,
    pub dns_domain: Option<String>,
    pub storage_classes: Option<Vec<Manifest>>,
    pub nodes: Option<Vec<Manifest>>,
    /// Whether the Multus network that the spec names exists.
    pub has_attachment: Option<bool>,
    /// Whether KubeVirt's own settings allow `bridge` on the pod network.
    pub permits_bridge: Option<bool>,
    pub denied: Vec<Permission>,
    /// The host's error from a dry run of each machine, by the machine's name.
    pub rejected: BTreeMap<String, String>,
}

/// One thing that RBAC allows or does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permission {
    pub verb: &'static str,
    /// Such as `virtualmachineinstances/portforward`.
    pub resource: String,
    /// Empty for the core group.
    pub group: String,
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` on `{}`", self.verb, self.resource)?;
        if self.group.is_empty() { Ok(()) } else { write!(f, " of the group `{}`", self.group) }
    }
}

/// The problems with creating this cluster's machines on the host.
pub fn host_findings(cluster: &Cluster, host_info: &HostInfo) -> Findings {
    let Some(options) = cluster.provider.config_or_base::<KubeVirt>() else { return Findings::new() };
    let lacks = |what: String, help: &str| HOST_LACKS.finding(what).help(help);
    let absent = |name: &&str| {
        let help = "install KubeVirt and its Containerized Data Importer there, each with its operator and its custom \
            resource; or set another `context`";
        lacks(format!("{name} is not installed in {}", host_info.place), help)
    };
    let mut found: Findings = host_info.missing.iter().map(absent).collect();
    if !found.is_empty() {
        return found;
    }
    match &options.network {
        Binding::Multus(name) if host_info.has_attachment == Some(false) => found.push(lacks(
            format!("the host has no NetworkAttachmentDefinition {name}"),
            "create one for a bridge to your network; write `NAMESPACE/NAME` for one in another namespace",
        )),
        Binding::Bridge if host_info.permits_bridge == Some(false) => found.push(lacks(
            "this KubeVirt does not permit `bridge` on the pod network".to_owned(),
            "set `permitBridgeInterfaceOnPodNetwork` in its settings, or use `network: {multus: NAME}`",
        )),
        _ => {}
    }
    if options.network.is_pod() {
        found.extend(clashes(cluster, &host_info.subnets));
        found.extend(domains(cluster, options, host_info));
        if host_info.nodes.is_none() {
            let finding = HOST_UNREAD
                .finding("this user may not list the host cluster's nodes, so ichor cannot check all of its subnets");
            let help = "check that `kubernetes.podSubnets` and `serviceSubnets` overlap none of the host's";
            found.push(finding.help(help));
        }
    }
    found.extend(host_info.storage_classes.as_deref().and_then(|classes| storage(options, classes)));
    found.extend(host_info.nodes.as_deref().and_then(|nodes| placement(options, nodes)));
    found
}

/// One finding for each of the guest's subnets that covers something of the host's.
pub(super) fn clashes(cluster: &Cluster, used: &[(IpNet, String)]) -> Findings {
    let own =
        [("podSubnets", &cluster.kubernetes.pod_subnets), ("serviceSubnets", &cluster.kubernetes.service_subnets)];
    let own = own.into_iter().flat_map(|(key, subnets)| subnets.iter().map(move |subnet| (key, subnet)));
    let clash = |(key, subnet): (&str, &IpNet)| {
        let (other, what) = used.iter().find(|(other, _)| other.contains(subnet) || subnet.contains(other))?;
        let other =
            if other.prefix_len() == other.max_prefix_len() { other.addr().to_string() } else { other.to_string() };
        let finding = SUBNET_CLASH.finding(format!("the cluster's subnet {subnet} overlaps {other}, {what}"));
        Some(finding.help(format!("set `kubernetes.{key}` to one that the host does not use")))
    };
    own.filter_map(clash).collect()
}

fn domains(cluster: &Cluster, options: &KubeVirt, host_info: &HostInfo) -> Option<Diagnostic> {
    let host = host_info.dns_domain.as_ref().unwrap_or(&options.host_domain);
    if *host != options.host_domain {
        let finding = HOST_LACKS.finding(format!("the host's DNS domain is {host}, and not {}", options.host_domain));
        return Some(finding.help(format!("give the provider `hostDomain: {host}`")));
    }
    (cluster.kubernetes.dns_domain == *host).then(|| {
        let message = format!(
            "the cluster's DNS domain, {host}, is the same as the host's, so its pods cannot resolve host Services"
        );
        let finding = DOMAIN_CLASH.finding(message);
        finding.help("remove `kubernetes.dnsDomain`, or set it to another domain")
    })
}

fn storage(options: &KubeVirt, classes: &[Manifest]) -> Option<Diagnostic> {
    let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.kubevirt.io/is-default-virt-class"];
    let fits = |class: &Manifest| match &options.storage_class {
        Some(name) => class.name() == name,
        None => marks.iter().any(|mark| class.annotation(mark) == Some("true")),
    };
    let names: Vec<&str> = classes.iter().map(Manifest::name).collect();
    let help = match names.is_empty() {
        true => "install a storage provisioner there".to_owned(),
        false => format!("give the provider a `storageClass`; the host has {}", names.join(", ")),
    };
    let what =
        options.storage_class.as_ref().map_or("default storage class".to_owned(), |it| format!("storage class {it}"));
    (!classes.iter().any(fits)).then(|| HOST_LACKS.finding(format!("the host has no {what}")).help(help))
}

/// An autoscaler may yet add such a node, so this only warns.
fn placement(options: &KubeVirt, nodes: &[Manifest]) -> Option<Diagnostic> {
    let is_selected = |node: &Manifest| options.node_selector.iter().all(|(key, value)| node.label(key) == Some(value));
    (!options.node_selector.is_empty() && !nodes.iter().any(is_selected)).then(|| {
        let finding = HOST_LACKS.finding("no node of the host has the labels in `nodeSelector`");
        finding
            .with_severity(ichor_yaml::Severity::Warning)
            .help("`kubectl get nodes --show-labels` lists their labels")
    })
}
