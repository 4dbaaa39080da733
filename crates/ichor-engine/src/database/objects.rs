//! Kubernetes objects as the API server stores them: in protobuf by default, or else in JSON.
//!
//! Only the fields that tell where a volume lives are decoded. Their numbers are part of Kubernetes's stable API.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as api;
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

const PROTOBUF_PREFIX: &[u8] = b"k8s\0";

pub(super) fn volume(stored: &[u8]) -> Option<api::PersistentVolume> {
    decode::<PersistentVolume, _>(stored)
}

pub(super) fn node(stored: &[u8]) -> Option<api::Node> {
    decode::<Node, _>(stored)
}

pub(super) fn pod(stored: &[u8]) -> Option<api::Pod> {
    decode::<Pod, _>(stored)
}

/// Each message below serializes to the JSON that the API would give for those fields.
fn decode<M: Message + Default + Serialize, T: DeserializeOwned>(stored: &[u8]) -> Option<T> {
    let Some(envelope) = stored.strip_prefix(PROTOBUF_PREFIX) else { return serde_json::from_slice(stored).ok() };
    let message = M::decode(Envelope::decode(envelope).ok()?.raw.as_slice()).ok()?;
    serde_json::from_value(serde_json::to_value(message).ok()?).ok()
}

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "vec", tag = "2")]
    raw: Vec<u8>,
}

#[derive(Message, Serialize)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: BTreeMap<String, String>,
}

#[derive(Message, Serialize)]
struct Node {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
}

#[derive(Message, Serialize)]
struct PersistentVolume {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
    #[prost(message, optional, tag = "2")]
    spec: Option<VolumeSpec>,
    #[prost(message, optional, tag = "3")]
    status: Option<VolumeStatus>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct VolumeSpec {
    #[prost(message, optional, tag = "2")]
    #[serde(flatten)]
    source: Option<VolumeSource>,
    #[prost(message, optional, tag = "4")]
    claim_ref: Option<ObjectReference>,
    #[prost(string, tag = "5")]
    persistent_volume_reclaim_policy: String,
    #[prost(message, optional, tag = "9")]
    node_affinity: Option<NodeAffinity>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct VolumeSource {
    #[prost(message, optional, tag = "3")]
    host_path: Option<PathOnNode>,
    #[prost(message, optional, tag = "20")]
    local: Option<PathOnNode>,
}

#[derive(Message, Serialize)]
struct PathOnNode {
    #[prost(string, tag = "1")]
    path: String,
}

#[derive(Message, Serialize)]
struct ObjectReference {
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(string, tag = "3")]
    name: String,
}

#[derive(Message, Serialize)]
struct NodeAffinity {
    #[prost(message, optional, tag = "1")]
    required: Option<NodeSelector>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeSelector {
    #[prost(message, repeated, tag = "1")]
    node_selector_terms: Vec<NodeSelectorTerm>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeSelectorTerm {
    #[prost(message, repeated, tag = "1")]
    match_expressions: Vec<Requirement>,
    #[prost(message, repeated, tag = "2")]
    match_fields: Vec<Requirement>,
}

#[derive(Message, Serialize)]
struct Requirement {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    operator: String,
    #[prost(string, repeated, tag = "3")]
    values: Vec<String>,
}

#[derive(Message, Serialize)]
struct VolumeStatus {
    #[prost(string, tag = "1")]
    phase: String,
}

#[derive(Message, Serialize)]
struct Pod {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
    #[prost(message, optional, tag = "2")]
    spec: Option<PodSpec>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct PodSpec {
    #[prost(message, repeated, tag = "1")]
    volumes: Vec<PodVolume>,
    #[prost(string, tag = "10")]
    node_name: String,
}

#[derive(Message, Serialize)]
struct PodVolume {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, optional, tag = "2")]
    #[serde(flatten)]
    source: Option<PodVolumeSource>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct PodVolumeSource {
    #[prost(message, optional, tag = "10")]
    persistent_volume_claim: Option<ClaimSource>,
}

#[derive(Message, Serialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    #[prost(string, tag = "1")]
    claim_name: String,
}
