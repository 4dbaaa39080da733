//! `cargo xtask dist`: this platform's release archive, with the manual pages and completions.

use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::{root, testbed, tools};

const LARGEST_BINARY: u64 = 30_000_000;

pub(crate) fn run() -> Result<()> {
    let binary = testbed::build(&["ichor-cli"], "dist")?.join("ichor");
    let size = binary.metadata()?.len();
    ensure!(size < LARGEST_BINARY, "the binary has grown to {size} bytes");

    let (os, arch) = tools::platform();
    let name = format!("ichor-{}-{os}-{arch}", env!("CARGO_PKG_VERSION"));
    let (out, scratch) = (root().join("target/dist"), tempfile::tempdir()?);
    let folder = scratch.path().join(&name);
    fs::create_dir_all(folder.join("completions"))?;
    fs::copy(&binary, folder.join("ichor"))?;
    for file in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
        fs::copy(root().join(file), folder.join(file))?;
    }
    crate::run(Command::new(&binary).arg("man").arg(folder.join("man")))?;
    for (shell, file) in [("bash", "ichor.bash"), ("fish", "ichor.fish"), ("zsh", "_ichor")] {
        let script = fs::File::create(folder.join("completions").join(file))?;
        crate::run(Command::new(&binary).args(["completions", shell]).stdout(script))?;
    }
    fs::create_dir_all(&out)?;
    let archive = out.join(format!("{name}.tar.gz"));
    crate::run(Command::new("tar").arg("-czf").arg(&archive).arg(&name).current_dir(&scratch))?;
    eprintln!("xtask: wrote {}; the binary has {:.1} MB", archive.display(), size as f64 / 1e6);
    Ok(())
}
