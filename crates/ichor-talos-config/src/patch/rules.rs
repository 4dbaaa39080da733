ichor_yaml::rules! {
    /// Rules about patches, and about applying them.
    pub static PATCH_RULES;

    PATCH_MALFORMED = Error "patch-malformed" "A patch is neither a partial config nor a list of operations",
        "A patch is one or more YAML documents. A map is a strategic merge patch: it has `machine` or `cluster`, or it \
         has `apiVersion: v1alpha1` and a `kind`. A list is an RFC 6902 (JSON) patch, in which each item has an `op` \
         and a `path`.",
        stage: Patch, recovery: Permanent;

    FIELD_UNKNOWN = Error "patch-unknown-field" "The node's Talos version has no such field",
        "A node rejects the whole config if it has one unknown field. The field is misspelt, is indented under the \
         wrong parent, or was added in a later Talos version than the node runs.",
        stage: Patch, recovery: Permanent;

    KIND_UNKNOWN = Error "patch-unknown-kind" "The node's Talos version has no such document kind",
        "A node rejects the whole config if one document has an unknown kind. The kind is misspelt, or was added in a \
         later Talos version than the node runs.",
        stage: Patch, recovery: Permanent;

    NEWER_THAN_KNOWN = Warning "patch-not-checked" "An unknown field, kind or value may be new in this Talos version",
        "The node runs a Talos version that is newer than any that this release of ichor knows. Anything that ichor \
         does not recognise is passed to the node unchanged. If two patches set it, maps merge and lists append.",
        stage: Patch, recovery: Permanent;

    VALUE_INVALID = Error "patch-invalid-value" "A value has the wrong type for its field",
        "Each field has one type, and Talos rejects the config if a value does not match it. Numbers and booleans must \
         not be in quotes, a duration needs a unit, and a list needs its dashes or brackets even for one item.",
        stage: Patch, recovery: Permanent;

    MERGE_CONFLICT = Error "patch-type-conflict" "A patch changes the type of a free-form value",
        "Inside free-form maps such as `extraConfig`, Talos merges only values of the same type: a map with a map, or \
         a string with a string. Null does not remove a value. Remove the old value with `$patch: delete` in an \
         earlier patch.",
        stage: Patch, recovery: Permanent;

    DELETE_FAILED = Error "patch-delete-failed" "`$patch: delete` finds nothing to delete",
        "`$patch: delete` removes a field, a map key, a document, or the first list item that has the given string in \
         a field. The parent, and the key or item, must exist when the patch is applied. It does not work inside a \
         list item, in a list of scalars, or in a list in a free-form map.",
        stage: Patch, recovery: Permanent;

    OPERATION_FAILED = Error "patch-operation-failed" "An RFC 6902 operation cannot be applied",
        "Operations apply to the main document as the earlier patches left it. `add` and `replace` need the parent of \
         their path to exist, `remove` and `move` need the value itself to exist, and `test` needs the value to be \
         equal.",
        stage: Patch, recovery: Permanent;

    VALUE_IGNORED = Warning "patch-no-effect" "Talos ignores this part of a patch",
        "In a strategic merge, Talos treats an empty string, a zero, a null and an empty list or map as \"not set\", \
         and keeps the existing value. `$patch: delete` is the only directive. Any other `$patch` is kept as an \
         ordinary key.",
        stage: Patch, recovery: Permanent;

    MERGE_SURPRISE = Warning "patch-side-effect" "A merge changes more or less than the patch says",
        "When a patch merges into an existing document, Talos clears the sizes and CEL expressions that the patch does \
         not repeat. It replaces a certificate and its key together. It merges URLs part by part, so an old path or \
         query stays.",
        stage: Patch, recovery: Permanent;

    SPELLING_LOST = Warning "patch-number-spelling" "A number is read differently than it appears",
        "A file mode without `0o` or a leading zero is decimal: 644 is mode 0o1204. In an RFC 6902 patch, a bare \
         number is read as a number even where the field holds a string: 1.10 becomes \"1.1\".",
        stage: Patch, recovery: Permanent;
}
