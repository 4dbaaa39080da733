//! The Image Factory: checking that it can build each node's image, and registering the schematics.

use std::collections::BTreeMap;
use std::time::Duration;

use ichor_log::describe;
use ichor_spec::{Cluster, NodeSpec};
use ichor_talos_config::{Factory, Schematic, Version};
use ichor_yaml::{Diagnostic, Findings, Node, closest};
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::rules::{FACTORY_REFUSED, FACTORY_UNREACHABLE, UNKNOWN_EXTENSION};

const TIMEOUT: Duration = Duration::from_secs(10);

/// Former names of extensions, with the name that the factory falls back to for each.
const RENAMED: [(&str, &str); 11] = [
    ("amdgpu-firmware", "amdgpu"),
    ("gasket", "gasket-driver"),
    ("i915-ucode", "i915"),
    ("nonfree-kmod-nvidia", "nonfree-kmod-nvidia-lts"),
    ("nvidia-container-toolkit", "nvidia-container-toolkit-lts"),
    ("nvidia-fabricmanager", "nvidia-fabric-manager-lts"),
    ("nvidia-open-gpu-kernel-modules", "nvidia-open-gpu-kernel-modules-lts"),
    ("talos-vmtoolsd", "vmtoolsd-guest-agent"),
    ("usb-modem", "usb-modem-drivers"),
    ("v4l-uvc", "v4l-uvc-drivers"),
    ("xe-guest-utilities", "xen-guest-agent"),
];

/// What a schematic names, and the factory looks up only when it builds an image.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Extension,
    Overlay,
}

impl Part {
    fn is_among(self, name: &str, official: &[String]) -> bool {
        let former =
            RENAMED.iter().find(|(old, _)| self == Self::Extension && name.strip_prefix("siderolabs/") == Some(old));
        let renamed = former.map(|(_, new)| format!("siderolabs/{new}"));
        official.iter().any(|known| known == name || Some(known) == renamed.as_ref())
    }
}

/// Checks these nodes' extensions and overlays against the factory's lists for their version. This only reads.
pub async fn check_images(cluster: &Cluster, nodes: &[&NodeSpec]) -> Findings {
    #[derive(Deserialize)]
    struct Official {
        name: String,
    }
    let mut wanted: BTreeMap<(&Version, Part), BTreeMap<&str, &Node>> = BTreeMap::new();
    for (node, schematic) in nodes.iter().filter_map(|node| Some((node, node.image.schematic.as_ref()?))) {
        let extensions = schematic.extensions().iter().map(|place| (Part::Extension, place));
        for (part, place) in extensions.chain(schematic.overlay().map(|place| (Part::Overlay, place))) {
            wanted.entry((&node.image.version, part)).or_default().extend(place.as_str().map(|name| (name, place)));
        }
    }
    let mut found = Findings::new();
    for ((version, part), names) in wanted {
        let (noun, rule) = match part {
            Part::Extension => ("extension", &UNKNOWN_EXTENSION),
            Part::Overlay => ("overlay", &FACTORY_REFUSED),
        };
        let url = format!("{}/version/{version}/{noun}s/official", cluster.talos.factory);
        let official: Vec<String> = match call::<Vec<Official>>(cluster, |client| client.get(&url)).await {
            Ok(official) => official.into_iter().map(|official| official.name).collect(),
            Err(finding) => return unwaived(cluster, vec![finding]),
        };
        for (name, place) in names.into_iter().filter(|(name, _)| !part.is_among(name, &official)) {
            let help = match closest(short(name), official.iter().map(|known| short(known))) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("{url} lists the available ones"),
            };
            let message = format!("the Image Factory has no {noun} {name} for Talos {version}");
            found.push(rule.finding(message).at(place, "").help(help));
        }
    }
    unwaived(cluster, found)
}

fn short(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}

/// Registers these nodes' schematics, without which the factory would not know their IDs. Repeating that is harmless.
pub async fn register_schematics(cluster: &Cluster, nodes: &[&NodeSpec]) -> Findings {
    #[derive(Deserialize)]
    struct Registered {
        id: String,
    }
    let needed = nodes.iter().filter_map(|node| node.image.schematic.as_ref());
    let mut schematics: BTreeMap<String, String> = needed.map(|it| (it.id(), it.canonical())).collect();
    // The public factory already knows the default schematic, so a plain cluster makes no request.
    if cluster.talos.factory == Factory::default() {
        schematics.remove(&Schematic::default().id());
    }
    let url = format!("{}/schematics", cluster.talos.factory);
    for (id, text) in schematics {
        let finding = match call(cluster, |client| client.post(&url).body(text)).await {
            Ok(Registered { id: given }) if given == id => continue,
            Ok(Registered { id: given }) => FACTORY_REFUSED
                .finding(format!("the Image Factory gave the schematic {id} a different ID, {given}"))
                .help(format!("replace the keys under `image` with `schematic: {given}`")),
            Err(finding) => finding,
        };
        return unwaived(cluster, vec![finding]);
    }
    Findings::new()
}

async fn call<T: DeserializeOwned>(
    cluster: &Cluster,
    request: impl FnOnce(&reqwest::Client) -> reqwest::RequestBuilder,
) -> Result<T, Diagnostic> {
    let factory = &cluster.talos.factory;
    let unreachable = |reason: String| {
        FACTORY_UNREACHABLE
            .finding(format!("the Image Factory at {factory} did not answer ({reason}), so images are not checked"))
            .help(format!(
                "if a schematic is new, POST it to {factory}/schematics; `ichor render` writes the schematic files"
            ))
    };
    let failed = |error: reqwest::Error| unreachable(describe(&error));
    let client = reqwest::Client::builder().timeout(TIMEOUT).user_agent("ichor").build().map_err(failed)?;
    let reply = crate::log::send_http(request(&client)).await.map_err(failed)?;
    match reply.status().as_u16() {
        200..300 => reply.json().await.map_err(failed),
        400 | 404 => {
            let path = reply.url().path().to_owned();
            let reason = reason(reply).await;
            Err(FACTORY_REFUSED
                .finding(format!("the Image Factory at {factory} refused {path}: {reason}"))
                .help(format!("check the schematic, and that {factory}/versions lists the Talos version")))
        }
        _ => Err(unreachable(reply.status().to_string())),
    }
}

/// The start of an error response, on one line. The factory gives its reason as plain text.
pub(crate) async fn reason(mut reply: reqwest::Response) -> String {
    let is_text = reply.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
    let Some(start) = reply.chunk().await.ok().flatten().filter(|_| is_text) else { return reply.status().to_string() };
    let printable = |character: char| if character.is_control() { ' ' } else { character };
    String::from_utf8_lossy(&start).trim().chars().take(300).map(printable).collect()
}

fn unwaived(cluster: &Cluster, mut found: Findings) -> Findings {
    found.retain(|finding| !cluster.waived(finding.code(), None));
    found
}
