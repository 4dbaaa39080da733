//! Starts blank stand-in nodes for a spec, and runs a command beside them. `cargo xtask testbed` is its front door.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use ichor_testbed::{
    ClusterApi, Factory, HostCluster, HostOptions, Layout, Mode, Proxmox, Testbed, enter_isolation, isolation_command,
};

/// Starts blank stand-in Talos nodes for a spec in a private network, and runs a command beside them.
#[derive(Parser)]
#[command(bin_name = "cargo xtask testbed")]
struct Arguments {
    /// The spec whose machines to start
    #[arg(short, long, value_name = "SPEC")]
    file: PathBuf,
    /// Model etcd and the Kubernetes API rather than run the real ones
    #[arg(long)]
    light: bool,
    /// Run a real kubelet and containerd on each node, so that pods run
    #[arg(long, conflicts_with = "light")]
    pods: bool,
    /// The command and its arguments
    #[arg(last = true, required = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[expect(clippy::print_stderr, reason = "this is the program's output")]
fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    if !enter_isolation()? {
        return run(isolation_command(&env::current_exe()?)?.args(env::args_os().skip(1)));
    }
    let mut nodes = Command::new("ichor");
    let nodes = nodes.args(["nodes", "--json", "-f"]).arg(&arguments.file).stderr(Stdio::inherit()).output();
    let nodes = nodes.context("running `ichor`, which must be on PATH")?;
    ensure!(nodes.status.success(), "ichor could not read {}", arguments.file.display());

    let mode = match (arguments.light, arguments.pods) {
        (true, _) => Mode::Light,
        (_, true) => Mode::Pods,
        _ => Mode::Full,
    };
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    let report: serde_json::Value = serde_json::from_slice(&nodes.stdout)?;
    // With room to scale up.
    let capacity = report["nodes"].as_array().map_or(0, Vec::len) + 3;
    if report["provider"] == "proxmox" {
        return beside_proxmox(&mut command, capacity, mode);
    }
    let _factory = Factory::start();
    if report["provider"] == "kubevirt" || report["provider"] == "capi" {
        ensure!(!arguments.pods, "--pods needs a spec whose nodes have addresses, such as one with `provider: metal`");
        let options = HostOptions::new(mode, capacity);
        let host = match report["provider"] == "capi" {
            true => HostCluster::with_cluster_api(options, ClusterApi::default(), None),
            false => HostCluster::start(options),
        };
        let host = host.context("a program is missing")?;
        let kubeconfig = tempfile::NamedTempFile::new()?;
        std::fs::write(&kubeconfig, host.kubeconfig())?;
        eprintln!("testbed: KUBECONFIG names a real API server, whose controllers and nodes are stand-ins.");
        if report["provider"] == "capi" {
            eprintln!("testbed: talosctl 1.12 generates the configs here, so `talos.contract` must be v1.12 or older.");
        }
        return judged(run(command.env("KUBECONFIG", kubeconfig.path())), &host.testbed);
    }

    let layout = Layout::from_json(&String::from_utf8_lossy(&nodes.stdout))?;
    let testbed = layout.start(mode).context("a program is missing")?;
    let behind = if arguments.light { "modelled" } else { "real" };
    eprintln!("testbed: {} blank stand-in nodes wait in a private network. They are not Talos.", layout.machines.len());
    eprintln!("testbed: etcd and the Kubernetes API are {behind}; a stand-in Image Factory is at {}.", Factory::URL);
    if arguments.pods {
        eprintln!("testbed: each node runs a real kubelet and containerd. The one image for your pods is busybox.");
    }

    judged(run(&mut command), &testbed)
}

#[expect(clippy::print_stderr, reason = "this is the program's output")]
fn beside_proxmox(command: &mut Command, capacity: usize, mode: Mode) -> Result<ExitCode> {
    let proxmox = Proxmox::start(3, capacity, mode).context("a program is missing")?;
    proxmox.with(|datacenter| {
        datacenter.pveum("pveum pool add talos");
        datacenter.grant_everything();
    });
    let ca = tempfile::NamedTempFile::new()?;
    std::fs::write(&ca, &proxmox.ca)?;
    eprintln!("testbed: a stand-in Proxmox is at {}, and a stand-in Image Factory at {}.", Proxmox::URL, Factory::URL);
    eprintln!("testbed: it has three hosts, the storages local and local-lvm, the bridge vmbr0 and the pool talos.");

    judged(run(command.env("PROXMOX_VE_API_TOKEN", Proxmox::TOKEN).env("SSL_CERT_FILE", ca.path())), &proxmox.testbed)
}

fn judged(code: Result<ExitCode>, testbed: &Testbed) -> Result<ExitCode> {
    let violations = testbed.take_violations();
    ensure!(violations.is_empty(), "promises were broken:\n{}", violations.join("\n"));
    code
}

fn run(command: &mut Command) -> Result<ExitCode> {
    let status = command.status().with_context(|| format!("running {}", command.get_program().display()))?;
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
