crate::rules! {
    /// Rules about reading and parsing a file.
    pub static RULES;

    FILE_UNREADABLE = Error "file-unreadable" "A file cannot be read",
        "The file is missing, is a folder, or may not be read by this user. Paths in a spec are relative to the \
         folder that holds the spec.";

    FILE_ENCODING = Error "file-encoding" "A file is not UTF-8 or UTF-16 text",
        "Files may be UTF-8, or UTF-16 with a byte order mark, and may have any line endings. In other \
         encodings the same bytes mean different letters on different machines, so ichor does not guess.";

    FILE_TOO_LARGE = Error "file-too-large" "A file exceeds a size limit",
        "One file may hold 16 MiB, 64 levels of nesting, 20,000 aliases, and, with aliases expanded, a million values \
         and 64 MiB of text. A few lines of nested aliases can otherwise expand to more data than any machine holds.",
        recovery: Permanent;

    YAML_SYNTAX = Error "yaml-syntax" "A file is not valid YAML",
        "The usual causes are a tab or a no-break space in the indentation, a line indented differently from its \
         neighbours, and an unquoted value that holds `: ` or starts with a punctuation mark.",
        recovery: Permanent;

    YAML_DUPLICATE_KEY = Error "yaml-duplicate-key" "A map has the same key twice",
        "YAML tools disagree on which of the two wins, and Talos refuses the file. Merge the two entries into one.",
        recovery: Permanent;

    YAML_TAG = Error "yaml-tag" "A value has an unsupported YAML tag",
        "Tags such as `!secret` or `!include` belong to other tools. Ignoring one would silently use its argument as \
         the value. Text that starts with `!` needs quotes.",
        recovery: Permanent;
}
