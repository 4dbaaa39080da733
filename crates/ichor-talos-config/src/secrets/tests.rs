use std::fs;
use std::process::Command;
use std::time::Duration;

use ichor_test_support::{talosctls, tool};
use ichor_yaml::{Findings, Indent, emit, parse_str};
use x509_parser::public_key::PublicKey;

use super::*;
use crate::{ClientCertificate, TalosRole, kubeconfig, talosconfig};

const HOUR: Duration = Duration::from_hours(1);

fn fresh() -> Secrets {
    Secrets::generate(Minor::v1(6), SystemTime::now()).unwrap()
}

/// Round-trips through text, so that values have spans.
fn reread(bundle: &Node) -> Result<Secrets, Findings> {
    let mut found = Vec::new();
    Secrets::from_yaml(&parse_str("f", &emit([bundle], Indent::Four)).unwrap(), &mut found).ok_or(found)
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn label(pem: &Pem) -> &str {
    pem.text().lines().next().unwrap()
}

/// Every property of a CA except its random parts and its dates.
fn traits(authority: &Identity) -> String {
    let certificate = authority.certificate.certificate().unwrap();
    let extensions = certificate.extensions().iter().map(|extension| match extension.oid.to_id_string().as_str() {
        "2.5.29.14" => "a subject key ID".to_owned(),
        _ => format!("{} {:?}", extension.critical, extension.parsed_extension()),
    });
    let extensions = std::collections::BTreeSet::from_iter(extensions);
    let (subject, algorithm) = (certificate.subject(), &certificate.signature_algorithm.algorithm);
    format!("{subject} {algorithm} {} {} {extensions:?}", label(&authority.key), authority.key.der().len())
}

#[test]
fn bundles_are_like_those_of_talosctl() {
    let ours = fresh();
    for talosctl in talosctls() {
        let folder = tempfile::tempdir().unwrap();
        run(Command::new(talosctl).current_dir(&folder).args(["gen", "secrets", "--talos-version=v1.6"]));
        let text = fs::read_to_string(folder.path().join("secrets.yaml")).unwrap();
        let theirs = reread(&parse_str("f", &text).unwrap()).unwrap();
        assert_eq!(emit([&theirs.to_yaml()], Indent::Four), text);
        let all =
            |secrets: &Secrets| [&secrets.talos, &secrets.kubernetes, &secrets.aggregator, &secrets.etcd].map(traits);
        assert_eq!(all(&ours), all(&theirs));
        assert_eq!(label(&ours.service_account_key), label(&theirs.service_account_key));
    }
}

/// The only test that pays for an RSA key.
#[test]
fn from_contract_1_7_the_service_account_key_is_rsa_4096() {
    let secrets = Secrets::generate(Minor::v1(7), SystemTime::now()).unwrap();
    assert_eq!(reread(&secrets.to_yaml()).unwrap(), secrets);
    let public = rcgen::PublicKeyData::subject_public_key_info(&secrets.service_account_key.key_pair().unwrap());
    let (_, public) =
        <x509_parser::x509::SubjectPublicKeyInfo as x509_parser::prelude::FromDer<_>>::from_der(&public).unwrap();
    assert!(matches!(public.parsed(), Ok(PublicKey::RSA(key)) if key.key_size() == 4096));
    assert_eq!(label(&secrets.service_account_key), "-----BEGIN RSA PRIVATE KEY-----");
    for talosctl in talosctls() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("s.yaml"), emit([&secrets.to_yaml()], Indent::Four)).unwrap();
        let talosctl = |line: &str| run(Command::new(&talosctl).current_dir(&folder).args(line.split(' ')));
        talosctl("gen config a https://a.example:6443 --with-secrets s.yaml");
        talosctl("validate --strict --mode metal --config controlplane.yaml");
    }
}

#[test]
fn nothing_secret_repeats_or_shows() {
    let (a, b) = (fresh(), fresh());
    let debug = format!("{a:?} {:?}", a.to_yaml());
    let both = map! { "a" => a.to_yaml(), "b" => b.to_yaml() };
    let mut values = std::collections::HashSet::new();
    both.visit(&mut |node| assert!(node.as_str().is_none_or(|text| values.insert(text))));
    let mut hidden = 0;
    both.get("a")
        .unwrap()
        .visit(&mut |node| hidden += usize::from(node.as_str().is_some_and(|text| !debug.contains(text))));
    assert_eq!((values.len(), hidden), (28, 9));
}

#[test]
fn damage_is_named_without_showing_the_value() {
    let (secrets, other) = (fresh(), fresh());
    let client = secrets.talos_client(TalosRole::Reader, SystemTime::now(), SystemTime::now() + HOUR).unwrap();
    let labelled = |label, key: &Pem| Node::from(Pem::new(label, key.der()).base64());
    let short = Node::from(STANDARD.encode([7; 31]));
    for (path, value, expected) in [
        ("certs.os.key", labelled("PRIVATE KEY", &secrets.talos.key), None),
        ("certs.k8s.crt", format!("{}\n", secrets.kubernetes_ca().base64()).into(), None),
        ("secrets.aescbcencryptionsecret", STANDARD.encode([7; 32]).into(), None),
        ("secrets.aescbcencryptionsecret", "".into(), None),
        ("trustdinfo.token", "any text will do".into(), None),
        ("cluster.id", "".into(), Some("secrets-incomplete")),
        ("certs.etcd", Node::null(), Some("secrets-incomplete")),
        ("secrets.secretboxencryptionsecret", Node::null(), Some("secrets-incomplete")),
        ("secrets.secretboxencryptionsecret", short.clone(), Some("secrets-malformed")),
        ("cluster.secret", short, Some("secrets-malformed")),
        ("secrets.bootstraptoken", "ABCDEF.0123456789abcdef".into(), Some("secrets-malformed")),
        ("trustdinfo.token", "two\nlines".into(), Some("secrets-malformed")),
        ("certs.k8s.key", secrets.kubernetes.key.text().into(), Some("secrets-malformed")),
        ("certs.k8s.key", labelled("PRIVATE KEY", &secrets.kubernetes.key), Some("secrets-malformed")),
        ("certs.os.key", labelled("EC PRIVATE KEY", &secrets.talos.key), Some("secrets-malformed")),
        ("certs.k8sserviceaccount.key", secrets.talos_ca().base64().into(), Some("secrets-malformed")),
        ("certs.os.crt", client.certificate().base64().into(), Some("secrets-malformed")),
        ("certs.os.key", other.talos.key.base64().into(), Some("secrets-key-mismatch")),
        ("certs.etcd.key", secrets.kubernetes.key.base64().into(), Some("secrets-key-mismatch")),
    ] {
        let mut bundle = secrets.to_yaml();
        bundle.set(path, &value);
        let found = reread(&bundle).err().unwrap_or_default();
        let named = Vec::from_iter(found.iter().map(|finding| (finding.code(), finding.field_path().unwrap())));
        assert_eq!(named, Vec::from_iter(expected.map(|code| (code, path))));
        for finding in found {
            assert!(finding.span().unwrap().source().is_sensitive());
            assert!(value.as_str().is_none_or(|text| text.is_empty() || !format!("{finding:?}").contains(text)));
        }
    }
}

#[test]
fn other_files_and_other_spellings_are_recognised() {
    let renamed = emit([&fresh().to_yaml()], Indent::Four).replace("k8saggregator", "k8s_aggregator");
    for (text, expected) in [
        ("", "use a file from"),
        ("{machine: {}, cluster: {id: a}}", "use a file from"),
        (&renamed, "rename `k8s_aggregator` to `k8saggregator`"),
    ] {
        let [finding] = &reread(&parse_str("f", text).unwrap()).unwrap_err()[..] else { panic!("{expected}") };
        assert!(finding.help_text().unwrap().starts_with(expected), "{finding:?}");
    }
}

#[test]
fn stored_credentials_tell_their_end_and_their_issuer() {
    let (secrets, other) = (fresh(), fresh());
    let (start, end) = (SystemTime::UNIX_EPOCH + HOUR, SystemTime::UNIX_EPOCH + HOUR * 1_000_000);
    let talos = secrets.talos_client("etcd:backup".parse().unwrap(), start, end).unwrap();
    let kubernetes = secrets.kubernetes_admin(start, end).unwrap();
    let mut stored = talosconfig("a.b", &[], &[], &talos);
    for (client, reread, subject) in [
        (&talos, ClientCertificate::from_talosconfig(&stored), "O=os:etcd:backup"),
        (
            &kubernetes,
            ClientCertificate::from_kubeconfig(&kubeconfig("a.b", "", None, &kubernetes)),
            "O=system:masters, CN=admin",
        ),
    ] {
        assert_eq!(reread.as_ref(), Some(client));
        assert_eq!(client.certificate().certificate().unwrap().subject().to_string(), subject);
        assert_eq!((client.expires(), secrets.issued(client), other.issued(client)), (end, true, false));
    }
    let mut replace = |field, pem: &Pem| {
        stored.as_map_mut().unwrap().entry("contexts").as_map_mut().unwrap().entry("a.b").set(field, pem.base64());
        ClientCertificate::from_talosconfig(&stored)
    };
    let mixed = replace("ca", other.talos_ca()).unwrap();
    assert!(!secrets.issued(&mixed) && !other.issued(&mixed));
    assert_eq!(replace("key", kubernetes.key()), None);
}

#[test]
fn impossible_certificates_are_errors() {
    let now = SystemTime::now();
    for (secrets, end, expected) in [
        (fresh(), now, CertificateError::Validity),
        (fresh(), now + HOUR * u32::MAX, CertificateError::Validity),
        (Secrets::placeholder(), now + HOUR, CertificateError::Authority),
    ] {
        assert_eq!(secrets.kubernetes_admin(now, end), Err(expected));
    }
}

#[test]
fn talosctl_and_kubectl_read_the_credentials() {
    let (secrets, now) = (fresh(), SystemTime::now());
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("config");
    let client = secrets.talos_client(TalosRole::Operator, now, now + HOUR).unwrap();
    let config = talosconfig("off", &["::1".to_owned()], &["127.0.0.2".to_owned()], &client);
    fs::write(&file, emit([&config], Indent::Four)).unwrap();
    for talosctl in talosctls() {
        let info = run(Command::new(talosctl).args(["config", "info", "-o", "json", "--talosconfig"]).arg(&file));
        let info = parse_str("info", &info).unwrap();
        let shown = ["context", "endpoints", "nodes", "roles"].map(|field| info.get(field).unwrap().shown());
        assert_eq!(shown, ["off", "['::1']", "[127.0.0.2]", "[os:operator]"]);
    }
    let Some(kubectl) = tool("kubectl") else { return };
    let admin = secrets.kubernetes_admin(now, now + HOUR).unwrap();
    let config = kubeconfig("off", "https://127.0.0.1:1", Some("kubernetes"), &admin);
    fs::write(&file, emit([&config], Indent::Two)).unwrap();
    let viewed = run(Command::new(kubectl).args(["config", "view", "--raw", "--minify", "--kubeconfig"]).arg(&file));
    let mut viewed = parse_str("viewed", &viewed).unwrap();
    viewed.as_map_mut().unwrap().remove("preferences");
    assert_eq!(viewed, config);
}
