//! The machine service's smaller calls.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context as _;
use futures::{StreamExt, stream};
use ichor_talos_api::proto::common::Data;
use ichor_talos_api::proto::machine as wire;
use prost::Message;
use tonic::Status;

use super::Call;
use super::etcd::require_control_plane;
use crate::kubernetes::kubeconfig_text;
use crate::node::images;
use crate::node::kubelet_service::State;
use crate::node::real_etcd::internal;
use crate::node::status::{MOVABLE_VOLUMES, Service, services, started_kubelet};
use crate::pki::{self, Subject};
use crate::transport::{Messages, messages};
use crate::world::{NodeState, Sequence, Stage, World};

/// Its contents are made only when it is read.
const ETCD_DATABASE: &str = "/var/lib/etcd/member/snap/db";

pub(super) fn acknowledge(actor: &str) -> Messages {
    messages([wire::Acknowledgement { messages: vec![wire::Accepted { actor_id: actor.into() }] }])
}

pub(super) fn version(call: &Call) -> Messages {
    let (tag, arch) = call.node.read(|_, state| (state.boot.version.clone(), state.machine.arch.clone()));
    let version = wire::Version {
        version: Some(wire::VersionInfo { tag, os: "linux".into(), arch }),
        platform: Some(wire::PlatformInfo {
            name: call.node.read(|_, state| state.boot.platform.clone()),
            mode: "metal".into(),
        }),
    };
    messages([wire::VersionResponse { messages: vec![version] }])
}

pub(super) fn service_list(call: &Call) -> Messages {
    let now = Some(std::time::SystemTime::now().into());
    let kubelet_checked = call.node.read(|_, state| state.boot.kubelet_service.health_changed.map(Into::into));
    let kubelet_exits = call.node.read(|_, state| state.boot.kubelet_service.exits);
    let history = |service: &Service| {
        let mut events = Vec::new();
        for _ in 0..if service.id == "kubelet" { kubelet_exits } else { 0 } {
            events.extend([State::Starting, State::Exited].map(started_kubelet).map(|it| (it.state, it.event)));
        }
        events.push((service.state, service.event));
        events.dedup();
        events
    };
    let event = |(state, message): &(&str, &str)| wire::ServiceEvent {
        msg: (*message).into(),
        state: (*state).into(),
        ts: now,
    };
    let info = |service: Service| wire::ServiceInfo {
        id: service.id.into(),
        state: service.state.into(),
        events: Some(wire::ServiceEvents { events: history(&service).iter().map(event).collect() }),
        health: Some(wire::ServiceHealth {
            unknown: service.healthy.is_none(),
            healthy: service.healthy == Some(true),
            last_message: match (service.healthy, service.state) {
                (Some(false), "Running") => "context deadline exceeded",
                (Some(false), _) => "service not running",
                _ => "",
            }
            .into(),
            last_change: if service.id == "kubelet" { kubelet_checked } else { None },
        }),
    };
    let services = call.node.read(services).into_iter().map(info).collect();
    messages([wire::ServiceListResponse { messages: vec![wire::ServiceList { services }] }])
}

pub(super) fn dmesg(call: &Call) -> Result<Messages, Status> {
    let follows = call.request::<wire::DmesgRequest>()?.follow;
    let start = call.node.read(|_, state| state.boot.console_start);
    let lines = stream::unfold((call.node.clone(), start), move |(node, next)| async move {
        let line = |_: &World, state: &NodeState| state.tally.console.get(next).cloned();
        let line = if follows { node.find(line).await } else { node.read(line)? };
        let data = Data { bytes: format!("user: warning: [talos] {line}\n").into_bytes() };
        Some((Ok(data.encode_to_vec().into()), (node, next + 1)))
    });
    Ok(lines.boxed())
}

/// The files that tell a client something. Before `/var` is mounted, nothing under it can be seen.
fn files(state: &NodeState) -> BTreeMap<&'static str, String> {
    let mut files = BTreeMap::from([("/proc/sys/kernel/random/boot_id", format!("{}\n", state.boot.id))]);
    if state.machine.has_tpm {
        files.insert("/dev/tpmrm0", String::new());
    }
    if state.boot.cri && state.etcd_data.is_some() {
        files.insert(ETCD_DATABASE, String::new());
    }
    if state.boot.cri && state.kubelet_certificate {
        files.insert("/var/lib/kubelet/pki/kubelet-client-current.pem", "a stand-in for a certificate\n".into());
    }
    files
}

pub(super) fn read(call: &Call) -> Result<Messages, Status> {
    let path = call.request::<wire::ReadRequest>()?.path;
    let (text, minor) = call.node.read(|_, state| (files(state).remove(path.as_str()), state.minor()));
    let code = if minor >= 8 { tonic::Code::NotFound } else { tonic::Code::Unknown };
    let text = text.ok_or_else(|| Status::new(code, format!("stat {path}: no such file or directory")))?;
    let bytes = if path == ETCD_DATABASE { super::snapshot::database(call)? } else { text.into_bytes() };
    Ok(messages(bytes.chunks(32 << 10).map(|chunk| Data { bytes: chunk.to_vec() })))
}

pub(super) fn list(call: &Call) -> Result<Messages, Status> {
    let wire::ListRequest { root, recurse } = call.request()?;
    if root == INGEST {
        return Ok(list_downloads(call, recurse));
    }
    let root = format!("/{}", root.trim_matches('/'));
    let (files, has_etcd_folder) =
        call.node.read(|_, state| (files(state), state.boot.cri && state.is_control_plane()));
    let info = |name: String, relative_name: &str| wire::FileInfo {
        is_dir: !files.contains_key(name.as_str()),
        size: files.get(name.as_str()).map_or(0, |text| text.len() as i64),
        relative_name: relative_name.into(),
        error: String::new(),
        name,
    };
    if files.contains_key(root.as_str()) {
        return Ok(messages([info(root.clone(), root.rsplit('/').next().unwrap_or_default())]));
    }
    let prefix = format!("{}/", root.trim_end_matches('/'));
    let paths = files.keys().copied().chain(has_etcd_folder.then_some("/var/lib/etcd/"));
    let children: BTreeSet<_> = paths.filter_map(|path| path.strip_prefix(&prefix)?.split('/').next()).collect();
    if children.is_empty() {
        return Err(Status::unknown(format!("lstat {root}: no such file or directory")));
    }
    let children = children.into_iter().filter(|child| !child.is_empty());
    Ok(messages(
        [info(root.clone(), ".")].into_iter().chain(children.map(|child| info(format!("{prefix}{child}"), child))),
    ))
}

const INGEST: &str = "/var/lib/containerd/io.containerd.content.v1.content/ingest";

/// containerd keeps a folder for each layer that it is downloading.
fn list_downloads(call: &Call, recurse: bool) -> Messages {
    let entry = |relative_name: &str, size: Option<usize>| wire::FileInfo {
        name: format!("{INGEST}/{relative_name}"),
        relative_name: relative_name.into(),
        is_dir: size.is_none(),
        size: size.unwrap_or(4096) as i64,
        error: String::new(),
    };
    let mut entries = vec![entry(".", None)];
    if let Some(size) = call.node.read(|_, state| images::ingested_bytes(state)) {
        entries.push(entry("layer", None));
        entries.extend(recurse.then(|| entry("layer/data", Some(size))));
    }
    messages(entries)
}

/// Made from the config alone, so it succeeds before bootstrap.
pub(super) fn kubeconfig(call: &Call) -> Result<Messages, Status> {
    require_control_plane(call, "kubeconfig")?;
    let archive = || {
        let config = call.node.read(|_, state| state.boot.config.clone()).context("no config")?;
        let authority = config.kubernetes_authority()?;
        let cluster = config.cluster_name().unwrap_or_default();
        let text =
            kubeconfig_text(&cluster, &config.endpoint(), &authority, Subject::client("admin", "system:masters"))?;
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
        archive.append_data(&mut header, "kubeconfig", text.as_bytes())?;
        Ok(archive.into_inner()?.finish()?)
    };
    Ok(messages([Data { bytes: archive().map_err(internal)? }]))
}

pub(super) fn reboot(call: &Call) -> Messages {
    acknowledge(&call.node.update_world(|world| request_reboot(world, call.node.index)))
}

pub(super) fn shutdown(call: &Call) -> Messages {
    let actor = pki::random_uuid();
    call.node.update(|state| {
        state.log("shutdown requested");
        state.boot.sequence.get_or_insert(Sequence::Shutdown { actor: actor.clone() });
    });
    acknowledge(&actor)
}

/// Returns the actor id.
pub(super) fn request_reboot(world: &mut World, index: usize) -> String {
    let actor = pki::random_uuid();
    if begin(world, index, Sequence::Reboot { actor: actor.clone() }) {
        world.nodes[index].tally.reboots += 1;
    }
    actor
}

pub(super) fn reset(call: &Call) -> Result<Messages, Status> {
    let request: wire::ResetRequest = call.request()?;
    let (actor, index) = (pki::random_uuid(), call.node.index);
    call.node.update_world(|world| {
        let state = &world.nodes[index];
        for wire::ResetPartitionSpec { label, .. } in &request.system_partitions_to_wipe {
            let is_located = match label.as_str() {
                "EFI" | "BOOT" | "META" | "STATE" => true,
                // It is made in the first boot, after the API has opened.
                "EPHEMERAL" => {
                    state.boot.cri || state.kubelet_certificate || state.etcd_data.is_some() || state.minor() < 8
                }
                // From 1.14 a folder may be named along with the partition that it is on.
                _ if MOVABLE_VOLUMES.contains(&label.as_str()) => state.minor() >= 14,
                _ => return Err(Status::unknown(format!("failed to get volume status with label {label:?}"))),
            };
            if state.installed.is_none() || !is_located {
                return Err(Status::unknown(format!("failed to reset: volume {label:?} is not located")));
            }
        }
        let is_missing = |path: &&String| state.machine.disks.iter().all(|disk| disk.dev_path != **path);
        if let Some(path) = request.user_disks_to_wipe.iter().find(is_missing) {
            return Err(Status::unknown(format!("reset user disk failed: device {path} wasn't found")));
        }
        if begin(world, index, Sequence::Reset { actor: actor.clone(), request }) {
            world.nodes[index].tally.resets += 1;
        }
        Ok(acknowledge(&actor))
    })
}

/// While another sequence runs, the call still succeeds and nothing happens.
pub(super) fn begin(world: &mut World, index: usize, sequence: Sequence) -> bool {
    let state = &mut world.nodes[index];
    if state.boot.sequence.is_some() || state.boot.stage == Stage::Installing {
        state.log("a sequence was refused: locked");
        return false;
    }
    world.judge_disruption(index, matches!(sequence, Sequence::Reset { .. }));
    world.nodes[index].boot.sequence = Some(sequence);
    true
}
