//! Draws patches from the field table. Values come from small pools, so that different patches often set the same keys.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;
use ichor_yaml::{Node, Value, emit_inline};

use crate::fields::{self, Field, Shape, Type};
use crate::{Config, Minor};

const TEXTS: &[&str] = &[
    "a",
    "b",
    "a",
    "eth0",
    "''",
    "1.10",
    "010",
    "1e3",
    "true",
    "off",
    "'1:30'",
    "0x1F",
    "'~'",
    "'2001-01-01'",
    "' x '",
    "\"two\\nlines\\n\"",
    "'a: b #c'",
    "é",
    "'null'",
    "1_000",
];
/// talosctl turns an argument such as `off` into `false` on the way through an RFC 6902 patch.
const ARGUMENTS: &[&str] = &["a", "b", "''", "1.10", "010", "true", "'a: b #c'"];
/// Fields added in later patch releases, which the installed talosctl may not have.
const TOO_RECENT: &[(Minor, &str)] = &[(Minor::v1(12), "strictCgroupClassOrdering")];
const KEYS: &[&str] = &["a", "b", "z9", "z10", "x.y/z", "1", "'on'", "A-b"];

pub(super) struct Random {
    rng: Rng,
    talos: Minor,
    /// Decides which fields this case is about.
    focus: u64,
    kinds: Vec<&'static Field>,
}

impl Random {
    pub(super) fn new(seed: u64, talos: Minor) -> Self {
        let mut rng = Rng::with_seed(seed);
        let kinds = rng.choose_multiple(fields::kinds().iter().filter(|kind| kind.is_in(talos)), 3);
        Self { rng, talos, focus: seed, kinds }
    }

    fn pick(&mut self, pool: &[&str]) -> String {
        (*self.rng.choice(pool).unwrap()).to_owned()
    }

    fn knows(&self, field: &Field) -> bool {
        field.is_in(self.talos) && !TOO_RECENT.contains(&(self.talos, field.name))
    }

    fn one_in(&mut self, odds: u8) -> bool {
        self.rng.u8(..odds) == 0
    }

    fn several(&mut self, mut item: impl FnMut(&mut Self) -> String) -> Vec<String> {
        let count = self.rng.choice([0, 1, 1, 1, 2, 2, 3]).unwrap();
        (0..count).map(|_| item(self)).collect()
    }

    fn map(&mut self, keys: &[&str], mut value: impl FnMut(&mut Self, &str) -> String) -> String {
        let count = self.rng.usize(..=keys.len().min(4));
        let keys = self.rng.choose_multiple(keys, count);
        format!("{{{}}}", keys.iter().map(|key| format!("{key}: {}", value(self, key))).collect::<Vec<_>>().join(", "))
    }

    /// A patch to merge: the main document, some typed documents, or both.
    pub(super) fn documents(&mut self, with_kinds: bool) -> String {
        let mut documents = Vec::new();
        if !with_kinds || !self.one_in(3) {
            let halves = ["machine", "cluster"].map(|name| fields::main().child(name).unwrap());
            documents.push(halves.map(|half| format!("{}: {}\n", half.name, self.value(half))).concat());
        }
        for kind in self.kinds.clone().into_iter().filter(|_| with_kinds) {
            if documents.is_empty() || !self.one_in(3) {
                let name = kind.child("name").map(|_| format!("name: {}", self.pick(&["one", "one", "one", "'2'"])));
                let mut lines = vec!["apiVersion: v1alpha1".to_owned(), format!("kind: {}", kind.name)];
                lines.extend(name.into_iter().chain(self.entries(kind, &["apiVersion", "kind", "name"])));
                documents.push(lines.join("\n") + "\n");
            }
        }
        self.rng.shuffle(&mut documents);
        documents.join("---\n")
    }

    fn entries(&mut self, section: &Field, except: &[&str]) -> Vec<String> {
        let mut entries = Vec::new();
        for field in section.children.iter().filter(|field| !except.contains(&field.name)) {
            let mut hasher = DefaultHasher::new();
            (self.focus, section.name, field.name).hash(&mut hasher);
            let leads_far = ["network", "interfaces", "interface", "deviceSelector", "vlans", "vlanId", "apiServer"];
            let out_of = if leads_far.contains(&field.name) { 6 } else { section.children.len() as u64 };
            if section.name == "encryption" && field.name == "provider" {
                // Without a provider, talosctl keeps the section between patches but does not write it.
                entries.push("provider: luks2".to_owned());
            } else if self.knows(field) && hasher.finish() % out_of < 4 && !self.one_in(3) {
                entries.push(format!("{}: {}", field.name, self.field(field)));
            }
        }
        self.rng.shuffle(&mut entries);
        entries
    }

    fn field(&mut self, field: &Field) -> String {
        match field.shape {
            _ if self.one_in(20) => "null".to_owned(),
            Shape::One => self.value(field),
            Shape::List => format!("[{}]", self.several(|random| random.value(field)).join(", ")),
            Shape::Map => self.map(KEYS, |random, _| if random.one_in(12) { "~".into() } else { random.value(field) }),
        }
    }

    fn value(&mut self, field: &Field) -> String {
        self.pick_or_build(field).unwrap_or_else(|pool| self.pick(pool))
    }

    fn pick_or_build(&mut self, field: &Field) -> Result<String, &'static [&'static str]> {
        Err(match field.type_in(self.talos) {
            Type::Section => return Ok(format!("{{{}}}", self.entries(field, &[]).join(", "))),
            Type::Any => return Ok(self.free_form(2)),
            Type::Argument if self.one_in(3) => {
                return Ok(format!("[{}]", self.several(|random| random.pick(ARGUMENTS)).join(", ")));
            }
            Type::OneOf(names) => {
                let name = self.pick(&names.split(['|', '/']).filter(|name| !name.is_empty()).collect::<Vec<_>>());
                return Ok(if self.one_in(4) && field.name != "failOverMac" { name.to_uppercase() } else { name });
            }
            Type::Int { max, .. } if self.one_in(8) => return Ok(max.min(1 << 53).to_string()),
            Type::Int { min: ..0, .. } if self.one_in(8) => &["-1"],
            Type::Int { .. } => &["0", "1", "1", "20", "0x14", "010", "1_0", "2.0"],
            Type::Text if ["interface", "name", "mountPath", "image"].contains(&field.name) => &["a", "a", "b", "''"],
            Type::Text => TEXTS,
            Type::Argument => ARGUMENTS,
            Type::Manifest => &["\"\\n\\tlate\\n\"", "\"a: b\\n\"", "''"],
            Type::Bool => &["true", "false", "true", "false", "yes", "off", "'y'", "False"],
            Type::Base64 => &["YQ==", "Ymxh", "''"],
            Type::Cel => &["'true'", "'1 < 2'", "''"],
            Type::Cidr => &["192.0.2.5/24", "'2001:DB8:0:0::1/64'", "0.0.0.0/0"],
            Type::DiskSize => &["0", "100GB", "1.5GB", "1GiB", "2 TB", "1234", "1500", "15500MB", "3000"],
            Type::Duration => &["0s", "90s", "1.5h", "100ms", "1500us", "24h0m1s", "-5m", "7ns"],
            Type::Hex => &["'52:54:00:AA:bb:01'", "525400aabb02"],
            Type::Ip => &["192.0.2.1", "'2001:DB8::0:1'", "'::ffff:192.0.2.1'", "0.0.0.0"],
            Type::IpPort => &["'192.0.2.1:51820'", "'[2001:DB8::1]:1'"],
            Type::Mode => &["0o644", "0644", "420", "0x1a4", "644", "0"],
            Type::Ports => &["80", "1-2", "'443-443'", "0x50"],
            Type::RoutingTable => &["main", "100", "'7'", "unspec", "Local"],
            Type::Size => &["10GB", "10Gi", "1000", "1.5 GiB"],
            Type::SizeCondition => &["'>= 100GB'", "' <1TB '", "4GB"],
            Type::SizeOrPercent => &["10GB", "50%", "1TiB", "7%"],
            Type::Url => &["'https://a.test:6443'", "'HTTPS://b.test/x?y=1'", "'tcp://192.0.2.1:1/'", "'udp://c.test'"],
        })
    }

    /// Each key keeps to one type, as a merge demands.
    fn free_form(&mut self, depth: u8) -> String {
        self.map(&["text", "n9", "n10", "real", "flag", "list", "map"], |random, key| match key {
            "text" => random.pick(&["a", "''", "yes", "'1'", "1.2.3", "'0644'"]),
            "n9" | "n10" => random.pick(&["0", "0644", "0o17", "1_000", "-3", "0xff"]),
            // No whole numbers: an RFC 6902 patch would turn one into an integer, which talosctl cannot merge with a
            // float.
            "real" => random.pick(&["3.25", "1.10", ".5", "2.5e-7", "1.5e30"]),
            "flag" => random.pick(&["true", "False"]),
            "list" => random.pick(&["[]", "[1.0, ~, a]", "[{b: 1, a: 1e3}]", "[0o17, [x]]"]),
            _ if depth == 0 => "{}".to_owned(),
            _ => random.free_form(depth - 1),
        })
    }

    /// A `$patch: delete` of something in `config`.
    pub(super) fn delete(&mut self, config: &Config) -> String {
        let document = self.rng.choice(config.documents()).unwrap();
        let heading = ["apiVersion", "kind", "name"];
        let line = |key| Some(format!("{key}: {}\n", emit_inline(document.get(key)?)));
        let head: String = heading.into_iter().filter_map(line).collect();
        let entries = document.as_map().unwrap().iter().filter(|(key, _)| !heading.contains(key));
        let entries = entries.filter(|(key, _)| !head.is_empty() || ["machine", "cluster"].contains(key));
        match self.rng.choice(entries.collect::<Vec<_>>()) {
            Some((key, value)) if head.is_empty() || self.one_in(2) => {
                format!("{head}{key}: {}\n", self.delete_in(value, head.is_empty()))
            }
            _ => format!("{head}$patch: delete\n"),
        }
    }

    fn delete_in(&mut self, node: &Node, must_descend: bool) -> String {
        let descends = must_descend || !self.one_in(4);
        match &node.value {
            // Talos reads a certificate and its key as one value.
            Value::Map(map) if descends && !map.is_empty() && map.get("crt").or(map.get("key")).is_none() => {
                let (key, value) = self.rng.choice(map.entries().collect::<Vec<_>>()).unwrap();
                if key.as_str() == Some("provider") {
                    // Every `encryption` section keeps its provider, as in `entries`.
                    return "{$patch: delete}".to_owned();
                }
                format!("{{{}: {}}}", emit_inline(key), self.delete_in(value, false))
            }
            Value::List(items) if descends => {
                let picker = self.rng.choice(items.iter()).and_then(Node::as_map).and_then(|item| {
                    item.iter().find(|(key, _)| ["interface", "name", "path", "mountPath", "address"].contains(key))
                });
                picker.map_or("{$patch: delete}".to_owned(), |(key, value)| {
                    format!(
                        "[{{{key}: {}, $patch: delete}}]",
                        emit_inline(&Node::list([value])).trim_matches(['[', ']'])
                    )
                })
            }
            _ => "{$patch: delete}".to_owned(),
        }
    }

    pub(super) fn operations(&mut self, config: &Config) -> String {
        let main = config.main().unwrap();
        let operation = |_| {
            let half = self.pick(&["machine", "cluster"]);
            self.operation(fields::main().child(&half).unwrap(), main.get(&half).unwrap(), &format!("/{half}"))
        };
        let operations: String = (0..2).map(operation).map(|operation| format!("- {{{operation}}}\n")).collect();
        // They go through JSON, whose keys are text.
        operations.replace("{1: ", "{'1': ").replace(", 1: ", ", '1': ")
    }

    fn operation(&mut self, section: &Field, node: &Node, path: &str) -> String {
        let is_set = self.rng.bool();
        let known = || section.children.iter().filter(|field| self.knows(field));
        let set: Vec<_> = known().filter(|field| is_set && node.get(field.name).is_some()).collect();
        let choices = if set.is_empty() { known().collect() } else { set };
        let Some(field) = self.rng.choice(choices) else { return format!("op: remove, path: '{path}'") };
        let path = format!("{path}/{}", field.name);
        let verb = self.pick(&["add", "replace"]);
        let Some(old) = node.get(field.name) else {
            return format!("op: {verb}, path: '{path}', value: {}", self.field(field));
        };
        let length = old.as_list().map_or(0, <[Node]>::len);
        let key = old.as_map().and_then(|map| map.iter().next()).map(|(key, _)| key.replace('/', "~1"));
        match (field.shape, self.rng.u8(..6), key) {
            (_, 0, _) => format!("op: remove, path: '{path}'"),
            (Shape::One, 1, _) if field.value_type() == Type::Text => {
                format!("op: test, path: '{path}', value: {}", old.to_json())
            }
            (Shape::One, 2.., _) if field.value_type() == Type::Section => self.operation(field, old, &path),
            (Shape::List, 1, _) if length > 0 => format!("op: copy, from: '{path}/0', path: '{path}/-'"),
            (Shape::List, 2, _) if length > 0 => format!("op: move, from: '{path}/{}', path: '{path}/0'", length - 1),
            (Shape::List, 3, _) if length > 0 => format!("op: remove, path: '{path}/-1'"),
            (Shape::List, ..) => {
                let place = self.pick(&["-", "0", "-1"]);
                format!("op: {verb}, path: '{path}/{place}', value: {}", self.value(field))
            }
            (Shape::Map, 1 | 2, Some(key)) => format!("op: move, from: '{path}/{key}', path: '{path}/moved~0~1'"),
            (Shape::Map, ..) => format!("op: {verb}, path: '{path}/a', value: {}", self.value(field)),
            _ => format!("op: {verb}, path: '{path}', value: {}", self.field(field)),
        }
    }
}
