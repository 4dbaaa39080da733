//! The constraints on each document other than the main one. Volumes, networking and Kubernetes have their own files.

use std::collections::{HashMap, HashSet};

use ichor_yaml::Node;

use super::checker::{Checker, given, text};
use super::codes::{SETTING_CONFLICT, SETTING_WITHOUT_EFFECT};
use super::demands::Demand::{self, AnyOf, Apart, Custom, May, Needs, Within};
use super::demands::Shape::{Like, OneOf, Text};
use super::demands::{NOT_NEGATIVE, apply, distinct};
use super::forms::{
    ABSOLUTE_PATH, ADDED_CAPABILITY, ASSIGNMENT, BUNDLE, CAPABILITY, CONTAINER_NAME, CUSTOMIZATION_NAME, DISCOVERY_URL,
    ETC_FILE, HOST_AND_PORT, HTTP_URL, IMAGE, KERNEL_LOG_URL, KEY_OF_32_BYTES, MILLICORES, NOT_BLANK, SIDEROLINK_URL,
    SIZE, TEN_SECONDS, VARIABLE_NAME, WAIT,
};
use super::{kubernetes, network_documents, runtime_spec, selectors, volumes};
use crate::view::kind;

const REGISTRY: Demand = Needs("name", Like("docker.io"));

const EXTENSION_SERVICE: &[Demand] = &[
    Needs("name", Like("tailscale")),
    AnyOf("", &["configFiles", "environment"]),
    Needs("configFiles[].content", Like("<the file's text>")),
    Needs("configFiles[].mountPath", Like("/usr/local/etc/example.conf")),
];

const VERIFICATION_RULE: &[Demand] = &[
    Needs("image", Like("registry.k8s.io/*")),
    Custom("image", image_pattern),
    AnyOf("", &["skip", "deny", "keyless", "publicKey"]),
    Apart("", &["skip", "deny", "keyless", "publicKey"]),
    Needs("keyless?.issuer", Like("https://accounts.example.net")),
    AnyOf("keyless", &["subject", "subjectRegex"]),
    Needs("publicKey?.certificate", Like("<a public key in PEM>")),
];

const OUT_OF_MEMORY: &[Demand] = &[
    May("sampleInterval", Text(&WAIT)),
    Custom("triggerExpression", selectors::syntax),
    Custom("cgroupRankingExpression", selectors::syntax),
];

const MOUNT_KINDS: &[&str] = &["userVolume", "tmpfs", "hostPath"];

const MOUNT: &[Demand] = &[
    Needs("destination", Text(&ABSOLUTE_PATH)),
    May("options[]", OneOf("ro rw noexec nosuid nodev noatime rbind rshared")),
    Custom("options", read_only_or_not),
];

const CONTAINER: &[Demand] = &[
    Needs("name", Text(&CONTAINER_NAME)),
    Needs("image", Text(&IMAGE)),
    Custom("environment[]", assignment),
    AnyOf("mounts[]", MOUNT_KINDS),
    Apart("mounts[]", MOUNT_KINDS),
    Within("mounts[].userVolume", &[Within("", MOUNT), Needs("name", Like("data"))]),
    Within("mounts[].tmpfs", MOUNT),
    Within("mounts[].hostPath", &[Within("", MOUNT), Needs("source", Text(&ABSOLUTE_PATH))]),
    May("security.profile", OneOf("restricted privileged")),
    May("security.capabilities.add[]", Text(&ADDED_CAPABILITY)),
    May("security.capabilities.drop[]", Text(&CAPABILITY)),
    May("network.mode", OneOf("none host")),
    May("resources.limits.memory", Text(&SIZE)),
    May("resources.limits.cpu", Text(&MILLICORES)),
    May("dependsOn.paths[]", Text(&ABSOLUTE_PATH)),
    May("dependsOn.networks[]", OneOf("addresses connectivity hostname etcfiles")),
    May("runAs.uid", NOT_NEGATIVE),
    May("runAs.gid", NOT_NEGATIVE),
    Custom("", container),
];

fn demands(kind: &str) -> Option<&'static [Demand]> {
    Some(match kind {
        "RegistryMirrorConfig" => const { &[REGISTRY, Needs("endpoints[].url", Text(&HTTP_URL))] },
        "RegistryAuthConfig" => &[REGISTRY, Apart("", &["username", "auth", "identityToken"])],
        "RegistryTLSConfig" => {
            const { &[REGISTRY, May("ca", Text(&BUNDLE)), Within("clientIdentity", kubernetes::IDENTITY)] }
        }
        "CRICustomizationConfig" => const { &[Needs("name", Text(&CUSTOMIZATION_NAME))] },
        "CRIBaseRuntimeSpecConfig" => &[Custom("overrides", runtime_spec::check)],
        "ContainerConfig" => CONTAINER,
        "DiscoveryIdentityConfig" => {
            const {
                &[
                    Needs("clusterID", Like("<cluster.id from the secrets>")),
                    Needs("clusterSecret", Text(&KEY_OF_32_BYTES)),
                ]
            }
        }
        "DiscoveryServiceConfig" => {
            const { &[Needs("name", Like("default")), Needs("endpoint", Text(&DISCOVERY_URL))] }
        }
        "EnvironmentConfig" => const { &[May("variables{}", Text(&VARIABLE_NAME))] },
        "EtcFileConfig" => const { &[Needs("name", Text(&ETC_FILE))] },
        "EventSinkConfig" => const { &[Needs("endpoint", Text(&HOST_AND_PORT))] },
        "ExtensionServiceConfig" => EXTENSION_SERVICE,
        "ImageVerificationConfig" => &[Within("rules[]", VERIFICATION_RULE)],
        "KernelModuleConfig" => &[Needs("name", Like("nvme_tcp"))],
        "KmsgLogConfig" => const { &[Needs("name", Like("remote")), Needs("url", Text(&KERNEL_LOG_URL))] },
        "OOMConfig" => OUT_OF_MEMORY,
        "SideroLinkConfig" => const { &[Needs("apiUrl", Text(&SIDEROLINK_URL))] },
        "SysfsConfig" => const { &[May("params{}", Text(&NOT_BLANK))] },
        "WatchdogTimerConfig" => {
            const { &[Needs("device", Like("/dev/watchdog0")), May("timeout", Text(&TEN_SECONDS))] }
        }
        _ => return None,
    })
}

pub(super) fn check(checker: &Checker) {
    for document in checker.config.documents() {
        let tables = [network_documents::demands, kubernetes::demands, volumes::demands, demands];
        if let Some(demands) = tables.iter().find_map(|table| table(kind(document))) {
            apply(checker, document, demands);
        }
    }
    container_order(checker);
}

fn image_pattern(checker: &Checker, pattern: &Node) {
    let is_repository = match text(pattern).split_once('/') {
        Some((_, repository)) => !repository.contains([':', '@']),
        None => matches!(text(pattern), "" | "*"),
    };
    if !is_repository {
        checker
            .flag(&SETTING_WITHOUT_EFFECT, pattern, "is matched against a registry and repository, with no tag")
            .fix("write it like `docker.io/library/nginx`");
    }
}

/// The value is not shown, since a variable without its name is often a bare password.
fn assignment(checker: &Checker, variable: &Node) {
    if !(ASSIGNMENT.accepts)(text(variable)) {
        checker
            .flag(ASSIGNMENT.rule, variable, format!("is not {}", ASSIGNMENT.expected))
            .fix(format!("write it like `{}`", ASSIGNMENT.example));
    }
}

fn read_only_or_not(checker: &Checker, options: &Node) {
    let has = |option| options.as_list().unwrap_or_default().iter().any(|listed| text(listed) == option);
    if has("ro") && has("rw") {
        checker.flag(&SETTING_CONFLICT, options, "has both `ro` and `rw`").fix("remove one of the two");
    }
}

fn container(checker: &Checker, container: &Node) {
    let mounts = container.items_at("mounts").iter();
    let destinations =
        mounts.filter_map(|mount| MOUNT_KINDS.iter().find_map(|it| given(mount.get(it)?, "destination")));
    distinct(checker, &SETTING_CONFLICT, destinations, "give each mount its own destination");
    let dropped: HashSet<_> = container.items_at("security.capabilities.drop").iter().map(text).collect();
    for added in container.items_at("security.capabilities.add").iter().filter(|it| dropped.contains(text(it))) {
        checker.flag(&SETTING_CONFLICT, added, "is also dropped").fix("remove it from `add` or from `drop`");
    }
}

/// Simulates starting every container that can start. The rest depend on a missing container, or on each other.
fn container_order(checker: &Checker) {
    let containers = checker.config.of_kind("ContainerConfig");
    let mut waiting: HashMap<_, _> =
        containers.filter_map(|it| Some((it.str_at("name")?, it.items_at("dependsOn.containers")))).collect();
    let mut started = HashSet::new();
    loop {
        let ready = waiting.extract_if(|_, needs| needs.iter().all(|need| started.contains(text(need))));
        let ready: Vec<_> = ready.map(|(name, _)| name).collect();
        if ready.is_empty() {
            break;
        }
        started.extend(ready);
    }
    let needs = checker.config.of_kind("ContainerConfig").flat_map(|it| it.items_at("dependsOn.containers"));
    for need in needs.filter(|need| !started.contains(text(need))) {
        let why = if waiting.contains_key(text(need)) { "can never start" } else { "is not defined" };
        checker
            .flag(&SETTING_CONFLICT, need, format!("waits for `{}`, which {why}", need.shown()))
            .fix("depend only on other containers of this config, and avoid dependency cycles");
    }
}
