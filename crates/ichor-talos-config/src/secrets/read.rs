//! Reading a bundle. Talos checks little of it before boot, so everything is checked here.

use ichor_yaml::{Findings, Node, Rule, closest};

use super::pki::{Identity, Pem};
use super::{Retired, Secrets, secret};
use crate::decode::scalar::decode_base64;

ichor_yaml::rules! {
    /// Rules about the secrets bundle.
    pub static SECRETS_RULES;

    SECRETS_INCOMPLETE = Error "secrets-incomplete" "The secrets bundle lacks a value",
        "A bundle holds a cluster ID and secret, two tokens, a key for etcd encryption, four CAs and a service-account \
         key, under the lower-case names that `talosctl gen secrets` writes. ichor never generates a missing value, \
         because running nodes would not trust it.";

    SECRETS_MALFORMED = Error "secrets-malformed" "A value in the secrets bundle is damaged",
        "Talos accepts a config with a malformed token, a short encryption key or an unreadable private key, and \
         fails only when the service that needs it starts. Certificates and keys are stored as base64 of their PEM \
         text, and the PEM label must name the key's encoding.";

    SECRETS_KEY_MISMATCH = Error "secrets-key-mismatch" "A CA's key does not belong to its certificate",
        "Whatever this key signs is rejected by everyone who trusts the certificate. This happens when two bundles are \
         mixed, for example in a git merge.";
}

const RESTORE: &str = "restore the file from version control or a backup, or rebuild it from a control plane's config \
                       with `talosctl gen secrets --from-controlplane-config`";
const SECRETBOX: &str = "secrets.secretboxencryptionsecret";
const AESCBC: &str = "secrets.aescbcencryptionsecret";

impl Secrets {
    /// Reads and checks a bundle. From here on, findings do not quote the lines of its file.
    pub fn from_yaml(bundle: &Node, found: &mut Findings) -> Option<Self> {
        if let Some(span) = &bundle.span {
            span.source().mark_sensitive();
        }
        if ["cluster.id", "secrets", "trustdinfo", "certs"].iter().all(|path| bundle.at(path).is_none())
            || bundle.get("machine").is_some()
        {
            let finding = SECRETS_INCOMPLETE.finding("this is not a Talos secrets bundle").at(bundle, "");
            found.push(finding.help(
                "use a file from `ichor init` or `talosctl gen secrets`; the latter can also extract one from a \
                 machine config, with `--from-controlplane-config`",
            ));
            return None;
        }
        let mut reader = Reader { bundle, found };
        let cluster_id = reader.text("cluster.id").map(Node::from);
        let cluster_secret = reader.key_bytes("cluster.secret", &[16, 24, 32]);
        let bootstrap_token = reader.read(
            "secrets.bootstraptoken",
            "6 and then 16 lower-case letters or digits, with a dot between",
            |text| is_bootstrap_token(text).then(|| secret(text)),
        );
        let has = |path| bundle.str_at(path).is_some_and(|text| !text.is_empty());
        let aescbc_key = if has(AESCBC) { reader.key_bytes(AESCBC, &[16, 24, 32]).map(Some) } else { Some(None) };
        let secretbox_key =
            if has(SECRETBOX) || !has(AESCBC) { reader.key_bytes(SECRETBOX, &[32]).map(Some) } else { Some(None) };
        // The token is sent in a gRPC header.
        let trustd_token = reader.read("trustdinfo.token", "one line of ASCII text", |text| {
            text.bytes().all(|byte| matches!(byte, b' '..=b'~')).then(|| secret(text))
        });
        let [etcd, kubernetes, aggregator] = ["etcd", "k8s", "k8saggregator"].map(|name| reader.authority(name));
        let service_account_key = reader.private_key("certs.k8sserviceaccount.key");
        let talos = reader.authority("os");
        let retired = bundle.get(Retired::KEY).map_or(Some(Retired::default()), Retired::from_yaml);
        if retired.is_none() {
            reader.report(&SECRETS_MALFORMED, Retired::KEY, "`retired` is not as `ichor rotate` wrote it".to_owned());
        }
        Some(Self {
            cluster_id: cluster_id?,
            cluster_secret: cluster_secret?,
            bootstrap_token: bootstrap_token?,
            secretbox_key: secretbox_key?,
            aescbc_key: aescbc_key?,
            trustd_token: trustd_token?,
            talos: talos?,
            kubernetes: kubernetes?,
            aggregator: aggregator?,
            etcd: etcd?,
            service_account_key: service_account_key?,
            retired: retired?,
        })
    }
}

fn is_bootstrap_token(text: &str) -> bool {
    let fits =
        |part: &str, length| part.len() == length && part.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9'));
    text.split_once('.').is_some_and(|(id, secret)| fits(id, 6) && fits(secret, 16))
}

struct Reader<'a> {
    bundle: &'a Node,
    found: &'a mut Findings,
}

impl<'a> Reader<'a> {
    fn text(&mut self, path: &str) -> Option<&'a str> {
        let text = self.bundle.str_at(path).filter(|text| !text.is_empty());
        if text.is_none() {
            self.report_missing(path);
        }
        text
    }

    /// Names the outermost part of `path` that is absent, once.
    fn report_missing(&mut self, path: &str) {
        let mut parent = self.bundle;
        let mut walked = Vec::new();
        for key in path.split('.') {
            walked.push(key);
            let Some(child) = parent.get(key) else { break };
            parent = child;
        }
        let (missing, key) = (walked.join("."), walked.last().copied().unwrap_or_default());
        if self.found.iter().any(|finding| finding.field_path() == Some(&missing)) {
            return;
        }
        let siblings = parent.as_map().into_iter().flat_map(|map| map.iter()).map(|(sibling, _)| sibling);
        let help = match closest(key, siblings.filter(|sibling| *sibling != key)) {
            Some(near) => format!("rename `{near}` to `{key}`"),
            None => RESTORE.to_owned(),
        };
        let finding = SECRETS_INCOMPLETE.finding(format!("the secrets bundle has no `{missing}`"));
        self.found.push(finding.at(parent, "").field(missing).help(help));
    }

    fn report(&mut self, rule: &'static Rule, path: &str, message: String) {
        let place = self.bundle.at(path).and_then(|node| node.span.clone());
        self.found.push(rule.finding(message).at(place, "").field(path).help(RESTORE));
    }

    fn read<T>(&mut self, path: &str, expected: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
        let value = parse(self.text(path)?);
        if value.is_none() {
            self.report(&SECRETS_MALFORMED, path, format!("`{path}` is not {expected}"));
        }
        value
    }

    fn key_bytes(&mut self, path: &str, lengths: &[usize]) -> Option<Node> {
        self.read(path, "32 bytes in base64", |text| {
            decode_base64(text).filter(|bytes| lengths.contains(&bytes.len())).map(|_| secret(text))
        })
    }

    fn private_key(&mut self, path: &str) -> Option<Pem> {
        self.read(path, "base64 of a PEM private key whose label names its encoding", |text| {
            Pem::from_base64(text).filter(|key| key.key_pair().is_some())
        })
    }

    fn authority(&mut self, name: &str) -> Option<Identity> {
        let certificate = self.read(&format!("certs.{name}.crt"), "base64 of a PEM CA certificate", |text| {
            Pem::from_base64(text).filter(|pem| pem.certificate().is_some_and(|certificate| certificate.is_ca()))
        });
        let path = format!("certs.{name}.key");
        let (key, certificate) = self.private_key(&path).zip(certificate)?;
        if !key.is_key_of(&certificate) {
            self.report(&SECRETS_KEY_MISMATCH, &path, format!("`{path}` is not the key of `certs.{name}.crt`"));
            return None;
        }
        Some(Identity { certificate, key })
    }
}
