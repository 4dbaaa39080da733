use ichor_yaml::{Node, parse_str};

use crate::{Scrubber, mark, may_hold_secret};

/// `HUSH` stands for the secret.
const FORMS: &[&str] = &[
    "http://bot:HUSH@proxy.lan:3128",
    "http://bot:hu/s@HUSH@proxy:80/x",
    "https://HUSH@github.com/a/b.git",
    "redis://:HUSH@cache:6379/0",
    "bot:HUSH@proxy.lan:3128",
    "root:HUSH@tcp(db:3306)/app",
    "https://gitlab.example.net/x/raw?ref=main&private_token=HUSH",
    "https://b.s3.amazonaws.com/x?X-Amz-Signature=HUSH&a=b",
    "https://a.blob.core.windows.net/x?sv=1&sig=HUSH",
    "siderolink.api=grpc://omni:8090?jointoken=HUSH",
    "https://hooks.slack.com/services/T0/B0/HUSH",
    "Get \"https://me:HUSH@h.example/a.raw\": 403",
    "--token=HUSH",
    "tunnel run --token HUSH",
    "tunnel run --token 'a HUSH'",
    "run --api-key \\\n  HUSH",
    "args:\n  - --token\n  - HUSH\n",
    r#"["run","--password","HUSH"]"#,
    "curl -u bot:HUSH https://example.net",
    "curl -H 'Authorization: Bearer HUSH' https://example.net",
    "curl -H \"X-Api-Key: HUSH\" https://example.net",
    "docker login -u bot -p HUSH ghcr.io",
    "mysql -u root -pHUSH",
    "TS_AUTHKEY=HUSH",
    "TS_EXTRA_ARGS=--auth-key HUSH",
    "export DB_PWD='HUSH'",
    "PGPASSWORD=HUSH psql",
    "B2_KEY=HUSH",
    "TOKEN_GITHUB=HUSH",
    "SECRET_KEY_BASE=HUSH",
    "Server=db;User Id=sa;Password=HUSH;",
    "[auth]\n  password = \"HUSH\"",
    "[default]\naws_secret_access_key = HUSH",
    "[Interface]\nPrivateKey = HUSH",
    "node.session.auth.password = HUSH",
    "//registry.npmjs.org/:_authToken=HUSH",
    "network={\n  psk=\"HUSH\"\n}",
    "password: two words HUSH",
    "a:\n  password: |\n    HUSH\n  b: c",
    "{user: me, password: HUSH}",
    "client-key-data: HUSH",
    r#"{"auths": {"ghcr.io": {"auth": "HUSH"}}}"#,
    r#"{"AccountTag":"a","TunnelSecret":"HUSH"}"#,
    r#"bad value "{\"password\":\"HUSH\"}""#,
    r#"bad value "user: me\npassword: HUSH\n""#,
    "{User:me Password:HUSH}",
    "<password>HUSH</password>",
    "env:\n  - name: CF_API_TOKEN\n    value: HUSH",
    r#"[{"op":"add","path":"/machine/token","value":"HUSH"}]"#,
    "kind: Secret\ndata: {a: HUSH}",
    "data:\n  a: HUSH\nkind: \"Secret\"",
    r#"{"apiVersion":"v1","kind":"Secret","stringData":{"x":"HUSH"}}"#,
    "machine example.net login bot password HUSH",
    "machine example.net\n  login bot\n  password HUSH",
    "MONITOR ups.lan 1 upsmon HUSH secondary",
    "neighbor 10.0.0.1 password HUSH",
    "key \"k\" {\n  secret \"HUSH\";\n};",
    "requirepass HUSH",
    "ADMINPASS=HUSH",
    "password:\n  HUSH\n",
    "- value: HUSH\n  name: DB_PASSWORD",
    "<add key=\"Password\" value=\"HUSH\"/>",
    "kubectl create secret generic a --from-literal=b=HUSH",
    "CREATE USER a WITH PASSWORD 'HUSH';",
    "echo root:HUSH | chpasswd",
    "SLACK_WEBHOOK_URL=https://chat.example.net/HUSH",
    "  auth_pass HUSH",
    "rocommunity HUSH 10.0.0.0/8",
    "db:5432:app:bot:HUSH",
    "admin:$apr1$abcdefgh$HUSH",
    "-----BEGIN EC PRIVATE KEY-----\nHUSH\n-----END EC PRIVATE KEY-----",
    "-----BEGIN OPENSSH PRIVATE KEY-----\nHUSH",
    "AGE-SECRET-KEY-1HUSH",
    "tskey-auth-HUSH",
    "hvs.HUSH",
    "use ghp_HUSH here",
    "glpat-HUSH",
    "curl -H \"Authorization: Token HUSH\" https://example.net",
    "curl -uadmin:HUSH https://example.net",
    "protocol bgp { password \"HUSH\"; }",
    "define('DB_PASSWORD', 'HUSH');",
    "node.session.auth.password_in = HUSH",
    "discord://HUSH@123",
    "ip ospf message-digest-key 1 md5 HUSH",
    "user default on >HUSH",
];

#[test]
fn every_form_is_found_and_scrubbed_whatever_the_secret_looks_like() {
    let mut missed = Vec::new();
    for form in FORMS {
        for secret in ["PLANTED-here", "hunter22"] {
            let scrubbed = Scrubber::default().scrub(&form.replace("HUSH", secret));
            if scrubbed.contains(secret) {
                missed.push(scrubbed);
            }
        }
    }
    assert!(missed.is_empty(), "{missed:#?}");
}

#[test]
fn what_only_speaks_of_secrets_is_left_alone() {
    let plain = [
        "cannot read secrets.sops.yaml: No such file or directory",
        "error looking up secret: not found",
        "secret \"regcred\" not found",
        "Secret kube-system/cilium-ca",
        "the password is wrong, and the bearer token has expired",
        "pass `--show-secrets` to see it, or `talosctl gen config --with-secrets FILE`",
        "ghcr.io/external-secrets/external-secrets:v0.9.0",
        "oci://registry:5000/a:1.0@sha256:9f8a7c6e5d4b3a2f1e0d9f8a7c6e5d4b3a2f1e0d",
        "busybox:1.36@sha256:9f8a7c6e5d4b3a2f1e0d9f8a7c6e5d4b3a2f1e0d",
        "qemu+ssh://root@host:2222/system?keyfile=/home/me/.ssh/id",
        "https://[fd00::1]:6443/x@1",
        "https://raw.githubusercontent.com/a/b/9f8a7c6e5d4b3a2f1e0d9f8a7c6e5d4b3a2f1e0d/x.yaml",
        "--token-auth-file=/etc/tokens.csv --tls-private-key-file /etc/tls.key --tls-key=/etc/tls/tls.key",
        "--enable-bootstrap-token-auth=true --service-account-max-token-expiration=1h",
        "--authorization-mode=Node,RBAC --feature-gates=IPv6DualStackEnabled=true",
        "--token $(TOKEN) --password=${PASSWORD}",
        "password: ${{ vars.password }}",
        "kind: Pod\nsecretName: a\nautomountServiceAccountToken: false\nkey: node-role\nsecret:\n  a: b",
        "topologyKey: kubernetes.io/hostname\nexistingSecret: grafana-admin\npasswordKey: admin-password",
        "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef: {name: db, key: password}\n- name: TZ\n  value: UTC",
        "certificateRefs:\n  - kind: Secret\n    name: tls\n---\nkind: ConfigMap\ndata: {a: b}",
        "-----BEGIN CERTIFICATE-----\n9f8a7c6e5d4b3a2f1e0d\n-----END CERTIFICATE-----",
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9ok me@laptop",
        "PublicKey = xTIBA5rboUvnH4htodjb6e697QjLERt1NAB4mZqp8Dg=",
        "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 /dev/disk/by-id/nvme-eui.0025385b71b07e2f",
        "User \"system:serviceaccount:a:b\" cannot get resource \"secrets\"",
        "remote.kubernetes.secret \"credentials\" {",
        "kubectl create token \"flux\"",
        "name: keycloak:me@example.com",
        "https://myorg@dev.azure.com/myorg/a",
        "AUTH_STRATEGY=openid TOKEN_REFRESH=5m",
        "required: [\"password\", \"username\"]",
        "docker run -u 1000:1000 -p 80:80 nginx",
    ];
    let hidden: Vec<_> = plain.into_iter().filter(|text| may_hold_secret(text)).collect();
    assert!(hidden.is_empty(), "{hidden:#?}");
}

#[test]
fn generated_keys_are_told_by_their_looks() {
    let mut random = fastrand::Rng::with_seed(1);
    let base62 = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    for (alphabet, length) in [("0123456789abcdef", 32), (base62, 32), (&format!("{base62}+/"), 43)] {
        let mut key =
            || (0..length).filter_map(|_| random.choice(alphabet.as_bytes()).map(|it| char::from(*it))).collect();
        let missed = (0..1000).map(|_| key()).filter(|key: &String| !may_hold_secret(key)).count();
        assert!(missed <= 20, "{missed} of 1000 keys of {alphabet} were missed");
    }
}

#[test]
fn trees_are_marked_by_names_neighbours_and_kinds() {
    for (yaml, expected) in [
        ("{adminUser: me, adminPassword: 1234}", "{adminUser: me, adminPassword: (secret)}"),
        ("{auth: {enabled: true, password: {value: a}}}", "{auth: {enabled: true, password: {value: (secret)}}}"),
        ("{credentials: {name: aws, cloud: a}}", "{credentials: {name: aws, cloud: (secret)}}"),
        (
            "[{name: API_TOKEN, value: a}, {name: TZ, value: UTC}]",
            "[{name: API_TOKEN, value: (secret)}, {name: TZ, value: UTC}]",
        ),
        ("[run, --token, a b, --port, x]", "[run, --token, (secret), --port, x]"),
        ("{kind: Secret, type: Opaque, data: {name: a}}", "{kind: Secret, type: Opaque, data: {name: (secret)}}"),
        ("{path: /root/.netrc, content: a}", "{path: /root/.netrc, content: (secret)}"),
        ("{x: 9f8a7c6e5d4b3a2f1e0d, tag: 9f8a7c6e5d4b3a2f1e0d}", "{x: (secret), tag: 9f8a7c6e5d4b3a2f1e0d}"),
        ("{password: {admin: a}, apiKeys: [b]}", "{password: {admin: (secret)}, apiKeys: [(secret)]}"),
        ("{credentials: {aws: {key: a}}}", "{credentials: {aws: {key: (secret)}}}"),
        ("{credentials: {name: a, key: b}, secrets: [c]}", "{credentials: {name: a, key: b}, secrets: [c]}"),
        ("{secrets: {db: {value: a}}}", "{secrets: {db: {value: (secret)}}}"),
        ("{secretEnv: {DATABASE_URL: a}}", "{secretEnv: {DATABASE_URL: (secret)}}"),
        ("{basicAuth: {users: ['me:a']}}", "{basicAuth: {users: [(secret)]}}"),
        (
            "{secret: {secretName: a, items: [{key: b, path: c}]}}",
            "{secret: {secretName: a, items: [{key: b, path: c}]}}",
        ),
        (r#"{a: "values:\n  credentials: {cloud: b}\n"}"#, "{a: (secret)}"),
        (r#"{a: "name: x\nenv:\n- value: b\n  name: DB_PASSWORD\n"}"#, "{a: (secret)}"),
        (r#"{a: '{"tokens": ["b"]}'}"#, "{a: (secret)}"),
        ("{secret: {key: ca.crt, source: a}}", "{secret: {key: ca.crt, source: a}}"),
        (r#"{a: "password:\n  iterations: 3\n"}"#, r#"{a: "password:\n  iterations: 3\n"}"#),
        ("{key: dedicated, value: gpu}", "{key: dedicated, value: gpu}"),
        ("{imagePullSecrets: [{name: regcred}]}", "{imagePullSecrets: [{name: regcred}]}"),
        ("{secret: {secretName: a}, existingSecret: b}", "{secret: {secretName: a}, existingSecret: b}"),
    ] {
        let mut tree = parse_str("test", yaml).unwrap();
        mark(&mut tree);
        assert_eq!(format!("{tree:?}"), format!("{:?}", parse_str("test", expected).unwrap()));
    }
}

#[test]
fn known_secrets_are_scrubbed_in_every_spelling() {
    let mut secrets =
        Node::list(["correct horse", "correct horse battery", "a\"b&c\\d e", "line one\nline two", "tiny"]);
    secrets.mark_secret();
    let mut scrubber = Scrubber::default();
    scrubber.learn(&secrets);
    for (text, expected) in [
        ("x correct horse battery y", "x (secret) y"),
        ("x Y29ycmVjdCBob3JzZQ y", "x (secret) y"),
        ("x correct%20horse y", "x (secret) y"),
        (r#"x "a\"b&c\\d e" y"#, "x \"(secret)\" y"),
        (r#"x "a\"b\u0026c\\d e" y"#, "x \"(secret)\" y"),
        ("cannot unmarshal `correct...` into", "cannot unmarshal (secret) into"),
        ("near line two", "near (secret)"),
        ("tiny destiny", "(secret) destiny"),
    ] {
        assert_eq!(scrubber.scrub(text), expected);
    }
}

#[test]
fn no_text_makes_the_scrubber_panic() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..2_000 {
        let mut text = String::new();
        for _ in 0..3 {
            let form = FORMS[random.usize(..FORMS.len())];
            let start = random.usize(..form.len());
            text += &form[start..random.usize(start..=form.len())];
            text += ["é", "\n", "\"", "\\", "\u{a0}", "", " ", "'"][random.usize(..8)];
        }
        let scrubbed = crate::scrub_untrusted(&text);
        assert_eq!(scrubbed == text, !scrubbed.contains("(secret)"), "{text}");
    }
}

#[test]
fn time_grows_with_the_text_and_no_faster() {
    for unit in ["password=true,", "a:b@", "name:", "x://a?", "\"token\": {", "-----BEGIN ", "token=${a", "--token "] {
        let time = |count: usize| {
            let text = unit.repeat(count);
            let once = || {
                let started = std::time::Instant::now();
                may_hold_secret(&text);
                started.elapsed()
            };
            (0..3).map(|_| once()).min().unwrap()
        };
        // Sixteen times the text would take 256 times as long if every name searched the rest of it.
        assert!(time(3_200) < time(200) * 120, "{unit}");
    }
}
