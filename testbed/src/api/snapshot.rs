//! Taking a snapshot of etcd, and receiving one to recover from.

use bytes::Bytes;
use ichor_talos_api::proto::common::Data;
use prost::Message;
use tonic::{Status, Streaming};

use super::Call;
use super::etcd::{healthy, reach, require_control_plane};
use super::machine::acknowledge;
use crate::node::real_etcd::{RealEtcd, internal};
use crate::transport::{Messages, messages};

pub(super) async fn take(call: &Call) -> Result<Messages, Status> {
    let (data, _) = reach(call, "etcd snapshot", healthy).await?;
    let mut bytes = match RealEtcd::of(&call.node).map_err(internal)? {
        Some(real) => real.snapshot().await?,
        None => call.node.read(|world, _| world.clusters[data.cluster].store.snapshot()),
    };
    // Talos ends the stream as usual when etcd breaks off.
    if call.node.note(|state| std::mem::take(&mut state.cuts_snapshot_short)) {
        bytes.truncate(bytes.len() / 2);
    }
    Ok(messages(bytes.chunks(32 << 10).map(|chunk| Data { bytes: chunk.to_vec() })))
}

/// The member's own file, which needs no quorum and ends in no checksum.
pub(super) fn database(call: &Call) -> Result<Vec<u8>, Status> {
    if let Some(real) = RealEtcd::of(&call.node).map_err(internal)? {
        return real.database().map_err(internal);
    }
    let database = call.node.read(|world, state| {
        let data = state.etcd_data?;
        Some(world.clusters[data.cluster].store.database_of(data.member))
    });
    database.ok_or_else(|| Status::not_found("no such file or directory"))
}

/// A call's one request. The pieces of an upload are joined into one.
pub(super) async fn gather(path: &str, mut requests: Streaming<Bytes>) -> Result<Bytes, Status> {
    if !path.ends_with("/EtcdRecover") {
        return requests.message().await?.ok_or_else(|| Status::internal("no request"));
    }
    let mut bytes = Vec::new();
    while let Some(piece) = requests.message().await? {
        bytes.extend(Data::decode(piece).map_err(|error| Status::internal(error.to_string()))?.bytes);
    }
    Ok(Data { bytes }.encode_to_vec().into())
}

pub(super) fn receive(call: &Call) -> Result<Messages, Status> {
    if !call.node.read(|_, state| state.boot.cri) {
        return Err(Status::failed_precondition("etcd service is not ready for recovery yet"));
    }
    require_control_plane(call, "etcd recover")?;
    let snapshot = call.request::<Data>()?.bytes;
    call.node.note(|state| state.uploaded_snapshot = Some(snapshot));
    Ok(acknowledge(""))
}
