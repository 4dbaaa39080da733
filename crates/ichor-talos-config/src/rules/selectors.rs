//! The names that a selector may use. Talos compiles it against one subject, and refuses any other name.

use ichor_yaml::{Node, closest};

use super::checker::{Checker, derived, text};
use super::codes::SELECTOR_INVALID;
use crate::NEWEST_KNOWN;
use crate::hardware::cel::selector_problem;

pub(super) struct Subject {
    pub(super) example: &'static str,
    /// Each variable, and its fields.
    variables: &'static [(&'static str, &'static str)],
}

const DISK_FIELDS: &str = "size io_size sector_size readonly model serial modalias wwid bus_path sub_system transport \
    rotational cdrom dev_path pretty_size secondary_disks uuid symlinks firmware_version";
const VOLUME_FIELDS: &str = "size sector_size io_size name uuid label block_size filesystem_block_size probed_size \
    partition_uuid partition_type partition_label partition_index type device_path parent dev_path parent_dev_path \
    pretty_size offset";
const LINK_FIELDS: &str = "index type link_index flags hardware_addr broadcast_addr mtu queue_disc master_index \
    operational_state kind slave_kind bus_path pciid driver driver_version firmware_version product_id vendor_id \
    product vendor link_state speed_megabits port duplex vlan bridge_master bond_master wireguard permanent_addr alias \
    alt_names vrf_master veth";

pub(super) static DISK: Subject =
    Subject { example: "disk.transport == \"nvme\" && disk.size > 100u * GB", variables: &[("disk", DISK_FIELDS)] };
pub(super) static VOLUME: Subject = Subject {
    example: "volume.partition_label == \"data\"",
    variables: &[("volume", VOLUME_FIELDS), ("disk", DISK_FIELDS)],
};
pub(super) static LINK: Subject =
    Subject { example: "mac(link.permanent_addr) == \"52:54:00:aa:bb:01\"", variables: &[("link", LINK_FIELDS)] };

pub(super) fn check(checker: &Checker, subject: &Subject, selector: &Node) {
    let flag = |problem: &str| checker.flag(&SELECTOR_INVALID, selector, format!("does not compile: {problem}"));
    let like_example = || format!("write it like `{}`", subject.example);
    if let Some(problem) = selector_problem(text(selector)) {
        return flag(problem).fix(like_example());
    }
    let code = without_text(text(selector));
    if code.trim_start().starts_with('/') || code.split(|c| !"=!<>".contains(c)).any(|operator| operator == "=") {
        return flag("it is not a comparison, which is written with `==`").fix(like_example());
    }
    // A macro such as `exists` brings variables of its own.
    let has_own_variables = ["exists", "all(", "filter(", "map("].iter().any(|name| code.contains(name));
    let words = code.split(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c));
    for (variable, rest) in words.filter_map(|word| word.split_once('.')) {
        let field = rest.split('.').next().unwrap_or(rest);
        match subject.variables.iter().find(|(name, _)| *name == variable) {
            Some((_, fields)) if !field.is_empty() && !fields.split(' ').any(|known| known == field) => {
                let meant = closest(field, fields.split(' ')).filter(|_| !selector.secret);
                return flag(&format!("a {variable} has no `{}`", derived(selector, field)))
                    .error_if(checker.target.talos.minor() <= NEWEST_KNOWN)
                    .fix(
                        meant.map_or(format!("use one of {}", fields.replace(' ', ", ")), |it| format!("write `{it}`")),
                    );
            }
            None if matches!(variable, "disk" | "volume" | "link") && !has_own_variables => {
                return flag(&format!("there is no `{variable}` here")).fix(like_example());
            }
            _ => {}
        }
    }
}

/// For an expression whose variables are not known here.
pub(super) fn syntax(checker: &Checker, expression: &Node) {
    if let Some(problem) = selector_problem(text(expression)).filter(|_| !text(expression).is_empty()) {
        checker
            .flag(&SELECTOR_INVALID, expression, format!("does not compile: {problem}"))
            .fix("correct it, or remove it to use Talos's default");
    }
}

/// The expression with its comments, and what is in its quotes, left out.
fn without_text(expression: &str) -> String {
    let mut code = String::new();
    let mut characters = expression.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '"' | '\'' => {
                let is_raw = code.ends_with(['r', 'R']);
                while let Some(inner) = characters.next().filter(|inner| *inner != character) {
                    characters.next_if(|_| inner == '\\' && !is_raw);
                }
                code.push_str("\"\"");
            }
            '/' if characters.peek() == Some(&'/') => code.extend(characters.find(|inner| *inner == '\n')),
            _ => code.push(character),
        }
    }
    code
}
