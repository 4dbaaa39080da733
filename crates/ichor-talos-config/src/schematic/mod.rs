//! Image Factory schematics. A schematic's ID is the hash of its text, so it is known without asking the factory.

#[cfg(test)]
mod tests;

use ichor_yaml::{Findings, Indent, Map, Node, closest, emit, map};
use sha2::{Digest, Sha256};

use crate::decode::free_form;

ichor_yaml::rules! {
    /// Rules about schematics.
    pub static SCHEMATIC_RULES;

    SCHEMATIC_INVALID = Error "schematic-invalid" "A schematic has an invalid value",
        "The Image Factory rejects such a schematic, or accepts it and then fails to build any image from it. A \
         multi-line string must not start with white space, because Image Factory versions compute different IDs for \
         it.";

    SCHEMATIC_UNKNOWN_FIELD = Error "schematic-unknown-field" "A schematic has a field that ichor does not know",
        "A schematic's ID is the hash of its fields in the Image Factory's own order, so it cannot be computed if a \
         field is unknown. If the field is newer than ichor, register the schematic with the factory and give its ID \
         as `image.schematic`.";

    SCHEMATIC_SECRET = Error "schematic-secret" "A schematic contains a secret",
        "A schematic is sent to the Image Factory, which stores it. Anyone who knows the ID can download the schematic \
         and the images built from it, and the ID is in every machine config and image URL.";
}

enum Shape {
    Text,
    Flag,
    Number(u64),
    /// The first choice is the default.
    Choice(&'static [&'static str]),
    List(&'static Shape),
    /// Fields that are left out when they are empty.
    Section(&'static [(&'static str, Shape)]),
    FreeForm,
    /// A field that is written even when it is empty.
    Always(&'static Shape),
}

/// The factory's fields, in the order in which it writes them.
static SCHEMATIC: Shape = {
    use Shape::{Always, Choice, Flag, FreeForm, List, Number, Section, Text};
    Section(&[
        ("owner", Text),
        ("overlay", Section(&[("image", Always(&Text)), ("name", Always(&Text)), ("options", FreeForm)])),
        (
            "customization",
            Always(&Section(&[
                ("embeddedMachineConfiguration", Text),
                ("extraKernelArgs", List(&Text)),
                ("meta", List(&Section(&[("key", Always(&Number(255))), ("value", Always(&Text))]))),
                ("systemExtensions", Section(&[("officialExtensions", List(&Text))])),
                ("bootloader", Choice(&["none", "dual-boot", "sd-boot", "grub"])),
                ("secureboot", Section(&[("enrollKeys", Text), ("includeWellKnownCertificates", Flag)])),
                ("diskImage", Section(&[("sectorSize", Number(u64::MAX))])),
            ])),
        ),
    ])
};

const EXTENSIONS: &str = "customization.systemExtensions.officialExtensions";
/// Not a [`Shape::Choice`], since the factory hashes this value as written, and reads it only when it builds an image.
const WAYS_TO_ENROL: [&str; 4] = ["if-safe", "force", "manual", "off"];

/// What goes into an image besides Talos: extensions, kernel arguments, a board's overlay. The default adds nothing.
#[derive(Clone, Debug, PartialEq)]
pub struct Schematic(Node);

impl Default for Schematic {
    fn default() -> Self {
        Self(map! { "customization" => map! {} })
    }
}

impl Schematic {
    /// The schematic that the factory's web form builds from these choices, so that both give the same ID.
    ///
    /// `overlay` is a map of `image`, `name` and `options`. An extension or overlay image without a `/` is one of
    /// `siderolabs/`.
    pub fn new(
        extensions: &[Node],
        kernel_args: &[Node],
        overlay: Option<&Node>,
        found: &mut Findings,
    ) -> Option<Self> {
        let mut extensions: Vec<Node> = extensions.iter().map(full_name).collect();
        extensions.sort_by(|a, b| a.as_str().cmp(&b.as_str()));
        extensions.dedup();
        let mut tree = map! { "customization" => map! { "extraKernelArgs" => Node::list(kernel_args) } };
        tree.set(EXTENSIONS, Node::list(extensions));
        if let Some(overlay) = overlay {
            tree.set("overlay", overlay);
            if let Some(image) = overlay.get("image") {
                tree.set("overlay.image", full_name(image));
            }
        }
        Self::from_yaml(&tree, found)
    }

    /// A schematic as the factory takes it. Lists keep their order, which affects the ID.
    pub fn from_yaml(tree: &Node, found: &mut Findings) -> Option<Self> {
        let before = found.len();
        tree.visit(&mut |node| {
            if node.secret {
                let finding = SCHEMATIC_SECRET.finding("this value is secret, and a schematic is public").at(node, "");
                found.push(
                    finding
                        .help("put it in a patch, or if it is not a secret, write it in a file that is not encrypted"),
                );
            }
        });
        let schematic = Self(SCHEMATIC.read(tree, "the schematic", found).0);
        if found.len() == before {
            schematic.check_names(found);
            schematic.check_texts(found);
        }
        (found.len() == before).then_some(schematic)
    }

    /// The text that the factory stores and hashes.
    pub fn canonical(&self) -> String {
        emit([&self.0], Indent::Four)
    }

    pub fn id(&self) -> String {
        hex::encode(Sha256::digest(self.canonical()))
    }

    /// Whether `text` has the form of a schematic's ID.
    pub fn is_id(text: &str) -> bool {
        text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    }

    /// The extensions' full names, each with its source location.
    pub fn extensions(&self) -> &[Node] {
        self.0.items_at(EXTENSIONS)
    }

    /// The name of the single-board computer that the image is for.
    pub fn overlay(&self) -> Option<&Node> {
        self.0.at("overlay.name")
    }

    /// Versions of Go's YAML library write such strings differently, so the schematic's ID cannot be predicted.
    fn check_texts(&self, found: &mut Findings) {
        self.0.visit(&mut |node| {
            if node.as_str().is_some_and(|text| text.contains('\n') && text.starts_with([' ', '\t', '\n'])) {
                let finding = SCHEMATIC_INVALID.finding("this multi-line string starts with white space");
                found.push(finding.at(node, "").help("remove it, or register the schematic yourself and give its ID"));
            }
        });
    }

    fn check_names(&self, found: &mut Findings) {
        let is_name = |text: &str| {
            text.split('/').all(|part| !part.is_empty())
                && !text.contains(|c: char| c.is_whitespace() || ":@,".contains(c))
        };
        for extension in self.extensions().iter().filter(|extension| !extension.as_str().is_some_and(is_name)) {
            let finding = SCHEMATIC_INVALID.finding(format!("`{}` is not the name of an extension", extension.shown()));
            found.push(finding.at(extension, "").help(
                "write one name per item, like `siderolabs/iscsi-tools`, with no version: the factory picks that",
            ));
        }
        let is_way = |text: &str| WAYS_TO_ENROL.iter().any(|way| text.eq_ignore_ascii_case(way));
        if let Some(way) =
            self.0.at("customization.secureboot.enrollKeys").filter(|it| !it.as_str().is_some_and(is_way))
        {
            let finding = SCHEMATIC_INVALID.finding(format!("`enrollKeys` cannot be `{}`", way.shown())).at(way, "");
            found.push(finding.help(format!("write one of {}", WAYS_TO_ENROL.join(", "))));
        }
        if let Some(overlay) = self.0.get("overlay")
            && ["image", "name"].iter().any(|key| overlay.str_at(key) == Some(""))
        {
            let finding = SCHEMATIC_INVALID.finding("an overlay needs both an `image` and a `name`").at(overlay, "");
            found.push(finding.help("write it like `{image: siderolabs/sbc-raspberrypi, name: rpi_generic}`"));
        }
    }
}

fn full_name(name: &Node) -> Node {
    match name.as_str() {
        Some(short) if !short.contains('/') => Node::from(format!("siderolabs/{short}")).derived_from(name),
        _ => name.clone(),
    }
}

impl Shape {
    /// The value as the factory writes it back, and whether it is empty.
    fn read(&self, node: &Node, name: &str, found: &mut Findings) -> (Node, bool) {
        let read = match self {
            Self::Always(shape) => return shape.read(node, name, found),
            Self::Text if node.is_null() => Some(("".into(), true)),
            Self::Number(_) if node.is_null() => Some((0.into(), true)),
            Self::Section(fields) if node.is_null() => Some(read_section(fields, &Map::new(), found)),
            _ if node.is_null() => Some((Node::null(), true)),
            Self::Text => node.as_str().map(|text| (text.into(), text.is_empty())),
            Self::Flag => node.as_bool().map(|flag| (flag.into(), !flag)),
            Self::Number(most) => {
                node.as_int().filter(|number| (0..=i128::from(*most)).contains(number)).map(|n| (n.into(), n == 0))
            }
            Self::Choice(choices) => (choices.iter().enumerate())
                .find(|(_, choice)| node.as_str().is_some_and(|text| text.eq_ignore_ascii_case(choice)))
                .map(|(index, choice)| ((*choice).into(), index == 0)),
            Self::List(shape) => node.as_list().map(|items| {
                let name = format!("an item of {name}");
                let items = items.iter().filter(|item| !item.is_null());
                let items: Vec<Node> = items.map(|item| shape.read(item, &name, found).0).collect();
                (Node::list(&items), items.is_empty())
            }),
            Self::Section(fields) => node.as_map().map(|map| read_section(fields, map, found)),
            Self::FreeForm => node.as_map().map(|map| (free_form::normalised(node), map.is_empty())),
        };
        let (value, is_empty) = read.unwrap_or_else(|| {
            let finding = SCHEMATIC_INVALID.finding(format!("{name} cannot be `{}`", node.shown())).at(node, "");
            found.push(finding.help(format!("write {}", self.expected())));
            (Node::null(), true)
        });
        (Node { span: node.span.clone(), ..value }, is_empty)
    }

    fn expected(&self) -> String {
        match self {
            Self::Always(shape) => shape.expected(),
            Self::Text => "text".to_owned(),
            Self::Flag => "true or false".to_owned(),
            Self::Number(most) => format!("a whole number from 0 to {most}"),
            Self::Choice(choices) => format!("one of {}", choices.join(", ")),
            Self::List(_) => "a list".to_owned(),
            Self::Section(fields) => format!("a map with the keys {}", names(fields).join(", ")),
            Self::FreeForm => "a map".to_owned(),
        }
    }
}

fn names(fields: &[(&'static str, Shape)]) -> Vec<&'static str> {
    fields.iter().map(|(name, _)| *name).collect()
}

fn read_section(fields: &[(&'static str, Shape)], given: &Map, found: &mut Findings) -> (Node, bool) {
    let known = names(fields);
    for (key, _) in given.entries().filter(|(key, _)| key.as_str().is_none_or(|key| !known.contains(&key))) {
        let help = match closest(&key.shown(), known.iter().copied()) {
            Some(near) => format!("write `{near}`"),
            None => format!("the fields here are {}", known.join(", ")),
        };
        let finding = SCHEMATIC_UNKNOWN_FIELD.finding(format!("a schematic has no field `{}` here", key.shown()));
        found.push(finding.at(key, "").help(help));
    }
    let (mut section, mut all_empty) = (Map::new(), true);
    for (name, shape) in fields {
        let (value, is_empty) = shape.read(given.get(name).unwrap_or(&Node::null()), &format!("`{name}`"), found);
        all_empty &= is_empty;
        if !is_empty || matches!(shape, Shape::Always(_)) {
            section.insert(*name, value);
        }
    }
    (section.into(), all_empty)
}
