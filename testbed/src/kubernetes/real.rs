//! A real kube-apiserver and kube-controller-manager, started from nothing but the keys in the config.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use serde_json::{Value, json};

use super::pods::control_plane;
use super::{Settings, announce_api_server, kubeconfig_text};
use crate::config::Config;
use crate::node::{Context, Programs};
use crate::pki::{self, Authority, Subject};
use crate::process::Daemon;
use crate::transport::Connection;
use crate::world::{NodeState, World};

pub(super) async fn serve(
    node: &Context,
    programs: &Programs,
    config: &Config,
    booted_with: &Config,
    settings: &Settings,
    authority: &Authority,
) -> Result<()> {
    let folder = node.folder("kubernetes")?;
    write_secrets(&folder, config, settings, authority)?;
    let address = node.find(|_, state| state.address()).await;
    let services = config.service_subnets().join(",");
    let port = settings.port;
    // The endpoint reconciler is off because it insists that the node and the first service subnet share an IP family.
    let mut api_server_flags = split(&format!(
        "--bind-address=:: --secure-port={port} --advertise-address={address} --endpoint-reconciler-type=none
         --allow-privileged=true --profiling=false
         --enable-admission-plugins=NodeRestriction --enable-bootstrap-token-auth=true --service-cluster-ip-range={services}
         --service-account-key-file=accepted.keys --service-account-signing-key-file=service-account.key
         --client-ca-file=accepted.crt --tls-cert-file=server.crt --tls-private-key-file=server.key
         --requestheader-client-ca-file=front-ca.crt --requestheader-allowed-names=front-proxy-client
         --requestheader-extra-headers-prefix=X-Remote-Extra- --requestheader-group-headers=X-Remote-Group
         --requestheader-username-headers=X-Remote-User --proxy-client-cert-file=front.crt --proxy-client-key-file=front.key
         --etcd-servers=https://127.0.0.1:2379 --etcd-cafile=etcd-ca.crt --etcd-certfile=etcd.crt --etcd-keyfile=etcd.key
         --encryption-provider-config=encryption.json"
    ));
    api_server_flags.extend(access_flags(&folder, config)?);
    if let Some(audit) = &settings.audit {
        api_server_flags.extend(audit.flags(&folder, booted_with)?);
    }
    let mut api_server = programs.api_server.clone();
    if let Some(pods) = &programs.pods {
        api_server = pods.pull(node, "kube-apiserver", &settings.version).await;
        api_server_flags.extend(control_plane::API_SERVER_FLAGS.map(String::from));
    }
    let controller_manager_flags = split(&format!(
        "--secure-port=0 --kubeconfig=controller-manager.json --leader-elect=false --use-service-account-credentials
         --allocate-node-cidrs=true --cluster-cidr={} --service-cluster-ip-range={services} --configure-cloud-routes=false
         --cluster-signing-cert-file=ca.crt --cluster-signing-key-file=ca.key --root-ca-file=ca.crt
         --service-account-private-key-file=service-account.key --controllers=*,tokencleaner",
        config.pod_subnets().join(","),
    ));
    let run = async {
        wait_until_ready(authority, port).await?;
        announce_api_server(node);
        // One for the whole cluster is enough, and the idle ones would only cost CPU.
        let is_chosen = |world: &World, state: &NodeState| {
            state.etcd_data.is_some_and(|data| world.clusters[data.cluster].controller_manager == Some(node.index))
        };
        loop {
            node.until(is_chosen).await;
            tokio::select! {
                () = node.until(|world, state| !is_chosen(world, state)) => {}
                result = run_controllers(node, programs, &folder, &controller_manager_flags) => result?,
            }
        }
    };
    tokio::select! {
        result = keep_running(node, &api_server, &folder, &api_server_flags) => result,
        result = run => result,
    }
}

/// Writes the files that the flags name.
fn access_flags(folder: &Path, config: &Config) -> Result<Vec<String>> {
    let issuers = config.token_issuers();
    let mut flags: Vec<_> = issuers.iter().map(|issuer| format!("--service-account-issuer={issuer}")).collect();
    flags.push(format!("--api-audiences={}", issuers[0]));
    if !config.has_api_server_document() {
        flags.push(format!("--anonymous-auth={}", config.allows_anonymous("/readyz")));
        flags.push("--authorization-mode=Node,RBAC".into());
        return Ok(flags);
    }
    let (authorization, kubeconfigs) = config.authorization(folder);
    for (name, text) in kubeconfigs {
        fs::write(folder.join(name), text)?;
    }
    fs::write(folder.join("authorization.json"), authorization.to_string())?;
    fs::write(folder.join("authentication.json"), config.authentication().to_string())?;
    flags.extend(split("--authorization-config=authorization.json --authentication-config=authentication.json"));
    Ok(flags)
}

async fn run_controllers(node: &Context, programs: &Programs, folder: &Path, flags: &[String]) -> Result<()> {
    match &programs.pods {
        Some(pods) => control_plane::run_controllers(node, pods, folder, flags).await,
        None => keep_running(node, &programs.controller_manager, folder, flags).await,
    }
}

fn split(flags: &str) -> Vec<String> {
    flags.split_whitespace().map(str::to_owned).collect()
}

/// Restarts a program as the kubelet would, until it has failed too often for an outage of etcd to explain it.
pub(super) async fn keep_running(node: &Context, program: &Path, folder: &Path, flags: &[String]) -> Result<()> {
    let mut log = String::new();
    for _ in 0..5 {
        node.until(|world, state| world.healthy_in(state).is_some()).await;
        log = Daemon::start(program, folder, flags)?.exited().await;
        node.log(format!("{} exited: {log}", program.display()));
    }
    bail!("{} keeps exiting: {log}", program.display())
}

async fn wait_until_ready(authority: &Authority, port: u16) -> Result<()> {
    let tls = pki::client_tls(authority, Subject::client("admin", "system:masters"))?;
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        if let Ok(connection) = Connection::open("127.0.0.1", port, tls.clone()).await
            && let Ok((200, _)) = connection.json("GET", "/readyz", &Value::Null).await
        {
            return Ok(());
        }
    }
}

fn write_secrets(folder: &Path, config: &Config, settings: &Settings, authority: &Authority) -> Result<()> {
    let (etcd_ca, front_ca) = (config.etcd_ca(), config.aggregator_ca());
    let etcd = Authority::load(&etcd_ca)?.issue(Subject::client("kube-apiserver", ""))?;
    let front = Authority::load(&front_ca).context("reading the aggregator CA")?;
    let front = front.issue(Subject::client("front-proxy-client", ""))?;
    let kubelet_client = authority.issue(Subject::client("apiserver-kubelet-client", "system:masters"))?;
    for (name, pair) in [
        ("ca", config.kubernetes_ca()),
        ("server", settings.certificate(authority)?),
        ("etcd", etcd),
        ("front", front),
        ("kubelet-client", kubelet_client),
    ] {
        fs::write(folder.join(format!("{name}.crt")), pair.certificate)?;
        fs::write(folder.join(format!("{name}.key")), pair.key)?;
    }
    let encryption = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": config.encrypted_resources()});
    let local = format!("https://127.0.0.1:{}", settings.port);
    let controller_manager =
        kubeconfig_text("local", &local, authority, Subject::client("system:kube-controller-manager", ""))?;
    let scheduler = kubeconfig_text("local", &local, authority, Subject::client("system:kube-scheduler", ""))?;
    for (name, text) in [
        ("etcd-ca.crt", etcd_ca.certificate),
        ("front-ca.crt", front_ca.certificate),
        ("service-account.key", config.service_account_key()),
        ("accepted.keys", config.service_account_keys()),
        ("accepted.crt", config.kubernetes_trust()),
        ("encryption.json", encryption.to_string()),
        ("controller-manager.json", controller_manager),
        ("scheduler.json", scheduler),
    ] {
        fs::write(folder.join(name), text)?;
    }
    Ok(())
}
