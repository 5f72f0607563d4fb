//! Tests of parsing and decoding together, mostly with job specs as the input.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::job::spec::{Command, JobSpec};

fn spec(text: &str) -> JobSpec {
    decode(&parse_one(text.as_bytes()).unwrap()).unwrap()
}

fn decode_errors(text: &str) -> Vec<String> {
    let errors = decode::<JobSpec>(&parse_one(text.as_bytes()).unwrap()).unwrap_err();
    errors
        .into_sorted()
        .iter()
        .map(ToString::to_string)
        .collect()
}

fn parse_error(text: &str) -> String {
    parse(text.as_bytes()).unwrap_err().to_string()
}

#[test]
fn unquoted_scalars_keep_their_text_in_env_and_arguments() {
    for text in [
        "no", "on", "true", "True", "3.10", "0755", "2e-5", "1_000", "0x1F", "null", "~", ".inf",
        "+1", "-0",
    ] {
        let job = spec(&format!("env:\n  A: {text}\ncommand:\n- run\n- {text}"));
        assert_eq!(job.env["A"], text);
        assert_eq!(
            job.command,
            Some(Command::Argv(vec!["run".into(), text.into()]))
        );
    }
    assert_eq!(spec("env:\n  A:\n").env["A"], "");

    let from_json = spec(r#"{"env": {"A": 3.10, "B": 1e-5}}"#);
    let values: Vec<String> = from_json.env.into_values().collect();
    assert_eq!(values, ["3.10", "1e-5"]);
    assert_eq!(
        spec("command: true").command,
        Some(Command::Shell("true".into()))
    );
}

#[test]
fn all_errors_are_reported_with_their_paths() {
    let job = "imgae: x\n\
               retry: {limit: many}\n\
               env: {A: [1]}\n\
               secrets: [{env: A}, {name: b, evn: B}]";
    assert_eq!(
        decode_errors(job),
        [
            "env.A: must be text, not a list",
            "imgae: unknown field `imgae`; did you mean `image`?",
            "retry.limit: `many` is not a whole number",
            "secrets[0].name: is required",
            "secrets[1].evn: unknown field `evn`; did you mean `env`?",
        ]
    );
}

#[test]
fn an_error_below_a_long_key_is_named_by_the_start_of_its_path() {
    let role = "r".repeat(10_000);
    let job = json!({
        "roles": {role.as_str(): {"replicas": "many", "env": {"A": "1"}}},
        "timeout": "soon",
    });
    let found = decode_errors(&job.to_string());
    assert_eq!(found.len(), 2, "{found:?}");
    assert_eq!(
        found[0],
        format!("roles.{}…: `many` is not a whole number", &role[..394])
    );
}

#[test]
fn merge_keys_yield_to_the_maps_own_keys() {
    let job = spec("labels: &common {a: '1', b: '2'}\nenv: {b: '3', <<: *common}");
    assert_eq!(json!(job.env), json!({"a": "1", "b": "3"}));
}

#[test]
fn duplicate_keys_and_nul_are_refused_by_path() {
    assert_eq!(
        parse_error("env: {A: 1, A: 2}"),
        "env.A: duplicate key; keep one"
    );
    assert_eq!(
        parse_error(r#"{"env": {"A": 1, "A": 2}}"#),
        "env.A: duplicate key; keep one"
    );
    assert_eq!(
        parse_error(r#"{"command": ["a\u0000"]}"#),
        "command[0]: holds a NUL character; remove it"
    );
    assert_eq!(
        parse_error("name: ab\nimage: a\0b"),
        "line 2 holds a NUL byte; remove it"
    );
}

#[test]
fn what_aliases_expand_to_is_bounded() {
    // Each level holds ten copies of the level before it.
    let mut many_values = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        let aliases = vec![format!("*a{}", level - 1); 10].join(", ");
        many_values += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    assert!(parse_error(&many_values).contains("aliases expand"));

    let mebibyte = "x".repeat(1 << 20);
    let aliases = vec!["*a"; 100].join(", ");
    let many_bytes = format!("a: &a {mebibyte}\nb: [{aliases}]");
    assert!(parse_error(&many_bytes).contains("aliases expand"));

    let holds_itself = "a: &a [*a]";
    assert!(parse_error(holds_itself).contains("alias"));
}

#[test]
fn nesting_is_bounded() {
    let mut by_aliases = "a0: &a0 x\n".to_owned();
    for level in 1..100 {
        by_aliases += &format!("a{level}: &a{level} [*a{}]\n", level - 1);
    }
    assert!(parse_error(&by_aliases).contains("nested more than 64"));

    let by_brackets = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    assert!(parse_error(&by_brackets).contains("nested more than 64"));
}

#[test]
fn a_merge_patch_merges_maps_and_removes_nulls() {
    let mut document = Document::from(&json!({"a": {"x": 1, "y": 2}, "b": [1], "c": 3}));
    let patch = Document::from(&json!({"a": {"x": null, "z": 4}, "b": [2], "c": null}));
    document.merge(patch);
    assert_eq!(
        decode::<Value>(&document).unwrap(),
        json!({"a": {"y": 2, "z": 4}, "b": [2]})
    );
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        "[^\0]*".prop_map(Value::from)
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map("[^\0]{0,6}", inner, 0..4).prop_map(|map| json!(map)),
        ]
    })
}

/// Generates short texts of the words and punctuation that mean something to the parsers.
fn noise() -> impl Strategy<Value = String> {
    r#"(env|command|files|[-:,&*!|>#"'\[\]{}a1 \n]|<<){0,40}"#
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn json_survives_the_tree_in_every_encoding(value in any_json()) {
        let value = json!({"it": value});
        let text = value.to_string();
        let utf8 = text.clone().into_bytes();
        let utf8_with_mark = format!("\u{feff}{text}").into_bytes();
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [utf8, utf8_with_mark, utf16] {
            let document = parse_one(&bytes).unwrap();
            prop_assert_eq!(&decode::<Value>(&document).unwrap(), &value);
        }
    }

    #[test]
    fn noise_is_read_or_refused_with_a_message(text in noise()) {
        let message = match parse_one(text.as_bytes()) {
            Ok(document) => decode::<JobSpec>(&document).err().map(|errors| errors.to_string()),
            Err(error) => Some(error.to_string()),
        };
        prop_assert!(message.is_none_or(|message| !message.is_empty()));
    }
}
