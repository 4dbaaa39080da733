//! The libvirt provider, against a real libvirtd and QEMU. Guests are tiny, and stand-in nodes take their place.

mod changes;
mod host;
mod life;
mod offline;
mod remote;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use ichor_testbed::LibvirtHost;
use serde_json::Value;

use crate::as_planned::{steps, up_as_planned};
use crate::project::{Project, Ran};

/// The smallest spec, but for its size and its factory.
const SPEC: &str = "\
version: 1
name: lab
provider: libvirt
talos: {version: v1.13.9, factory: 'http://127.0.0.1:8099'}
kubernetes: {version: v1.34.3}
pools:
  cp: {role: controlplane, count: 1}
  wk: {role: worker, count: 1}
defaults: {cpus: 1, memory: 192MiB, disk: 10GiB}
waive: [vm-too-small]
";

/// With secrets that are quick to make, and with each pair's first text replaced by its second.
pub(crate) fn project(edits: &[(&str, &str)]) -> Project {
    let project = Project::new(&format!("{SPEC}secrets: secrets.yaml\n"));
    edits.iter().for_each(|(from, to)| project.edit(from, to));
    project
}

/// Makes the nodes boot this file.
fn boot_from(project: &Project, image: &Path) {
    project.edit("defaults: {", &format!("defaults: {{image: {{source: {}}}, ", Value::from(image.to_str())));
}

/// Runs a line of shell with a script in place of `program`, which the script can call as `$real`.
fn with_wrapper(project: &Project, program: &str, script: &str, line: &str) -> Ran {
    let real = ichor_test_support::tool(program).unwrap();
    project.write(&format!("bin/{program}"), &format!("#!/bin/sh\nreal='{}'\n{script}\n", real.display()));
    std::fs::set_permissions(project.path("bin").join(program), PermissionsExt::from_mode(0o755)).unwrap();
    project.shell(&format!("PATH=\"$PWD/bin:$PATH\"; exec {line}"))
}

/// Every domain, network, pool, image file and serial log on the host.
///
/// The transient pool for reading logs is left out. A run that ends during a read leaves it for the next read to close.
fn everything(host: &LibvirtHost) -> Vec<String> {
    let listed = ["list", "net-list", "pool-list"].map(|list| host.virsh(&format!("{list} --all --name")));
    let find = "find /var/lib/libvirt/images /var/log/libvirt/qemu/*serial* -type f -o -name ichor";
    let files =
        String::from_utf8(std::process::Command::new("sh").args(["-c", find]).output().unwrap().stdout).unwrap();
    let lines = listed.iter().chain([&files]).flat_map(|list| list.lines()).map(str::trim);
    let mut all: Vec<String> = lines.filter(|line| !["", "ichor-logs"].contains(line)).map(str::to_owned).collect();
    all.sort();
    all
}

/// Defines somebody else's object.
fn define(host: &LibvirtHost, command: &str, xml: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, xml).unwrap();
    host.virsh(&format!("{command} {}", file.path().display()));
}

fn foreign_domain(name: &str, devices: &str) -> String {
    format!(
        "<domain type='qemu'><name>{name}</name><memory unit='MiB'>32</memory><os><type>hvm</type></os>\
         <devices>{devices}</devices></domain>"
    )
}
