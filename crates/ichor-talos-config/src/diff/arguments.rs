//! Flags under `extraArgs` that override a setting which cannot simply be changed. Talos passes them on unchecked.

use ichor_yaml::Node;

use super::fixed::{Fixed, FixedSetting};
use super::impact::Impact;
use crate::Config;

pub(super) fn assess(old: &Config, new: &Config, impact: &mut Impact) {
    let of_api_server = |config, flag| argument(config, "KubeAPIServerConfig", "cluster.apiServer", flag);
    let of_kubelet = |config, flag| argument(config, "KubeletConfig", "machine.kubelet", flag);
    let mut compare = |setting, [before, after]: [Option<&Node>; 2], defaults: [String; 2]| {
        let [default_before, default_after] = defaults;
        let text = |value: Option<&Node>, default| value.map_or(default, |value| values(value).join(","));
        if before.or(after).is_some() && text(before, default_before) != text(after, default_after) {
            let shown = |value: Option<&Node>| value.map_or("the default".into(), |value| value.shown().into_owned());
            impact.fixed.push(Fixed::new(setting, shown(before), shown(after), after));
        }
    };
    let host_name = |config: &Config| config.hostname().map(|name| name.value).unwrap_or_default();
    compare(
        FixedSetting::NodeName,
        [old, new].map(|it| of_kubelet(it, "hostname-override")),
        [old, new].map(host_name),
    );
    if new.is_worker() {
        return;
    }
    let prefixes = [old, new].map(|config| of_api_server(config, "etcd-prefix"));
    compare(FixedSetting::EtcdPrefix, prefixes, ["/registry", "/registry"].map(String::from));
    let subnets = |config: &Config| {
        config.service_subnets().iter().map(|subnet| subnet.value.to_string()).collect::<Vec<_>>().join(",")
    };
    let ranges = [old, new].map(|config| of_api_server(config, "service-cluster-ip-range"));
    compare(FixedSetting::ServiceSubnets, ranges, [old, new].map(subnets));

    // The first issuer signs new tokens, and all are accepted. Without the flag, the endpoint is the only one.
    let [before, after] = [old, new].map(|config| of_api_server(config, "service-account-issuer"));
    let issuers = |flag: Option<&Node>, config: &Config| match flag {
        Some(flag) => values(flag),
        None => config.endpoint().map(|endpoint| endpoint.value).into_iter().collect(),
    };
    let accepted = issuers(after, new);
    if before.or(after).is_some() && issuers(before, old).iter().any(|issuer| !accepted.contains(issuer)) {
        impact.add_risk(
            "the flag service-account-issuer",
            "every service account token stops working, until its pod is restarted",
        );
    }
}

fn argument<'a>(config: &'a Config, kind: &str, section: &str, flag: &str) -> Option<&'a Node> {
    config.moved(kind, &format!("extraArgs.{flag}"), &format!("{section}.extraArgs.{flag}"))
}

/// A flag has one value, or from Talos 1.13 a list of them.
fn values(flag: &Node) -> Vec<String> {
    let items = flag.as_list().unwrap_or(std::slice::from_ref(flag));
    items.iter().map(|item| item.spelling().to_owned()).collect()
}
