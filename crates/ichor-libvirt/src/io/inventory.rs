//! Reading the host's domains, networks, pools and volumes, in a few runs of virsh.

use super::virsh::Failure;
use super::{Libvirt, host, parse};
use crate::config::Names;
use crate::plan::{Domain, Hypervisor, Network, Pool, Power, Volume};

const MOST_ATTEMPTS: usize = 4;

pub(super) async fn observe(libvirt: &Libvirt) -> Result<Hypervisor, Failure> {
    let facts = libvirt.facts.get_or_try_init(|| host::facts(libvirt)).await?;
    for _ in 1..MOST_ATTEMPTS {
        match look(libvirt, facts.clone()).await {
            // Something was deleted between being listed and being read, perhaps without libvirt knowing.
            Err(Failure::Refused(_)) => {
                let _ = libvirt.virsh.run(&["pool-refresh", "--pool", libvirt.options.pool_name()]).await;
            }
            other => return other,
        }
    }
    look(libvirt, facts.clone()).await
}

async fn look(libvirt: &Libvirt, mut host: Hypervisor) -> Result<Hypervisor, Failure> {
    let lists = [
        "list --all",
        "list",
        "list --state-paused",
        "list --all --autostart",
        "net-list --all",
        "net-list",
        "net-list --all --autostart",
        "pool-list --all",
        "pool-list",
        "pool-list --all --autostart",
    ];
    let lists = libvirt.virsh.ask(&lists.map(|list| list.split(' ').chain(["--uuid"]).collect())).await?;
    let mut lists = lists.iter().map(|list| parse::uuids(list));
    let [
        domains,
        active,
        paused,
        auto_domains,
        networks,
        active_networks,
        auto_networks,
        pools,
        active_pools,
        auto_pools,
    ] = std::array::from_fn(|_| lists.next().unwrap_or_default());

    let kinds = [("dumpxml", &domains), ("net-dumpxml", &networks), ("pool-dumpxml", &pools)];
    let queries = kinds.into_iter().flat_map(|(dump, uuids)| uuids.iter().map(move |uuid| vec![dump, uuid]));
    let dumps = libvirt.virsh.ask(&queries.collect::<Vec<_>>()).await?;
    let mut dumps = dumps.iter();
    for (uuid, xml) in domains.iter().zip(&mut dumps) {
        let power = match active.contains(uuid) {
            true if paused.contains(uuid) => Power::Paused,
            true => Power::Running,
            false => Power::Off,
        };
        host.domains.push(Domain {
            power,
            autostarts: auto_domains.contains(uuid),
            ..parse::read(xml, parse::domain)?
        });
    }
    for (uuid, xml) in networks.iter().zip(&mut dumps) {
        host.networks.push(Network {
            is_active: active_networks.contains(uuid),
            autostarts: auto_networks.contains(uuid),
            ..parse::read(xml, parse::network)?
        });
    }
    for (uuid, xml) in pools.iter().zip(&mut dumps) {
        host.pools.push(Pool {
            is_active: active_pools.contains(uuid),
            autostarts: auto_pools.contains(uuid),
            ..parse::read(xml, parse::pool)?
        });
    }
    host.pools.retain(|pool| pool.uuid != super::logs::POOL);
    host.volumes = volumes(libvirt, &host.pools).await?;
    Ok(host)
}

/// The volumes of the spec's pool, and of any other pool in which this cluster has a volume.
async fn volumes(libvirt: &Libvirt, pools: &[Pool]) -> Result<Vec<Volume>, Failure> {
    let (virsh, marks) = (&libvirt.virsh, Names::new(&libvirt.cluster.name));
    let pools: Vec<&Pool> = pools.iter().filter(|pool| pool.is_active && pool.folder.is_some()).collect();
    let tables =
        virsh.ask(&pools.iter().map(|pool| vec!["vol-list", "--pool", &pool.uuid]).collect::<Vec<_>>()).await?;
    let mut listed: Vec<(&Pool, &str)> = Vec::new();
    for (pool, table) in pools.into_iter().zip(&tables) {
        let names = parse::volume_names(table);
        if pool.name == libvirt.options.pool_name() || names.iter().any(|name| marks.domain_of(name).is_some()) {
            listed.extend(names.into_iter().map(|name| (pool, name)));
        }
    }
    let queries = listed.iter().map(|(pool, name)| vec!["vol-dumpxml", "--pool", &pool.uuid, "--vol", name]);
    let (dumps, failure) = virsh.ask_each(&queries.collect::<Vec<_>>()).await?;
    let is_ours = |name: &str| marks.domain_of(name).is_some() || name.starts_with("ichor-");
    let mut volumes = Vec::new();
    for ((pool, name), xml) in listed.into_iter().zip(&dumps) {
        let volume = match parse::read(xml, parse::volume) {
            Ok(volume) => volume,
            Err(unreadable) if is_ours(name) => return Err(failure.unwrap_or(unreadable)),
            // The table mangles some names, and an unrelated file must not fail the inventory.
            Err(_) => Volume::default(),
        };
        volumes.push(Volume { pool: pool.name.clone(), name: name.to_owned(), ..volume });
    }
    Ok(volumes)
}
