//! Reading the state of a configured node.

use std::sync::Arc;
use std::time::Duration;

use ichor_planner::{Condition, Etcd, EtcdMember, Member, Service, Stage, StaticPod};
use ichor_talos_api::{self as api, Client, ConfigSlot, Error};
use ichor_talos_config::{Config, Role};
use tokio::time::timeout;

use super::optional;

const ETCD_DATA: &str = "/var/lib/etcd/member";
const KUBELET_CERTIFICATE: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
/// Without a leader, etcd does not answer a request for its members.
const MEMBER_LIST_TIMEOUT: Duration = Duration::from_secs(3);

/// The configs last read, so that an unchanged one is not parsed, nor compared with the spec, again.
#[derive(Default)]
pub(super) struct ConfigCache(Vec<(String, Arc<Config>)>);

impl ConfigCache {
    fn parse(&mut self, text: String) -> Result<Arc<Config>, Error> {
        const RUNNING_AND_SAVED: usize = 2;
        if let Some((_, config)) = self.0.iter().find(|(known, _)| *known == text) {
            return Ok(Arc::clone(config));
        }
        let config = Arc::new(parse_config(&text)?);
        self.0.insert(0, (text, Arc::clone(&config)));
        self.0.truncate(RUNNING_AND_SAVED);
        Ok(config)
    }
}

fn parse_config(text: &str) -> Result<Config, Error> {
    Config::parse("the node's config", text.as_bytes())
        .map_err(|finding| Error::Malformed(finding.message().to_owned()))
}

pub(crate) async fn running_config(client: &Client) -> Result<Config, Error> {
    parse_config(&client.running_config().await?.0)
}

pub(super) async fn read(client: &Client, boot_id: &str, configs: &mut ConfigCache) -> Result<Member, Error> {
    let mut config_changed = None;
    let both = async {
        let (running, saved) = tokio::join!(client.running_config(), client.machine_config(ConfigSlot::Persistent));
        let (text, changed) = running?;
        config_changed = changed;
        Ok((configs.parse(text)?, optional(saved)?.flatten().map(|text| configs.parse(text)).transpose()?))
    };
    let mut member = read_with(client, both).await?;
    member.boot_id = boot_id.to_owned();
    member.config_changed = config_changed;
    let kubelet_checked = member.services.iter().find(|it| it.id == "kubelet").and_then(|it| it.health_changed);
    // The old kubelet passes its health checks for some seconds while it is being stopped.
    if let Some((config_changed, kubelet_checked)) = config_changed.zip(kubelet_checked)
        && kubelet_checked < config_changed
    {
        member.kubelet_is_outdated = optional(client.kubelet_follows_config(config_changed).await)? == Some(true);
    }
    Ok(member)
}

/// Reads everything that the `os:reader` role may see. The running and the saved config come from `configs`.
pub(crate) async fn read_with(
    client: &Client,
    configs: impl Future<Output = Result<(Arc<Config>, Option<Arc<Config>>), Error>>,
) -> Result<Member, Error> {
    let (configs, status, services, time, node_name) =
        tokio::join!(configs, client.machine_status(), client.services(), client.time_status(), client.node_name());
    let (status, services) = (status?, services?);
    let mut member = Member::default();
    (member.config, member.saved_config) = configs?;
    member.stage = stage(status.stage);
    member.unmet = status.unmet_conditions.into_iter().map(condition).collect();
    member.time_synced = optional(time)?.flatten().map(|time| time.synced || time.sync_disabled);
    member.node_name = optional(node_name)?.flatten();
    member.services = services.into_iter().map(service_state).collect();
    let is_control_plane = member.role() == Some(Role::ControlPlane);
    member.runtime_up = is_runtime_up(&member.services, is_control_plane);
    member.etcd = match running_service(&member.services, "etcd") {
        None => Etcd::NotRunning,
        Some(etcd) if etcd.healthy == Some(true) => Etcd::Healthy,
        Some(_) => Etcd::Unhealthy,
    };

    // These are read only now, so that `runtime_up` was determined before them.
    let (data, certificate, members, pods) = tokio::join!(
        async { if is_control_plane { client.path_exists(ETCD_DATA).await } else { Ok(false) } },
        client.path_exists(KUBELET_CERTIFICATE),
        async {
            let asked = (member.etcd == Etcd::Healthy).then(|| timeout(MEMBER_LIST_TIMEOUT, client.etcd_members()))?;
            asked.await.ok()?.ok()
        },
        async { if is_control_plane { optional(client.static_pods().await) } else { Ok(None) } }
    );
    let pods = pods?;
    member.unmet.extend(pods.as_ref().and_then(|pods| missing_api_server(pods, &member.config)));
    member.pods = pods.into_iter().flatten().filter_map(static_pod).collect();
    member.has_etcd_data = optional(data)?;
    member.has_kubelet_certificate = optional(certificate)?;
    member.etcd_members = members.map(|members| members.into_iter().map(etcd_member).collect());
    member.etcd = member.etcd.confirmed(member.etcd_members.is_some());
    Ok(member)
}

fn running_service<'a>(services: &'a [Service], id: &str) -> Option<&'a Service> {
    services.iter().find(|service| service.id == id && service.state == "Running")
}

/// Whether everything under `/var` is mounted, and a bootstrap would be accepted, which takes a healthy `cri`.
fn is_runtime_up(services: &[Service], is_control_plane: bool) -> bool {
    // From Talos 1.14 `cri` does not wait for a partition that etcd has to itself. trustd is listed only after that.
    let is_mounted = !is_control_plane || services.iter().any(|service| service.id == "trustd");
    is_mounted && running_service(services, "cri").is_some_and(|cri| cri.healthy == Some(true))
}

/// Talos judges only the pods that the kubelet has reported, so after a boot it says "ready" before there are any.
fn missing_api_server(pods: &[api::StaticPodStatus], config: &Config) -> Option<Condition> {
    // Such a kubelet reports no pod until somebody approves its certificate.
    let awaits_approval = || {
        let text = config.to_yaml();
        ["rotate-server-certificates", "serverTLSBootstrap"].iter().any(|setting| text.contains(setting))
    };
    if pods.iter().any(|pod| pod.id.starts_with("kube-system/kube-apiserver-")) || awaits_approval() {
        return None;
    }
    Some(Condition { name: "staticPods".to_owned(), reason: "kube-apiserver has not started".to_owned() })
}

fn static_pod(reported: api::StaticPodStatus) -> Option<StaticPod> {
    let is_own =
        |container: &api::ContainerStatus| reported.id.starts_with(&format!("kube-system/{}-", container.name));
    let container = reported.containers.iter().find(|container| is_own(container))?;
    Some(StaticPod {
        name: container.name.clone(),
        image: container.image.clone(),
        ready: reported.ready,
        container_id: container.id.clone(),
    })
}

fn stage(stage: api::Stage) -> Stage {
    match stage {
        api::Stage::Installing => Stage::Installing,
        api::Stage::Booting => Stage::Booting,
        api::Stage::Running => Stage::Running,
        api::Stage::Rebooting => Stage::Rebooting,
        api::Stage::ShuttingDown => Stage::ShuttingDown,
        api::Stage::Resetting => Stage::Resetting,
        api::Stage::Upgrading => Stage::Upgrading,
        _ => Stage::Unknown,
    }
}

fn condition(unmet: api::UnmetCondition) -> Condition {
    Condition { name: unmet.name, reason: unmet.reason }
}

fn service_state(reported: api::Service) -> Service {
    Service {
        detail: detail(&reported.state, reported.last_event, reported.health_message),
        id: reported.id,
        state: reported.state,
        healthy: reported.healthy,
        health_changed: reported.health_changed,
    }
}

/// Health checks go on failing while a service is down, and only its last event says why it is.
fn detail(state: &str, last_event: String, health_message: String) -> String {
    if state == "Running" && !health_message.is_empty() { health_message } else { last_event }
}

fn etcd_member(listed: api::EtcdMember) -> EtcdMember {
    let address = |url: &String| url.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).parse().ok();
    EtcdMember {
        addresses: listed.peer_urls.iter().filter_map(address).collect(),
        id: listed.id,
        hostname: listed.hostname,
        is_learner: listed.is_learner,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runtime_is_up_once_cri_is_healthy_and_etcds_volume_is_mounted() {
        for (cri_healthy, others, is_control_plane, expected) in [
            (Some(true), &["trustd"][..], true, true),
            (Some(false), &["trustd"], true, false),
            (None, &["trustd"], true, false),
            (Some(true), &["apid"], true, false),
            (Some(true), &["apid"], false, true),
        ] {
            let service = |id: &str, state: &str, healthy| Service {
                id: id.into(),
                state: state.into(),
                healthy,
                ..Service::default()
            };
            let others = others.iter().map(|id| service(id, "Waiting", None));
            let services: Vec<_> = others.chain([service("cri", "Running", cri_healthy)]).collect();
            assert_eq!(is_runtime_up(&services, is_control_plane), expected, "{services:?}");
        }
    }

    #[test]
    fn a_service_that_is_down_is_explained_by_its_last_event() {
        for (state, health, expected) in [
            ("Waiting", "service not running", "event"),
            ("Running", "no quorum", "no quorum"),
            ("Running", "", "event"),
        ] {
            assert_eq!(detail(state, "event".into(), health.into()), expected, "{state}");
        }
    }

    #[test]
    fn no_pod_is_expected_of_a_kubelet_that_may_be_unable_to_report_it() {
        for (kubelet, is_missed) in [
            ("{}", true),
            ("{extraArgs: {rotate-server-certificates: 'true'}}", false),
            ("{extraConfig: {serverTLSBootstrap: true}}", false),
        ] {
            let text = format!("version: v1alpha1\nmachine: {{kubelet: {kubelet}}}\n");
            let config = Config::parse("test", text.as_bytes()).unwrap();
            assert_eq!(missing_api_server(&[], &config).is_some(), is_missed, "{kubelet}");
        }
    }
}
