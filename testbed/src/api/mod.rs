//! Port 50000: TLS for each mode, who may call what, relaying to other nodes, and the test's hooks.

mod apply;
mod containers;
mod cosi;
mod diagnosis;
mod etcd;
pub(crate) mod events;
mod hardware;
mod machine;
mod proxy;
mod resources;
mod snapshot;
mod spec;
mod upgrade;

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rcgen::KeyPair;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tonic::Status;
use tonic::metadata::MetadataMap;

use crate::hooks::{Point, Rpc};
use crate::node::Context;
use crate::pki::{self, Authority, ClientAuth, Subject};
use crate::transport::{self, Messages, RawCodec};
use crate::world::{Api, NodeState};

const PORT: u16 = 50000;

const ADMIN: &[&str] = &["os:admin"];
const OPERATOR: &[&str] = &["os:admin", "os:operator"];
const READER: &[&str] = &["os:admin", "os:operator", "os:reader"];
const BACKUP: &[&str] = &["os:admin", "os:operator", "os:reader", "os:etcd:backup"];

/// Each call's path, and the roles that may make it.
const ROUTES: &[(&str, Rpc, &[&str])] = &[
    ("/cosi.resource.State/Get", Rpc::Get, READER),
    ("/cosi.resource.State/List", Rpc::ListResources, READER),
    ("/cosi.resource.State/Watch", Rpc::Watch, READER),
    ("/machine.MachineService/ApplyConfiguration", Rpc::ApplyConfiguration, ADMIN),
    ("/machine.MachineService/Bootstrap", Rpc::Bootstrap, ADMIN),
    ("/machine.MachineService/Containers", Rpc::Containers, READER),
    ("/machine.MachineService/Dmesg", Rpc::Dmesg, READER),
    ("/machine.MachineService/EtcdForfeitLeadership", Rpc::EtcdForfeitLeadership, ADMIN),
    ("/machine.MachineService/EtcdLeaveCluster", Rpc::EtcdLeaveCluster, ADMIN),
    ("/machine.MachineService/EtcdMemberList", Rpc::EtcdMemberList, BACKUP),
    ("/machine.MachineService/EtcdRemoveMemberByID", Rpc::EtcdRemoveMemberById, ADMIN),
    ("/machine.MachineService/EtcdStatus", Rpc::EtcdStatus, BACKUP),
    ("/machine.MachineService/Events", Rpc::Events, READER),
    ("/machine.MachineService/Kubeconfig", Rpc::Kubeconfig, ADMIN),
    ("/machine.MachineService/List", Rpc::List, READER),
    ("/machine.MachineService/Logs", Rpc::Logs, READER),
    ("/machine.MachineService/Read", Rpc::Read, ADMIN),
    ("/machine.MachineService/Reboot", Rpc::Reboot, OPERATOR),
    ("/machine.MachineService/Reset", Rpc::Reset, ADMIN),
    ("/machine.MachineService/ServiceList", Rpc::ServiceList, READER),
    ("/machine.MachineService/Shutdown", Rpc::Shutdown, OPERATOR),
    ("/machine.MachineService/Version", Rpc::Version, READER),
    ("/storage.StorageService/Disks", Rpc::Disks, READER),
    ("/machine.ImageService/Pull", Rpc::ImageServicePull, OPERATOR),
    ("/machine.LifecycleService/Upgrade", Rpc::LifecycleUpgrade, ADMIN),
    ("/machine.MachineService/EtcdRecover", Rpc::EtcdRecover, ADMIN),
    ("/machine.MachineService/EtcdSnapshot", Rpc::EtcdSnapshot, &["os:admin", "os:operator", "os:etcd:backup"]),
    ("/machine.MachineService/ImagePull", Rpc::ImagePull, OPERATOR),
    ("/machine.MachineService/Upgrade", Rpc::Upgrade, ADMIN),
];

/// A request, and who made it.
#[derive(Clone)]
struct Call {
    node: Context,
    /// `None` on a maintenance-mode connection.
    authority: Option<Arc<Authority>>,
    roles: Vec<String>,
    path: String,
    message: Bytes,
}

impl Call {
    fn request<M: prost::Message + Default>(&self) -> Result<M, Status> {
        M::decode(self.message.clone()).map_err(|error| Status::internal(error.to_string()))
    }

    fn has_role(&self, allowed: &[&str]) -> bool {
        self.roles.iter().any(|role| allowed.contains(&role.as_str()))
    }
}

/// Serves each mode in turn. A change of mode closes the port and every connection.
pub(crate) async fn serve(node: Context) -> Result<()> {
    loop {
        let api = node.find(|_, state| Some(state.boot.api.clone()).filter(|api| !matches!(api, Api::Closed))).await;
        let mode = std::mem::discriminant(&api);
        tokio::select! {
            biased;
            () = node.until(|_, state| std::mem::discriminant(&state.boot.api) != mode) => {}
            result = listen(&node, api) => result?,
        }
        node.update(|state| (state.boot.listening, state.boot.fingerprint) = (false, None));
    }
}

async fn listen(node: &Context, api: Api) -> Result<()> {
    let mut key = pki::ed25519_key()?;
    let (mut authority, secure) = match api {
        Api::Secure(authority) => (authority, true),
        _ => (Arc::new(Authority::throwaway()?), false),
    };
    let listener = transport::listen(PORT).await?;
    announce(node, &key, secure);
    let mut connections = JoinSet::new();
    let mut issued: Option<(Vec<String>, Arc<rustls::ServerConfig>)> = None;
    loop {
        let stream = tokio::select! {
            stream = transport::accept(&listener) => stream?,
            () = node.until(|_, state| state.boot.renews_maintenance_key), if !secure => {
                (key, issued) = (pki::ed25519_key()?, None);
                announce(node, &key, secure);
                continue;
            }
        };
        // New certificates apply to new connections only.
        if let Api::Secure(current) = node.read(|_, state| state.boot.api.clone())
            && secure
            && !Arc::ptr_eq(&current, &authority)
        {
            (authority, issued) = (current, None);
        }
        let hosts = node.read(|_, state| names(state, secure));
        let tls = match issued.take() {
            Some((named, tls)) if named == hosts => tls,
            _ => server_tls(node, &authority, &key, hosts.clone(), secure)?,
        };
        issued = Some((hosts, tls.clone()));
        while connections.try_join_next().is_some() {}
        connections.spawn(converse(node.clone(), stream, tls, secure.then(|| authority.clone())));
    }
}

fn announce(node: &Context, key: &KeyPair, secure: bool) {
    node.update(|state| {
        (state.boot.listening, state.boot.renews_maintenance_key) = (true, false);
        state.boot.fingerprint = (!secure).then(|| pki::fingerprint(key));
        state.log(match &state.boot.fingerprint {
            Some(fingerprint) => format!("server certificate fingerprint: {fingerprint}"),
            None => "apid is up".to_owned(),
        });
    });
}

/// What the node's certificate is valid for. The cluster endpoint is not among them.
fn names(state: &NodeState, secure: bool) -> Vec<String> {
    let addresses = state.boot.ever_held.iter().filter(|it| !state.boot.ignored.contains(it)).map(ToString::to_string);
    let extra = match &state.boot.config {
        Some(config) if secure => {
            config.talos_sans().into_iter().chain((state.minor() >= 13).then(|| "127.0.0.1".into())).collect()
        }
        _ => vec!["127.0.0.1".into(), "::1".into()],
    };
    let own = secure.then(|| [state.hostname(), state.fqdn()]);
    addresses.chain(extra).chain(own.into_iter().flatten()).collect()
}

fn server_tls(
    node: &Context,
    authority: &Authority,
    key: &KeyPair,
    hosts: Vec<String>,
    secure: bool,
) -> Result<Arc<rustls::ServerConfig>> {
    let (fqdn, clock_skew, version) =
        node.read(|_, state| (state.fqdn(), state.machine.clock_skew, state.boot.version.clone()));
    let name = if secure { &fqdn } else { "maintenance-service.talos.dev" };
    let own = authority.certify(Subject { name, hosts, clock_skew, ..Subject::default() }, key)?;
    let clients = if secure { ClientAuth::Required(&authority.trusted) } else { ClientAuth::None };
    let selects_no_protocol =
        secure && (version.starts_with("v1.7.") || ["v1.8.0", "v1.8.1"].contains(&version.as_str()));
    pki::server_tls(&own, clients, if selects_no_protocol { &[] } else { &["h2"] }, clock_skew)
}

async fn converse(node: Context, stream: TcpStream, tls: Arc<rustls::ServerConfig>, authority: Option<Arc<Authority>>) {
    crate::node::troubles::pass_firewall(&node, &stream).await;
    let Ok(stream) = tokio_rustls::TlsAcceptor::from(tls).accept(stream).await else { return };
    let roles = match stream.get_ref().1.peer_certificates().and_then(|chain| chain.first()) {
        Some(certificate) => roles_in(certificate),
        None => Some(vec!["os:reader".into()]),
    };
    let Some(roles) = roles else { return };
    let hang_up = Arc::new(Notify::new());
    let service = hyper::service::service_fn(|request: http::Request<hyper::body::Incoming>| {
        let path = request.uri().path().to_owned();
        let call = Call {
            node: node.clone(),
            authority: authority.clone(),
            roles: roles.clone(),
            path,
            message: Bytes::new(),
        };
        let hang_up = hang_up.clone();
        let handler = tower::service_fn(move |request: tonic::Request<tonic::Streaming<Bytes>>| {
            let ((metadata, _, requests), call, hang_up) = (request.into_parts(), call.clone(), hang_up.clone());
            async {
                let message = snapshot::gather(&call.path, requests).await?;
                // In a task of its own, so that a request that has arrived runs to its end though its sender dies.
                let task = tokio::spawn(route(Call { message, ..call }, metadata, hang_up));
                task.await.map_err(|error| Status::internal(error.to_string()))?.map(tonic::Response::new)
            }
        });
        // A snapshot that another node relays comes in one piece.
        let mut grpc = tonic::server::Grpc::new(RawCodec).max_decoding_message_size(256 << 20);
        async move { Ok::<_, Infallible>(grpc.streaming(handler, request).await) }
    });
    let builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    tokio::select! {
        _ = builder.serve_connection(TokioIo::new(stream), service) => {}
        () = hang_up.notified() => {}
    }
}

/// `None` unless the certificate is for client authentication and nothing else, as Talos insists.
fn roles_in(certificate: &[u8]) -> Option<Vec<String>> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    let usage = parsed.extended_key_usage().ok()??.value;
    let roles = parsed.subject().iter_organization().filter_map(|role| role.as_str().ok()).map(str::to_owned);
    (usage.client_auth && !usage.server_auth && !usage.any).then(|| roles.collect())
}

async fn route(mut call: Call, metadata: MetadataMap, hang_up: Arc<Notify>) -> Result<Messages, Status> {
    if call.has_role(&["os:impersonator"]) {
        call.roles = proxy::values(&metadata, proxy::ROLE_HEADER);
    }
    if let Some(relayed) = proxy::relay(&call, &metadata).await {
        return relayed;
    }
    let rpc = authorize(&call)?;
    let latency = call.node.note(|state| {
        *state.tally.calls.entry(rpc).or_default() += 1;
        state.latency
    });
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
    let pass = async |point| {
        if call.node.pass(point).await {
            hang_up.notify_one();
            return Err(Status::unavailable("the connection is closing"));
        }
        Ok(())
    };
    pass(Point::Before(rpc)).await?;
    let reply = answer(rpc, &call).await?;
    pass(Point::After(rpc)).await?;
    Ok(reply)
}

fn authorize(call: &Call) -> Result<Rpc, Status> {
    let method = call.path.rsplit('/').next().unwrap_or_default();
    let unimplemented = || Status::unimplemented(format!("method {method} not implemented"));
    let (_, rpc, roles) = ROUTES.iter().find(|(path, ..)| *path == call.path).ok_or_else(unimplemented)?;
    let in_maintenance = call.authority.is_none();
    match rpc {
        Rpc::ApplyConfiguration | Rpc::Get | Rpc::ListResources | Rpc::Watch | Rpc::Disks if in_maintenance => Ok(*rpc),
        // Up to 1.12, maintenance mode is a small server of its own.
        _ if in_maintenance && call.node.read(|_, state| state.minor() <= 12) => Err(match rpc {
            Rpc::Version | Rpc::Reset | Rpc::Upgrade => {
                Status::unimplemented("API is not implemented in maintenance mode")
            }
            _ => unimplemented(),
        }),
        _ if call.has_role(roles) => Ok(*rpc),
        _ => Err(not_authorized()),
    }
}

fn not_authorized() -> Status {
    Status::permission_denied("not authorized")
}

async fn answer(rpc: Rpc, call: &Call) -> Result<Messages, Status> {
    match rpc {
        Rpc::ApplyConfiguration => apply::apply(call).await,
        Rpc::Bootstrap => etcd::bootstrap(call).await,
        Rpc::Containers => containers::list(call),
        Rpc::Disks => Ok(hardware::disks_by_rpc(call)),
        Rpc::Dmesg => machine::dmesg(call),
        Rpc::EtcdForfeitLeadership => etcd::forfeit_leadership(call).await,
        Rpc::EtcdLeaveCluster => etcd::leave(call).await,
        Rpc::EtcdMemberList => etcd::member_list(call).await,
        Rpc::EtcdRemoveMemberById => etcd::remove_member(call).await,
        Rpc::EtcdStatus => etcd::status(call).await,
        Rpc::Events => events::stream(call),
        Rpc::Get => cosi::get(call),
        Rpc::Kubeconfig => machine::kubeconfig(call),
        Rpc::List => machine::list(call),
        Rpc::ListResources => cosi::list(call),
        Rpc::Logs => containers::logs(call),
        Rpc::Read => machine::read(call),
        Rpc::Reboot => Ok(machine::reboot(call)),
        Rpc::Reset => machine::reset(call),
        Rpc::ServiceList => Ok(machine::service_list(call)),
        Rpc::Shutdown => Ok(machine::shutdown(call)),
        Rpc::Version => Ok(machine::version(call)),
        Rpc::Watch => cosi::watch(call),
        Rpc::EtcdRecover => snapshot::receive(call),
        Rpc::EtcdSnapshot => snapshot::take(call).await,
        Rpc::ImagePull => upgrade::image_pull(call).await,
        Rpc::ImageServicePull => upgrade::pull(call).await,
        Rpc::LifecycleUpgrade => upgrade::install_only(call).await,
        Rpc::Upgrade => upgrade::upgrade(call).await,
    }
}
