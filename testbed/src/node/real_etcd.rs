//! A real etcd member, started from the config's etcd CA, and the few calls that manage one.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail};
use futures::TryStreamExt;
use ichor_talos_api::proto::machine::{EtcdMember, EtcdMemberStatus};
use prost::Message;
use tonic::Status;

use super::Context;
use crate::pki::{self, Authority, Subject};
use crate::process::Daemon;
use crate::transport::Connection;
use crate::world::Member;

const LOCAL: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub(crate) struct RealEtcd {
    program: PathBuf,
    folder: PathBuf,
    authority: Authority,
    /// All that the node may send from: etcd looks for a peer's source address in its certificate.
    addresses: Vec<IpAddr>,
}

pub(crate) fn url(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}

pub(crate) fn internal(error: anyhow::Error) -> Status {
    Status::unknown(format!("{error:#}"))
}

impl RealEtcd {
    /// `None` in light mode.
    pub(crate) fn of(node: &Context) -> Result<Option<Self>> {
        let Some(programs) = &node.shared.programs else { return Ok(None) };
        let config = node.read(|_, state| state.boot.config.clone()).context("no config")?;
        let authority = Authority::load(&config.etcd_ca()).context("reading the etcd CA")?;
        let addresses = node.read(|world, state| {
            let network = &state.boot.network;
            let own = network.addresses.iter().chain(&network.vips).map(|entry| entry.address.addr());
            let own = own.chain(world.services.iter().map(|service| service.address)).chain(state.platform.nat);
            own.chain(world.load_balancer.map(|(address, _)| address)).chain([LOCAL]).collect()
        });
        Ok(Some(Self { program: programs.etcd.clone(), folder: node.folder("etcd")?, authority, addresses }))
    }

    pub(super) fn delete_data(&self) -> Result<()> {
        let data = self.folder.join("data");
        if data.exists() {
            fs::remove_dir_all(data)?;
        }
        Ok(())
    }

    /// Writes the data of a new cluster, and returns the member's id.
    pub(super) async fn found(&self, own: &Member) -> Result<u64> {
        let _daemon = self.launch(own, std::slice::from_ref(own), "new").await?;
        Ok(self.status().await?.member_id)
    }

    /// Writes the data of a new cluster that has all that the snapshot has.
    pub(super) async fn restore(&self, own: &Member, snapshot: &[u8]) -> Result<()> {
        fs::write(self.folder.join("snapshot"), snapshot)?;
        let peer = url(own.address, 2380);
        let etcdctl = ichor_test_support::tool("etcdctl").context("etcdctl is missing")?;
        // Talos first has bbolt check every page.
        let mut status = std::process::Command::new(&etcdctl);
        status.current_dir(&self.folder).env_clear().args(["snapshot", "status", "snapshot"]);
        tokio::task::spawn_blocking(move || crate::process::run(&mut status, "")).await??;
        let mut command = std::process::Command::new(etcdctl);
        command.current_dir(&self.folder).env_clear().args(["snapshot", "restore", "snapshot", "--data-dir=data"]);
        command.args(["--name", &own.hostname, "--initial-advertise-peer-urls", &peer]);
        command.arg(format!("--initial-cluster={}={peer}", own.hostname));
        tokio::task::spawn_blocking(move || crate::process::run(&mut command, "")).await?.map(drop)
    }

    pub(crate) fn database(&self) -> Result<Vec<u8>> {
        Ok(fs::read(self.folder.join("data/member/snap/db"))?)
    }

    /// It ends in its checksum.
    pub(crate) async fn snapshot(&self) -> Result<Vec<u8>, Status> {
        let tls = pki::client_tls(&self.authority, Subject::client("talos", "")).map_err(internal)?;
        let connection = Connection::open(&LOCAL.to_string(), 2379, tls).await.map_err(internal)?;
        let pieces =
            connection.grpc("/etcdserverpb.Maintenance/Snapshot", Default::default(), Default::default()).await?;
        pieces.map_ok(|piece| SnapshotReply::decode(piece).unwrap_or_default().blob).try_concat().await
    }

    pub(super) async fn start(&self, own: &Member, members: &[Member]) -> Result<Daemon> {
        self.launch(own, members, "existing").await
    }

    async fn launch(&self, own: &Member, members: &[Member], state: &str) -> Result<Daemon> {
        let hosts = self.addresses.iter().map(ToString::to_string).collect();
        let pair = self.authority.issue(Subject { name: &own.hostname, hosts, client: true, ..Subject::default() })?;
        for (name, text) in
            [("ca.crt", &self.authority.certificate), ("own.crt", &pair.certificate), ("own.key", &pair.key)]
        {
            fs::write(self.folder.join(name), text)?;
        }
        let peers: Vec<_> =
            members.iter().map(|peer| format!("{}={}", peer.hostname, url(peer.address, 2380))).collect();
        let flags = format!(
            "--name={} --data-dir=data --initial-cluster={} --initial-cluster-state={state} --initial-cluster-token={}
             --listen-client-urls=https://0.0.0.0:2379 --advertise-client-urls={}
             --listen-peer-urls=https://0.0.0.0:2380 --initial-advertise-peer-urls={}
             --client-cert-auth --trusted-ca-file=ca.crt --cert-file=own.crt --key-file=own.key
             --peer-client-cert-auth --peer-trusted-ca-file=ca.crt --peer-cert-file=own.crt --peer-key-file=own.key
             --heartbeat-interval=250 --election-timeout=2500",
            own.hostname,
            peers.join(","),
            pki::random_uuid(),
            url(own.address, 2379),
            url(own.address, 2380),
        );
        let flags: Vec<_> = flags.split_whitespace().map(str::to_owned).collect();
        let mut log = String::new();
        // A joiner exits if it asks a member that has not yet heard of it.
        for _ in 0..5 {
            let mut daemon = Daemon::start(&self.program, &self.folder, &flags)?;
            tokio::select! {
                tail = daemon.exited() => log = tail,
                () = self.started(members.len() == 1 || own.learner) => return Ok(daemon),
            }
        }
        bail!("etcd exited: {log}")
    }

    /// etcd answers only once it has quorum, so a voter that may have to wait for others counts as started at once.
    async fn started(&self, has_quorum: bool) {
        loop {
            tokio::time::sleep(Duration::from_millis(200)).await;
            if !has_quorum || self.status().await.is_ok_and(|status| status.leader != 0) {
                return;
            }
        }
    }

    async fn call<R: Message + Default>(&self, via: IpAddr, method: &str, request: impl Message) -> Result<R, Status> {
        let tls = pki::client_tls(&self.authority, Subject::client("talos", "")).map_err(internal)?;
        let call = async {
            let connection = Connection::open(&via.to_string(), 2379, tls).await.map_err(internal)?;
            connection.unary(&format!("/etcdserverpb.{method}"), request).await
        };
        let reply = tokio::time::timeout(Duration::from_secs(10), call).await;
        reply
            .map_err(|_| Status::unknown("context deadline exceeded"))?
            .map_err(|error| Status::unknown(error.message()))
    }

    pub(super) async fn add_learner(&self, via: IpAddr, address: IpAddr) -> Result<u64, Status> {
        let peer_urls = vec![url(address, 2380)];
        let request = AddRequest { peer_urls: peer_urls.clone(), is_learner: true };
        match self.call::<AddReply>(via, "Cluster/MemberAdd", request).await {
            Ok(reply) => Ok(reply.member.unwrap_or_default().id),
            // The node may have lost power, or the reply, after an earlier request.
            Err(error) => {
                let members = self.members(via).await?;
                let added = members.iter().find(|member| member.is_learner && member.peer_urls == peer_urls);
                added.map(|member| member.id).ok_or(error)
            }
        }
    }

    pub(super) async fn advertise(&self, id: u64, address: IpAddr) -> Result<(), Status> {
        self.call(LOCAL, "Cluster/MemberUpdate", UpdateRequest { id, peer_urls: vec![url(address, 2380)] }).await
    }

    pub(super) async fn promote(&self, via: IpAddr, id: u64) -> Result<(), Status> {
        match self.call::<()>(via, "Cluster/MemberPromote", MemberId { id }).await {
            Err(error) if error.message().ends_with("can only promote a learner member") => Ok(()),
            result => result,
        }
    }

    /// etcd calls itself unhealthy for five seconds after a member has connected, and Talos tries again.
    pub(super) async fn remove(&self, via: IpAddr, id: u64) -> Result<(), Status> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.call::<()>(via, "Cluster/MemberRemove", MemberId { id }).await {
                Err(error) if error.message().ends_with("member not found") => return Ok(()),
                Err(_) if attempts < 15 => tokio::time::sleep(Duration::from_secs(1)).await,
                result => return result,
            }
        }
    }

    pub(crate) async fn move_leader(&self, id: u64) -> Result<(), Status> {
        self.call(LOCAL, "Maintenance/MoveLeader", MemberId { id }).await
    }

    pub(crate) async fn members(&self, via: IpAddr) -> Result<Vec<EtcdMember>, Status> {
        let reply: ListReply = self.call(via, "Cluster/MemberList", ()).await?;
        let member = |WireMember { id, name, peer_urls, client_urls, is_learner }| EtcdMember {
            id,
            hostname: name,
            peer_urls,
            client_urls,
            is_learner,
        };
        Ok(reply.members.into_iter().map(member).collect())
    }

    pub(crate) async fn status(&self) -> Result<EtcdMemberStatus, Status> {
        let reply: StatusReply = self.call(LOCAL, "Maintenance/Status", ()).await?;
        Ok(EtcdMemberStatus {
            member_id: reply.header.unwrap_or_default().member_id,
            protocol_version: reply.version,
            db_size: reply.db_size,
            db_size_in_use: reply.db_size_in_use,
            leader: reply.leader,
            raft_index: reply.raft_index,
            raft_term: reply.raft_term,
            raft_applied_index: reply.raft_applied_index,
            errors: reply.errors,
            is_learner: reply.is_learner,
        })
    }
}

#[derive(Message)]
struct SnapshotReply {
    #[prost(bytes = "vec", tag = "3")]
    blob: Vec<u8>,
}

#[derive(Message)]
struct MemberId {
    #[prost(uint64, tag = "1")]
    id: u64,
}

#[derive(Message)]
struct AddRequest {
    #[prost(string, repeated, tag = "1")]
    peer_urls: Vec<String>,
    #[prost(bool, tag = "2")]
    is_learner: bool,
}

#[derive(Message)]
struct UpdateRequest {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, repeated, tag = "2")]
    peer_urls: Vec<String>,
}

#[derive(Message)]
struct AddReply {
    #[prost(message, optional, tag = "2")]
    member: Option<MemberId>,
}

#[derive(Message)]
struct ListReply {
    #[prost(message, repeated, tag = "2")]
    members: Vec<WireMember>,
}

#[derive(Message)]
struct WireMember {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(string, repeated, tag = "3")]
    peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    is_learner: bool,
}

#[derive(Message)]
struct Header {
    #[prost(uint64, tag = "2")]
    member_id: u64,
}

#[derive(Message)]
struct StatusReply {
    #[prost(message, optional, tag = "1")]
    header: Option<Header>,
    #[prost(string, tag = "2")]
    version: String,
    #[prost(int64, tag = "3")]
    db_size: i64,
    #[prost(uint64, tag = "4")]
    leader: u64,
    #[prost(uint64, tag = "5")]
    raft_index: u64,
    #[prost(uint64, tag = "6")]
    raft_term: u64,
    #[prost(uint64, tag = "7")]
    raft_applied_index: u64,
    #[prost(string, repeated, tag = "8")]
    errors: Vec<String>,
    #[prost(int64, tag = "9")]
    db_size_in_use: i64,
    #[prost(bool, tag = "10")]
    is_learner: bool,
}
