//! Lets other programs reach a cluster that only its provider can connect to.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ichor_engine::{Driver, Forward, StateFolder, Tunnel};
use ichor_spec::{Cluster, Host};
use ichor_talos_config::{ClientCertificate, Secrets, TalosRole};
use ichor_yaml::{Diagnostic, Indent, emit};

use crate::credentials::{Client, KEPT_FOR, keep};
use crate::rules::CANNOT_LISTEN;

/// How often the nodes' addresses are read again.
const REFRESH: Duration = Duration::from_secs(5);
const TALOS: Client = Client::Talos(TalosRole::Admin);

pub(crate) type Variables = Vec<(&'static str, OsString)>;

/// Open until it is dropped.
pub(crate) enum LocalAccess {
    /// The nodes have addresses of their own, which are reached through a proxy.
    Proxy(Tunnel),
    Ports(Box<Ports>),
}

/// A loopback port for each API, and credentials that use those ports. Dropping this deletes the files.
pub(crate) struct Ports {
    pub(crate) kubernetes: Forward,
    pub(crate) talos: Forward,
    pub(crate) nodes: Vec<(String, Host)>,
    provider: Arc<dyn Driver>,
    folder: StateFolder,
    cluster: String,
    certificate: ClientCertificate,
}

impl LocalAccess {
    /// `local` are the ports for Kubernetes and for Talos, where 0 is any that is free.
    pub(crate) async fn open(
        cluster: &Cluster,
        secrets: &Secrets,
        folder: StateFolder,
        local: (u16, u16),
    ) -> Result<(Self, Variables), Diagnostic> {
        let provider = crate::providers::driver(cluster);
        let cannot_listen = |error: std::io::Error| {
            let finding = CANNOT_LISTEN.finding(format!("cannot listen on 127.0.0.1: {}", ichor_log::describe(&error)));
            finding.help("choose other ports, or omit them to use free ones")
        };
        let Some(nodes) = provider.node_addresses().await? else {
            let tunnel = Tunnel::open(provider, cluster).await.map_err(cannot_listen)?;
            let proxy = ("HTTPS_PROXY", tunnel.url().into());
            return Ok((Self::Proxy(tunnel), variables(keep(cluster, secrets)?).into_iter().chain([proxy]).collect()));
        };
        let endpoint = &cluster.kubernetes.endpoint;
        let forward = |port, local| Forward::open(Arc::clone(&provider), endpoint.host.clone(), port, local);
        let ports = Ports {
            kubernetes: forward(endpoint.port, local.0).await.map_err(cannot_listen)?,
            talos: forward(ichor_talos_api::PORT, local.1).await.map_err(cannot_listen)?,
            certificate: TALOS.certify(secrets, KEPT_FOR)?,
            cluster: cluster.name.clone(),
            nodes,
            provider,
            folder,
        };
        let (server, admin) =
            (format!("https://{}", ports.kubernetes.address()), Client::Kubernetes.certify(secrets, KEPT_FOR)?);
        let kubeconfig = ichor_talos_config::kubeconfig(&cluster.name, &server, None, &admin);
        ports.folder.write(Client::Kubernetes.file_name(), &emit([&kubeconfig], Indent::Two))?;
        ports.write_talosconfig()?;
        let files = variables(files_in(&ports.folder));
        Ok((Self::Ports(Box::new(ports)), files))
    }

    /// Keeps the talosconfig's nodes current. It never returns.
    pub(crate) async fn maintain(&mut self) {
        let Self::Ports(ports) = self else { return std::future::pending().await };
        loop {
            tokio::time::sleep(REFRESH).await;
            if let Ok(Some(nodes)) = ports.provider.node_addresses().await
                && nodes != ports.nodes
            {
                let earlier = std::mem::replace(&mut ports.nodes, nodes);
                if ports.write_talosconfig().is_err() {
                    ports.nodes = earlier;
                }
            }
        }
    }
}

impl Ports {
    fn write_talosconfig(&self) -> Result<(), Diagnostic> {
        let nodes: Vec<String> = self.nodes.iter().map(|(_, address)| address.to_string()).collect();
        let config = ichor_talos_config::talosconfig(
            &self.cluster,
            &[self.talos.address().to_string()],
            &nodes,
            &self.certificate,
        );
        self.folder.write(TALOS.file_name(), &emit([&config], Indent::Two))
    }
}

impl Drop for Ports {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(self.folder.path(""));
    }
}

/// Where `ichor tunnel` keeps its credentials while it runs.
pub(crate) fn tunnel_folder(cluster: &Cluster) -> StateFolder {
    StateFolder::of(cluster).within("tunnel")
}

/// Each credential's variable and absolute path, whether or not the file exists.
pub(crate) fn files_in(folder: &StateFolder) -> Vec<(&'static str, PathBuf)> {
    let whole = |path: PathBuf| std::path::absolute(&path).unwrap_or(path);
    [Client::Kubernetes, TALOS].map(|client| (client.variable(), whole(folder.path(client.file_name())))).into()
}

fn variables(files: Vec<(&'static str, PathBuf)>) -> Variables {
    files.into_iter().map(|(name, path)| (name, path.into())).collect()
}
