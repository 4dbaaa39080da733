//! The real programs that tests run against: from `PATH`, else from conda-forge, else from their makers' releases.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

struct Tool {
    program: &'static str,
    version: &'static str,
    conda_package: &'static str,
    /// Arguments that make it print its version, with no network.
    probe: &'static str,
    /// The release's folder. Here and below, `{v}`, `{os}`, `{arch}` and `{program}` are filled in.
    release: &'static str,
    /// The program itself, or a `.tar.gz` with the program one folder down.
    file: &'static str,
    checksums: &'static str,
}

const fn kubernetes(program: &'static str, conda_package: &'static str, probe: &'static str) -> Tool {
    let release = "https://dl.k8s.io/release/v{v}/bin/{os}/{arch}";
    Tool { program, version: "1.34.3", conda_package, probe, release, file: "{program}", checksums: "{program}.sha256" }
}

const ALL: [Tool; 8] = [
    Tool {
        program: "talosctl",
        version: "1.12.6",
        conda_package: "talosctl",
        probe: "version --client",
        release: "https://github.com/siderolabs/talos/releases/download/v{v}",
        file: "talosctl-{os}-{arch}",
        checksums: "sha256sum.txt",
    },
    Tool {
        program: "etcd",
        version: "3.4.16",
        conda_package: "etcd",
        probe: "--version",
        release: "https://github.com/etcd-io/etcd/releases/download/v{v}",
        file: "etcd-v{v}-{os}-{arch}.tar.gz",
        checksums: "SHA256SUMS",
    },
    Tool {
        program: "etcdctl",
        version: "3.4.16",
        conda_package: "etcd",
        probe: "version",
        release: "https://github.com/etcd-io/etcd/releases/download/v{v}",
        file: "etcd-v{v}-{os}-{arch}.tar.gz",
        checksums: "SHA256SUMS",
    },
    kubernetes("kube-apiserver", "kubernetes-server", "--version"),
    kubernetes("kube-controller-manager", "kubernetes-server", "--version"),
    kubernetes("kubectl", "kubernetes-client", "version --client"),
    Tool {
        program: "helm",
        version: "4.2.0",
        conda_package: "kubernetes-helm",
        probe: "version",
        release: "https://get.helm.sh",
        file: "helm-v{v}-{os}-{arch}.tar.gz",
        checksums: "helm-v{v}-{os}-{arch}.tar.gz.sha256sum",
    },
    Tool {
        program: "sops",
        version: "3.13.1",
        conda_package: "go-sops",
        probe: "--help",
        release: "https://github.com/getsops/sops/releases/download/v{v}",
        file: "sops-v{v}.{os}.{arch}",
        checksums: "sops-v{v}.checksums.txt",
    },
];

/// Installs what is missing under `target/tools`, and returns a `PATH` that has `first` and then every tool.
pub(crate) fn provide(first: &[PathBuf]) -> Result<OsString> {
    let root = root()?;
    let missing: Vec<_> = ALL.iter().filter(|tool| !tool.works(Path::new(tool.program))).collect();
    let absent = || missing.iter().copied().filter(|tool| !tool.folder(&root).join(tool.program).exists());

    if let Some(installer) = conda().filter(|_| absent().next().is_some())
        && let Err(error) = install_with_conda(installer, &absent().collect::<Vec<_>>(), &root)
    {
        eprintln!("xtask: {error:#}");
    }
    for tool in absent() {
        eprintln!("xtask: downloading {} {}", tool.program, tool.version);
        tool.download(&tool.fill(tool.release), &tool.folder(&root)).with_context(|| {
            format!("{} could not be installed: put version {} on PATH", tool.program, tool.version)
        })?;
    }
    let inherited = env::var_os("PATH").unwrap_or_default();
    let folders = first.iter().cloned().chain(missing.iter().map(|tool| tool.folder(&root)));
    Ok(env::join_paths(folders.chain(env::split_paths(&inherited)))?)
}

/// SeaweedFS. Its own releases publish no SHA-256, so it comes only from conda-forge.
pub(crate) fn s3_server() -> Result<Option<PathBuf>> {
    const VERSION: &str = "4.18";
    let prefix = root()?.join(format!("seaweedfs-{VERSION}"));
    let program = prefix.join("bin/weed");
    if !program.exists() {
        let Some(installer) = conda() else { return Ok(None) };
        create_environment(installer, &prefix, &[format!("seaweedfs={VERSION}")])?;
    }
    Ok(Some(program))
}

/// `target/tools`.
pub(crate) fn root() -> Result<PathBuf> {
    Ok(env::current_exe()?.ancestors().nth(2).context("finding target/")?.join("tools"))
}

/// A program on `PATH` that installs from conda-forge.
pub(crate) fn conda() -> Option<&'static str> {
    ["micromamba", "mamba", "conda"].into_iter().find(|name| output(Path::new(name), "--version").is_some())
}

pub(crate) fn create_environment(installer: &str, prefix: &Path, packages: &[String]) -> Result<()> {
    eprintln!("xtask: installing {} with {installer}", packages.join(" "));
    let mut command = Command::new(installer);
    command.args(["create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge", "--prefix"]);
    crate::run(command.arg(prefix).args(packages).stdout(std::io::stderr()))
}

fn install_with_conda(installer: &str, tools: &[&Tool], root: &Path) -> Result<()> {
    let mut packages: Vec<_> = tools.iter().map(|tool| format!("{}={}", tool.conda_package, tool.version)).collect();
    packages.dedup();
    fs::create_dir_all(root)?;
    // The programs need nothing else from their environment, so only they are kept.
    let scratch = tempfile::tempdir_in(root)?;
    let prefix = scratch.path().join("environment");
    create_environment(installer, &prefix, &packages)?;
    for tool in tools {
        fs::create_dir_all(tool.folder(root))?;
        fs::rename(prefix.join("bin").join(tool.program), tool.folder(root).join(tool.program))?;
    }
    Ok(())
}

/// This machine's system and architecture, as releases name them.
pub(crate) fn platform() -> (String, String) {
    (
        env::consts::OS.replace("macos", "darwin"),
        env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64"),
    )
}

/// What a program prints, if it runs and succeeds.
fn output(program: &Path, arguments: &str) -> Option<String> {
    let output = Command::new(program).args(arguments.split(' ')).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}

impl Tool {
    /// Google Cloud's `kubectl` is a dispatcher that asks the current cluster which version to run, so it will not do.
    fn works(&self, program: &Path) -> bool {
        output(program, self.probe).is_some_and(|version| !version.contains("-dispatcher"))
    }

    fn folder(&self, root: &Path) -> PathBuf {
        root.join(format!("{}-{}", self.program, self.version))
    }

    fn fill(&self, template: &str) -> String {
        let (os, arch) = platform();
        template
            .replace("{v}", self.version)
            .replace("{os}", &os)
            .replace("{arch}", &arch)
            .replace("{program}", self.program)
    }

    /// The program appears in `folder` only once it is whole and has the published checksum.
    fn download(&self, release: &str, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder)?;
        let scratch = tempfile::tempdir_in(folder)?;
        let (file, checksums) = (self.fill(self.file), self.fill(self.checksums));
        for name in [&checksums, &file] {
            let mut curl = Command::new("curl");
            curl.args(["--fail", "--location", "--silent", "--show-error", "--retry", "2", "--output", name]);
            crate::run(curl.arg(format!("{release}/{name}")).current_dir(&scratch))?;
        }
        let published = fs::read_to_string(scratch.path().join(&checksums))?;
        let published = checksum_in(&published, &file).with_context(|| format!("{checksums} does not list {file}"))?;
        let actual = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(fs::read(scratch.path().join(&file))?));
        ensure!(actual == published, "{file} has the SHA-256 {actual}, but {published} is published");

        let program = if file.ends_with(".tar.gz") {
            crate::run(Command::new("tar").args(["-xzf", &file, "--strip-components=1"]).current_dir(&scratch))?;
            self.program
        } else {
            &file
        };
        crate::run(Command::new("chmod").args(["+x", program]).current_dir(&scratch))?;
        Ok(fs::rename(scratch.path().join(program), folder.join(self.program))?)
    }
}

/// Reads the output of `sha256sum`, or a bare checksum.
fn checksum_in<'a>(list: &'a str, file: &str) -> Option<&'a str> {
    list.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let checksum = words.next()?;
        words.next().is_none_or(|name| name.rsplit(['/', '*']).next() == Some(file)).then_some(checksum)
    })
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn a_release_is_installed_only_with_its_published_checksum() {
        if ichor_test_support::tool("curl").is_none() {
            return;
        }
        for tool in &ALL {
            let (release, target) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
            let (file, url) = (tool.fill(tool.file), format!("file://{}", release.path().display()));
            fs::create_dir(release.path().join("inner")).unwrap();
            for path in [release.path().join("inner").join(tool.program), release.path().join(&file)] {
                fs::write(path, "#!/bin/sh\necho v1\n").unwrap();
            }
            if file.ends_with(".tar.gz") {
                crate::run(Command::new("tar").args(["-czf", &file, "inner"]).current_dir(&release)).unwrap();
            }
            let right =
                hex::encode(<sha2::Sha256 as sha2::Digest>::digest(fs::read(release.path().join(&file)).unwrap()));
            for (checksums, installs) in [
                (format!("{}  {file}\n", "0".repeat(64)), false),
                (format!("{right}  another-{file}\n"), false),
                (format!("0  other\n{right}  _out/{file}\n"), true),
                (right.clone(), true),
            ] {
                fs::write(release.path().join(tool.fill(tool.checksums)), &checksums).unwrap();
                assert_eq!(tool.download(&url, target.path()).is_ok(), installs, "{}: {checksums}", tool.program);
                assert_eq!(tool.works(&target.path().join(tool.program)), installs, "{}: {checksums}", tool.program);
            }
        }
    }
}
