use ichor_sops::{Keys, open};
use ichor_yaml::Source;

use crate::{User, documents, whole_text};

const PLAIN: &str = "a: one\nb: [two, three]\nc: 4";

#[test]
fn each_kind_of_damage_is_named_at_its_line() {
    let user = User::new();
    let text = user.encrypt("f.yaml", PLAIN).unwrap().text;
    let lines = Vec::from_iter(text.lines());
    let line_of = |start: &str| lines.iter().position(|line| line.trim_start().starts_with(start)).unwrap() + 1;
    let without = |number: usize| [&lines[..number - 1], &lines[number..]].concat().join("\n");
    let (block, mac) = (line_of("sops:"), line_of("mac:"));
    for (damaged, code, line) in [
        (text.replacen("a: ", "renamed: ", 1), "sops-altered", 1),
        (text.replacen("data:", "data:AAAA", 1), "sops-altered", 1),
        (text.replace("\nc: ", "\nadded: hunter2\nc: "), "sops-altered", 5),
        (without(3), "sops-altered", mac - 1),
        ([&lines[..2], &[lines[3], lines[2]], &lines[4..]].concat().join("\n"), "sops-altered", mac),
        (text.replace("lastmodified: \"2", "lastmodified: \"1"), "sops-altered", mac),
        (format!("{text}---\n{text}"), "sops-altered", mac),
        (text.replace("\nc: ", "\n<<<<<<< HEAD\nc: 1\n=======\n>>>>>>> b\nc: "), "sops-merge-conflict", 5),
        (lines[..block - 1].join("\n"), "sops-damaged", 1),
        (without(mac), "sops-damaged", block),
        (without(line_of("-----BEGIN") + 2), "sops-damaged", block),
        (text.replace("    age:", "    other:"), "sops-damaged", block),
    ] {
        let error = user.read(&user.write("f.yaml", &damaged)).unwrap_err();
        assert_eq!((error.code(), error.span().unwrap().line()), (code, line), "{error}\n{damaged}");
        assert!(!whole_text(&error).contains("hunter2"));
        assert!(error.span().unwrap().source().is_sensitive() || !damaged.contains("hunter2"));
    }
}

#[test]
fn no_cut_or_changed_byte_gives_other_values() {
    let user = User::new();
    let text = user.encrypt("f.yaml", PLAIN).unwrap().text;
    let keys = Keys::only(&user.private_key());
    assert_eq!(open(&Source::new("f", &text), &keys).unwrap(), documents(PLAIN));
    assert!(text.contains("Z\"\n"));
    assert_eq!(open(&Source::new("f", &text.replace("Z\"\n", "+00:00\"\n")), &keys).unwrap(), documents(PLAIN));
    let first_value_ends = text.find('\n').unwrap();
    for at in (first_value_ends..text.len()).step_by(7) {
        for damaged in [text[..at].to_owned(), format!("{}é{}", &text[..at], &text[at + 1..])] {
            if let Ok(opened) = open(&Source::new("f", &damaged), &keys) {
                assert_eq!(opened, documents(PLAIN), "{damaged}");
            }
        }
    }
}
