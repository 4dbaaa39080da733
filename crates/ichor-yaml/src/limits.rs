//! Size limits for one file. A file that exceeds one is rejected immediately.

/// Bytes in a file.
pub const FILE_BYTES: usize = 16 << 20;
/// Levels of nesting, counting what aliases bring in.
pub const DEPTH: usize = 64;
/// Values, with aliases expanded.
pub(crate) const VALUES: usize = 1_000_000;
/// Bytes of text, with aliases expanded.
pub(crate) const EXPANDED_BYTES: usize = 64 << 20;
/// Aliases in a file.
pub(crate) const ALIASES: usize = 20_000;
