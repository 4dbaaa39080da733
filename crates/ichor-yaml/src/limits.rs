//! The most that one file may hold. Past a limit the file is refused at once.

/// Bytes in a file.
pub const FILE_BYTES: usize = 16 << 20;
/// Levels of nesting, counting what aliases bring in.
pub const DEPTH: usize = 64;
/// Values, counting an alias as all that it stands for.
pub(crate) const VALUES: usize = 1_000_000;
/// Bytes of text, counting an alias as all that it stands for.
pub(crate) const EXPANDED_BYTES: usize = 64 << 20;
/// Aliases in a file.
pub(crate) const ALIASES: usize = 20_000;
