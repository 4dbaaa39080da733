//! Checks DataVolumes, standalone or in a VM: what CDI rejects, and what it accepts but cannot populate.

use ichor_talos_config::Minor;

use super::admission::Refusals;
use crate::files::field::{Field, GIB};
use crate::files::model::{Claim, Image, Model};
use crate::files::objects::Object;
use crate::files::report::{Found, Grade, Link};
use crate::files::rules::DISK_TOO_SMALL;

ichor_yaml::rules! {
    pub(super) static RULES;

    DATA_VOLUME_INVALID = Error "data-volume-invalid" "CDI refuses a DataVolume",
        "A DataVolume has one source, and one of `pvc` and `storage`. `pvc` needs a size and exactly one access mode. \
         `storage` may leave out the size of a clone, and the access mode where CDI knows the provisioner, which it \
         does not for local-path.",
        recovery: Permanent;

    STORAGE_CLASS = Warning "storage-class-missing" "A PersistentVolumeClaim has no storage class to provision it",
        "`storageClassName: \"\"` does not mean the default class, but no class at all. Such a claim stays Pending, \
         like one whose class does not exist, unless someone has created a matching volume by hand.",
        recovery: Permanent;

    IMPORT_WAITS = Warning "import-waits-for-consumer" "An image that is only cloned may never be imported",
        "On a class with `WaitForFirstConsumer`, CDI starts the import only when a pod uses the volume, and no pod \
         ever uses a golden image. The annotation `cdi.kubevirt.io/storage.bind.immediate.requested` starts the \
         import. It does not belong on the clones, which should be bound where their VMs are scheduled.",
        recovery: Permanent;

    CLONE_FORBIDDEN = Warning "clone-across-namespaces" "A disk is cloned from another namespace",
        "The VM's service account needs permission to create `datavolumes/source` in the source's namespace. Without \
         it, KubeVirt does not create the DataVolume and the VM stays stopped.",
        recovery: Permanent;
}

const BIND_NOW: &str = "cdi.kubevirt.io/storage.bind.immediate.requested";

pub(super) fn check(model: &Model, found: &mut Found) {
    let mut definitions = Vec::new();
    for machine in &model.machines {
        definitions.extend(machine.data_volume_templates().into_iter().map(|it| (it, Some(machine))));
    }
    let apart = model.objects.of("DataVolume").filter(|it| !it.owners().any(|(kind, _)| kind == "VirtualMachine"));
    definitions.extend(apart.map(|object| (object.root(), None)));
    let origins = definitions.iter().filter_map(|(it, _)| Claim::origin(it, model.objects));
    let golden: Vec<&Object> = origins.filter_map(|origin| model.objects.meant(&origin, "DataVolume")).collect();
    for (definition, machine) in &definitions {
        found.about("", &[]);
        machine.iter().for_each(|machine| machine.introduce(found));
        let is_done = ["status.ready", "status.phase"].map(|path| definition.object.text(path));
        if is_done.contains(&Some("true")) || is_done.contains(&Some("Succeeded")) {
            continue;
        }
        admission(definition, machine.map_or(Link::Disk, |machine| machine.admission()), found);
        class(model, definition, found);
        size(model, definition, found);
        across_namespaces(model, definition, machine.and_then(|machine| machine.namespace), found);
        if definition.path.is_empty() && golden.iter().any(|it| it.is(definition.object)) {
            golden_image(model, definition, found);
        } else if is_bound_at_once(definition) && machine.is_some() && waits(model, definition) == Some(true) {
            let annotation = definition.get("metadata.annotations").key(BIND_NOW);
            let finding =
                annotation.finding(&IMPORT_WAITS, "this binds the VM's disk to a host before the VM is scheduled");
            found.add(Link::Disk, finding.help("remove the annotation"));
        }
    }
}

fn admission(definition: &Field, link: Link, found: &mut Found) {
    let mut refuse = Refusals { rule: &DATA_VOLUME_INVALID, link, found };
    let spec = definition.get("spec");
    let storage = Claim::storage(definition);
    let sources = spec.get("source").keys().len() + usize::from(spec.has("sourceRef"));
    let is_populated = storage.has("dataSource") || storage.has("dataSourceRef");
    if sources != 1 && !(sources == 0 && is_populated) {
        let help = "give it one, such as `source: {http: {url: ...}}`, `source: {pvc: ...}` or `source: {blank: {}}`";
        refuse.add(&spec.get("source"), format!("a DataVolume must have one source, but this has {sources}"), help);
    }
    if spec.has("pvc") == spec.has("storage") {
        let help = "write `storage: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 20Gi}}}` alone";
        return refuse.add(&spec, "a DataVolume has either `pvc` or `storage`", help);
    }
    let is_clone = ["source.pvc", "source.snapshot", "sourceRef"].iter().any(|path| spec.has(path)) || is_populated;
    let size = storage.get("resources.requests.storage");
    if size.quantity().is_none() && (size.exists() || spec.has("pvc") || !is_clone) {
        refuse.add(&size, "its DataVolume has no size", "write `resources: {requests: {storage: 20Gi}}`");
    }
    if spec.has("pvc") && storage.items("accessModes").len() != 1 {
        refuse.add(
            &storage.get("accessModes"),
            "`pvc` takes exactly one access mode",
            "write `accessModes: [ReadWriteOnce]`",
        );
    }
}

/// The class that the claim gets, if that is here.
fn class_of<'a>(model: &Model<'a>, definition: &Field) -> Option<&'a Object> {
    let mut classes = model.objects.of("StorageClass");
    match Claim::storage(definition).get("storageClassName").node.and_then(|name| name.as_str()) {
        Some(name) => classes.find(|class| class.name == name),
        None => classes.find(|class| {
            class.get("metadata.annotations").keys().iter().any(|key| {
                let value = class.get("metadata.annotations").key(key).text();
                (key.ends_with("/is-default-class") || key.ends_with("/is-default-virt-class")) && value == Some("true")
            })
        }),
    }
}

fn class(model: &Model, definition: &Field, found: &mut Found) {
    let (objects, storage) = (model.objects, Claim::storage(definition));
    let (name, class) = (storage.get("storageClassName"), class_of(model, definition));
    let is_pending = |kind| {
        let made = objects.beside(definition.object, kind, definition.text_at("metadata.name")?)?;
        Some(made.text("status.phase")? == "Pending")
    };
    let is_pending = is_pending("PersistentVolumeClaim").or_else(|| is_pending("DataVolume"));
    let by_hand = storage.has("volumeName")
        || is_pending == Some(false)
        || objects.of("PersistentVolume").any(|volume| volume.text("spec.storageClassName") == name.text());
    let classes = objects.of("StorageClass").map(|class| class.name.as_str()).collect::<Vec<_>>().join(", ");
    let choice = if classes.is_empty() { String::new() } else { format!(" (the host has {classes})") };
    if name.exists() && name.text().is_none() && !by_hand {
        let finding = name
            .finding(&STORAGE_CLASS, "an empty `storageClassName` turns provisioning off, so the claim stays Pending");
        let finding = finding.help(format!("remove the line to get the default class, or name one{choice}"));
        found.add(Link::Disk, finding.error_if(is_pending == Some(true)));
    } else if class.is_none() && objects.is_listed("StorageClass") && !by_hand {
        let message = match name.text() {
            Some(name) => format!("the host has no storage class `{name}`"),
            None => "this names no storage class, and the host has no default one".to_owned(),
        };
        let finding = name.finding(&STORAGE_CLASS, message).help(format!("set `storageClassName`{choice}"));
        found.add(Link::Disk, finding.error_if(true));
    }
    let class_name = class.map(|class| class.name.as_str()).or(name.text());
    let has_profile = objects.of("StorageProfile").any(|profile| {
        Some(profile.name.as_str()) == class_name
            && ["spec", "status"].iter().any(|part| !profile.get(part).items("claimPropertySets").is_empty())
    });
    if definition.has("spec.storage") && !storage.has("accessModes") && is_local_path(model, definition) && !has_profile
    {
        let message = "CDI knows no access mode for local-path, so it creates no claim";
        let finding = storage.get("accessModes").finding(&DATA_VOLUME_INVALID, message);
        found.add(Link::Disk, finding.help("add `accessModes: [ReadWriteOnce]`"));
    }
}

fn is_local_path(model: &Model, definition: &Field) -> bool {
    match class_of(model, definition) {
        Some(class) => class.text("provisioner").is_some_and(|provisioner| provisioner.contains("local-path")),
        None => Claim::storage(definition).text_at("storageClassName") == Some("local-path"),
    }
}

/// Whether the claim is bound only once a pod uses it, if that can be determined.
fn waits(model: &Model, definition: &Field) -> Option<bool> {
    let stated =
        class_of(model, definition).map(|class| class.text("volumeBindingMode") == Some("WaitForFirstConsumer"));
    let is_waiting = matches!(definition.text_at("status.phase"), Some("WaitForFirstConsumer" | "PendingPopulation"));
    (is_waiting || (stated.is_none() && is_local_path(model, definition))).then_some(true).or(stated)
}

fn is_bound_at_once(definition: &Field) -> bool {
    definition.get("metadata.annotations").key(BIND_NOW).exists()
}

fn golden_image(model: &Model, definition: &Field, found: &mut Found) {
    let waits = waits(model, definition);
    if is_bound_at_once(definition) || waits == Some(false) || definition.has("spec.source.upload") {
        return;
    }
    let class = if waits.is_some() { "its storage class" } else { "if its storage class" };
    let message = format!("no pod uses {}, and {class} waits for one before the import", definition.object.title());
    let finding = definition.get("metadata.annotations").finding(&IMPORT_WAITS, message);
    let finding = finding.help(format!("add the annotation `{BIND_NOW}: \"true\"`"));
    found.add(Link::Disk, finding.error_if(true).info_if(waits.is_none()));
}

fn size(model: &Model, definition: &Field, found: &mut Found) {
    let size = Claim::storage(definition).get("resources.requests.storage");
    let Some(bytes) = size.quantity() else { return };
    let origin = Claim::origin(definition, model.objects).and_then(|origin| {
        model.objects.meant(&origin, "DataVolume").or_else(|| model.objects.meant(&origin, "PersistentVolumeClaim"))
    });
    if let Some(theirs) = origin.map(|origin| Claim::storage(&origin.root()).get("resources.requests.storage"))
        && theirs.quantity().is_some_and(|theirs| theirs > bytes)
    {
        let message = format!("a clone of {} cannot be smaller than its source's {}", size.shown(), theirs.shown());
        let finding = size.finding(&DISK_TOO_SMALL, message).at(&theirs, "the source");
        found.add(Link::Disk, finding.help(format!("write `storage: {}`, or more", theirs.shown())));
    }
    let image =
        definition.get("spec.source.http.url").present().map(|url| Image::named(url, definition.clone(), false));
    let Some(image) = image.filter(|image| image.is_certain && !image.is_iso) else { return };
    let needed = if image.minor().is_some_and(|minor| minor >= Minor::v1(12)) { 4.2 } else { 1.2 };
    if bytes < needed * GIB {
        let message = format!("this Talos image unpacks to about {needed} GiB, which does not fit in {}", size.shown());
        found.add(Link::Disk, size.finding(&DISK_TOO_SMALL, message).help("write `storage: 6Gi`, or more"));
    }
}

/// `own` is the namespace of the VM that has the disk.
fn across_namespaces(model: &Model, definition: &Field, own: Option<&str>, found: &mut Found) {
    let namespace = definition.get("spec.source.pvc.namespace");
    let Some((theirs, own)) = namespace.known().zip(own) else { return };
    let roles = model.objects.of("Role").chain(model.objects.of("ClusterRole"));
    let mut resources = roles.flat_map(|role| role.items("rules")).flat_map(|rule| rule.items("resources"));
    if theirs == own || resources.any(|it| it.text() == Some("datavolumes/source")) {
        return;
    }
    // If the source namespace is not in these files, its owner has probably already allowed cloning from it.
    let is_ours =
        !definition.object.is_stored() && model.objects.iter().any(|it| it.namespace.as_deref() == Some(theirs));
    let help = format!(
        "`kubectl -n {theirs} create role cloner --verb=create --resource=datavolumes.cdi.kubevirt.io/source && \
         kubectl -n {theirs} create rolebinding cloner --role=cloner --serviceaccount={own}:default`"
    );
    let message = format!("a VM in `{own}` may clone from `{theirs}` only if a role there allows it");
    found.add(Link::Disk, namespace.finding(&CLONE_FORBIDDEN, message).help(help).info_if(!is_ours));
}
