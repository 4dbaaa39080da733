//! The programs of the testbed's pods mode, from conda-forge and Debian. They are unpacked under `target/tools`.
//!
//! None is installed on this machine, where containerd's package would start a service or replace Docker's.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::{debian, tools};

/// Tells the testbed where the programs are.
pub(crate) const VARIABLE: &str = "ICHOR_POD_PROGRAMS";

/// Two minor versions, so that a test can upgrade from one to the other.
const KUBERNETES_RELEASES: [&str; 2] = ["1.33.4", "1.34.3"];
const KUBERNETES_PROGRAMS: [&str; 5] =
    ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy", "kubelet"];
const NETWORK_PACKAGES: [&str; 2] = ["cni-plugins=1.3.0", "coredns=1.8.4"];
const CNI_PLUGINS: [&str; 4] = ["bridge", "host-local", "loopback", "portmap"];
const DEBIAN_PACKAGES: [&str; 4] = ["containerd", "runc", "nftables", "busybox-static"];
const DEBIAN_PROGRAMS: [&str; 5] = ["containerd", "containerd-shim-runc-v2", "runc", "nft", "busybox"];

/// Whether this machine can run pods.
pub(crate) enum Support {
    /// The folder of programs.
    Installed(PathBuf),
    /// What it lacks, as words that can follow "they need".
    Lacks(&'static str),
}

/// Installs what is missing, where pods can run.
pub(crate) fn provide() -> Result<Support> {
    if !debian::is_root_on_amd64() {
        return Ok(Support::Lacks("root on Debian or Ubuntu, on amd64"));
    }
    let mut probe = Command::new("unshare");
    probe.args(["--user", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--mount-proc", "true"]);
    if !probe.output().is_ok_and(|output| output.status.success()) {
        return Ok(Support::Lacks("user namespaces"));
    }
    let root = tools::root()?;
    let folder = root.join(format!("pods-{}", KUBERNETES_RELEASES.join("-")));
    if folder.exists() {
        return Ok(Support::Installed(folder));
    }
    let Some(installer) = tools::conda() else {
        return Ok(Support::Lacks("micromamba, mamba or conda, to install the kubelet"));
    };

    // The folder gets its name only once it is whole.
    fs::create_dir_all(&root)?;
    let scratch = tempfile::tempdir_in(&root)?;
    let programs = scratch.path().join("programs");
    unpack_from_conda(installer, scratch.path(), &programs)?;
    unpack_from_debian(scratch.path(), &programs)?;
    // A node's users are not root on this machine.
    crate::run(Command::new("chmod").args(["-R", "a+rX"]).arg(&programs))?;
    fs::rename(programs, &folder)?;
    Ok(Support::Installed(folder))
}

fn unpack_from_conda(installer: &str, scratch: &Path, programs: &Path) -> Result<()> {
    for release in KUBERNETES_RELEASES {
        let prefix = scratch.join(release);
        let packages = [format!("kubernetes-server={release}"), format!("kubernetes-node={release}")];
        tools::create_environment(installer, &prefix, &packages)?;
        for program in KUBERNETES_PROGRAMS {
            keep(&prefix.join("bin").join(program), &programs.join(format!("v{release}")))?;
        }
    }
    let prefix = scratch.join("network");
    tools::create_environment(installer, &prefix, &NETWORK_PACKAGES.map(String::from))?;
    for plugin in CNI_PLUGINS {
        keep(&prefix.join("lib/cni").join(plugin), &programs.join("cni"))?;
    }
    keep(&prefix.join("bin/coredns"), &programs.join("bin"))
}

fn unpack_from_debian(scratch: &Path, programs: &Path) -> Result<()> {
    eprintln!("xtask: unpacking {} from apt", DEBIAN_PACKAGES.join(" "));
    let (archives, root) = (scratch.join("archives"), scratch.join("debian"));
    fs::create_dir_all(archives.join("partial"))?;
    crate::run(debian::apt().arg("update"))?;
    // This also fetches the libraries that they need and this machine lacks.
    let mut download = debian::apt();
    download.args(["install", "--yes", "--download-only", "--reinstall", "--no-install-recommends"]);
    download.args(["-o", "APT::Sandbox::User=root", "-o"]).arg(format!("Dir::Cache::archives={}", archives.display()));
    crate::run(download.args(DEBIAN_PACKAGES))?;
    for entry in fs::read_dir(&archives)? {
        let package = entry?.path();
        if package.extension().is_some_and(|extension| extension == "deb") {
            crate::run(Command::new("dpkg-deb").arg("--extract").arg(package).arg(&root))?;
        }
    }

    for program in DEBIAN_PROGRAMS {
        let candidates = ["usr/bin", "usr/sbin", "bin"].map(|folder| root.join(folder).join(program));
        let found = candidates.iter().find(|path| path.is_file() && !path.is_symlink());
        keep(found.with_context(|| format!("no package has {program}"))?, &programs.join("bin"))?;
    }
    fs::create_dir(programs.join("lib"))?;
    for folder in ["usr/lib/x86_64-linux-gnu", "lib/x86_64-linux-gnu"] {
        for library in fs::read_dir(root.join(folder)).into_iter().flatten() {
            keep(&library?.path(), &programs.join("lib"))?;
        }
    }
    Ok(())
}

/// Moves a file into a folder.
fn keep(file: &Path, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    let name = file.file_name().context("a file has a name")?;
    fs::rename(file, folder.join(name)).with_context(|| format!("moving {}", file.display()))
}
