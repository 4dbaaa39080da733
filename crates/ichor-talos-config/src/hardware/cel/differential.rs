//! Compares our evaluator with the `cel` crate on random selectors.
//!
//! Ours may always answer "cannot tell". Whenever it answers true or false, the crate must give the same answer.
//! The crate has no type checker, so which expressions Talos refuses is tested against talosctl instead.

use std::collections::HashMap;
use std::sync::Arc;

use ::cel::{Context, Env, Value};
use fastrand::Rng;

use super::{Subject, evaluate, quote};
use crate::hardware::{ByteSize, Disk, Link, Mac};

const GB: u64 = 1_000_000_000;
/// Sizes on both sides of the limits that the expressions name.
const SIZES: &[u64] = &[0, 8 * GB, 100 * GB - 1, 100 * GB, 100 * GB + 1, 100 << 30, 1000 * GB, 1 << 40, u64::MAX];
const TEXTS: &[&str] = &["", "nvme", "sata", "igc", "WDC WD40", "wdc", "/dev/sda", "/dev/sdaa", "a*a", "S4\"E\\V", "é"];

/// The parts from which expressions about one kind of hardware are made.
struct Vocabulary {
    flags: &'static [&'static str],
    texts: &'static [&'static str],
    numbers: &'static [&'static str],
    /// Whole conditions that the grammar below does not produce.
    conditions: &'static [&'static str],
}

const DISK: Vocabulary = Vocabulary {
    flags: &["disk.rotational", "disk.readonly", "disk.cdrom", "system_disk", "(disk).cdrom", "true", "false"],
    texts: &[
        "disk.dev_path",
        "disk.model",
        "disk.serial",
        "disk.wwid",
        "disk.uuid",
        "disk.bus_path",
        "disk.modalias",
        "disk.transport",
    ],
    numbers: &["100u * GB", "100U*GiB", "GB * 8u", "1u * TB", "TiB", "1000u * 100u * MB", "0100000000000u", "0u"],
    conditions: &[
        "'/dev/sda' in disk.symlinks",
        "disk.model in disk.symlinks",
        "disk.size in [0u, 100u * GB]",
        "disk.size <= 18446744073709551615u",
        "disk.size * 2u > 1u * TB",
        "disk.size > 20u * EB",
        "disk.size > 100 * GB",
        "disk.size == 0",
        "disk.size in [0, 1]",
        "disk.size > 1u * TB + 1u",
        "disk.size / 0u == 1u",
        "int(disk.size) > 100",
        "disk.symlinks[1] == 'nvme'",
        "disk.symlinks.exists(path, path.startsWith('/dev'))",
        "disk.symlinks.all(path, path != '')",
        "size(disk.symlinks) == 0",
        "has(disk.model)",
        "disk.colour == 'red'",
    ],
};

const LINK: Vocabulary = Vocabulary {
    flags: &["true", "false", "link.hardware_addr == link.permanent_addr"],
    texts: &["link.driver", "link.bus_path", "link.pciid", "link.kind", "mac(link.hardware_addr)"],
    numbers: &[],
    conditions: &[
        "mac(link.permanent_addr) == '52:54:00:aa:bb:01'",
        "mac(link.permanent_addr) == '52:54:00:AA:BB:01'",
        "mac(link.permanent_addr) == ''",
        "glob('52:54:*:02', mac(link.hardware_addr))",
        "link.hardware_addr != link.permanent_addr",
        "link.hardware_addr in [link.permanent_addr]",
        "link.permanent_addr == '52:54:00:aa:bb:01'",
        "link.speed_megabits > 1000",
        "1u * GB > 1u",
    ],
};

/// Conditions at the edges of the language. Many of them are errors.
const ODD: &[&str] = &[
    "1 < 2",
    "1 == 1u",
    "2 * 3 == 6",
    "9223372036854775807 > 1",
    "9223372036854775808 > 1",
    "18446744073709551616u > 1u",
    "0x10u == 16u",
    "1.5 > 1.0",
    "-1 < 0",
    "false < true",
    "1 < 2 == true",
    "1u in [1u] in [true]",
    "'a' in []",
    "'a' in ['a', 1]",
    "'a' in ['a',]",
    "['a'] == ['a']",
    "'a' != null",
    r"'\u00e9' == 'é'",
    r#"'\"\?' == "\"?""#,
    r"'\x41' == 'A'",
    r"r'\n' == '\\n'",
    "'''a''' == 'a'",
    "'Z' < 'a'",
    "'//' == '//' // || true\n",
    "'abc'.matches('^a')",
    "'abc'.contains('b',)",
    "glob('*', 'a',)",
    "glob('*')",
    "in",
    "unknown",
    "1",
];

const COMPARISONS: &[&str] = &["==", "!=", "<", "<=", ">", ">="];

struct Generator {
    rng: Rng,
    vocabulary: &'static Vocabulary,
}

impl Generator {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }

    /// Operands get brackets only by chance, so the result depends on the precedence of the operators.
    fn condition(&mut self, depth: u32) -> String {
        if depth == 0 {
            return self.simple_condition();
        }
        let first = self.condition(depth - 1);
        let second_depth = self.rng.u32(..depth);
        let second = self.condition(second_depth);
        match self.rng.u32(..24) {
            0..7 => format!("{first} && {second}"),
            7..14 => format!("{first} || {second}"),
            14..16 => format!("({first})&&({second})"),
            16..18 => format!("!({first} || {second})"),
            18 => format!("({first}) == ({second})"),
            19 => format!("{first} != ({second})"),
            20 => format!("{first} ? {second} : {}", self.simple_condition()),
            _ => first,
        }
    }

    fn simple_condition(&mut self) -> String {
        let vocabulary = self.vocabulary;
        let field = self.pick(vocabulary.texts);
        let comparison = self.pick(COMPARISONS);
        match self.rng.u32(..12) {
            0 | 1 => format!("{}{}", self.pick(&["", "!", "!!", "! ! !"]), self.pick(vocabulary.flags)),
            2 | 3 if !vocabulary.numbers.is_empty() => {
                format!("disk.size {comparison} {}", self.pick(vocabulary.numbers))
            }
            2..5 => format!("{field} {comparison} {}", self.text()),
            5 => format!("{} {comparison} {field}", self.text()),
            6 => format!("{field} in [{}, {}]", self.text(), self.text()),
            7 => {
                let method = self.pick(&["startsWith", "endsWith", "contains"]);
                format!("{}{field}.{method}('{}')", self.pick(&["", "!"]), self.pick(&["", "a", "s", "/dev/", "WD"]))
            }
            8 => {
                let pattern = self.pick(&["", "*", "**", "WDC*", "*a", "*a*a", "a*a", "s*t*", "/dev/sd?", "nvme"]);
                format!("glob('{pattern}', {field})")
            }
            9 | 10 => self.pick(vocabulary.conditions).to_owned(),
            _ => self.pick(ODD).to_owned(),
        }
    }

    fn text(&mut self) -> String {
        quote(self.pick(TEXTS))
    }
}

fn random_text(rng: &mut Rng) -> String {
    TEXTS[rng.usize(..TEXTS.len())].to_owned()
}

fn random_disk(size: u64, rng: &mut Rng) -> Disk {
    Disk {
        dev_path: random_text(rng),
        symlinks: (0..rng.usize(..4)).map(|_| random_text(rng)).collect(),
        size: ByteSize(size),
        model: random_text(rng),
        serial: random_text(rng),
        wwid: random_text(rng),
        uuid: random_text(rng),
        bus_path: random_text(rng),
        modalias: random_text(rng),
        transport: random_text(rng),
        rotational: rng.bool(),
        readonly: rng.bool(),
        cdrom: rng.bool(),
    }
}

fn random_link(rng: &mut Rng) -> Link {
    let macs = [None, Some(Mac([0x52, 0x54, 0, 0xaa, 0xbb, 1])), Some(Mac([0x52, 0x54, 0, 0xaa, 0xbb, 2]))];
    Link {
        mac: macs[rng.usize(..macs.len())],
        permanent_mac: macs[rng.usize(..macs.len())],
        driver: random_text(rng),
        bus_path: random_text(rng),
        pci_id: random_text(rng),
        physical: true,
        ..Link::default()
    }
}

/// The variables and functions that Talos declares. They share no code with our evaluator, so a mistake shows.
fn context(env: &Arc<Env>, subject: Subject<'_>) -> Context<'static, 'static> {
    let mut context = Context::with_env(Arc::clone(env));
    context.add_function("glob", |pattern: Arc<String>, text: Arc<String>| glob(&pattern, &text)).unwrap();
    match subject {
        Subject::Disk(disk) => {
            let fields = HashMap::from([
                ("dev_path", Value::from(disk.dev_path.as_str())),
                ("symlinks", disk.symlinks.clone().into()),
                ("size", disk.size.0.into()),
                ("model", disk.model.as_str().into()),
                ("serial", disk.serial.as_str().into()),
                ("wwid", disk.wwid.as_str().into()),
                ("uuid", disk.uuid.as_str().into()),
                ("bus_path", disk.bus_path.as_str().into()),
                ("modalias", disk.modalias.as_str().into()),
                ("transport", disk.transport.as_str().into()),
                ("rotational", disk.rotational.into()),
                ("readonly", disk.readonly.into()),
                ("cdrom", disk.cdrom.into()),
            ]);
            context.add_variable_from_value("disk", fields);
            context.add_variable_from_value("system_disk", false);
            for (unit, power) in [("MB", 2), ("GB", 3), ("TB", 4), ("EB", 6)] {
                context.add_variable_from_value(unit, 1000_u64.pow(power));
                context.add_variable_from_value(unit.replace('B', "iB"), 1024_u64.pow(power));
            }
        }
        Subject::Link(link) => {
            let bytes = |mac: Option<Mac>| Value::from(mac.map_or(Vec::new(), |mac| mac.0.to_vec()));
            let fields = HashMap::from([
                ("hardware_addr", bytes(link.mac)),
                ("permanent_addr", bytes(link.permanent_mac)),
                ("driver", link.driver.as_str().into()),
                ("bus_path", link.bus_path.as_str().into()),
                ("pciid", link.pci_id.as_str().into()),
                ("kind", "".into()),
            ]);
            context.add_variable_from_value("link", fields);
            context.add_function("mac", mac).unwrap();
        }
    }
    context
}

fn glob(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let Some(tail) = text.strip_prefix(start) else { return false };
    (0..=tail.len()).any(|skipped| tail.get(skipped..).is_some_and(|tail| glob(rest, tail)))
}

fn mac(bytes: Arc<Vec<u8>>) -> Arc<String> {
    Arc::new(bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"))
}

fn compare(vocabulary: &'static Vocabulary, subjects: &[Subject<'_>], random_count: u64) {
    let mut expressions = Vec::new();
    for condition in ODD.iter().chain(vocabulary.conditions) {
        // An error on one side of `||` is ignored if the other side is true.
        expressions.extend([condition.to_string(), format!("{condition} || true")]);
    }
    for seed in 0..random_count {
        let mut generator = Generator { rng: Rng::with_seed(seed), vocabulary };
        let depth = generator.rng.u32(..4);
        expressions.push(generator.condition(depth));
    }

    let env = Arc::new(Env::stdlib());
    let contexts: Vec<_> = subjects.iter().map(|subject| context(&env, *subject)).collect();
    let mut disagreements = Vec::new();
    let mut answers = Vec::new();
    for expression in &expressions {
        // The crate's parser is slow in a debug build, so it gets only the expressions that we have an answer for.
        let mut program = None;
        for (index, subject) in subjects.iter().enumerate() {
            let Some(ours) = evaluate(expression, *subject) else { continue };
            answers.push(ours);
            let theirs = match program.get_or_insert_with(|| env.compile(expression)) {
                Ok(program) => program.execute(&contexts[index]).map_err(|error| error.to_string()),
                Err(_) => Err("a syntax error".to_owned()),
            };
            if theirs != Ok(Value::Bool(ours)) {
                disagreements.push(format!("`{expression}` on number {index}: we say {ours}, and cel {theirs:?}"));
                break;
            }
        }
    }
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));

    // An evaluator that never answers would agree with anything.
    for answer in [true, false] {
        let count = answers.iter().filter(|given| **given == answer).count();
        assert!(count > expressions.len() * subjects.len() / 10, "only {count} answers were {answer}");
    }
}

#[test]
fn disk_selectors_agree_with_the_cel_crate() {
    let mut rng = Rng::with_seed(0);
    let disks: Vec<Disk> = SIZES.iter().map(|size| random_disk(*size, &mut rng)).collect();
    compare(&DISK, &disks.iter().map(Subject::Disk).collect::<Vec<_>>(), 2500);
}

#[test]
fn link_selectors_agree_with_the_cel_crate() {
    let mut rng = Rng::with_seed(0);
    let links: Vec<Link> = (0..8).map(|_| random_link(&mut rng)).collect();
    compare(&LINK, &links.iter().map(Subject::Link).collect::<Vec<_>>(), 800);
}
