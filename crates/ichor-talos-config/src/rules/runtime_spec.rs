//! Overrides of the OCI runtime spec, which Talos refuses if they do not decode.

use ichor_yaml::Node;

use super::checker::Checker;
use super::codes::SETTING_INVALID;
use super::demands::each;

/// The parts of the spec that people override, by the sort of value that they hold. Unknown keys are ignored.
const SORTS: [(&str, &str); 5] = [
    (
        "a map",
        "process process.user process.capabilities process.rlimits[] root mounts[] hooks annotations linux \
      linux.resources linux.seccomp linux.sysctl",
    ),
    (
        "a list",
        "process.args process.env process.rlimits mounts linux.namespaces linux.devices linux.maskedPaths \
      linux.readonlyPaths",
    ),
    ("a number", "process.rlimits[].hard process.rlimits[].soft process.oomScoreAdj process.user.uid process.user.gid"),
    ("a boolean", "process.terminal process.noNewPrivileges root.readonly"),
    ("text", "ociVersion hostname process.cwd process.args[] process.env[] process.rlimits[].type root.path"),
];

pub(super) fn check(checker: &Checker, overrides: &Node) {
    for (sort, path) in SORTS.iter().flat_map(|(sort, paths)| paths.split(' ').map(move |path| (*sort, path))) {
        each(overrides, path, &mut |value| {
            if value.sort() != sort {
                checker
                    .flag(&SETTING_INVALID, value, format!("is {}, but the runtime spec expects {sort}", value.sort()))
                    .fix(format!("write {sort}"));
            }
        });
    }
}
