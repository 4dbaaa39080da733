//! A real libvirtd and QEMU in the test's namespaces, with tiny Linux guests in place of Talos.
//!
//! A guest boots, takes its lease, reads cidata and reports all that. It then gives up its address to a stand-in node,
//! which is plugged into libvirt's bridge and has power for as long as the guest does.

mod guests;
mod images;

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use ichor_test_support::{notice, skip};

pub use guests::{GuestBoot, Guests};
pub use images::GuestImages;

use crate::isolation::{is_isolated, system_tool};
use crate::{process, wait_until};

const PROGRAMS: [&str; 7] = ["libvirtd", "virtlogd", "virsh", "qemu-system-x86_64", "qemu-img", "dnsmasq", "iptables"];
/// Each is hidden behind an empty one, so that nothing of the host's libvirt is seen or changed.
const FOLDERS: [&str; 5] = ["/run", "/etc/libvirt", "/var/lib/libvirt", "/var/log/libvirt", "/var/cache/libvirt"];

/// `qemu:///system`, until the test's process ends.
pub struct LibvirtHost {
    daemon: Child,
}

impl LibvirtHost {
    /// `None` if it cannot run here: skip the test.
    pub fn start() -> Option<Self> {
        assert!(is_isolated(), "libvirt must be started inside `isolated`");
        let is_real_root = fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.contains("4294967295"));
        if !is_real_root || !cfg!(target_arch = "x86_64") {
            notice("libvirt's tests need root on amd64");
            return None;
        }
        if let Some(missing) = PROGRAMS.into_iter().find(|name| system_tool(name).is_none()) {
            return skip(&format!("`{missing}` is not installed"));
        }
        prepare().expect("hiding the host's libvirt");
        std::thread::spawn(reap);
        run("virtlogd", &["--daemon"]).expect("starting virtlogd");
        Some(Self { daemon: start_daemon() })
    }

    /// What `virsh` prints for a line in its own syntax. It panics if that fails.
    #[track_caller]
    pub fn virsh(&self, line: &str) -> String {
        virsh(line).expect("running virsh")
    }

    /// Cuts the power of everything, and starts libvirt as a host does when it boots.
    pub fn reboot(&mut self) {
        for (list, stop) in [("list", "destroy"), ("net-list", "net-destroy"), ("pool-list", "pool-destroy")] {
            for uuid in self.virsh(&format!("{list} --uuid")).split_whitespace() {
                self.virsh(&format!("{stop} {uuid}"));
            }
        }
        self.daemon.kill().and_then(|()| self.daemon.wait()).expect("stopping libvirtd");
        for driver in ["qemu", "network", "storage"] {
            let _ = fs::remove_file(format!("/run/libvirt/{driver}/autostarted"));
        }
        self.daemon = start_daemon();
    }
}

fn prepare() -> Result<()> {
    // If the control groups are only hidden, libvirt still finds them in the mount table, and no domain starts.
    let _ = run("umount", &["--recursive", "/sys/fs/cgroup"]);
    run("mount", &["-t", "sysfs", "sysfs", "/sys"])?;
    for folder in FOLDERS.into_iter().filter(|folder| Path::new(folder).exists()) {
        run("mount", &["-t", "tmpfs", "-o", "size=100g,mode=0755", "tmpfs", folder])?;
    }
    ["/var/log/libvirt/qemu", "/var/lib/libvirt/images"].into_iter().try_for_each(fs::create_dir_all)?;
    // Guests are emulated on every machine, so that the tests are the same on all.
    if Path::new("/dev/kvm").exists() {
        run("install", &["--mode=0", "/dev/null", "/run/no-kvm"])?;
        run("mount", &["--bind", "/run/no-kvm", "/dev/kvm"])?;
        // libvirt could not carry that mount into a /dev of each domain's own.
        fs::write("/etc/libvirt/qemu.conf", "namespaces = []\n")?;
    }
    Ok(())
}

fn start_daemon() -> Child {
    let log = fs::File::create("/var/log/libvirt/libvirtd.log").expect("a log");
    let mut command = Command::new(system_tool("libvirtd").expect("libvirtd"));
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").stdin(Stdio::null()).stdout(Stdio::null()).stderr(log);
    let daemon = command.spawn().expect("starting libvirtd");
    wait_until("libvirtd", || virsh("version").is_ok());
    daemon
}

/// This is the first process of its namespace, so it inherits libvirt's daemons, which are not dead until it says so.
fn reap() {
    loop {
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let status = fs::read_to_string(entry.path().join("stat")).unwrap_or_default();
            if status.contains(") Z 1 ")
                && ["(qemu-", "(kvm", "(dnsmasq", "(swtpm", "(rpc-libvirtd"].iter().any(|name| status.contains(name))
            {
                #[cfg(target_os = "linux")]
                if let Ok(id) = entry.file_name().to_string_lossy().parse() {
                    let _ = nix::sys::wait::waitpid(nix::unistd::Pid::from_raw(id), None);
                }
            }
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn virsh(line: &str) -> Result<String> {
    Ok(run("virsh", &["--quiet", "--connect", "qemu:///system", line])?.trim().to_owned())
}

fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let path = system_tool(program).with_context(|| format!("`{program}` is missing"))?;
    process::run(Command::new(path).args(arguments).env("LC_ALL", "C"), "")
}
