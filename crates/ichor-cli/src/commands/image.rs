//! `image`.

use std::fmt::Write;

use ichor_spec::NodeSpec;
use ichor_talos_config::{Factory, ImageAddresses, Schematic};
use serde_json::{Value, json};

use crate::args::Selection;
use crate::printer::Printer;
use crate::project::Project;
use crate::show::BOLD;
use crate::{Exit, Failure};

type Addresses = [(&'static str, Option<String>); 5];

pub(super) fn run(
    project: &Project,
    selection: &Selection,
    register: bool,
    printer: &Printer,
) -> Result<Exit, Failure> {
    let mut nodes = project.selected(selection)?;
    nodes.sort_by_key(|node| (node.role, &node.pool));
    // A node with an image of its own is listed apart from its pool.
    let mut groups: Vec<(&str, Addresses, Vec<&str>)> = Vec::new();
    for node in &nodes {
        let addresses = addresses(node, &project.cluster.talos.factory);
        match groups.iter_mut().find(|(pool, known, _)| *pool == node.pool && *known == addresses) {
            Some((.., names)) => names.push(node.name.as_str()),
            None => groups.push((&node.pool, addresses, vec![node.name.as_str()])),
        }
    }
    let (mut text, mut images) = (String::new(), Vec::new());
    for (pool, addresses, names) in groups {
        let _ = writeln!(text, "{BOLD}{pool}{BOLD:#}: {}", names.join(", "));
        let mut image = json!({"pool": pool, "nodes": names});
        for (kind, address) in addresses {
            let _ = address.iter().try_for_each(|address| writeln!(text, "  {kind:9}  {address}"));
            image[kind] = json!(address);
        }
        images.push(image);
    }
    printer.text(text);
    let mut found = Vec::new();
    if register {
        found = super::block_on(ichor_engine::check_images(&project.cluster, &nodes))?;
        if found.is_empty() {
            found = super::block_on(ichor_engine::register_schematics(&project.cluster, &nodes))?;
        }
    } else if nodes
        .iter()
        .any(|node| node.image.schematic.as_ref().is_some_and(|it| it.id() != Schematic::default().id()))
    {
        printer
            .note("The URLs for a new schematic work once `ichor up` or `ichor image --register` has registered it.");
    }
    printer.conclude(json!({"images": Value::from(images)}), &found);
    Ok(Exit::judging(&found))
}

fn addresses(node: &NodeSpec, factory: &Factory) -> Addresses {
    let at_factory = node.image.addresses(factory);
    let at_factory = at_factory.as_ref();
    [
        ("schematic", node.image.schematic_id.clone()),
        ("iso", at_factory.and_then(ImageAddresses::iso)),
        ("disk", at_factory.map(ImageAddresses::disk)),
        ("pxe", at_factory.and_then(ImageAddresses::pxe)),
        ("installer", Some(node.image.installer.clone())),
    ]
}
