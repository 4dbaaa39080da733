//! How a VM uses its disks.

use std::collections::HashMap;

use crate::files::field::Field;
use crate::files::model::{Binding, Claim, Machine, Model};
use crate::files::report::{Found, Grade, Link};

ichor_yaml::rules! {
    pub(super) static RULES;

    DISK_SHARED = Error "disk-shared" "Several VMs would use one disk",
        "Only the entries of `dataVolumeTemplates` are created separately for each machine of a template. All the \
         machines share any other volume. A second VM either cannot attach it or corrupts it, and a replacement boots \
         with its predecessor's identity.",
        recovery: Permanent;

    DISK_EPHEMERAL = Warning "disk-ephemeral" "A control plane's disk is lost when its VM stops",
        "What is written to a `containerDisk` or an `ephemeral` volume is lost when the VM stops, etcd's data included.",
        recovery: Permanent;

    IMAGE_DOWNLOADS = Info "image-downloaded-per-vm" "Each VM downloads the image",
        "Every new machine then depends on the image's server, and waits for the download. One imported DataVolume can \
         be cloned instead.";

    NOT_MIGRATABLE = Warning "vm-not-migratable" "A VM is set to live-migrate on eviction, but cannot be migrated",
        "KubeVirt migrates only a VM whose disks are ReadWriteMany and which is not bridged to the pod network. With \
         `evictionStrategy: LiveMigrate`, any other VM blocks the drain of its host.",
        recovery: Permanent;
}

pub(super) fn check(model: &Model, machine: &Machine, found: &mut Found) {
    migration(model, machine, found);
    let Some(image) = machine.image.as_ref().filter(|image| machine.is_talos && !image.is_iso) else { return };
    let source = ["containerDisk", "ephemeral"].into_iter().find_map(|key| image.volume.get(key).present());
    // Cluster API replaces a machine instead of restarting it, which is safe as long as other members have etcd's data.
    if let Some(source) = source.filter(|_| !(machine.is_worker() || machine.by_provider && machine.count > 1)) {
        let message = format!("{} loses its disk, and etcd with it, whenever it stops", machine.object.title());
        found.add(
            Link::Kubernetes,
            source.finding(&DISK_EPHEMERAL, message).help("boot from an entry of `dataVolumeTemplates`"),
        );
    }
    if machine.is_template && image.at.object.is(machine.object) && image.at.path.ends_with("http.url") {
        let message = format!("each VM of {} downloads the image again", machine.object.title());
        let finding =
            machine.vm.as_ref().unwrap_or(&image.at).get("dataVolumeTemplates").finding(&IMAGE_DOWNLOADS, message);
        found.add(
            Link::Disk,
            finding.help("import it into one DataVolume, and clone that with `source: {pvc: {name: ...}}`"),
        );
    }
}

fn migration(model: &Model, machine: &Machine, found: &mut Found) {
    let strategy = machine.spec.get("evictionStrategy");
    if strategy.text() != Some("LiveMigrate") {
        return;
    }
    let annotations = machine.template.get("metadata.annotations");
    let is_allowed =
        annotations.pairs().iter().any(|(key, _)| *key == "kubevirt.io/allow-pod-bridge-network-live-migration");
    let is_local = |volume: &Field| {
        let definition = Claim::of(volume, machine.vm.as_ref(), model.objects).and_then(|claim| claim.definition);
        let modes = definition.map(|it| Claim::storage(&it).items("accessModes")).unwrap_or_default();
        !modes.is_empty() && modes.iter().all(|mode| mode.known().is_some_and(|mode| mode != "ReadWriteMany"))
    };
    let reason = match machine.binding {
        Binding::PodBridge if !is_allowed => "it is bridged to the pod network",
        _ if machine.spec.items("volumes").iter().any(is_local) => "one of its disks is not ReadWriteMany",
        _ => return,
    };
    let finding = strategy.finding(&NOT_MIGRATABLE, format!("{} cannot be migrated: {reason}", machine.object.title()));
    let instead = if machine.by_provider { "External" } else { "LiveMigrateIfPossible" };
    found.add(Link::Instance, finding.help(format!("write `evictionStrategy: {instead}`")));
}

pub(super) fn shared_disks(model: &Model, found: &mut Found) {
    let mut users: HashMap<_, (&Machine, Field)> = HashMap::new();
    for machine in &model.machines {
        machine.introduce(found);
        let disks = machine.spec.items("domain.devices.disks");
        for volume in machine.spec.items("volumes").into_iter().filter(|volume| !volume.has("ephemeral")) {
            let Some(claim) = Claim::of(&volume, machine.vm.as_ref(), model.objects) else { continue };
            let disk = disks.iter().find(|disk| disk.text_at("name") == volume.text_at("name"));
            let may_share = disk.is_some_and(|disk| {
                let flags = ["shareable", "disk.readonly"];
                disk.has("cdrom") || disk.has("lun") || flags.iter().any(|flag| disk.get(flag).bool() == Some(true))
            });
            let is_own = claim.template.is_some() && (machine.is_template || machine.by_provider);
            let Some(name) = claim.name.known().filter(|_| !is_own && !may_share) else { continue };
            if disk.is_none() && !machine.spec.items("domain.devices.filesystems").is_empty() {
                continue;
            }
            let source = ["dataVolume", "persistentVolumeClaim"].into_iter().find_map(|key| volume.get(key).present());
            let source = source.unwrap_or(volume);
            let earlier = users.get(&(machine.namespace, name)).filter(|(other, _)| other.name != machine.name);
            let finding = match earlier {
                _ if machine.is_template => {
                    let message = format!("every VM of {} would use the same disk `{name}`", machine.object.title());
                    let help = "make it an entry of `dataVolumeTemplates`, which gives each VM its own";
                    let is_crowded = machine.count > 1 || (earlier.is_some() && machine.count > 0);
                    Some(source.finding(&DISK_SHARED, message).error_if(is_crowded).help(help))
                }
                Some((other, theirs)) => {
                    let message = format!("{} and {} both use the disk `{name}`", other.name, machine.name);
                    let finding = source.finding(&DISK_SHARED, message).at(theirs, "the other");
                    let finding = finding.help(format!("give each VM its own disk, such as `{}-system`", machine.name));
                    // Unrelated examples in one folder reuse names.
                    let is_meant = machine.is_talos
                        && model.objects.variant(other.object) == model.objects.variant(machine.object);
                    (is_meant || other.object.distance(machine.object) == 0)
                        .then(|| finding.error_if(other.object.distance(machine.object) < 2))
                }
                None => None,
            };
            finding.into_iter().for_each(|finding| found.add(Link::Disk, finding));
            users.entry((machine.namespace, name)).or_insert((machine, source));
        }
    }
}
