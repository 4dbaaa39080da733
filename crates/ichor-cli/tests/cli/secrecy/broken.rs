//! Files that hold secrets are broken in random ways, and no message about them shows one.

use std::fs;

use fastrand::Rng;

use super::planted::{PATCH, VALUES};
use super::{PLANTED, plant};
use crate::project::{Project, Ran, one_node};

/// Small files, in which one slip can take away the only sign of a secret.
const SMALL_PATCHES: [&str; 5] = [
    "machine:\n  registries:\n    config:\n      r.test:\n        auth:\n          username: bot\n          password: HUSH\n",
    "{machine: {registries: {config: {r.test: {auth: {username: bot, password: HUSH}}}}}}\n",
    "apiVersion: v1alpha1\nkind: KmsgLogConfig\nname: log\nurl: tcp://bot:HUSH@logs.test:514\n",
    "apiVersion: v1alpha1\nkind: ExtensionServiceConfig\nname: tailscale\nenvironment:\n  - TS_AUTHKEY=HUSH\n",
    "- op: add\n  path: /cluster/secretboxEncryptionSecret\n  value: HUSH\n",
];
const VARIABLES: &str = "zone: attic\ndbPassword: HUSH\nregistry:\n  token: HUSH\n";
const MANIFEST: &str = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: a\nstringData:\n  x: HUSH\n";
const SPEC_END: &str = "varsFrom: [vars.yaml]\ndefaults: {patches: [patch.yaml]}\naddons:\n  manifests: [manifest.yaml]\n  \
    charts:\n    - name: x\n      chart: oci://r.test/x\n      values: [values.yaml, {adminPassword: HUSH}]\n";
const TYPOS: [&[u8]; 24] = [
    b"!",
    b"*",
    b"&",
    b"@",
    b"%",
    b"`",
    b"'",
    b"\"",
    b"\\",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b": ",
    b"- ",
    b"|",
    b"#",
    b"\t",
    b" ",
    b"\n",
    b"${{ ",
    b"\xe9",
    b"\xc2\xa0",
];

/// One slip of the kind that people and their editors make, on or beside a line with a secret.
fn broken(text: &str, random: &mut Rng) -> Vec<u8> {
    let mut lines: Vec<Vec<u8>> = text.lines().map(|line| format!("{line}\n").into_bytes()).collect();
    let with_secret: Vec<usize> =
        (0..lines.len()).filter(|at| text.lines().nth(*at).unwrap().contains(PLANTED)).collect();
    let near = random.choice(with_secret).unwrap_or_else(|| random.usize(..lines.len()));
    let at = if random.u8(..4) == 0 { near.saturating_sub(1) } else { near };
    let column = random.usize(..lines[at].len());
    let secret_column = text.lines().nth(at).unwrap().find(PLANTED).unwrap_or(column);
    let typo = random.choice(TYPOS).unwrap().iter().copied();
    match random.u8(..10) {
        0 | 1 => drop(lines[at].splice(secret_column..secret_column, typo)),
        2 => drop(lines[at].splice(column..column, typo)),
        3 => _ = lines[at].remove(column),
        4 => _ = lines[at].remove(secret_column.saturating_sub(random.usize(1..=2))),
        5 => lines.insert(at, lines[at].clone()),
        6 => drop(lines.remove(at)),
        7 => drop(lines[at].splice(..0, vec![b' '; random.usize(1..=4)])),
        8 => lines[at] = lines[at].trim_ascii_start().to_vec(),
        _ => _ = lines[at].pop(),
    }
    lines.concat()
}

#[test]
fn no_message_about_a_broken_file_shows_a_secret() {
    let seeds = match std::env::var("ICHOR_SEED") {
        Ok(seeds) => match seeds.split_once("..") {
            Some((from, to)) => from.parse().unwrap()..to.parse().unwrap(),
            None => seeds.parse().unwrap()..seeds.parse::<u64>().unwrap() + 1,
        },
        Err(_) => 0..250,
    };
    let project = Project::new("");
    let spec = one_node("") + SPEC_END;
    let bundle = project.read("secrets.yaml");
    let (mut failures, mut leaks) = (0, Vec::new());
    for seed in seeds.clone() {
        let mut random = Rng::with_seed(seed);
        let patch = if random.u8(..4) == 0 { PATCH } else { random.choice(SMALL_PATCHES).unwrap() };
        let files = [
            ("patch.yaml", patch),
            ("cluster.yaml", spec.as_str()),
            ("vars.yaml", VARIABLES),
            ("values.yaml", VALUES),
            ("manifest.yaml", MANIFEST),
            ("secrets.yaml", bundle.as_str()),
        ]
        .map(|(name, text)| (name, plant(text, "broken").0));
        files.iter().for_each(|(name, text)| project.write(name, text));
        let (name, text) = if random.bool() { &files[0] } else { &files[random.usize(1..files.len())] };
        fs::write(project.path(name), broken(text, &mut random)).unwrap();

        let commands = [
            "check".to_owned(),
            "check --json".to_owned(),
            format!("doctor {name}"),
            format!("doctor {name} --markdown"),
        ];
        let command = &commands[random.choice([0, 0, 0, 1, 2, 3]).unwrap()];
        let ran = Ran::of(project.start(command));
        assert!(matches!(ran.code, Some(0 | 1)), "seed {seed}: {}", ran.stderr);
        failures += u64::from(ran.code == Some(1));
        let output = ran.stdout + &ran.stderr;
        project.watch.search(&format!("with seed {seed}, `{command}`"), &output);
        if output.contains(PLANTED) {
            leaks.push(format!("with seed {seed}, `{command}` says:\n{output}"));
        }
    }
    assert!(leaks.is_empty(), "{}", leaks.join("\n"));
    // Some slips leave a valid file, but a test in which most do would show nothing.
    let count = seeds.end - seeds.start;
    assert!(count < 100 || (failures * 3 > count && failures < count), "{failures} of {count} runs failed");
}
