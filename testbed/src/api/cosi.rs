//! COSI's Get, List and Watch.

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use futures::{StreamExt, stream};
use ichor_talos_api::proto::cosi::{self as wire, EventType};
use prost::Message;
use tonic::Status;

use super::resources::{KINDS, Kind, MACHINE_CONFIG, changed};
use super::{ADMIN, Call, not_authorized};
use crate::node::Context;
use crate::transport::{Messages, messages};

type Resources = BTreeMap<String, wire::Resource>;

const SENSITIVE_FROM_1_15: [&str; 2] = ["Manifests.kubernetes.talos.dev", "StaticPods.kubernetes.talos.dev"];

fn find_kind(call: &Call, namespace: &str, name: &str) -> Result<&'static Kind, Status> {
    let minor = call.node.read(|_, state| state.minor());
    let kind = KINDS.iter().find(|kind| kind.name == name && kind.since <= minor);
    let kind = kind.ok_or_else(|| Status::permission_denied(format!("resource type {name:?} is not supported")))?;
    let is_sensitive = kind.name == MACHINE_CONFIG
        || kind.namespace == "secrets"
        || (minor >= 15 && SENSITIVE_FROM_1_15.contains(&kind.name));
    if is_sensitive && !call.has_role(ADMIN) {
        return Err(not_authorized());
    }
    if KINDS.iter().all(|kind| kind.namespace != namespace) {
        return Err(Status::permission_denied(format!("namespace {namespace:?} is not supported")));
    }
    Ok(kind)
}

fn metadata(kind: &Kind, id: &str, version: String) -> Option<wire::Metadata> {
    Some(wire::Metadata {
        namespace: kind.namespace.into(),
        r#type: kind.name.into(),
        id: id.into(),
        version,
        phase: "running".into(),
        created: Some(UNIX_EPOCH.into()),
        updated: Some(UNIX_EPOCH.into()),
        annotations: Default::default(),
    })
}

/// A resource's version counts the changes that were seen in this boot.
fn current(node: &Context, kind: &'static Kind, namespace: &str, only: Option<&str>) -> Resources {
    let (listing, minor) = node.read(|world, state| ((kind.list)(world, state), state.minor()));
    let wanted =
        listing.into_iter().filter(|(id, _)| kind.namespace == namespace && only.is_none_or(|only| only == id));
    let resources = wanted.map(|(id, spec)| {
        let yaml = spec.yaml();
        let version = node.note(|state| {
            let (seen, version) = state.boot.resource_versions.entry((kind.name, id.clone())).or_default();
            if *seen != yaml {
                (*seen, *version) = (yaml.clone(), *version + 1);
            }
            *version
        });
        let mut metadata = metadata(kind, &id, version.to_string());
        if let Some((metadata, changed)) = metadata.as_mut().zip(node.read(|_, state| changed(state, kind))) {
            // This change counts even if nobody read the resource before it.
            (metadata.version, metadata.updated) = ((version + 1).to_string(), Some(changed.into()));
        }
        if let Some(metadata) = metadata.as_mut().filter(|_| kind.name == MACHINE_CONFIG && minor >= 12) {
            metadata.annotations.insert("talos.dev/yaml-spec".into(), "1".into());
        }
        (id, wire::Resource { metadata, spec: Some(wire::Spec { proto_spec: spec.proto, yaml_spec: yaml }) })
    });
    resources.collect()
}

pub(super) fn get(call: &Call) -> Result<Messages, Status> {
    let wire::GetRequest { namespace, r#type, id } = call.request()?;
    let resource = current(&call.node, find_kind(call, &namespace, &r#type)?, &namespace, Some(&id)).remove(&id);
    let missing = || Status::not_found(format!("resource {type}({namespace}/{id}@undefined) doesn't exist"));
    Ok(messages([wire::GetResponse { resource: Some(resource.ok_or_else(missing)?) }]))
}

pub(super) fn list(call: &Call) -> Result<Messages, Status> {
    let request: wire::ListRequest = call.request()?;
    let resources =
        current(&call.node, find_kind(call, &request.namespace, &request.r#type)?, &request.namespace, None);
    Ok(messages(resources.into_values().map(|resource| wire::ListResponse { resource: Some(resource) })))
}

pub(super) fn watch(call: &Call) -> Result<Messages, Status> {
    let request: wire::WatchRequest = call.request()?;
    let kind = find_kind(call, &request.namespace, &request.r#type)?;
    let (node, id, changes) = (call.node.clone(), request.id, call.node.changes());
    let known = current(&node, kind, &request.namespace, id.as_deref());

    let with_contents = request.options.is_some_and(|options| options.bootstrap_contents);
    let mut opening = Vec::new();
    if id.is_some() || with_contents {
        opening = difference(&Resources::new(), &known);
    }
    let tombstone =
        |id| wire::Resource { metadata: metadata(kind, id, "undefined".into()), spec: Some(wire::Spec::default()) };
    match &id {
        Some(id) if known.is_empty() => opening.push(event(EventType::Destroyed, &tombstone(id), None)),
        None if with_contents && request.api_version >= 1 => {
            opening.push(event(EventType::Bootstrapped, &tombstone(""), None))
        }
        _ => {}
    }

    let watched = (request.namespace, id);
    let later =
        stream::unfold((node, watched, changes, known), move |(node, watched, mut changes, known)| async move {
            changes.changed().await.ok()?;
            let now = current(&node, kind, &watched.0, watched.1.as_deref());
            Some((stream::iter(difference(&known, &now)), (node, watched, changes, now)))
        });
    // The first message is empty: it says that the watch is in place.
    let all = stream::iter([wire::WatchResponse::default()]).chain(stream::iter(opening)).chain(later.flatten());
    Ok(all.map(|response| Ok(response.encode_to_vec().into())).boxed())
}

fn event(kind: EventType, resource: &wire::Resource, old: Option<&wire::Resource>) -> wire::WatchResponse {
    let event =
        wire::Event { resource: Some(resource.clone()), event_type: kind.into(), old: old.cloned(), error: None };
    wire::WatchResponse { event: vec![event] }
}

fn difference(old: &Resources, new: &Resources) -> Vec<wire::WatchResponse> {
    let gone =
        old.iter().filter(|(id, _)| !new.contains_key(*id)).map(|(_, gone)| event(EventType::Destroyed, gone, None));
    let changed = new.iter().filter_map(|(id, resource)| match old.get(id) {
        None => Some(event(EventType::Created, resource, None)),
        Some(before) => (before != resource).then(|| event(EventType::Updated, resource, Some(before))),
    });
    gone.chain(changed).collect()
}
