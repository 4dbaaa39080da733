//! What KubeVirt's and CDI's webhooks refuse, and their schemas do not.

use base64::Engine;
use serde_json::{Value, json};

use super::api::{bytes, claim_of, items, name, namespace, text};

pub(super) const VM_FINALIZER: &str = "kubevirt.io/virtualMachineControllerFinalize";
pub(super) const VMI_FINALIZER: &str = "kubevirt.io/foregroundDeleteVirtualMachine";
const LONGEST_INLINE: usize = 2048;

pub(super) type Verdict = Result<(), String>;

pub(super) fn require(holds: bool, otherwise: impl Into<String>) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

fn is_one_of(value: &Value, allowed: &[&str]) -> bool {
    value.is_null() || allowed.contains(&text(value))
}

/// How many of these keys have a value that is not empty.
fn count(object: &Value, keys: &[&str]) -> usize {
    keys.iter().filter(|key| !object[key].is_null() && object[key] != "").count()
}

fn are_distinct<'a>(values: impl Iterator<Item = &'a Value>) -> bool {
    let values: Vec<&Value> = values.filter(|value| !value.is_null()).collect();
    values.iter().enumerate().all(|(index, value)| !values[..index].contains(value))
}

fn add_finalizer(old: &Value, new: &mut Value, finalizer: &str) {
    if old.is_null() {
        new["metadata"]["finalizers"] =
            items(&new["metadata"]["finalizers"]).iter().cloned().chain([json!(finalizer)]).collect();
    }
}

pub(super) fn machine(old: &Value, new: &mut Value) -> Verdict {
    add_finalizer(old, new, VM_FINALIZER);
    let spec = &new["spec"];
    require(count(spec, &["running", "runStrategy"]) == 1, "exactly one of running and runStrategy must be set")?;
    let strategies = ["Always", "RerunOnFailure", "Once", "Manual", "Halted", "WaitAsReceiver"];
    require(is_one_of(&spec["runStrategy"], &strategies), format!("invalid RunStrategy ({})", spec["runStrategy"]))?;
    for disk in items(&spec["dataVolumeTemplates"]) {
        let is_used = items(&spec["template"]["spec"]["volumes"]).iter().any(|it| claim_of(it) == Some(name(disk)));
        require(!name(disk).is_empty(), "a DataVolumeTemplate must have a name")?;
        require(is_used, format!("DataVolumeTemplate {} must be referenced in the template's volumes", name(disk)))?;
        require(
            ["", namespace(new)].contains(&namespace(disk)),
            "an embedded DataVolume must be in the VM's namespace",
        )?;
        volume_spec(&disk["spec"])?;
    }
    instance_spec(&spec["template"]["spec"])
}

pub(super) fn instance(old: &Value, new: &mut Value) -> Verdict {
    add_finalizer(old, new, VMI_FINALIZER);
    require(memory(&new["spec"]) > 0, "no memory requested, at least one of guest memory and a request must be set")?;
    instance_spec(&new["spec"])
}

pub(super) fn memory(spec: &Value) -> u64 {
    let domain = &spec["domain"];
    let stated = [
        &domain["memory"]["guest"],
        &domain["resources"]["requests"]["memory"],
        &domain["resources"]["limits"]["memory"],
    ];
    stated.into_iter().map(bytes).find(|size| *size > 0).unwrap_or_default()
}

fn instance_spec(spec: &Value) -> Verdict {
    let domain = &spec["domain"];
    let (disks, volumes) = (items(&domain["devices"]["disks"]), items(&spec["volumes"]));
    for disk in disks {
        require(
            volumes.iter().any(|it| it["name"] == disk["name"]),
            format!("disk {} has no volume of its name", disk["name"]),
        )?;
        require(disk["bootOrder"] != 0, "a boot order must be above 0")?;
        require(disk["disk"]["bus"] != "ide" && disk["cdrom"]["bus"] != "ide", "the IDE bus is not supported")?;
        require(disk["cdrom"]["bus"] != "virtio", "the bus virtio is not supported for CD-ROM devices")?;
    }
    require(are_distinct(disks.iter().map(|it| &it["name"])), "disks must have different names")?;
    require(are_distinct(disks.iter().map(|it| &it["bootOrder"])), "disks must have different boot orders")?;
    require(are_distinct(volumes.iter().map(|it| &it["name"])), "volumes must have different names")?;
    for volume in volumes {
        let sources = volume.as_object().map_or(0, |keys| keys.keys().filter(|key| *key != "name").count());
        require(sources == 1, format!("volume {} must have exactly one source type set", volume["name"]))?;
        let given = ["cloudInitNoCloud", "cloudInitConfigDrive"].into_iter().filter_map(|kind| volume.get(kind));
        given.into_iter().try_for_each(cloud_init)?;
    }
    let (loader, limit) = (&domain["firmware"]["bootloader"], bytes(&domain["resources"]["limits"]["memory"]));
    let is_secure = loader["efi"].is_object() && loader["efi"]["secureBoot"] != false;
    let has_smm = domain["features"]["smm"].is_object() && domain["features"]["smm"]["enabled"] != false;
    require(count(loader, &["bios", "efi"]) < 2, "the bootloader has both EFI and BIOS configured")?;
    require(!is_secure || has_smm, "SecureBoot requires SMM, which is currently disabled")?;
    require(
        limit == 0 || bytes(&domain["resources"]["requests"]["memory"]) <= limit,
        "the memory request is above its limit",
    )?;
    let hostname = text(&spec["hostname"]);
    let is_label = hostname.len() < 64 && hostname.bytes().all(|it| matches!(it, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    require(is_label, "the hostname does not conform to the kubernetes DNS_LABEL rules")?;
    let strategies = ["None", "LiveMigrate", "LiveMigrateIfPossible", "External"];
    require(is_one_of(&spec["evictionStrategy"], &strategies), "evictionStrategy is set with an unrecognized option")?;
    networks(items(&domain["devices"]["interfaces"]), items(&spec["networks"]))
}

fn cloud_init(source: &Value) -> Verdict {
    let user = count(source, &["userData", "userDataBase64", "secretRef"]);
    let network = count(source, &["networkData", "networkDataBase64", "networkDataSecretRef"]);
    require(
        user + network > 0,
        "a cloud-init volume must have at least one userdatasource or one networkdatasource set",
    )?;
    require(user < 2 && network < 2, "a cloud-init volume must have only one source of each kind set")?;
    for key in ["userData", "networkData"] {
        let decoded = base64::engine::general_purpose::STANDARD.decode(text(&source[format!("{key}Base64")]));
        let length =
            decoded.map_err(|_| format!("{key}Base64 is not a valid base64 value"))?.len() + text(&source[key]).len();
        require(length <= LONGEST_INLINE, format!("{key} exceeds {LONGEST_INLINE} byte limit; use a Secret"))?;
    }
    Ok(())
}

fn networks(interfaces: &[Value], networks: &[Value]) -> Verdict {
    let is_paired = |one: &Value, others: &[Value]| others.iter().any(|other| other["name"] == one["name"]);
    require(networks.iter().all(|it| is_paired(it, interfaces)), "every network must be mapped to an interface")?;
    require(networks.iter().all(|it| count(it, &["pod", "multus"]) == 1), "a network must have exactly one type")?;
    let primary = networks.iter().filter(|it| it["pod"].is_object() || it["multus"]["default"] == true);
    require(primary.count() < 2, "only one network can be the pod's or the default")?;
    for interface in interfaces {
        let network = networks.iter().find(|network| network["name"] == interface["name"]);
        let network = network.ok_or(format!("interface {} has no network of its name", interface["name"]))?;
        let bindings = count(interface, &["bridge", "masquerade", "sriov", "binding"]);
        require(bindings < 2, format!("interface {} has more than one binding", interface["name"]))?;
        require(
            interface["masquerade"].is_null() || network["pod"].is_object(),
            "masquerade is only for the pod network",
        )?;
        let mac = text(&interface["macAddress"]);
        let is_mac =
            mac.split([':', '-']).filter(|it| it.len() == 2 && u8::from_str_radix(it, 16).is_ok()).count() == 6;
        require(mac.is_empty() || is_mac, format!("the MAC address {mac} is malformed"))?;
        let models = ["e1000", "e1000e", "igb", "ne2k_pci", "pcnet", "rtl8139", "virtio"];
        require(is_one_of(&interface["model"], &models), "the interface's model is not supported")?;
        let is_port = |it: &Value| it["port"].as_u64().is_some_and(|port| (1..65536).contains(&port));
        require(items(&interface["ports"]).iter().all(is_port), "a port must be in the range 1 to 65535")?;
    }
    Ok(())
}

pub(super) fn data_volume(old: &Value, new: &mut Value) -> Verdict {
    require(old.is_null() || old["spec"] == new["spec"], "Cannot update DataVolume Spec")?;
    volume_spec(&new["spec"])
}

fn volume_spec(spec: &Value) -> Verdict {
    require(count(spec, &["pvc", "storage"]) == 1, "a DataVolume must have exactly one of pvc and storage")?;
    let sources = spec["source"].as_object().map_or(0, |sources| sources.len()) + count(spec, &["sourceRef"]);
    require(sources == 1, "a DataVolume must have exactly one source")?;
    let claim = &spec["pvc"];
    require(claim.is_null() || bytes(&claim["resources"]["requests"]["storage"]) > 0, "PVC size is missing")?;
    require(claim.is_null() || items(&claim["accessModes"]).len() == 1, "a PVC must have exactly one access mode")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_is_refused_by_its_own_check() {
        let good = json!({"metadata": {"namespace": "a"}, "spec": {
            "runStrategy": "Always",
            "dataVolumeTemplates": [{"metadata": {"name": "d"}, "spec": {"source": {"blank": {}}, "storage": {}}}],
            "template": {"spec": {
                "domain": {"firmware": {}, "devices": {"disks": [{"name": "d"}], "interfaces": [{"name": "n", "masquerade": {}}]}},
                "networks": [{"name": "n", "pod": {}}],
                "volumes": [{"name": "d", "dataVolume": {"name": "d"}}, {"name": "c", "cloudInitNoCloud": {"userData": "x"}}],
            }},
        }});
        assert_eq!(machine(&Value::Null, &mut good.clone()), Ok(()));
        for (path, value, expected) in [
            ("/runStrategy", json!("Sometimes"), "invalid RunStrategy"),
            ("/runStrategy", Value::Null, "exactly one of running"),
            ("/dataVolumeTemplates/0/metadata/name", json!("e"), "must be referenced"),
            ("/dataVolumeTemplates/0/spec/source", json!({}), "exactly one source"),
            ("/template/spec/domain/devices/disks/0/name", json!("e"), "has no volume"),
            ("/template/spec/domain/firmware", json!({"bootloader": {"efi": {}}}), "requires SMM"),
            ("/template/spec/volumes/1/cloudInitNoCloud", json!({"userDataBase64": ""}), "at least one"),
            ("/template/spec/volumes/1/cloudInitNoCloud/userData", json!("x".repeat(2049)), "byte limit"),
            ("/template/spec/networks/0", json!({"name": "n", "multus": {}}), "only for the pod network"),
            ("/template/spec/networks/0/name", json!("m"), "must be mapped"),
        ] {
            let mut bad = good.clone();
            *bad["spec"].pointer_mut(path).unwrap() = value;
            let refusal = machine(&Value::Null, &mut bad).unwrap_err();
            assert!(refusal.contains(expected), "{path}: {refusal}");
        }
    }
}
