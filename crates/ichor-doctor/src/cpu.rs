//! The processors that Talos does not run on.

/// QEMU's models that lack SSE4.2 or POPCNT.
const BELOW_V2: &str = "qemu64 qemu32 kvm64 kvm32 486 pentium pentium2 pentium3 coreduo core2duo n270 athlon phenom \
                        Conroe Penryn Opteron_G1 Opteron_G2 Opteron_G3";

/// Whether a model of QEMU's falls short of x86-64-v2.
pub fn is_too_old(model: &str) -> bool {
    BELOW_V2.split_whitespace().any(|old| old.eq_ignore_ascii_case(model))
}
