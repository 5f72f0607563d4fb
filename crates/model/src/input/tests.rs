use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::job::spec::{Command, JobSpec};

fn spec(text: &str) -> JobSpec {
    decode(&parse_one(text.as_bytes()).unwrap()).unwrap()
}

fn faults(text: &str) -> Vec<String> {
    let faults = decode::<JobSpec>(&parse_one(text.as_bytes()).unwrap()).unwrap_err();
    faults
        .into_sorted()
        .iter()
        .map(ToString::to_string)
        .collect()
}

fn refusal(text: &str) -> String {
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
    assert_eq!(
        spec(r#"{"env": {"A": 3.10, "B": 1e-5}}"#)
            .env
            .into_values()
            .collect::<Vec<_>>(),
        ["3.10", "1e-5"]
    );
    assert_eq!(
        spec("command: true").command,
        Some(Command::Shell("true".into()))
    );
}

#[test]
fn all_faults_are_reported_with_their_paths() {
    assert_eq!(
        faults(
            "imgae: x\nretry: {limit: many}\nenv: {A: [1]}\nsecrets: [{env: A}, {name: b, evn: B}]"
        ),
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
fn a_fault_below_a_long_key_is_named_by_the_start_of_its_path() {
    let role = "r".repeat(10_000);
    let job = json!({"roles": {role.as_str(): {"replicas": "many", "env": {"A": "1"}}}, "timeout": "soon"});
    let found = faults(&job.to_string());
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
        refusal("env: {A: 1, A: 2}"),
        "env.A: duplicate key; keep one"
    );
    assert_eq!(
        refusal(r#"{"env": {"A": 1, "A": 2}}"#),
        "env.A: duplicate key; keep one"
    );
    assert_eq!(
        refusal(r#"{"command": ["a\u0000"]}"#),
        "command[0]: holds a NUL character; remove it"
    );
    assert_eq!(
        refusal("name: ab\nimage: a\0b"),
        "line 2 holds a NUL byte; remove it"
    );
}

#[test]
fn expansion_and_nesting_are_bounded() {
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb += &format!(
            "a{level}: &a{level} [{}]\n",
            vec![format!("*a{}", level - 1); 10].join(", ")
        );
    }
    assert!(refusal(&bomb).contains("aliases expand"));
    let wide = format!(
        "a: &a {}\nb: [{}]",
        "x".repeat(1 << 20),
        vec!["*a"; 100].join(", ")
    );
    assert!(refusal(&wide).contains("aliases expand"));
    let chain: String = (1..100)
        .map(|level| format!("a{level}: &a{level} [*a{}]\n", level - 1))
        .collect();
    assert!(refusal(&format!("a0: &a0 x\n{chain}")).contains("nested more than 64"));
    assert!(
        refusal(&format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)))
            .contains("nested more than 64")
    );
    assert!(refusal("a: &a [*a]").contains("alias"));
}

#[test]
fn a_merge_patch_merges_maps_and_removes_nulls() {
    let mut node = Document::from(&json!({"a": {"x": 1, "y": 2}, "b": [1], "c": 3}));
    node.merge(Document::from(
        &json!({"a": {"x": null, "z": 4}, "b": [2], "c": null}),
    ));
    assert_eq!(
        decode::<Value>(&node).unwrap(),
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

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn json_survives_the_tree_in_every_encoding(value in any_json()) {
        let value = json!({"it": value});
        let text = value.to_string();
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.clone().into_bytes(), format!("\u{feff}{text}").into_bytes(), utf16] {
            prop_assert_eq!(&decode::<Value>(&parse_one(&bytes).unwrap()).unwrap(), &value);
        }
    }

    #[test]
    fn noise_is_read_or_refused_with_a_message(text in r#"(env|command|files|[-:,&*!|>#"'\[\]{}a1 \n]|<<){0,40}"#) {
        let read = parse_one(text.as_bytes()).map_err(|error| error.to_string());
        let read = read.and_then(|node| decode::<JobSpec>(&node).map_err(|faults| faults.to_string()));
        prop_assert!(read.err().is_none_or(|message| !message.is_empty()));
    }
}
