//! The Proxmox provider, against a stand-in Proxmox whose VMs are stand-in nodes.

mod access;
mod life;
mod offline;
mod ownership;
mod resume;
mod settings;

use ichor_testbed::{Mode, Proxmox};

use crate::project::{Checked, Project};

const SPEC: &str = "\
version: 2
name: lab
provider:
  proxmox:
    url: https://pve.example.net:8006
    ca: pve-root-ca.pem
    storage: local-lvm
    pool: talos
secrets: secrets.yaml
talos: {version: v1.13.9, factory: 'http://127.0.0.1:8099'}
kubernetes: {version: v1.34.3}
network: {subnet: 192.168.1.0/24, vip: 192.168.1.10}
defaults: {cpus: 2, memory: 4GiB, disk: 20GiB}
pools:
  cp: {role: controlplane, count: 3}
  wk: {role: worker, count: 1}
";

const ONE_CONTROL_PLANE: (&str, &str) = ("count: 3", "count: 1");

/// Three hosts, and a token that may do nothing yet. In the spec, each pair's first text is replaced by its second.
fn without_privileges(mode: Mode, edits: &[(&str, &str)]) -> Option<(Project, Proxmox)> {
    let (mut project, proxmox) = (Project::new(SPEC), Proxmox::start(3, 6, mode)?);
    edits.iter().for_each(|(from, to)| project.edit(from, to));
    project.write("pve-root-ca.pem", &proxmox.ca);
    project.environment.push(("PROXMOX_VE_API_TOKEN", Proxmox::TOKEN.to_owned()));
    project.watch.plant(Proxmox::TOKEN.split_once('=').unwrap().1);
    Some((project, proxmox))
}

/// Runs the `pveum` lines that ichor has printed, and no others.
fn grant(proxmox: &Proxmox, refusal: &Checked) {
    let lines = refusal.stderr.lines().map(str::trim).filter(|line| line.starts_with("pveum "));
    let id = refusal.stderr.lines().find_map(|line| line.trim().strip_prefix("ID=")).unwrap();
    proxmox.with(|datacenter| lines.for_each(|line| datacenter.pveum(&line.replace("\"$ID\"", id))));
}

pub(crate) fn ready(edits: &[(&str, &str)]) -> (Project, Proxmox) {
    let (project, proxmox) = without_privileges(Mode::Light, edits).unwrap();
    grant(&proxmox, &project.run("plan").fails("proxmox-privileges"));
    (project, proxmox)
}

fn running(edits: &[(&str, &str)]) -> (Project, Proxmox) {
    let (project, proxmox) = ready(edits);
    project.run("up --yes").succeeds();
    proxmox.take_requests();
    (project, proxmox)
}

/// The requests since the last look that could change something.
fn writes(proxmox: &Proxmox) -> Vec<String> {
    proxmox.take_requests().into_iter().filter(|request| !request.starts_with("GET ")).collect()
}

#[track_caller]
fn assert_no_writes(proxmox: &Proxmox) {
    assert_eq!(writes(proxmox), [""; 0]);
}

/// The volumes that are not Talos images.
fn disks(proxmox: &Proxmox) -> Vec<String> {
    proxmox.with(|it| it.volumes()).into_iter().filter(|volume| !volume.contains("/ichor-talos-")).collect()
}

/// Changes a VM as root would, with options in the form of a query.
fn qm_set(proxmox: &Proxmox, name: &str, options: &str) {
    let vm = &proxmox.vms()[name];
    proxmox.call("PUT", &format!("/nodes/{}/qemu/{}/config?{options}", vm.host, vm.id));
}

fn qm_stop(proxmox: &Proxmox, name: &str) {
    let vm = &proxmox.vms()[name];
    proxmox.call("POST", &format!("/nodes/{}/qemu/{}/status/stop", vm.host, vm.id));
}
