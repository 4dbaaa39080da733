//! How the controllers reach the cluster that they made: Kubernetes at its endpoint, and Talos at each machine.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ichor_talos_api::{Client, ConnectOptions, Credentials, Peer};
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{decoded, secret_text};
use crate::host::api::{Api, items, name, namespace, text, uid};
use crate::pki::{self, Authority, PemPair, Subject};
use crate::transport::Connection;

/// A machine that is switched off in the middle of a request never answers it.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Workload(Connection);

impl Workload {
    pub(super) async fn open(api: &Api, cluster: &Value) -> Result<Self> {
        api.find(crate::host::api::SECRET, namespace(cluster), &format!("{}-kubeconfig", name(cluster)))
            .context("no kubeconfig")?;
        let tls = pki::client_tls(&authority(api, cluster)?, Subject::client("cluster-api", "system:masters"))?;
        let endpoint = &cluster["spec"]["controlPlaneEndpoint"];
        let port = endpoint["port"].as_u64().context("no endpoint")?.try_into()?;
        Ok(Self(timeout(PATIENCE, Connection::open(text(&endpoint["host"]), port, tls)).await??))
    }

    pub(super) async fn nodes(&self) -> Result<Vec<Value>> {
        Ok(items(&self.call("GET", "", &Value::Null).await?["items"]).to_vec())
    }

    pub(super) async fn update_node(&self, node: &Value) -> Result<()> {
        self.call("PUT", &format!("/{}", name(node)), node).await.map(drop)
    }

    pub(super) async fn delete_node(&self, name: &str) -> Result<()> {
        self.call("DELETE", &format!("/{name}"), &Value::Null).await.map(drop)
    }

    async fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let (code, answer) = timeout(PATIENCE, self.0.json(method, &format!("/api/v1/nodes{path}"), body)).await??;
        ensure!(code < 300 || (method, code) == ("DELETE", 404), "{code}");
        Ok(answer)
    }
}

pub(super) fn authority(api: &Api, cluster: &Value) -> Result<Authority> {
    let part = |key| secret_text(api, namespace(cluster), &format!("{}-ca", name(cluster)), key).context("no CA yet");
    Authority::load(&PemPair { certificate: part("tls.crt")?, key: part("tls.key")? })
}

/// Straight to the machine's own address, which its certificate must name. The errors are Go's.
pub(super) async fn talos(api: &Api, cluster: &Value, machine: &Value) -> Result<Client> {
    let addresses = items(&machine["status"]["addresses"]);
    let address = addresses.iter().find(|it| it["type"] == "InternalIP").map(|it| text(&it["address"]));
    let address = address.with_context(|| format!("no addresses were found for node {:?}", name(machine)))?;
    let file = secret_text(api, namespace(cluster), &format!("{}-talosconfig", name(cluster)), "talosconfig");
    let file: Value = serde_saphyr::from_str(&file.context("failed to get the talosconfig")?)?;
    let [ca, certificate, key] =
        ["ca", "crt", "key"].map(|it| decoded(&file["contexts"][name(cluster)][it]).unwrap_or_default());
    let options = ConnectOptions::new(address, Some(Credentials::from_pem(&ca, &certificate, &key)?));

    let failed =
        |why: String| anyhow!("rpc error: code = Unavailable desc = connection error: desc = \"transport: {why}\"");
    let stream = timeout(Duration::from_secs(5), TcpStream::connect((address, ichor_talos_api::PORT))).await;
    let stream = stream
        .map_err(|_| "i/o timeout".to_owned())
        .and_then(|it| it.map_err(|error| format!("connect: {}", error.kind())));
    let stream = stream.map_err(|why| failed(format!("Error while dialing: dial tcp {address}:50000: {why}")))?;
    let why = match timeout(PATIENCE, ichor_talos_api::connect(stream, &options)).await? {
        Ok(Peer::Ours(client)) if client.certified_names().iter().any(|name| name == address) => return Ok(client),
        Ok(Peer::Ours(_)) => format!("certificate is valid for other addresses, not {address}"),
        Ok(_) => "certificate signed by unknown authority".to_owned(),
        Err(error) => bail!(failed(format!("authentication handshake failed: {error}"))),
    };
    Err(failed(format!("authentication handshake failed: tls: failed to verify certificate: x509: {why}")))
}

/// Keeps a controller that runs ten times a second from dialling that often.
#[derive(Default)]
pub(super) struct Pace(HashMap<String, Instant>);

impl Pace {
    pub(super) fn allows(&mut self, object: &Value, pause: Duration) -> bool {
        let is_due = self.0.get(uid(object)).is_none_or(|last| last.elapsed() >= pause);
        self.0.extend(is_due.then(|| (uid(object).to_owned(), Instant::now())));
        is_due
    }
}
