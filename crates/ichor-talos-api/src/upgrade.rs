//! Pulling images, and installing another Talos.

use crate::proto::common::{ContainerDriver, ContainerdInstance, ContainerdNamespace};
use crate::proto::machine as wire;
use crate::{Client, Code, Error};

/// How many of a failed installer's last lines are passed on.
const LAST_WORDS: usize = 3;

/// Which of a node's two image stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImageStore {
    /// For Talos's own services, such as the kubelet.
    System,
    Pods,
}

/// An upgrade that the node carries out by itself, reboot included. Talos 1.13 deprecates it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SelfUpgrade<'a> {
    pub installer: &'a str,
    /// Up to Talos 1.7 a node without this leaves etcd and wipes `/var`. In later versions it turns off the etcd check.
    pub preserve: bool,
    /// Turns off the etcd check, which refuses to upgrade a two-member cluster.
    pub force: bool,
    /// Reboots first, and installs early in that boot, before the API is up. Only this way skips Talos's own drain.
    pub stage: bool,
}

fn installer_store() -> ContainerdInstance {
    ContainerdInstance { driver: ContainerDriver::Cri.into(), namespace: ContainerdNamespace::NsSystem.into() }
}

impl Client {
    /// Returns once the node has the image.
    pub async fn pull_image(&self, image: &str, store: ImageStore) -> Result<(), Error> {
        let namespace = match store {
            ImageStore::System => ContainerdNamespace::NsSystem,
            ImageStore::Pods => ContainerdNamespace::NsCri,
        };
        let request = wire::ImagePullRequest { namespace: namespace.into(), reference: image.into() };
        self.acknowledged("/machine.MachineService/ImagePull", request).await
    }

    /// Returns once the installer is pulled, which may take minutes. The answer does not say that it will succeed.
    pub async fn self_upgrade(&self, upgrade: &SelfUpgrade<'_>) -> Result<(), Error> {
        let SelfUpgrade { installer, preserve, force, stage } = *upgrade;
        let request = wire::UpgradeRequest { image: installer.into(), preserve, stage, force };
        self.acknowledged("/machine.MachineService/Upgrade", request).await.map_err(|error| match error {
            // A failure of the node's etcd check has no specific status code, and the check may pass a moment later.
            Error::Refused { code: Code::Unknown, message }
                if ["validating etcd", "upgrade mutex", "etcd client"].iter().any(|sign| message.contains(sign)) =>
            {
                Error::Refused { code: Code::FailedPrecondition, message }
            }
            other => other,
        })
    }

    /// From Talos 1.13. Returns the name under which the node has stored the image: with a registry, and without a tag
    /// if it has a digest.
    pub async fn pull_installer(&self, installer: &str) -> Result<String, Error> {
        let pull = wire::ImageServicePullRequest { containerd: Some(installer_store()), image_ref: installer.into() };
        let pulled: Vec<wire::ImageServicePullResponse> = self.collect("/machine.ImageService/Pull", pull).await?;
        // Only the last message has a name; the others report progress.
        let stored = pulled.into_iter().rfind(|message| !message.name.is_empty());
        stored.map(|message| message.name).ok_or_else(|| Error::Lost("the pull ended early".into()))
    }

    /// From Talos 1.13: runs the installer that [`Self::pull_installer`] named. The node keeps running the old version
    /// until it is rebooted. It checks nothing about etcd, and drains nothing.
    pub async fn run_installer(&self, stored: &str) -> Result<(), Error> {
        use wire::lifecycle_service_install_progress::Response;
        let containerd = Some(installer_store());
        let source = Some(wire::InstallArtifactsSource { image_name: stored.into() });
        let request = wire::LifecycleServiceUpgradeRequest { containerd, source };
        let replies: Vec<wire::LifecycleServiceUpgradeResponse> =
            self.collect("/machine.LifecycleService/Upgrade", request).await?;
        let mut lines = Vec::new();
        for response in replies.into_iter().filter_map(|reply| reply.progress?.response) {
            match response {
                Response::Message(text) => lines.push(text.trim().to_owned()),
                Response::ExitCode(0) => return Ok(()),
                // The gRPC call succeeds even if the installer fails.
                Response::ExitCode(code) => {
                    let said = lines[lines.len().saturating_sub(LAST_WORDS)..].join("; ");
                    let message = format!("the installer exited with {code}: {said}");
                    return Err(Error::Refused { code: Code::Unknown, message });
                }
            }
        }
        Err(Error::Lost("the installer's output ended early".into()))
    }
}
