ichor_yaml::rules! {
    /// Rules about encrypted files and their keys.
    pub static RULES;

    NO_KEY = Error "sops-no-key" "None of your keys can decrypt an encrypted file",
        "A SOPS file lists the public keys, or recipients, that it was encrypted to, and only their private keys can \
         decrypt it. ichor looks where sops does: in SOPS_AGE_KEY, in the file that SOPS_AGE_KEY_FILE names, in the \
         output of SOPS_AGE_KEY_CMD, and in sops/age/keys.txt in your configuration folder. A new key cannot decrypt \
         an old file.";

    ALTERED = Error "sops-altered" "An encrypted file was changed without sops",
        "Each value is bound to the keys above it, and a checksum (the MAC) covers the values and their order. \
         Editing the file as text breaks them, and so does a merge that takes lines from two versions.";

    CONFLICT = Error "sops-merge-conflict" "An encrypted file has a merge conflict",
        "Each side has its own checksum over the whole file, so no mix of their lines can be decrypted.";

    DAMAGED = Error "sops-damaged" "An encrypted file's `sops` block is missing or incomplete",
        "The `sops` block at the end of the file holds the key to its values, encrypted to each recipient. Without it \
         they cannot be read.";

    PROGRAM = Error "sops-program" "The sops program is needed, and is missing or failed",
        "ichor handles plain age keys itself. PGP, SSH, cloud key services, age plugins, key groups and key files with \
         a passphrase go to the `sops` on your PATH, through a pipe.";

    KEY_UNUSABLE = Error "sops-key-unusable" "There is no usable age key, and none can be created",
        "If there is no key, ichor creates one where sops looks. It does not do so if one of those places has \
         something that it cannot read. That is probably the key that you mean to use, and sops ignores a whole key \
         file if it has one bad line.";

    CONFIG = Error "sops-config" "The recipients for a new file cannot be determined",
        "A new file's recipients come from the nearest `.sops.yaml`: from the first entry of `creation_rules` whose \
         `path_regex` matches the file. ichor does not fall back to another key if that entry is invalid.";

    NO_RULE = Warning "sops-no-rule" "A .sops.yaml names no recipients for a new file",
        "`path_regex` is matched against the file's path from the folder of `.sops.yaml`. With no rule to follow, the \
         file is encrypted to your own key, and nobody else can decrypt it.";

    RULE_WIDENED = Info "sops-rule-widened" "More was encrypted than .sops.yaml asks for",
        "A rule such as `encrypted_regex: ^(data|stringData)$` suits Kubernetes Secrets, and would leave a Talos \
         bundle unencrypted. ichor keeps the rule's recipients and encrypts every value.";

    LOCKED_OUT = Warning "sops-locked-out" "You cannot decrypt the file that was just encrypted",
        "It was encrypted to the recipients that `.sops.yaml` or the environment names, and you hold none of their \
         keys. Whatever needs the secrets fails until you do.";
}
