//! Every rule about files and host objects. What is wrong inside a Talos config is `check`'s to say.

pub(super) mod capi;
pub(super) mod input;
pub(super) mod network;
pub(super) mod status;
pub(super) mod vm;

use ichor_yaml::Rule;

/// The rules that only the examination of files and host objects has.
pub fn rules() -> impl Iterator<Item = &'static Rule> {
    [input::RULES, capi::RULES, vm::RULES, network::RULES, status::RULES].into_iter().flatten().copied()
}
