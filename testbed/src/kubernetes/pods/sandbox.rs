//! The namespaces and the root folder in which one node's containerd, kubelet and pods run.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};

use super::{images, registry};
use crate::isolation::system_tool;
use crate::node::Context;
use crate::process::{self, Daemon};

/// The id that a node's root user has on this machine.
///
/// It must not be 0: the kernel lets that id write this machine's sysctls and cgroups from any user namespace.
const ROOT_ID: u32 = 1_500_000_000;
const ID_COUNT: u32 = 65_536;

/// Where a node sees the folder of programs.
pub(super) const PROGRAMS: &str = "/opt/programs";
const PATH: &str = "PATH=/opt/programs/bin:/usr/bin:/usr/sbin";

/// Whether this process has the ids that nodes are given. An ordinary user's namespace has only one id.
pub(super) fn can_map_ids() -> bool {
    let map = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    map.split_whitespace().eq(["0", "0", "4294967295"])
}

/// A user namespace and a network namespace that it owns, kept alive by an idle process.
pub(super) struct UserNamespace {
    holder: Child,
}

impl UserNamespace {
    pub(super) fn create() -> Result<Self> {
        let mut command = Command::new(tool("unshare")?);
        command.args(["--user", "--net", "sh", "-c", "echo; exec sleep infinity"]);
        command.stdin(Stdio::null()).stdout(Stdio::piped());
        // Its own process group keeps a Ctrl-C in a shell beside the cluster from reaching it.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        let mut namespace = Self { holder: command.spawn()? };

        // The empty line comes once the namespaces exist.
        let mut output = namespace.holder.stdout.take().context("no stdout")?;
        std::io::Read::read_exact(&mut output, &mut [0]).context("creating a user namespace")?;
        for map in ["uid_map", "gid_map"] {
            fs::write(format!("/proc/{}/{map}", namespace.holder.id()), format!("0 {ROOT_ID} {ID_COUNT}"))?;
        }
        Ok(namespace)
    }

    pub(super) fn network(&self) -> Result<fs::File> {
        Ok(fs::File::open(format!("/proc/{}/ns/net", self.holder.id()))?)
    }
}

impl Drop for UserNamespace {
    fn drop(&mut self) {
        let _ = self.holder.kill();
        let _ = self.holder.wait();
    }
}

/// One boot's mount and process namespaces, with containerd running. Dropping it kills every pod.
pub(super) struct Sandbox {
    root: PathBuf,
    init: Daemon,
}

impl Sandbox {
    pub(super) async fn start(node: &Context, namespace: &UserNamespace, programs: &Path) -> Result<Self> {
        let root = node.folder("root")?;
        // `/var` is the EPHEMERAL partition, which holds the kubelet's certificate and lasts until it is wiped.
        let keeps_var = node.read(|_, state| state.kubelet_certificate);
        for folder in ["run", "etc", "opt"].into_iter().chain((!keeps_var).then_some("var")) {
            if root.join(folder).exists() {
                fs::remove_dir_all(root.join(folder))?;
            }
        }
        let (hostname, uuid) = node.read(|_, state| (state.hostname(), state.machine.uuid.clone()));
        let (boot_id, talos) = node.read(|_, state| (state.boot.id.clone(), state.boot.version.clone()));
        for (path, text) in [
            ("etc/init.sh", include_str!("init.sh").to_owned()),
            ("etc/containerd.toml", containerd_config()),
            ("etc/passwd", "root:x:0:0::/:/bin/sh\n".to_owned()),
            ("etc/hosts", format!("127.0.0.1 localhost {hostname}\n")),
            // The kubelet reports these three in its Node. It takes the machine id for the system UUID too.
            ("etc/machine-id", uuid),
            ("etc/boot-id", boot_id),
            ("etc/os-release", format!("PRETTY_NAME=\"Talos ({talos})\"\n")),
            // Nothing answers there. CoreDNS would take a loopback address for a loop, and exit.
            ("etc/resolv.conf", "nameserver 198.18.0.1\n".to_owned()),
            ("opt/cni/bin/flannel", include_str!("flannel-cni.sh").to_owned()),
        ] {
            write(&root, path, &text)?;
        }
        process::run(Command::new("chmod").arg("+x").arg(root.join("opt/cni/bin/flannel")), "")?;

        let mut arguments = vec![format!("--target={}", namespace.holder.id()), "--user".to_owned()];
        let unshare = "unshare --mount --pid --uts --ipc --cgroup --fork --kill-child sh etc/init.sh";
        arguments.extend(["/usr/bin/env", PATH].into_iter().chain(unshare.split(' ')).map(String::from));
        arguments.extend([programs.display().to_string(), hostname]);
        let mut init = Daemon::start_as("containerd", &tool("nsenter")?, &root, &arguments)?;

        let socket = root.join("run/containerd/containerd.sock");
        let listening = async {
            while !socket.exists() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            () = listening => {}
            log = init.exited() => bail!("containerd did not start: {log}"),
        }
        Ok(Self { root, init })
    }

    /// Writes a file, given its path on the node. A reader never sees half of it.
    pub(super) fn write(&self, path: &str, text: &str) -> Result<()> {
        write(&self.root, path.trim_start_matches('/'), text)
    }

    pub(super) fn remove(&self, path: &str) -> Result<()> {
        Ok(fs::remove_file(self.root.join(path.trim_start_matches('/')))?)
    }

    /// Starts a program on the node, given its path there.
    pub(super) fn start_daemon(&self, name: &str, program: &str, flags: &[String]) -> Result<Daemon> {
        // `unshare` is in all of the node's namespaces but that of processes, which only its child has entered.
        let unshare = self.init.id();
        let mut arguments = vec![format!("--target={unshare}"), format!("--pid=/proc/{unshare}/ns/pid_for_children")];
        arguments.extend(["--user", "--mount", "--uts", "--ipc", "--cgroup", "/usr/bin/env", PATH].map(String::from));
        // `nsenter` forks to enter a process namespace, and its child must die with it.
        arguments.extend(["setpriv", "--pdeathsig", "KILL", program].map(String::from));
        arguments.extend_from_slice(flags);
        Daemon::start_as(name, &tool("nsenter")?, &self.root, &arguments)
    }
}

/// Writes a file under `root`, and gives it and the folders that lead to it to the node's root user.
fn write(root: &Path, relative: &str, text: &str) -> Result<()> {
    let path = root.join(relative);
    let folder = path.parent().context("a file has a folder")?;
    ensure!(folder.starts_with(root), "{relative} is outside the node");
    fs::create_dir_all(folder)?;
    // The kubelet ignores a hidden file among its static pods.
    let unfinished = folder.join(".unfinished");
    fs::write(&unfinished, text)?;
    #[cfg(unix)]
    for owned in unfinished.ancestors().take_while(|ancestor| ancestor.starts_with(root)) {
        std::os::unix::fs::chown(owned, Some(ROOT_ID), Some(ROOT_ID))?;
    }
    Ok(fs::rename(unfinished, path)?)
}

/// A node has no cgroup of its own, and may not lower OOM scores or load AppArmor profiles.
fn containerd_config() -> String {
    format!(
        r#"version = 2

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
disable_cgroup = true
disable_apparmor = true
restrict_oom_score_adj = true

[plugins."io.containerd.grpc.v1.cri".registry.mirrors."*"]
endpoint = ["http://127.0.0.1:{port}"]
"#,
        pause = images::PAUSE,
        port = registry::PORT,
    )
}

fn tool(name: &str) -> Result<PathBuf> {
    system_tool(name).with_context(|| format!("`{name}` is missing: install util-linux"))
}
