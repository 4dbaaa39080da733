//! One boot, from power to a running node.

use std::sync::Arc;

use anyhow::Result;

use super::{Context, REPLY_GRACE, etcd, kubelet_service, lag, shutdown, static_pods, troubles};
use crate::config::Config;
use crate::config::network::Network;
use crate::config::validate::Refusal;
use crate::hooks::Phase;
use crate::machine::BootMedium;
use crate::pki::{self, Authority};
use crate::world::{Api, Boot, Etcd, Installation, NodeState, Power, Stage, World};
use crate::{api, kubernetes};

/// Returns when the machine has shut down in good order.
pub(super) async fn run(node: &Context) -> Result<()> {
    node.phase(Phase::Firmware).await;
    if !node.update(load_kernel) {
        return Ok(());
    }
    set_network(node);
    node.until(|world, state| state.boot.on_wire == world.wanted_on_wire(node.index)).await;
    node.spawn("API", api::serve);
    node.spawn("event log", api::events::follow_status);
    node.spawn("network", follow_network);
    node.spawn("rollback timer", roll_back_tried_configs);
    let sequence = tokio::select! {
        biased;
        sequence = node.find(|_, state| state.boot.sequence.clone()) => sequence,
        () = start(node) => return Ok(()),
    };
    shutdown::run(node, sequence).await;
    Ok(())
}

fn load_kernel(state: &mut NodeState) -> bool {
    let from_iso = state.machine.boots_iso_first && state.machine.medium == BootMedium::Iso;
    if from_iso && state.installed.is_some() && crate::machine::minor(&state.machine.talos_version) >= Some(8) {
        state.log("Talos is already installed to disk but booted from another media. Please reboot from the disk.");
        state.switch(Power::Off);
        return false;
    }
    let (version, schematic) = match (state.installed.as_ref().filter(|_| !from_iso), &state.machine.medium) {
        (Some(installed), _) => (installed.version.clone(), installed.schematic.clone()),
        (None, BootMedium::Iso) => (state.machine.talos_version.clone(), state.machine.schematic.clone()),
        (None, BootMedium::DiskImage { .. }) => {
            state.log("no bootable device");
            state.switch(Power::Off);
            return false;
        }
    };
    if state.machine.secure_boot && state.upgraded_with.as_ref().is_some_and(|it| !it.contains("-secureboot/")) {
        state.log("Access Denied: the firmware does not trust the boot image");
        state.switch(Power::Off);
        return false;
    }
    state.tally.boots += 1;
    state.saved = state.saved.take().or_else(|| state.platform.config.clone()?.ok());
    state.boot = Boot {
        id: pki::random_uuid(),
        stage: Stage::Booting,
        console_start: state.tally.console.len(),
        config: state.saved.clone(),
        version,
        schematic,
        platform: super::upgrade::platform(state),
        ..Boot::default()
    };
    state.log(format!("stand-in for Talos {}", state.boot.version));
    // As after a downgrade. The node gets neither its network nor an API, and does not fall back to maintenance mode.
    if let Some(Err(Refusal::Parse(why) | Refusal::Invalid(why))) =
        state.boot.config.as_ref().map(|config| config.check_readable(state.minor()))
    {
        state.log(format!("failed to load config from STATE: {why}"));
        state.switch(Power::Off);
        return false;
    }
    true
}

/// Returns only to reboot after an install.
async fn start(node: &Context) {
    super::volumes::open_state(node).await;
    if node.read(|_, state| state.boot.config.is_none()) {
        if let Some(Err(why)) = node.read(|_, state| state.platform.config.clone()) {
            node.log(format!("failed to load config via platform: {why}"));
            return std::future::pending().await;
        }
        node.update(|state| (state.boot.stage, state.boot.api) = (Stage::Maintenance, Api::Maintenance));
        node.until(|_, state| state.boot.config.is_some()).await;
        tokio::time::sleep(REPLY_GRACE).await;
        node.update(|state| state.boot.api = Api::Closed);
    }
    let config = node.config().await;
    if node.read(|_, state| state.installed.is_none()) {
        let stage = if config.installs_unattended() { Stage::Booting } else { Stage::Installing };
        node.update(|state| state.boot.stage = stage);
        // From 1.13 the API is the same server in both modes, and comes back as soon as it has a certificate.
        // That needs a host name, and a generated one needs the STATE partition.
        if node.read(|_, state| state.minor() >= 13) && config.hostname().is_some() {
            node.spawn("API certificate", obtain_certificate);
        }
        node.phase(Phase::Installing).await;
        return node.update_world(|world| install(world, node.index, &config));
    }

    node.update(|state| state.boot.stage = Stage::Booting);
    node.spawn("API certificate", obtain_certificate);
    node.spawn("clock", synchronise_clock);
    node.phase(Phase::Booting).await;
    super::volumes::open_others(node).await;
    troubles::write_files(node, &config).await;
    node.update(|state| state.boot.cri = true);
    kubelet_service::start(node);
    let runs_pods = node.shared.pods().is_some();
    if runs_pods {
        node.spawn("containerd and kubelet", kubernetes::pods::run);
    } else {
        node.spawn("kubelet", kubernetes::kubelet::run);
    }
    node.spawn("kubelet certificate", kubernetes::kubelet::note_issuer);
    if config.is_control_plane() {
        troubles::open_ports(node);
        node.spawn("etcd", etcd::run);
        node.spawn("control plane", kubernetes::run_control_plane);
        node.spawn("manifests", kubernetes::manifests::create_missing);
        static_pods::start(node);
        lag::start(node);
        if node.shared.programs.is_some() && !runs_pods {
            node.spawn("system pods", kubernetes::system_pods::keep);
        }
    }
    node.until(|world, state| {
        let etcd_is_up = state.boot.etcd == Etcd::Running && world.healthy_in(state).is_some();
        let released = !config.is_control_plane() || state.boot.bootstrap_requested || etcd_is_up;
        released
            && state.boot.kubelet_service.is_healthy()
            && state.boot.listening
            && !troubles::guest_agent_waits(state)
    })
    .await;
    node.update(|state| {
        state.log("boot sequence: done");
        state.boot.stage = Stage::Running;
    });
    std::future::pending().await
}

/// A failed install keeps nothing, so the machine comes back in maintenance mode.
fn install(world: &mut World, index: usize, config: &Config) {
    let state = &mut world.nodes[index];
    let disk = config.install_disk(&state.machine.disks).cloned();
    let failure = match &disk {
        Ok(disk) if disk.cdrom || disk.readonly => Some(format!("{}: read-only file system", disk.dev_path)),
        Ok(_) => None,
        Err(error) => Some(error.clone()),
    };
    if let Some(failure) = failure {
        state.log(format!("install failed: {failure}"));
        state.saved = None;
    } else if let Ok(disk) = &disk {
        let (version, schematic) = config.installer();
        let version = version.unwrap_or_else(|| state.boot.version.clone());
        state.log(format!("installed {version} to {}", disk.dev_path));
        state.installed = Some(Installation { disk: disk.dev_path.clone(), version, schematic });
    }
    if let Some(disk) = disk.ok().filter(|disk| disk.boot_stick) {
        world.violation(index, format!("it was told to install to its boot medium, {}", disk.dev_path));
    }
}

/// A control plane signs its own certificate. A worker has no API until a control plane's trustd does.
///
/// A worker asks again when its own CAs or token change, and keeps the certificate that it has until it gets an answer.
/// Its API trusts the CAs in trustd's reply, and not those in its own config.
async fn obtain_certificate(node: Context) -> Result<()> {
    let inputs = |config: &Config| (config.talos_trust(), config.machine_token());
    loop {
        let config = node.config().await;
        let signer = if config.is_control_plane() {
            config.clone()
        } else {
            node.log("waiting for a certificate from trustd");
            node.find(trustd_for).await
        };
        let authority = Arc::new(Authority::load(&signer.talos_ca())?.trusting(signer.talos_trust()));
        node.update(|state| state.boot.api = Api::Secure(authority));

        let mut seen = config.clone();
        while inputs(&seen) == inputs(&config) {
            seen = node.find(|_, state| state.boot.config.clone().filter(|new| !Arc::ptr_eq(new, &seen))).await;
        }
        tokio::time::sleep(REPLY_GRACE).await;
    }
}

/// The config of a control plane whose trustd signs this worker's request.
fn trustd_for(world: &World, state: &NodeState) -> Option<Arc<Config>> {
    let own = state.boot.config.as_ref()?;
    let trustd = world.control_planes_known_to(state).filter(|other| other.boot.cri && other.boot.time_synced);
    let trustd = trustd.filter(|other| troubles::admits(other, &[troubles::TRUSTD_PORT]));
    let trustd = trustd.filter(|other| own.accepts_trustd_of(other.minor()));
    let mut configs = trustd.filter_map(|other| other.boot.config.as_ref());
    let accepts = |theirs: &&Arc<Config>| {
        theirs.machine_token() == own.machine_token() && own.talos_trust().contains(&theirs.talos_ca().certificate)
    };
    configs.find(accepts).cloned()
}

async fn synchronise_clock(node: Context) -> Result<()> {
    let disabled =
        |_: &World, state: &NodeState| state.boot.config.as_ref().is_some_and(|own| own.time_sync_disabled());
    tokio::select! {
        () = async { node.phase(Phase::TimeSync).await; troubles::reach_time_server(&node).await } => {}
        () = node.until(disabled) => {}
    }
    node.update(|state| state.boot.time_synced = true);
    Ok(())
}

fn set_network(node: &Context) {
    let (links, config) = node.read(|_, state| (state.machine.links.clone(), state.boot.config.clone()));
    match Network::plan(&links, config.as_deref()) {
        Ok(network) => node.update_world(|world| {
            let subnets = config.iter().flat_map(|it| [it.pod_subnets(), it.service_subnets()].concat());
            let subnets: Vec<ipnet::IpNet> = subnets.filter_map(|subnet| subnet.parse().ok()).collect();
            let boot = &mut world.nodes[node.index].boot;
            boot.ignored = network.reachable().filter(|own| subnets.iter().any(|it| it.contains(own))).collect();
            boot.network = network;
            boot.is_cut_off = config.as_deref().is_some_and(Config::drops_packets_to_its_cluster);
            world.judge_addresses(node.index);
        }),
        Err(error) => node.fail(error),
    }
}

/// Network settings take effect at once, even before an install.
async fn follow_network(node: Context) -> Result<()> {
    let mut applied = node.read(|_, state| state.boot.config.clone());
    loop {
        let is_new = |config: &Arc<Config>| applied.as_ref().is_none_or(|applied| !Arc::ptr_eq(applied, config));
        applied = Some(node.find(|_, state| state.boot.config.clone().filter(is_new)).await);
        // Longer than the API takes to close its connections, which must happen at the old address.
        tokio::time::sleep(REPLY_GRACE).await;
        node.until(|_, state| !matches!(state.boot.api, Api::Maintenance)).await;
        tokio::time::sleep(REPLY_GRACE).await;
        set_network(&node);
    }
}

async fn roll_back_tried_configs(node: Context) -> Result<()> {
    let deadline = |state: &NodeState| state.boot.rollback.as_ref().map(|(deadline, _)| *deadline);
    loop {
        let due = node.find(|_, state| deadline(state)).await;
        tokio::select! {
            biased;
            () = node.until(|_, state| deadline(state) != Some(due)) => {}
            () = tokio::time::sleep_until(due.into()) => node.update(|state| {
                if let Some((_, previous)) = state.boot.rollback.take() {
                    state.log("rolling back the configuration");
                    state.boot.config = Some(previous);
                }
            }),
        }
    }
}
