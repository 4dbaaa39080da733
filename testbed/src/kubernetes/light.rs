//! Light mode's Kubernetes API: health, version, Nodes, Leases, PersistentVolumes, and the workloads and pods of kube-system.

use std::convert::Infallible;

use anyhow::Result;
use bytes::Bytes;
use futures::{StreamExt, stream};
use http::request::Parts;
use http_body_util::StreamBody;
use hyper::body::Frame;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tonic::body::Body;

use super::kubelet::{LEASES, NODES, modelled_leases};
use super::manifests::{DAEMON_SETS, DEPLOYMENTS, SECRETS};
use super::store::{NOT_FOUND, Rejection, VOLUMES};
use super::{Settings, announce_api_server, system_pods};
use crate::hooks::Phase;
use crate::node::Context;
use crate::pki::{self, Authority, ClientAuth};
use crate::transport::{self, Response, respond, respond_json};
use crate::world::World;

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
/// Kubernetes 1.32 removes this kind, so no API server that the tests install has it.
const REMOVED_KIND: &str = "/apis/resource.k8s.io/v1alpha3/podschedulingcontexts";
const LEASE_GROUP: &str = "coordination.k8s.io/v1";

pub(super) async fn serve(node: &Context, settings: &Settings, authority: &Authority) -> Result<()> {
    let clients = ClientAuth::Unchecked;
    let tls = pki::server_tls(&settings.certificate(authority)?, clients, &["h2", "http/1.1"], 0)?;
    let listener = transport::listen(settings.port).await?;
    node.phase(Phase::ApiServerListening).await;
    publish_authority(node, authority);
    announce_api_server(node);
    let mut connections = JoinSet::new();
    loop {
        let (acceptor, stream) = (tokio_rustls::TlsAcceptor::from(tls.clone()), transport::accept(&listener).await?);
        let (node, trusted) = (node.clone(), authority.trusted.clone());
        while connections.try_join_next().is_some() {}
        connections.spawn(async move {
            crate::node::troubles::pass_firewall(&node, &stream).await;
            let Ok(stream) = acceptor.accept(stream).await else { return };
            let client = stream.get_ref().1.peer_certificates().and_then(|chain| chain.first());
            let authenticated = client.map(|client| pki::is_trusted(client, &trusted));
            transport::serve_http(stream, move |head, body| {
                answer(&node, authenticated, &head, &body).unwrap_or_else(reject)
            })
            .await;
        });
    }
}

/// As kube-apiserver does when it starts, so that a snapshot holds the CA.
fn publish_authority(node: &Context, authority: &Authority) {
    let Some(data) = node.read(|_, state| state.etcd_data) else { return };
    let metadata = json!({"name": "extension-apiserver-authentication", "namespace": "kube-system"});
    let published =
        json!({"kind": "ConfigMap", "metadata": metadata, "data": {"client-ca-file": authority.certificate}});
    // Another control plane may have been first.
    let _ =
        node.shared.lock().clusters[data.cluster].store.create("/api/v1/namespaces/kube-system/configmaps", published);
}

fn reject((code, reason): Rejection) -> Response {
    let status = json!({"kind": "Status", "apiVersion": "v1", "status": "Failure", "reason": reason, "message": reason, "code": code});
    respond_json(code, &status)
}

/// `authenticated` is `None` for a client with no certificate.
fn answer(node: &Context, authenticated: Option<bool>, head: &Parts, body: &[u8]) -> Result<Response, Rejection> {
    let (cluster, config) = node.read(|world, state| (world.healthy_in(state), state.boot.config.clone()));
    let config = config.ok_or((503, "ServiceUnavailable"))?;
    let path = head.uri.path();
    let is_health_check = ["/readyz", "/livez", "/healthz"].contains(&path);
    if !authenticated.unwrap_or_else(|| is_health_check && config.allows_anonymous(path)) {
        return Err((401, "Unauthorized"));
    }
    if let Some(document) = discovery(path, &config.version_of("kube-apiserver")) {
        return Ok(respond_json(200, &document));
    }
    let cluster = cluster.ok_or((500, "InternalError"))?;
    if is_health_check {
        return Ok(respond(200, "text/plain", Body::new("ok".to_owned())));
    }

    let query: Vec<_> = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).collect();
    let parameter = |key: &str| query.iter().find(|(name, _)| name == key).map_or("", |(_, value)| value);
    let filter = Filter { fields: parameter("fieldSelector").into(), labels: parameter("labelSelector").into() };
    if head.method == "GET"
        && let Some(mut found) = node.read(|world, _| worked_out(world, cluster, path))
    {
        if let Some(items) = found.get_mut("items").and_then(Value::as_array_mut) {
            items.retain(|object| filter.passes(object));
        }
        return Ok(respond_json(200, &found));
    }
    if path == "/apis/authentication.k8s.io/v1/tokenreviews" {
        return Ok(respond_json(201, &node.read(|world, _| review_token(world, cluster, body))));
    }
    let (collection, name) = locate(path).ok_or(NOT_FOUND)?;
    if name.is_none() && ["true", "1"].contains(&parameter("watch")) {
        return Ok(watch(
            node.clone(),
            cluster,
            collection.into(),
            filter,
            parameter("resourceVersion").parse().unwrap_or(0),
        ));
    }
    let body: Value = serde_json::from_slice(body).unwrap_or_default();
    let store = &mut node.shared.lock().clusters[cluster].store;
    let (code, object) = match (head.method.as_str(), name) {
        ("GET", None) => {
            let items: Vec<_> = store.list(collection).filter(|object| filter.passes(object)).collect();
            let (kind, group) = match collection {
                NODES => ("NodeList", "v1"),
                VOLUMES => ("PersistentVolumeList", "v1"),
                _ => ("LeaseList", LEASE_GROUP),
            };
            let metadata = json!({"resourceVersion": store.revision().to_string()});
            (200, json!({"kind": kind, "apiVersion": group, "metadata": metadata, "items": items}))
        }
        ("GET", Some(name)) => (200, store.get(collection, name).ok_or(NOT_FOUND)?.clone()),
        ("POST", None) => (201, store.create(collection, body)?),
        ("PUT", Some(name)) => (200, store.update(collection, name, body)?),
        ("PATCH", Some(name))
            if [DAEMON_SETS, DEPLOYMENTS, CONFIG_MAPS].contains(&collection)
                && store.get(collection, name).is_none() =>
        {
            (201, store.create(collection, body)?)
        }
        ("PATCH", Some(name)) => (200, store.patch(collection, name, &body)?),
        ("DELETE", Some(name)) => (200, store.delete(collection, name, &body["preconditions"])?),
        _ => return Err((405, "MethodNotAllowed")),
    };
    Ok(respond_json(code, &object))
}

/// It knows only bootstrap tokens.
fn review_token(world: &World, cluster: usize, request: &[u8]) -> Value {
    let request: Value = serde_json::from_slice(request).unwrap_or_default();
    let (id, secret) = request["spec"]["token"].as_str().and_then(|token| token.split_once('.')).unwrap_or_default();
    let stored = world.clusters[cluster].store.get(SECRETS, &format!("bootstrap-token-{id}"));
    json!({"status": {"authenticated": stored.is_some_and(|it| it["data"]["token-secret"] == pki::base64(secret))}})
}

/// What controllers and kubelets would have written, worked out from the state of the machines.
fn worked_out(world: &World, cluster: usize, path: &str) -> Option<Value> {
    let store = &world.clusters[cluster].store;
    let with_status = |object: &Value| system_pods::with_status(world, cluster, object.clone());
    let (kind, group, items) = match path {
        "/api/v1/pods" | "/api/v1/namespaces/kube-system/pods" => {
            ("PodList", "v1", system_pods::modelled(world, cluster))
        }
        "/apis/apps/v1/daemonsets" | DAEMON_SETS => {
            ("DaemonSetList", "apps/v1", store.list(DAEMON_SETS).map(with_status).collect())
        }
        "/apis/apps/v1/deployments" | DEPLOYMENTS => {
            ("DeploymentList", "apps/v1", store.list(DEPLOYMENTS).map(with_status).collect())
        }
        "/api/v1/namespaces/kube-system/configmaps/kube-root-ca.crt" => {
            let pod =
                world.nodes.iter().find_map(|node| node.boot.static_pods.running.get("kube-controller-manager"))?;
            return Some(json!({"data": {"ca.crt": pod.config.kubernetes_ca().certificate}}));
        }
        "/api/v1/events" => ("EventList", "v1", system_pods::events(world, cluster)),
        LEASES => ("LeaseList", LEASE_GROUP, modelled_leases(world, cluster)),
        _ => {
            let (collection, name) = locate(path).filter(|(it, _)| [DAEMON_SETS, DEPLOYMENTS].contains(it))?;
            return store.get(collection, name?).map(with_status);
        }
    };
    Some(json!({"kind": kind, "apiVersion": group, "metadata": {}, "items": items}))
}

/// Splits a path into a collection and an object's name.
fn locate(path: &str) -> Option<(&str, Option<&str>)> {
    let is_collection = |path: &str| {
        let namespaced =
            path.strip_prefix("/apis/coordination.k8s.io/v1/namespaces/").and_then(|rest| rest.split_once('/'));
        [NODES, VOLUMES, DAEMON_SETS, DEPLOYMENTS, CONFIG_MAPS, SECRETS, REMOVED_KIND].contains(&path)
            || namespaced.is_some_and(|(_, rest)| rest == "leases")
    };
    if is_collection(path) {
        return Some((path, None));
    }
    path.rsplit_once('/')
        .filter(|(collection, _)| is_collection(collection))
        .map(|(collection, name)| (collection, Some(name)))
}

/// What kubectl asks first.
fn discovery(path: &str, version: &str) -> Option<Value> {
    let resources = |group: &str, kinds: &[(&str, &str)]| {
        let verbs = ["create", "delete", "get", "list", "update", "watch"];
        let resource = |(name, kind): &(&str, &str)| json!({"name": name, "singularName": kind.to_lowercase(), "kind": kind, "namespaced": group != "v1", "verbs": verbs});
        json!({"kind": "APIResourceList", "groupVersion": group, "resources": kinds.iter().map(resource).collect::<Value>()})
    };
    Some(match path.trim_end_matches('/') {
        "/version" => json!({
            "major": "1", "minor": crate::machine::minor(version).unwrap_or_default().to_string(), "gitVersion": version,
            "gitCommit": "", "gitTreeState": "", "buildDate": "", "goVersion": "", "compiler": "", "platform": "stand-in",
        }),
        "/api" => json!({"kind": "APIVersions", "versions": ["v1"]}),
        "/apis" => {
            let version = json!({"groupVersion": LEASE_GROUP, "version": "v1"});
            let group = json!({"name": "coordination.k8s.io", "versions": [version], "preferredVersion": version});
            json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": [group]})
        }
        "/apis/apps/v1" => resources("apps/v1", &[("daemonsets", "DaemonSet"), ("deployments", "Deployment")]),
        "/api/v1" => resources("v1", &[("nodes", "Node")]),
        "/apis/coordination.k8s.io/v1" => resources(LEASE_GROUP, &[("leases", "Lease")]),
        _ => return None,
    })
}

/// Selectors, of which it knows one `FIELD=VALUE`, and `LABEL`, `LABEL=VALUE` or one `LABEL in (A,B)`.
struct Filter {
    fields: String,
    labels: String,
}

impl Filter {
    fn passes(&self, object: &Value) -> bool {
        let labels = &object["metadata"]["labels"];
        let has_labels = match self.labels.split_once(" in (") {
            Some((key, values)) => values.trim_end_matches(')').split(',').any(|value| labels[key] == value),
            None => self.labels.split(',').all(|term| match term.split_once('=') {
                Some((key, value)) => labels[key] == value,
                None => term.is_empty() || !labels[term].is_null(),
            }),
        };
        let has_field = self.fields.split_once('=').is_none_or(|(path, value)| {
            object.pointer(&format!("/{}", path.replace('.', "/"))).is_some_and(|field| field == value)
        });
        has_labels && has_field
    }
}

fn watch(node: Context, cluster: usize, collection: String, filter: Filter, since: u64) -> Response {
    let changes = node.read(|world, _| world.clusters[cluster].store.changes());
    let lines_after = move |since: u64| {
        node.read(|world, _| {
            let store = &world.clusters[cluster].store;
            let events: Vec<_> = match since {
                0 => store.list(&collection).map(|object| json!({"type": "ADDED", "object": object})).collect(),
                _ => store.events_after(&collection, since).cloned().collect(),
            };
            let lines = events.iter().filter(|event| filter.passes(&event["object"])).map(|event| format!("{event}\n"));
            (lines.collect::<String>(), store.revision())
        })
    };
    let lines = stream::unfold((lines_after, changes, since), |(lines_after, mut changes, mut since)| async move {
        loop {
            let lines;
            (lines, since) = lines_after(since);
            if !lines.is_empty() {
                return Some((lines, (lines_after, changes, since)));
            }
            changes.changed().await.ok()?;
        }
    });
    let frames = lines.map(|lines| Ok::<_, Infallible>(Frame::data(Bytes::from(lines))));
    respond(200, "application/json", Body::new(StreamBody::new(frames)))
}
