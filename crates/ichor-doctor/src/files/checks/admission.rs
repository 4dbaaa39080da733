//! What KubeVirt's webhook refuses in a VM's settings and volumes, Talos or not.

use ichor_yaml::{Rule, closest};

use super::{is_dns_label, repeats};
use crate::files::field::Field;
use crate::files::model::{Machine, UserData};
use crate::files::read::Embedded;
use crate::files::report::{Found, Link};

ichor_yaml::rules! {
    pub(super) static RULES;

    VM_INVALID = Error "vm-invalid" "KubeVirt refuses a VM's settings",
        "KubeVirt's admission webhook requires one of `running` and `runStrategy`, an amount of memory, requests \
         within limits, one boot loader, and SMM for Secure Boot. The schema checks none of these. A VM in a machine \
         template reaches the webhook only when it is created, and then fails with `VMCreateFailed`.",
        recovery: Permanent;

    VOLUME_INVALID = Error "vm-volume-invalid" "KubeVirt refuses a VM's disks or volumes",
        "Each disk needs a volume with the same name, each volume exactly one source, and each entry of \
         `dataVolumeTemplates` a volume that uses it. Names and boot orders must be unique. There is no IDE bus, and \
         no CD-ROM on virtio.",
        recovery: Permanent;

    CLOUD_INIT_INVALID = Error "cloud-init-invalid" "KubeVirt refuses a cloud-init volume",
        "The volume needs user data or network data, each from one source, and an empty string does not count. Inline \
         data is limited to 2,048 bytes, which is smaller than any generated Talos config, so the config has to be in \
         a Secret.",
        recovery: Permanent;
}

const SOURCES: &str = "dataVolume persistentVolumeClaim containerDisk cloudInitNoCloud cloudInitConfigDrive ephemeral \
                       emptyDisk hostDisk configMap secret downwardAPI serviceAccount sysprep downwardMetrics \
                       memoryDump containerPath";
const INLINE_BYTES: usize = 2048;

/// Reports findings under one rule and one check.
pub(super) struct Refusals<'f> {
    pub(super) rule: &'static Rule,
    pub(super) link: Link,
    pub(super) found: &'f mut Found,
}

impl Refusals<'_> {
    pub(super) fn add(&mut self, field: &Field, message: impl AsRef<str>, help: impl Into<Box<str>>) {
        let message = format!("{} is refused: {}", field.object.title(), message.as_ref());
        self.found.add(self.link, field.finding(self.rule, message).help(help));
    }

    pub(super) fn one_of(&mut self, field: &Field, words: &str) {
        if field.text().is_some_and(|text| !words.split(' ').any(|word| word == text)) {
            let key = field.path.rsplit('.').next().unwrap_or_default();
            let help = format!("write one of {}", words.replace(' ', ", "));
            self.add(field, format!("`{}` is not a known `{key}`", field.shown()), help);
        }
    }

    pub(super) fn distinct(&mut self, items: &[Field], key: &str, what: &str) {
        for again in repeats(items.iter().map(|item| item.get(key))) {
            self.add(&again, format!("two {what} have the `{key}` {}", again.shown()), "give each a different value");
        }
    }
}

pub(super) fn check(machine: &Machine, found: &mut Found) {
    let mut refuse = Refusals { rule: &VM_INVALID, link: machine.admission(), found };
    if !machine.spec.exists() {
        return refuse.add(&machine.spec, "it has no VM template", "add `template.spec`, with `domain` and `volumes`");
    }
    settings(machine, &mut refuse);
    resources(machine, &mut refuse);
    refuse.rule = &VOLUME_INVALID;
    volumes(machine, &mut refuse);
    disks(machine, &mut refuse);
    refuse.rule = &CLOUD_INIT_INVALID;
    UserData::sources(&machine.spec).iter().for_each(|(source, _)| cloud_init(machine, source, &mut refuse));
}

fn settings(machine: &Machine, refuse: &mut Refusals) {
    if let Some(vm) = &machine.vm {
        let strategy = vm.get("runStrategy");
        match (vm.has("running"), strategy.exists()) {
            (true, true) => {
                refuse.add(&vm.get("running"), "it has both `running` and `runStrategy`", "remove `running`")
            }
            (false, false) => refuse.add(&strategy, "it has no `runStrategy`", "add `runStrategy: Always`"),
            _ => refuse.one_of(&strategy, "Always RerunOnFailure Once Manual Halted WaitAsReceiver"),
        }
    }
    let spec = &machine.spec;
    refuse.one_of(&spec.get("evictionStrategy"), "None LiveMigrate LiveMigrateIfPossible External");
    let hostname = spec.get("hostname");
    if hostname.text().is_some_and(|name| !is_dns_label(name)) {
        refuse.add(&hostname, "its `hostname` is not one DNS label", "use lower-case letters, digits and `-`");
    }
    let loader = spec.get("domain.firmware.bootloader");
    if loader.has("bios") && loader.has("efi") {
        refuse.add(&loader, "it boots with both BIOS and EFI", "remove `bios` or `efi`");
    }
    let has_smm = spec.has("domain.features.smm") && spec.get("domain.features.smm.enabled").bool() != Some(false);
    if machine.has_secure_boot() && !has_smm && !machine.inherits("preference") {
        let message = "EFI turns Secure Boot on, which needs SMM";
        refuse.add(&loader.get("efi"), message, "write `efi: {secureBoot: false}`");
    }
}

fn resources(machine: &Machine, refuse: &mut Refusals) {
    let domain = machine.spec.get("domain");
    if machine.memory().is_none() && !machine.inherits("instancetype") && !domain.has("memory.hugepages") {
        refuse.add(&domain.get("memory"), "it has no memory", "add `memory: {guest: 4Gi}` under `domain`");
    }
    for resource in ["memory", "cpu"] {
        let [request, limit] = ["resources.requests", "resources.limits"].map(|path| domain.get(path).get(resource));
        if request.known().is_some() && request.quantity().is_none() {
            refuse.add(&request, format!("`{}` is not a quantity", request.shown()), "write it like `4Gi` or `2`");
        } else if request.quantity().zip(limit.quantity()).is_some_and(|(request, limit)| request > limit) {
            let message =
                format!("it requests {} of {resource}, above its limit of {}", request.shown(), limit.shown());
            refuse.add(&request, message, "raise the limit, or remove it");
        }
    }
    let sized = ["cpu.cores", "cpu.sockets", "cpu.threads", "memory.guest", "resources.requests.memory"];
    for own in
        sized.into_iter().filter_map(|path| domain.get(path).present()).filter(|_| machine.inherits("instancetype"))
    {
        refuse.add(&own, "its instance type already sets its size", "remove this, or remove `instancetype`");
    }
}

fn volumes(machine: &Machine, refuse: &mut Refusals) {
    let volumes = machine.spec.items("volumes");
    refuse.distinct(&volumes, "name", "volumes");
    for volume in &volumes {
        let name = volume.get("name");
        let keys: Vec<&str> = volume.keys().into_iter().filter(|key| *key != "name").collect();
        let is_known = |key: &str| SOURCES.split_whitespace().any(|source| source == key);
        match keys[..] {
            [] => refuse.add(volume, format!("the volume `{}` has no source", name.shown()), "add one, or remove it"),
            // A key that resembles no known source may be new in KubeVirt, so only a likely typo is reported.
            [key] => closest(key, SOURCES.split_whitespace()).filter(|_| !is_known(key)).into_iter().for_each(|near| {
                refuse.add(&volume.key(key), format!("`{key}` is not a volume source"), format!("write `{near}`"));
            }),
            _ => {
                let message = format!("the volume `{}` has `{}`", name.shown(), keys.join("` and `"));
                refuse.add(volume, message, "keep one source, and indent its settings under it");
            }
        }
        if machine.by_provider && name.text() == Some("cloudinitvolume") {
            refuse.add(&name, "the provider adds a volume called `cloudinitvolume` too", "remove this one");
        }
    }
    let claims = ["dataVolume.name", "persistentVolumeClaim.claimName"];
    let used: Vec<&str> = volumes.iter().flat_map(|volume| claims.map(|path| volume.text_at(path))).flatten().collect();
    for template in machine.data_volume_templates() {
        let (name, namespace) = (template.get("metadata.name"), template.get("metadata.namespace"));
        match name.text() {
            None => {
                refuse.add(&name, "an entry of `dataVolumeTemplates` has no name", "add `metadata: {name: system}`")
            }
            Some(text) if !used.contains(&text) => {
                let help = format!("give a volume `dataVolume: {{name: {}}}`", name.shown());
                refuse.add(&name, format!("no volume uses its DataVolume `{}`", name.shown()), help);
            }
            Some(_) => {}
        }
        if !machine.by_provider && namespace.known().zip(machine.namespace).is_some_and(|(named, own)| named != own) {
            refuse.add(&namespace, "its DataVolume is in another namespace", "remove `namespace`");
        }
    }
}

fn disks(machine: &Machine, refuse: &mut Refusals) {
    let disks = machine.spec.items("domain.devices.disks");
    refuse.distinct(&disks, "name", "disks");
    let bootable = [disks.clone(), machine.spec.items("domain.devices.interfaces")].concat();
    refuse.distinct(&bootable, "bootOrder", "devices");
    for order in bootable.iter().map(|it| it.get("bootOrder")).filter(|it| it.int().is_some_and(|order| order < 1)) {
        refuse.add(&order, "a boot order starts at 1", "write `bootOrder: 1`");
    }
    for disk in &disks {
        let name = disk.get("name");
        if machine.by_provider && name.text() == Some("cloudinitvolume") {
            refuse.add(&name, "the provider adds a disk called `cloudinitvolume` too", "remove this one");
        } else if machine.volume(name.text()).is_none() && !disk.has("cdrom") {
            // An empty drive is allowed from KubeVirt v1.6.
            let message = format!("the disk `{}` has no volume of that name", name.shown());
            refuse.add(&name, message, "give the disk and its volume the same name");
        }
        refuse.one_of(&disk.get("disk.bus"), "virtio sata scsi usb");
        refuse.one_of(&disk.get("cdrom.bus"), "sata scsi usb");
    }
}

fn cloud_init(machine: &Machine, source: &Field, refuse: &mut Refusals) {
    let user = ["secretRef", "userData", "userDataBase64"].map(|key| source.get(key));
    let network = ["networkDataSecretRef", "networkData", "networkDataBase64"].map(|key| source.get(key));
    let is_given = |field: &&Field| field.text().is_some() || field.has("name");
    let in_secret = "put the config in a Secret under the key `userdata`, and write `secretRef: {name: <the Secret>}`";
    let in_secret =
        if machine.by_provider { "remove this volume and its disk: the provider adds its own" } else { in_secret };
    if source.has("userDataSecretRef") {
        refuse.add(&source.get("userDataSecretRef"), "there is no field `userDataSecretRef`", "write `secretRef`");
    } else if !user.iter().chain(&network).any(|field| is_given(&field)) {
        let empty = user.iter().chain(&network).find(|field| field.exists()).unwrap_or(source);
        refuse.add(empty, "its cloud-init volume is empty", in_secret);
    }
    for [secret, plain, encoded] in [&user, &network] {
        if let Some(second) = [secret, plain, encoded].into_iter().filter(is_given).nth(1) {
            refuse.add(second, "its cloud-init volume has two sources for the same data", "keep one");
        }
        let decoded = encoded.node.and_then(Embedded::base64);
        if encoded.text().is_some() && decoded.is_none() {
            refuse.add(encoded, "its cloud-init data is not base64", "encode it with `base64 -w0`");
        }
        let lengths = [(plain, plain.text().map(str::len)), (encoded, decoded.map(|it| it.text.len()))];
        for (field, length) in lengths.into_iter().filter_map(|(field, length)| Some((field, length?))) {
            if length > INLINE_BYTES {
                let title = field.object.title();
                let message =
                    format!("{title} is refused: its inline data has {length} bytes, and the limit is {INLINE_BYTES}");
                refuse.found.add(refuse.link, field.finding_at_start(refuse.rule, message).help(in_secret));
            }
        }
    }
}
