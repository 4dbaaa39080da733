//! What a control plane's own API server and static pods showed.

/// Read after [`Member::pods`](super::Member::pods), and in this order: what Talos rendered, the mirror pods, and then
/// the API server. So a ready API server behind a current mirror pod is the new one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlPlane {
    /// Empty until etcd has been healthy in this boot.
    pub rendered: Vec<RenderedPod>,
    pub api_server: ApiServer,
}

/// What `/readyz` said at the node's own address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApiServer {
    Ready,
    /// The API server answered with this error.
    NotReady(String),
    /// The connection was refused: by the node while its API server is down, or by a firewall.
    Refused,
    /// The connection was accepted, and nothing came back in time. kube-apiserver opens its port seconds before it
    /// serves it.
    Silent,
    /// There was no response, which says nothing about the API server.
    Unreachable,
}

/// A static pod that Talos has given to the kubelet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RenderedPod {
    /// Such as `kube-apiserver`.
    pub name: String,
    pub mirror: MirrorPod,
}

/// The pod by which the Kubernetes API shows a static pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MirrorPod {
    /// No API server could be asked.
    Unknown,
    Missing,
    /// The pod was created from an earlier config.
    Outdated,
    Current {
        ready: bool,
        container_id: String,
    },
}
