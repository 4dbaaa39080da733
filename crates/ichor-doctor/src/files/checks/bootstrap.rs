//! Checks the settings from which the bootstrap provider generates configs.

use ichor_spec::rules::CONTRACT_INVALID;
use ichor_talos_config::{Minor, Role, Version};

use crate::files::field::Field;
use crate::files::model::{Machine, Model, Pool, Provider};
use crate::files::report::{Found, Grade, Link};
use crate::files::rules::{BOOTSTRAP_MISSING, BOOTSTRAP_REPEATED};

ichor_yaml::rules! {
    pub(super) static RULES;

    BOOTSTRAP_INVALID = Error "bootstrap-invalid" "The bootstrap provider cannot generate a config from these settings",
        "`generateType` is `controlplane`, `worker` (or `join`), `init`, or `none` with a whole config in `data`, and \
         must match the machines' role. `strategicPatches` holds strings. Most of this is not checked until a Machine \
         exists, and that Machine then waits for its bootstrap data.",
        recovery: Permanent;

    CONTRACT_UNPINNED = Warning "talos-version-unpinned" "The config is generated for the provider's newest Talos",
        "Without `talosVersion`, upgrading the bootstrap provider changes what new machines get, and an older image \
         refuses fields that it does not know. From provider v0.6.11 the config has several documents: \
         `configPatches` then fail, and `hostname.source` sets the hostname twice.",
        recovery: Permanent;

    JSON_PATCHES = Error "config-patches-unsupported" "`configPatches` cannot be applied from Talos v1.12",
        "RFC 6902 patches work on a single document, and from `talosVersion: v1.12` the generated config has several. \
         The provider reports `DataSecretGenerationFailed`, and no VM is created.",
        recovery: Permanent;

    NODE_NAME = Error "node-name-mismatch" "A Node is not named after its KubevirtMachine",
        "The KubeVirt provider sets the provider ID on the Node that has the KubevirtMachine's name. A \
         TalosControlPlane gives a Machine and its KubevirtMachine different random suffixes, so with \
         `hostname.source: MachineName`, or any fixed hostname, the Machine never gets its Node.",
        recovery: Permanent;
}

const MULTI_DOCUMENT: Minor = Minor::v1(12);

pub(super) fn check(model: &Model, found: &mut Found) {
    let provider = model.provider_version(Provider::Bootstrap);
    for pool in model.pools.iter().chain(&model.spare_pools) {
        found.about(&pool.cluster_name, &[&pool.owner.name]);
        let machine = model.machines.iter().find(|it| it.pool.as_ref().is_some_and(|own| own.owner.is(pool.owner)));
        if pool.is_control_plane_object() && !pool.spec.has("controlPlaneConfig.controlplane") {
            let settings = pool.spec.get("controlPlaneConfig.controlplane");
            let finding =
                settings.finding(&BOOTSTRAP_INVALID, format!("{} has no config settings", pool.owner.title()));
            found.add(
                Link::Bootstrap,
                finding.help("add `controlPlaneConfig: {controlplane: {generateType: controlplane}}`"),
            );
        }
        for settings in &pool.bootstrap {
            generate_type(pool, settings, found);
            patches(settings, provider.as_ref(), found);
            hostname_source(pool, settings, provider.as_ref(), found);
            if settings.text_at("generateType") != Some("none") {
                contract(settings, machine, provider.as_ref(), found);
            }
        }
        machine.into_iter().for_each(|machine| fixed_hostname(machine, found));
    }
}

fn generate_type(pool: &Pool, settings: &Field, found: &mut Found) {
    let (kind, owner) = (settings.get("generateType"), pool.owner.title());
    let is_init = settings.path.ends_with(".init");
    let right = if pool.role == Role::Worker { "worker" } else { "controlplane" };
    let (rule, message) = match (kind.text(), pool.role) {
        (Some("none"), _) if settings.text_at("data").is_none() => {
            let finding =
                settings.get("data").finding(&BOOTSTRAP_INVALID, "`generateType: none` needs a config in `data`");
            return found.add(Link::Bootstrap, finding.help(format!("add it, or write `generateType: {right}`")));
        }
        (Some("controlplane"), _) if is_init => {
            let message =
                "with `init` set, the provider does not bootstrap etcd, and this config does not bootstrap it either";
            return found.add(Link::Kubernetes, kind.finding(&BOOTSTRAP_MISSING, message).help("remove `init`"));
        }
        (Some("init"), _) if !is_init && pool.replicas > 1 => {
            (&BOOTSTRAP_REPEATED, format!("each machine of {owner} would bootstrap its own etcd cluster"))
        }
        (Some("none" | "init"), _)
        | (Some("controlplane"), Role::ControlPlane)
        | (Some("worker" | "join"), Role::Worker) => {
            return;
        }
        // Before there was a control-plane provider, control planes were Machines and deployments.
        (Some("controlplane"), _) if pool.owner.kind == "Machine" => return,
        (Some("controlplane" | "worker" | "join"), _) => {
            (&BOOTSTRAP_INVALID, format!("{owner} creates {right} machines, and they get a `{}` config", kind.shown()))
        }
        _ => (&BOOTSTRAP_INVALID, format!("`{}` is not a type of config that the provider generates", kind.shown())),
    };
    found.add(Link::Bootstrap, kind.finding(rule, message).help(format!("write `generateType: {right}`")));
}

fn patches(settings: &Field, provider: Option<&Version>, found: &mut Found) {
    let list = settings.get("strategicPatches");
    let items = settings.items("strategicPatches");
    let misshapen = items.iter().filter(|item| item.node.is_some_and(|node| node.as_scalar().is_none()));
    for field in misshapen.chain(Some(&list).filter(|list| list.node.is_some_and(|node| node.as_list().is_none()))) {
        let finding = field.finding(&BOOTSTRAP_INVALID, "`strategicPatches` is a list of strings that hold YAML");
        found.add(Link::Bootstrap, finding.help("start each patch with `- |`, and indent it below that"));
    }
    if let Some(provider) = provider.filter(|it| !items.is_empty() && **it < Version::new(0, 6, 5)) {
        let finding =
            list.finding(&BOOTSTRAP_INVALID, format!("the bootstrap provider {provider} has no `strategicPatches`"));
        found.add(Link::Bootstrap, finding.help("upgrade it to v0.6.5 or newer"));
    }
}

fn contract(settings: &Field, machine: Option<&Machine>, provider: Option<&Version>, found: &mut Found) {
    let (version, operations) = (settings.get("talosVersion"), settings.get("configPatches"));
    let has_operations = !settings.items("configPatches").is_empty();
    let image = machine.and_then(|machine| machine.image.as_ref()?.minor());
    let pin = match image {
        Some(image) => format!("`talosVersion: {image}`"),
        None => "`talosVersion` with the image's release, such as `v1.12`".to_owned(),
    };
    let Some(text) = version.text() else {
        let is_recent = provider.is_some_and(|provider| *provider >= Version::new(0, 6, 11));
        let is_old_image = image.is_some_and(|image| image < MULTI_DOCUMENT);
        let fails = is_recent && (has_operations || is_old_image || settings.has("hostname.source"));
        let image = image.map(|image| format!(", not for the image's {image}")).unwrap_or_default();
        let patches = if has_operations { "; from provider v0.6.11 its `configPatches` then fail" } else { "" };
        let message =
            format!("{} gets configs for the provider's newest Talos{image}{patches}", settings.object.title());
        let finding = version.finding(&CONTRACT_UNPINNED, message).error_if(fails).help(format!("add {pin}"));
        return found.add(if has_operations || !is_old_image { Link::Bootstrap } else { Link::TalosApi }, finding);
    };
    let is_number = version.node.is_some_and(|node| node.sort() == "a number");
    let Some(pinned) = text.parse::<Minor>().ok().filter(|_| !is_number) else {
        let what = if is_number { "a number in YAML, but must be a string" } else { "not a release of Talos" };
        let finding = version.finding(&BOOTSTRAP_INVALID, format!("`{}` is {what}", version.shown()));
        return found.add(Link::Bootstrap, finding.help(format!("write {pin}")));
    };
    if has_operations && pinned >= MULTI_DOCUMENT && provider.is_none_or(|it| *it >= Version::new(0, 6, 11)) {
        let message = format!("the config for Talos {pinned} has several documents, so `configPatches` fail");
        let help = "rewrite them as `strategicPatches`, each a string such as `machine: {install: {disk: /dev/vda}}`";
        found.add(Link::Bootstrap, operations.finding(&JSON_PATCHES, message).at(&version, "").help(help));
    }
    if let Some(image) = image.filter(|image| *image < pinned) {
        let message = format!("the config is generated for Talos {pinned}, and the image is Talos {image}");
        let finding = version.finding(&CONTRACT_INVALID, message);
        let at = machine.and_then(|machine| machine.image.as_ref()?.at.span.cloned());
        found.add(Link::TalosApi, finding.at(at, "the image").help(format!("write {pin}, or use a newer image")));
    }
}

fn hostname_source(pool: &Pool, settings: &Field, provider: Option<&Version>, found: &mut Found) {
    let source = settings.get("hostname.source");
    let (link, finding) = match source.text() {
        Some("MachineName") if pool.is_control_plane_object() && pool.is_on_kubevirt() => {
            let message = "control planes are named after their Machines, and the provider looks for a Node with the \
                           KubevirtMachine's name, so none gets a provider ID";
            (Link::Node, source.finding(&NODE_NAME, message))
        }
        Some("InfrastructureName") if provider.is_some_and(|provider| *provider < Version::new(0, 6, 8)) => {
            (Link::Bootstrap, source.finding(&BOOTSTRAP_INVALID, "`InfrastructureName` came with provider v0.6.8"))
        }
        None | Some("MachineName" | "InfrastructureName") => return,
        Some(_) => {
            let message = format!("`{}` is neither `MachineName` nor `InfrastructureName`", source.shown());
            (Link::Bootstrap, source.finding(&BOOTSTRAP_INVALID, message))
        }
    };
    found.add(link, finding.help("remove `hostname`; or, from provider v0.6.8, write `source: InfrastructureName`"));
}

fn fixed_hostname(machine: &Machine, found: &mut Found) {
    let is_other = |name: &str| machine.is_template || name != machine.object.name;
    let message = |name: &str| format!("the Node is called {name}, and the provider looks for one with the VM's name");
    let in_vm = machine.spec.get("hostname");
    if in_vm.text().is_some_and(is_other) && machine.is_talos {
        found.add(Link::Node, in_vm.finding(&NODE_NAME, message(&in_vm.shown())).help("remove it"));
    }
    let Some(setup) = &machine.setup else { return };
    if let Some(name) = setup.config.hostname().filter(|name| is_other(&name.value)) {
        let finding = setup.finding(&NODE_NAME, setup.hostname_path(), Some(&name.node), message(&name.to_string()));
        found.add(Link::Node, finding.help("remove the hostname: each VM takes its own name"));
    }
}
