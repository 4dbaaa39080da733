//! The config format that talhelper generates for Talos 1.14.
//!
//! talhelper was built with an early version of 1.14, in which only some settings had moved into documents. That format
//! matches no Talos contract, so the spec has contract 1.13 and patches that move the same settings.

use ichor_talos_config::settings::KUBERNETES_DOCUMENTS;
use ichor_talos_config::{Base, Config, Minor, Role, Secrets, Version};
use ichor_yaml::{Node, map};

use crate::model::{Reach, Use, delete, setting};
use crate::rules::{IGNORED, NEEDS_INPUT};
use crate::variables::mark;
use crate::work::Work;

pub(super) const CONTRACT: Minor = Minor::v1(13);

const EVERYWHERE: [&str; 4] = ["DiscoveryServiceConfig", "ResolverConfig", "FilesystemTrimConfig", "KubeNetworkConfig"];
const ON_CONTROL_PLANES: [&str; 9] = [
    "KubeAdmissionControlConfig",
    "KubeAuditPolicyConfig",
    "KubeAuthenticationConfig",
    "KubeAuthorizerConfig",
    "KubeAPIServerConfig",
    "KubeControllerManagerConfig",
    "KubeSchedulerConfig",
    "KubeProxyConfig",
    "KubeFlannelCNIConfig",
];
const SECRETBOX: &str = "secrets.secretboxencryptionsecret";

/// The patches for every node and for control planes. They take over the keys of `head` that they replace.
pub(super) fn patches(
    head: &mut Node,
    recovered: Option<&Secrets>,
    work: &mut Work<'_>,
) -> Option<[(Option<Role>, Use); 2]> {
    let mut take = |key| head.as_map_mut()?.get_mut("kubernetes")?.as_map_mut()?.remove(key);
    let (pods, services, domain, names) =
        (take("podSubnets"), take("serviceSubnets"), take("dnsDomain"), take("certSANs"));
    if let Some(first) = names.as_ref().and_then(|names| names.as_list()?.first()) {
        let finding = IGNORED.finding("for Talos 1.14, talhelper drops `additionalApiServerCertSans`").at(first, "");
        work.note(finding.help("once `ichor plan` is empty, add them to `certExtraSANs` of `KubeAPIServerConfig`"));
    }
    let mut base = Base::new(KUBERNETES_DOCUMENTS, Role::ControlPlane, "", "", Version::new(1, 0, 0)).ok()?;
    let listed = |subnets: Option<Node>| subnets.and_then(|it| Some(it.as_list()?.to_vec())).unwrap_or_default();
    (base.pod_subnets, base.service_subnets, base.dns_domain) = (listed(pods), listed(services), domain);
    let released = Config::generate(&base, &Secrets::placeholder());

    let version = head.at("kubernetes.version")?;
    let has_prefix = work.variables.text(version).is_none_or(|it| it.starts_with('v'));
    let tag = format!("{}{}", if has_prefix { "" } else { "v" }, version.spelling());
    let moved = |sections: &[&str], kinds: &[&str]| {
        let mut main = map! {};
        sections.iter().for_each(|section| main.set(section, delete()));
        let documents =
            released.documents().iter().filter(|it| it.str_at("kind").is_some_and(|kind| kinds.contains(&kind)));
        let tagged = |document: &Node| {
            let mut document = document.clone();
            if let Some((repository, _)) = document.str_at("image").and_then(|image| image.rsplit_once(':')) {
                document.set("image", format!("{repository}:{tag}"));
            }
            document
        };
        [main].into_iter().chain(documents.map(tagged)).collect::<Vec<_>>()
    };
    let everywhere = moved(&["machine.features.hostDNS", "cluster.network", "cluster.discovery"], &EVERYWHERE);
    let mut control_plane = moved(
        &["cluster.apiServer", "cluster.controllerManager", "cluster.proxy", "cluster.scheduler"],
        &ON_CONTROL_PLANES,
    );
    control_plane.extend(encryption(head.str_at("secrets")?, recovered, work).into_iter().flatten());
    Some([
        (None, Use::made("talos-1.14", Reach::All, everywhere)),
        (Some(Role::ControlPlane), Use::made("talos-1.14-controlplane", Reach::Role, control_plane)),
    ])
}

/// Each Secret in etcd records the name of its key, and talhelper uses a different name from every contract.
fn encryption(bundle: &str, recovered: Option<&Secrets>, work: &mut Work<'_>) -> Option<[Node; 2]> {
    let secret = match (recovered, work.files.0.get(bundle)) {
        (Some(secrets), _) => secrets.to_yaml().at(SECRETBOX)?.clone(),
        (None, Some(file)) => {
            let opened = work.open_source(ichor_yaml::Source::decode(bundle, &file.bytes).ok()?).ok()?;
            if let Some(known) =
                opened.documents.first().and_then(|it| it.at(SECRETBOX)).filter(|_| opened.locked.is_none())
            {
                work.variables.define(format!("vars.{SECRETBOX}"), Node { secret: true, ..known.clone() });
            }
            work.vars_from.push(bundle.to_owned());
            mark(&format!("vars.{SECRETBOX}")).into()
        }
        (None, None) => {
            let finding = NEEDS_INPUT
                .finding("without the secrets, the spec lacks the name that talhelper gives etcd's encryption key");
            work.note(finding.help("import again with the bundle before you run `ichor up`: under another name, the cluster's Secrets cannot be read"));
            return None;
        }
    };
    let provider = setting("secretbox.keys", Node::list([map! { "name" => "key1", "secret" => secret }]));
    let mut document = crate::model::document("KubeEtcdEncryptionConfig", None);
    document.set(
        "config.resources",
        Node::list([map! { "providers" => Node::list([provider]), "resources" => Node::list(["secrets"]) }]),
    );
    Some([setting("cluster.secretboxEncryptionSecret", delete()), document])
}
