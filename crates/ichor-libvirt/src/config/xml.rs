//! Writing XML. Values go in only through [`Element`], so they stay text.

use std::fmt::{self, Display};

use ichor_spec::ImageFormat;

use super::names::{OWN_POOL, OWN_POOL_FOLDER, OWN_POOL_UUID};

/// The namespace of the mark in a domain's or a network's metadata.
pub const NAMESPACE: &str = "urn:ichor:libvirt:1";

/// The namespace of the note that cidata holds a config. Metadata is removed by namespace, so the note has its own.
pub const SEED_NAMESPACE: &str = "urn:ichor:libvirt:1:seed";

pub(super) struct Element {
    name: &'static str,
    attributes: Vec<(&'static str, String)>,
    text: Option<String>,
    children: Vec<Element>,
}

pub(super) fn element(name: &'static str) -> Element {
    Element { name, attributes: Vec::new(), text: None, children: Vec::new() }
}

pub(super) fn mark(cluster: &str) -> Element {
    element("ichor:mark").with("xmlns:ichor", NAMESPACE).with("cluster", cluster)
}

pub fn own_pool_xml() -> String {
    // Others may enter the folder, as QEMU must, but may not list it.
    let permissions = element("permissions").child(element("mode").text("0711"));
    element("pool")
        .with("type", "dir")
        .child(element("name").text(OWN_POOL))
        .child(element("uuid").text(OWN_POOL_UUID))
        .child(element("target").child(element("path").text(OWN_POOL_FOLDER)).child(permissions))
        .to_string()
}

/// A qcow2 volume that starts out empty, or as the image at the path in `backing`.
pub fn disk_xml(name: &str, bytes: u64, backing: Option<(&str, ImageFormat)>) -> String {
    let format_of = |kind: &dyn Display| element("format").with("type", kind);
    // Older libvirts default to version 2 of the format, in which an overlay cannot give discarded space back.
    let target = element("target").child(format_of(&"qcow2")).child(element("compat").text("1.1"));
    let volume =
        element("volume").child(element("name").text(name)).child(element("capacity").text(bytes)).child(target);
    match backing {
        Some((path, format)) => {
            volume.child(element("backingStore").child(element("path").text(path)).child(format_of(&format)))
        }
        None => volume,
    }
    .to_string()
}

impl Element {
    pub(super) fn with(mut self, name: &'static str, value: impl Display) -> Self {
        self.attributes.push((name, escaped(&value.to_string())));
        self
    }

    pub(super) fn text(self, text: impl Display) -> Self {
        Self { text: Some(escaped(&text.to_string())), ..self }
    }

    pub(super) fn child(self, child: Element) -> Self {
        self.children([child])
    }

    pub(super) fn children(mut self, children: impl IntoIterator<Item = Element>) -> Self {
        self.children.extend(children);
        self
    }

    fn write(&self, f: &mut fmt::Formatter<'_>, indent: usize) -> fmt::Result {
        let Self { name, attributes, text, children } = self;
        write!(f, "{:indent$}<{name}", "")?;
        attributes.iter().try_for_each(|(name, value)| write!(f, " {name}=\"{value}\""))?;
        match text {
            Some(text) => writeln!(f, ">{text}</{name}>"),
            None if children.is_empty() => writeln!(f, "/>"),
            None => {
                writeln!(f, ">")?;
                children.iter().try_for_each(|child| child.write(f, indent + 2))?;
                writeln!(f, "{:indent$}</{name}>", "")
            }
        }
    }
}

impl Display for Element {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write(f, 0)
    }
}

fn escaped(text: &str) -> String {
    let escape = |character: char| match character {
        '&' | '<' | '>' | '"' | '\'' | '\t' | '\n' | '\r' => format!("&#{};", u32::from(character)),
        other => other.to_string(),
    };
    text.chars().map(escape).collect()
}
