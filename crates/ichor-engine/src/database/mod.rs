//! Reading etcd's database without etcd, for when there is no quorum and so no Kubernetes API to ask.

mod bolt;
mod objects;
mod revision;

use std::collections::BTreeMap;

pub(crate) use bolt::Damage;
use ichor_planner::{EtcdContents, LocalVolume};
use prost::Message;
pub(crate) use revision::bump_revision;

use crate::volumes;

const VOLUMES: &str = "/registry/persistentvolumes/";
const NODES: &str = "/registry/minions/";
const PODS: &str = "/registry/pods/";
/// The length of a revision's key. That of a deletion has one more byte.
const REVISION_LENGTH: usize = 17;

/// One write, as etcd records it.
#[derive(Message)]
struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    key: Vec<u8>,
    #[prost(bytes = "vec", tag = "5")]
    value: Vec<u8>,
}

/// The current value of each key.
type Values = BTreeMap<Vec<u8>, Vec<u8>>;

/// Goes through every record of a database or a snapshot.
pub(crate) fn read(file: &[u8]) -> Result<EtcdContents, Damage> {
    let mut values = Values::new();
    let writes = bolt::bucket(file, b"key")?;
    for entry in &writes {
        let write = KeyValue::decode(entry.value).map_err(|_| Damage::BadPage)?;
        if entry.key.len() > REVISION_LENGTH {
            values.remove(&write.key);
        } else if [VOLUMES, NODES, PODS].iter().any(|prefix| write.key.starts_with(prefix.as_bytes())) {
            values.insert(write.key, write.value);
        }
    }
    Ok(EtcdContents { revision: revision::latest(file, &writes)?, volumes: local_volumes(&values) })
}

/// `None` if an object cannot be decoded, as when the API server encrypts that kind.
fn local_volumes(values: &Values) -> Option<Vec<LocalVolume>> {
    let all_volumes = decode_all(values, VOLUMES, objects::volume)?;
    let nodes = decode_all(values, NODES, objects::node)?;
    let needs_pods = volumes::needs_pods(&all_volumes, &nodes);
    let pods = if needs_pods { decode_all(values, PODS, objects::pod)? } else { Vec::new() };
    Some(volumes::find_local(&all_volumes, &nodes, &pods))
}

fn decode_all<T>(values: &Values, prefix: &str, decode: fn(&[u8]) -> Option<T>) -> Option<Vec<T>> {
    let of_kind = values.iter().filter(|(key, _)| key.starts_with(prefix.as_bytes()));
    of_kind.map(|(_, value)| decode(value)).collect()
}
