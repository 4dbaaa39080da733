ichor_yaml::rules! {
    /// What can be wrong with a patch, or with applying it.
    pub static PATCH_RULES;

    PATCH_MALFORMED = Error "patch-malformed" "A patch is neither a partial config nor a list of operations",
        "A patch is one or more YAML documents. A map is merged into the config: it holds `machine` or `cluster`, or \
         it has `apiVersion: v1alpha1` and a `kind`. A list is an RFC 6902 patch, in which each item has an `op` and \
         a `path`.",
        stage: Patch, recovery: Permanent;

    FIELD_UNKNOWN = Error "patch-unknown-field" "The node's Talos has no such field",
        "A node refuses a whole config that has one field which it does not know. The field is misspelled, is \
         indented under the wrong parent, or came with a later release than the node runs.",
        stage: Patch, recovery: Permanent;

    KIND_UNKNOWN = Error "patch-unknown-kind" "The node's Talos has no such kind of document",
        "A node refuses a whole config that has one document whose kind it does not know. The kind is misspelled, or \
         came with a later release than the node runs.",
        stage: Patch, recovery: Permanent;

    NEWER_THAN_KNOWN = Warning "patch-not-checked" "A field, kind or value may be new in this Talos",
        "The node runs a Talos that is newer than any that this ichor knows. What ichor does not recognise goes to \
         the node as written. Where two patches set it, maps merge and lists append.",
        stage: Patch, recovery: Permanent;

    VALUE_INVALID = Error "patch-invalid-value" "A value does not fit its field",
        "Talos reads each field as one type, and refuses the config when a value does not fit. Numbers and booleans \
         must not be in quotes, a duration needs a unit, and a list needs its dashes or brackets even for one item.",
        stage: Patch, recovery: Permanent;

    MERGE_CONFLICT = Error "patch-type-conflict" "A patch changes the type of a free-form value",
        "Inside free-form maps such as `extraConfig`, Talos merges only values of one type: a map with a map, text \
         with text. Null removes nothing. Remove the old value with `$patch: delete` in an earlier patch.",
        stage: Patch, recovery: Permanent;

    DELETE_FAILED = Error "patch-delete-failed" "`$patch: delete` finds nothing to delete",
        "A directive removes a field, a key of a map, the first item of a list that has the given text in a field, \
         or a document. Its parent, and the key or item, must exist when the patch is applied. It cannot reach \
         inside a list item, or into a list of scalars or a list in a free-form map.",
        stage: Patch, recovery: Permanent;

    OPERATION_FAILED = Error "patch-operation-failed" "An RFC 6902 operation cannot be applied",
        "Operations work on the main document as the patches before them left it. `add` and `replace` need the \
         parent of their path to exist, `remove` and `move` need the value itself, and `test` needs it to be equal.",
        stage: Patch, recovery: Permanent;

    VALUE_IGNORED = Warning "patch-no-effect" "Talos ignores this part of a patch",
        "In a merge, Talos takes an empty text, a zero, a null and an empty list or map to mean \"not set\", and \
         keeps the value that was there. `$patch: delete` is the only directive; any other is kept as an ordinary key.",
        stage: Patch, recovery: Permanent;

    MERGE_SURPRISE = Warning "patch-side-effect" "A merge changes more or less than the patch says",
        "When a patch merges into a document that exists, Talos clears the sizes and CEL expressions that the patch \
         does not repeat. It replaces a certificate and its key together. It merges URLs part by part, so an old \
         path or query stays.",
        stage: Patch, recovery: Permanent;

    SPELLING_LOST = Warning "patch-number-spelling" "A number does not mean what it seems to",
        "A file mode without `0o` or a leading zero is decimal: 644 is mode 0o1204. In an RFC 6902 patch, a bare \
         number is read as a number even where the field holds text: 1.10 becomes \"1.1\".",
        stage: Patch, recovery: Permanent;
}
