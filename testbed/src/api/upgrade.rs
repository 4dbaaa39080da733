//! Pulling images and upgrading, by each version's calls. The messages are declared here, apart from the client's.

use prost::Message;
use tonic::Status;

use super::Call;
use super::machine::{acknowledge, begin};
use crate::hooks::Phase;
use crate::node::images;
use crate::node::upgrade::install;
use crate::pki;
use crate::transport::{Messages, messages};
use crate::world::{NodeState, Sequence, World};

#[derive(Message)]
struct UpgradeRequest {
    #[prost(string, tag = "1")]
    image: String,
    #[prost(bool, tag = "2")]
    preserve: bool,
    #[prost(bool, tag = "3")]
    stage: bool,
    #[prost(bool, tag = "4")]
    force: bool,
}

#[derive(Message)]
struct UpgradeResponse {
    #[prost(message, repeated, tag = "1")]
    messages: Vec<Upgrade>,
}

#[derive(Message)]
struct Upgrade {
    #[prost(string, tag = "2")]
    ack: String,
    #[prost(string, tag = "3")]
    actor_id: String,
}

#[derive(Message)]
struct ImagePullRequest {
    #[prost(int32, tag = "1")]
    namespace: i32,
    #[prost(string, tag = "2")]
    reference: String,
}

#[derive(Clone, Copy, Message)]
struct Containerd {
    #[prost(int32, tag = "1")]
    driver: i32,
    #[prost(int32, tag = "2")]
    namespace: i32,
}

#[derive(Message)]
struct PullRequest {
    #[prost(message, optional, tag = "1")]
    containerd: Option<Containerd>,
    #[prost(string, tag = "3")]
    image_ref: String,
}

#[derive(Message)]
struct PullResponse {
    #[prost(string, optional, tag = "1")]
    name: Option<String>,
    #[prost(message, optional, tag = "2")]
    progress: Option<Text>,
}

/// Any message whose first field is a string.
#[derive(Message)]
struct Text {
    #[prost(string, tag = "1")]
    text: String,
}

#[derive(Message)]
struct InstallRequest {
    #[prost(message, optional, tag = "1")]
    containerd: Option<Containerd>,
    #[prost(message, optional, tag = "2")]
    source: Option<Text>,
}

#[derive(Message)]
struct InstallResponse {
    #[prost(message, optional, tag = "1")]
    progress: Option<InstallProgress>,
}

#[derive(Message)]
struct InstallProgress {
    #[prost(string, optional, tag = "1")]
    message: Option<String>,
    #[prost(int32, optional, tag = "2")]
    exit_code: Option<i32>,
}

const CRI_DRIVER: i32 = 1;

async fn fetch(call: &Call, Containerd { driver, namespace }: Containerd, image: &str) -> Result<(), Status> {
    if !matches!(namespace, 1 | 2) {
        return Err(Status::invalid_argument(format!("invalid namespace {namespace}")));
    }
    if call.node.read(|world, _| world.withheld_images.iter().any(|part| image.contains(part))) {
        return Err(Status::not_found(format!("error pulling image: {image}: not found")));
    }
    images::download(&call.node, (driver, namespace), image).await;
    Ok(())
}

pub(super) async fn image_pull(call: &Call) -> Result<Messages, Status> {
    let ImagePullRequest { namespace, reference } = call.request()?;
    fetch(call, Containerd { driver: CRI_DRIVER, namespace }, &reference).await.map(|()| acknowledge(""))
}

fn require_lifecycle(call: &Call) -> Result<(), Status> {
    let service = call.path.split('/').nth(1).unwrap_or_default();
    match call.node.read(|_, state| state.minor() >= 13) {
        true => Ok(()),
        false => Err(Status::unimplemented(format!("unknown service {service}"))),
    }
}

pub(super) async fn pull(call: &Call) -> Result<Messages, Status> {
    require_lifecycle(call)?;
    let PullRequest { containerd, image_ref } = call.request()?;
    fetch(call, containerd.unwrap_or_default(), &image_ref).await?;
    let layer = PullResponse { name: None, progress: Some(Text { text: "layer".into() }) };
    Ok(messages([layer, PullResponse { name: Some(pinned(&image_ref)), progress: None }]))
}

/// The name that a pull reports: a digest, and no tag.
fn pinned(image: &str) -> String {
    let made_up = format!("sha256:{}", pki::sha256_hex(image.as_bytes()));
    let (tagged, digest) = image.split_once('@').unwrap_or((image, &made_up));
    format!("{}@{digest}", tagged.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(tagged, |it| it.0))
}

/// It checks nothing about etcd, and reboots nothing.
pub(super) async fn install_only(call: &Call) -> Result<Messages, Status> {
    require_lifecycle(call)?;
    let InstallRequest { containerd, source } = call.request()?;
    let (Containerd { driver, namespace }, image) = (containerd.unwrap_or_default(), source.unwrap_or_default().text);
    let image = call.node.note(|state| {
        let mut store = state.images.stored.iter().filter(|it| it.0 == (driver, namespace)).map(|it| &it.1);
        let is_named = |pulled: &&String| image == pinned(pulled) || (image == **pulled && !pulled.contains('@'));
        let Some(pulled) = store.find(is_named).cloned() else {
            let why = format!("upgrade failed: installer image {image:?} not found in containerd store");
            return Err(Status::internal(why));
        };
        match std::mem::replace(&mut state.boot.is_installing, true) {
            true => Err(Status::failed_precondition("another installation/upgrade is already in progress")),
            false => Ok(pulled),
        }
    })?;
    call.node.phase(Phase::Upgrading).await;
    // An installer takes the default boot entry for the old Talos, and writes the other slot.
    if call.node.read(|_, state| state.boot.has_installed) {
        call.node.fail("a second installer in one boot overwrote the Talos that it could have fallen back to".into());
    }
    let result = call.node.update(|state| {
        state.boot.is_installing = false;
        install(state, &image)
    });
    let progress = |message, exit_code| InstallResponse { progress: Some(InstallProgress { message, exit_code }) };
    let exit_code = i32::from(result.is_err());
    let last_line = result.map_or_else(|why| format!("Error: {why}"), |()| "installation complete".to_owned());
    Ok(messages([progress(Some(last_line), None), progress(None, Some(exit_code))]))
}

pub(super) async fn upgrade(call: &Call) -> Result<Messages, Status> {
    let UpgradeRequest { image, preserve, stage, force } = call.request()?;
    fetch(call, Containerd { driver: 0, namespace: 1 }, &image)
        .await
        .map_err(|error| Status::unknown(format!("error validating installer image {image:?}: {}", error.message())))?;
    let (actor, index) = (pki::random_uuid(), call.node.index);
    call.node.update_world(|world| {
        let state = &world.nodes[index];
        if state.is_control_plane() && !force && !(preserve && state.minor() >= 13) {
            check_etcd(world, state, preserve)
                .map_err(|why| Status::unknown(format!("error validating etcd for upgrade: {why}")))?;
        }
        let wipes = state.minor() < 8 && !preserve;
        if begin(world, index, Sequence::Upgrade { actor: actor.clone(), image, wipes }) {
            world.nodes[index].tally.reboots += 1;
            // A staged upgrade installs in a boot of its own, in which no API is up. Any other begins with a drain.
            if !stage {
                world.nodes[index].log("task cordonAndDrainNode (1/1): starting");
            }
        }
        Ok(messages([UpgradeResponse {
            messages: vec![Upgrade { ack: "Upgrade request received".into(), actor_id: actor }],
        }]))
    })
}

fn check_etcd(world: &World, state: &NodeState, preserve: bool) -> Result<(), &'static str> {
    let cluster = world.healthy_in(state).ok_or("context deadline exceeded")?;
    match world.clusters[cluster].members.len() {
        1 if state.minor() < 8 && !preserve => Err("only 1 etcd member found; assuming this is not an HA setup"),
        2 => Err("etcd member count(2) is insufficient to maintain quorum if upgrade commences"),
        count if world.live_voters(cluster).count() < count => Err("all members must be healthy to perform an upgrade"),
        _ => Ok(()),
    }
}
