//! The provider's keys in the spec, and reading them.

use ichor_spec::Provider;
use ichor_spec::provider::Shape::{Choice, Formatted, OneOrList, Section, Text};
use ichor_spec::provider::formats::{Format, LINK_NAME, PATH, ensure};
use ichor_spec::provider::{Key, ProviderKeys, ProviderKind, Scope, items, parsed};
use ichor_spec::rules::{CONFLICT, MISSING_KEY};
use ichor_yaml::Node;
use url::Url;

use super::{Proxmox, TOKEN_VARIABLE, Token, TokenProblem, Trust};
use crate::rules::TOKEN_IN_SPEC;

pub static KIND: ProviderKind = ProviderKind {
    key: Key::new("proxmox", Section(PROXMOX), "Virtual machines that ichor creates on Proxmox VE."),
    read,
    rules: &[crate::rules::RULES],
};

static PROXMOX: &[Key] = &[
    Key::new(
        "url",
        Formatted(&API_URL),
        "Required. Any host of the Proxmox cluster, such as `https://pve.example.net:8006`.",
    ),
    Key::new(
        "token",
        Text,
        "The API token, as `USER@REALM!NAME=SECRET`. Default: `PROXMOX_VE_API_TOKEN` from the environment.",
    ),
    Key::new("ca", Formatted(&PATH), "A PEM file with the CA of the host's certificate. Default: the system's roots."),
    Key::new(
        "fingerprints",
        OneOrList(&Formatted(&FINGERPRINT)),
        "SHA-256 fingerprints of the certificates to trust, instead of a CA.",
    ),
    Key::new("storage", Formatted(&ID), "Required. The storage for new disks."),
    Key::new("imageStorage", Formatted(&ID), "The storage that Talos images are downloaded to. Default: `local`."),
    Key::new("bridge", Formatted(&LINK_NAME), "The bridge or SDN VNet that the VMs are attached to. Default: `vmbr0`."),
    Key::new(
        "pool",
        Formatted(&POOL),
        "An existing resource pool for new VMs. Without one, the token needs access to all VMs.",
    ),
    Key::new("hosts", OneOrList(&Formatted(&ID)), "The hosts on which VMs may be created. Default: all."),
    Key::new(
        "firmware",
        Choice(&["bios", "uefi"]),
        "The VMs' firmware. Default: `bios`. Secure Boot always uses `uefi`.",
    ),
];

static API_URL: Format = Format { what: "the URL of a Proxmox host", check: |text| api_url(text).map(drop) };

static FINGERPRINT: Format = Format {
    what: "a SHA-256 fingerprint",
    check: |text| ensure(fingerprint(text).is_some(), "write all 32 bytes, as in `AB:CD:...:EF`"),
};

/// These go into paths, property strings and the shell lines of findings, so they hold no punctuation of those.
static ID: Format = Format {
    what: "a Proxmox ID",
    check: |text| ensure(is_id(text), "use letters, digits, `-`, `_` and `.`, starting with a letter or a digit"),
};

static POOL: Format = Format {
    what: "a resource pool",
    check: |text| ensure(text.split('/').all(is_id), "write the name that `pveum pool list` shows"),
};

fn is_id(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

/// People copy the URL from a browser or from another tool's settings, so it may have a fragment or the API's path.
fn api_url(text: &str) -> Result<Url, String> {
    let mut url = Url::parse(text)
        .ok()
        .filter(|url| url.scheme() == "https")
        .ok_or("write it like `https://pve.example.net:8006`")?;
    ensure(url.username().is_empty() && url.password().is_none(), "remove the login; ichor uses `token`")?;
    let path = url.path().trim_end_matches('/').trim_end_matches("/api2/json").to_owned();
    url.set_path(&path);
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}

fn fingerprint(text: &str) -> Option<[u8; 32]> {
    hex::decode(text.trim().replace(':', "")).ok()?.try_into().ok()
}

fn read(&ProviderKeys { options, cluster_name, files, scope }: &ProviderKeys<'_>) -> Provider {
    let option = |key| options.and_then(|options| options.get(key));
    for (key, example) in [("url", "https://pve.example.net:8006"), ("storage", "local-lvm")] {
        if option(key).is_none() && !scope.report.is_damaged(&[key, "proxmox", "provider"]) {
            let finding = MISSING_KEY.finding(format!("the proxmox provider needs `{key}`"));
            let help = format!("add it, as in `provider: {{proxmox: {{{key}: {example}}}}}`");
            scope.refuse(finding.at(options.unwrap_or(cluster_name), "").help(help));
        }
    }
    let pins: Vec<_> = items(option("fingerprints")).iter().filter_map(|it| fingerprint(it.as_str()?)).collect();
    let trust = match option("ca") {
        Some(ca) if !pins.is_empty() => {
            scope.refuse(CONFLICT.finding("`ca` conflicts with `fingerprints`").at(ca, "").help("keep one of them"));
            Trust::SystemRoots
        }
        Some(ca) => Trust::CaFile(files.path(ca, scope).unwrap_or_default()),
        None if pins.is_empty() => Trust::SystemRoots,
        None => Trust::Fingerprints(pins),
    };
    let or = |key, default: &str| option(key).and_then(parsed).unwrap_or_else(|| default.to_owned());
    Provider::new(Proxmox {
        url: option("url").and_then(|url| api_url(url.as_str()?).ok()),
        token: token(option("token"), scope),
        trust,
        storage: or("storage", ""),
        image_storage: or("imageStorage", "local"),
        bridge: or("bridge", "vmbr0"),
        pool: option("pool").and_then(parsed),
        hosts: items(option("hosts")).iter().filter_map(parsed).collect(),
        prefers_uefi: option("firmware").and_then(Node::as_str) == Some("uefi"),
    })
}

fn token(written: Option<&Node>, scope: &Scope<'_>) -> Result<Token, TokenProblem> {
    let Some(written) = written else { return Token::parse(scope.env.var(TOKEN_VARIABLE).unwrap_or_default()) };
    let text = written.as_str().unwrap_or_default();
    let secret = text.trim().rsplit('=').next().unwrap_or_default();
    let is_in_file = written.span.as_ref().is_some_and(|span| span.source().text().contains(secret));
    if is_in_file && !written.secret && !secret.is_empty() {
        ichor_secrecy::never_quote(written);
        let finding = TOKEN_IN_SPEC.finding("the Proxmox API token is written here in plain text").at(written, "");
        scope.add(finding.help(format!("remove `token`, and export {TOKEN_VARIABLE}")));
    }
    Token::parse(text)
}
