//! The host's capabilities. What libvirt does not report is read by commands on the host, or else stays unknown.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;

use ichor_talos_config::{Arch, ByteSize};
use ipnet::IpNet;
use tokio::process::Command;

use super::virsh::Failure;
use super::{Libvirt, parse};
use crate::config::{Accelerator, Domain};
use crate::plan::{Hypervisor, Route};

const TIMEOUT: Duration = Duration::from_secs(20);

pub(super) async fn facts(libvirt: &Libvirt) -> Result<Hypervisor, Failure> {
    let arches: BTreeSet<Arch> = libvirt.cluster.nodes.iter().map(|node| node.image.arch).collect();
    let ways = [(Accelerator::Emulation, "qemu"), (Accelerator::Kvm, "kvm")];
    let tried: Vec<_> = arches.into_iter().flat_map(|arch| ways.map(|way| (arch, way))).collect();
    let capabilities = tried.iter().map(|(arch, (_, kind))| {
        let (arch, machine) = Domain::machine(*arch);
        vec!["domcapabilities", "--virttype", kind, "--arch", arch, "--machine", machine]
    });
    // Until a pool is refreshed, its free space is what it was when it started.
    let general =
        [vec!["nodememstats"], vec!["capabilities"], vec!["pool-refresh", "--pool", libvirt.options.pool_name()]];
    let (answers, _) = libvirt.virsh.ask_each(&general.into_iter().chain(capabilities).collect::<Vec<_>>()).await?;

    let ask = |line| ask_host(libvirt, line);
    let (v4, v6, links, space, device) = tokio::join!(
        ask("cat /proc/net/route"),
        ask("cat /proc/net/ipv6_route"),
        ask("cat /proc/net/dev"),
        ask("df -Pk /var/lib/libvirt/images"),
        ask("stat -c %a:%u:%g /dev/kvm")
    );
    let qemu = answers.get(1).and_then(|capabilities| parse::qemu_user(capabilities));
    let is_kvm_inaccessible = device.zip(qemu).is_some_and(|(device, qemu)| is_inaccessible(&device, &qemu));

    let memory = |name: &str| {
        let line = answers.first()?.lines().find(|line| line.starts_with(name))?;
        line.split_whitespace().find_map(|word| word.parse::<u64>().ok())?.checked_mul(1024)
    };
    let reclaimable = ["buffers", "cached"].into_iter().filter_map(memory).fold(0, u64::saturating_add);

    let mut accelerators = BTreeMap::new();
    let mut has_uefi = BTreeSet::new();
    let mut has_tpm = BTreeSet::new();
    for ((arch, (accelerator, _)), xml) in tried.into_iter().zip(answers.iter().skip(3)) {
        if xml.is_empty() {
            continue;
        }
        if accelerator == Accelerator::Emulation || !is_kvm_inaccessible {
            accelerators.insert(arch, accelerator);
        }
        if parse::has_uefi(xml) {
            has_uefi.insert(arch);
        }
        if parse::has_tpm_emulator(xml) {
            has_tpm.insert(arch);
        }
    }

    let routes_v4 = v4.iter().flat_map(|table| table.lines()).filter_map(route_v4);
    let routes_v6 = v6.iter().flat_map(|table| table.lines()).filter_map(route_v6);
    let link = |line: &str| Some(line.split_once(':')?.0.trim().to_owned());
    let kibibytes = space.and_then(|table| table.lines().nth(1)?.split_whitespace().nth(3)?.parse::<u64>().ok());
    Ok(Hypervisor {
        accelerators,
        has_uefi,
        has_tpm,
        total_memory: memory("total").map(ByteSize),
        available_memory: memory("free").map(|free| ByteSize(free.saturating_add(reclaimable))),
        free_space: kibibytes.map(|free| ByteSize(free.saturating_mul(1024))),
        routes: routes_v4.chain(routes_v6).collect(),
        links: links.map(|table| table.lines().filter_map(link).collect()),
        ..Hypervisor::default()
    })
}

async fn ask_host(libvirt: &Libvirt, line: &'static str) -> Option<String> {
    let ask = async {
        let mut command = match &libvirt.tunnel {
            Some(tunnel) => tunnel.shell(line).await.ok()?,
            None if libvirt.options.uri.is_remote() => return None,
            None => {
                let mut words = line.split(' ');
                let mut command = Command::new(words.next()?);
                command.args(words);
                command
            }
        };
        ichor_engine::program::output(&mut command, &[], TIMEOUT).await.ok()
    };
    let output = tokio::time::timeout(TIMEOUT, ask).await.ok()??;
    String::from_utf8(output.stdout).ok().filter(|_| output.status.success())
}

/// Whether QEMU's user, such as `+64055:+104`, cannot open a device that is `mode:owner:group`.
///
/// libvirt probes KVM as root, so it offers KVM even where no machine could use it, as in many containers.
fn is_inaccessible(device: &str, qemu: &str) -> bool {
    let qemu = qemu.replace('+', "");
    let (Some((user, own_group)), [mode, owner, group]) =
        (qemu.split_once(':'), &device.trim().split(':').collect::<Vec<_>>()[..])
    else {
        return false;
    };
    let Ok(mode) = u32::from_str_radix(mode, 8) else { return false };
    // QEMU's user may be in any other group, such as kvm.
    let is_in_group = *group != "0" || own_group == "0";
    !(user == "0" || user == *owner || mode & 0o006 == 0o006 || (mode & 0o060 == 0o060 && is_in_group))
}

fn route(to: IpNet, link: &str) -> Route {
    Route { to, link: link.to_owned() }
}

/// The table is in the host's byte order. Both architectures that Talos supports are little-endian.
fn route_v4(line: &str) -> Option<Route> {
    let [link, to, _, _, _, _, _, mask, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let address = |hex| u32::from_str_radix(hex, 16).ok().map(|bits| Ipv4Addr::from_bits(bits.swap_bytes()).into());
    Some(route(IpNet::with_netmask(address(to)?, address(mask)?).ok()?, link))
}

fn route_v6(line: &str) -> Option<Route> {
    let [to, prefix, .., link] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let to = Ipv6Addr::from_bits(u128::from_str_radix(to, 16).ok()?);
    Some(route(IpNet::new(to.into(), u8::from_str_radix(prefix, 16).ok()?).ok()?, link))
}

#[cfg(test)]
mod tests {
    #[test]
    fn kvm_counts_only_where_qemu_can_open_it() {
        for (device, qemu, is_inaccessible) in [
            ("600:0:0\n", "+64055:+64055", true),
            ("660:0:0", "+64055:+64055", true),
            ("660:0:104", "+64055:+64055", false),
            ("666:0:0", "+107:+107", false),
            ("600:0:0", "+0:+0", false),
            ("unheard of", "+107:+107", false),
        ] {
            assert_eq!(super::is_inaccessible(device, qemu), is_inaccessible, "{device} for {qemu}");
        }
    }
}
