use proptest::prelude::*;
use regatta_model::job::spec::Condition;
use serde_json::{Value, json};

use super::script::Script;
use super::translation::Translation;
use super::values::{self, Awaited};

fn translate(lines: &str) -> anyhow::Result<Translation> {
    let directives = lines.replace('\n', "\n#SBATCH ");
    let script = Script::read(format!("#!/bin/bash\n#SBATCH {directives}\necho\n").as_bytes())?;
    Translation::of(&script.directives)
}

fn fields(lines: &str) -> Value {
    translate(lines).unwrap().fields
}

#[test]
fn counts_for_tasks_cpus_and_gpus_become_the_size_of_each_pod() {
    for (line, replicas, resources) in [
        ("-J x", 1, Value::Null),
        ("-N2 --ntasks-per-node=4", 2, Value::Null),
        (
            "-N2 --ntasks-per-node=4 -c 3 --mem 100",
            2,
            json!({"cpu": 12, "memory": "100Mi"}),
        ),
        (
            "-N2-4 -n5 -c2 --mem-per-cpu=1g",
            2,
            json!({"cpu": 6, "memory": "6144Mi"}),
        ),
        (
            "-n4 --ntasks-per-node=2 --gpus-per-task=2",
            2,
            json!({"gpu": 4}),
        ),
        ("-N2 -n1 --gres=gpu", 1, json!({"gpu": 1})),
        (
            "-N2 -G8 --cpus-per-gpu=2 --mem-per-gpu=1500K",
            2,
            json!({"gpu": 4, "cpu": 8, "memory": "8Mi"}),
        ),
        (
            "--gres=gpu:a100:8 --mem=0 --tmp=1T",
            1,
            json!({"gpu": 8, "ephemeral-storage": "1048576Mi"}),
        ),
        ("--mem=1G\n--mem-per-cpu=2G", 1, json!({"memory": "2048Mi"})),
        ("--nodes=$N\n--nodes=3", 3, Value::Null),
    ] {
        let fields = fields(line);
        assert_eq!(fields["replicas"], replicas, "{line}");
        assert_eq!(fields["resources"], resources, "{line}");
    }
}

#[test]
fn values_keep_slurms_meanings() {
    for (line, pointer, expected) in [
        ("-t 90", "/timeout", json!("1h30m")),
        ("--job=a#b", "/name", json!("a")),
        (r#"-J a"b #c"\#d # it's"#, "/name", json!("ab #c#d")),
        ("-J '$USER'", "/name", json!("$USER")),
        (
            "--signal=B:SIGUSR2@90",
            "/warn",
            json!({"before": "1m30s", "signal": "USR2"}),
        ),
        ("--signal=B:15", "/slurm/warnsScript", json!(true)),
        ("-a 1-7:2%2", "/array/parallelism", json!(2)),
        ("-a 1-7:2%2", "/env/SLURM_ARRAY_TASK_STEP", json!(2)),
        (
            "-a 5,1,1",
            "/array/parameters",
            json!([{"SLURM_ARRAY_TASK_ID": 1}, {"SLURM_ARRAY_TASK_ID": 5}]),
        ),
        (
            "--mail-type=begin,FAIL --mail-user=me@example.org",
            "/notify",
            json!({"when": ["start", "fail"], "email": "me@example.org"}),
        ),
        ("--export=NONE,A=b=c", "/env", json!({"A": "b=c"})),
        (
            "--container-image='registry.example#team/torch:2'",
            "/image",
            json!("registry.example/team/torch:2"),
        ),
    ] {
        assert_eq!(fields(line).pointer(pointer), Some(&expected), "{line}");
    }
    let id = "j0123456789z";
    let text = format!("afterok:{id},{id},singleton");
    let job = |when| Awaited::Job {
        id: id.to_owned(),
        when,
    };
    let expected = [
        job(Condition::Succeeded),
        job(Condition::Ended),
        Awaited::Namesakes,
    ];
    assert_eq!(values::dependencies(&text).unwrap(), expected);
}

#[test]
fn a_refusal_names_the_line_and_the_cause() {
    for (lines, message) in [
        (
            "-N1\n--nodez=2",
            "line 3: unknown option `--nodez`; did you mean `--nodes`?",
        ),
        ("--time = 5", "line 2: `5` is not an option"),
        ("hetjob", "line 2: `hetjob` is not an option"),
        ("-J 'a", "line 2: a quote is not closed"),
        ("--mem=1.5G\n-t 1h", "line 3: --time=1h is not a time"),
        ("--mem=1.5G\n-t 1h", "line 2: --mem=1.5G is not a size"),
        ("-a 0-4000000000", "has more than 10000 jobs"),
        (
            "-d afternotok:1",
            "can only be afterok, afterany or singleton",
        ),
        ("--gres=mps:1", "can name only one kind of GPU"),
        ("--hold", "--hold cannot be honoured"),
    ] {
        let error = translate(lines).err().unwrap().to_string();
        assert!(error.contains(message), "{lines}: {error}");
    }
}

#[test]
fn a_type_of_gpu_or_a_constraint_picks_the_pool_of_its_name() {
    let pools = ["a100".to_owned(), "h100".to_owned()];
    for (line, pool, warnings) in [
        ("-C v100|H100", json!("h100"), 0),
        ("-C h100 --gres=gpu:a100:2", json!("a100"), 1),
        ("-C v100", Value::Null, 1),
        ("-C a100&ib", Value::Null, 1),
    ] {
        let mut translation = translate(line).unwrap();
        translation.pick_pool(&pools);
        assert_eq!(translation.fields["pool"], pool, "{line}");
        assert_eq!(translation.warnings.len(), warnings, "{line}");
    }
}

#[test]
fn directives_that_slurm_would_not_read_and_commands_of_a_site_are_named() {
    let text = "#!/bin/sh\n\n# a\n##SBATCH -N9\n  #SBATCH -N8\n#SBATCH -N2\nmodule load x; n=$(squeue)\n#SBATCH -N7\n";
    let script = Script::read(text.as_bytes()).unwrap();
    let read: Vec<String> = script.directives.iter().map(ToString::to_string).collect();
    assert_eq!(read, ["line 6: --nodes=2"]);
    let warnings = script.warnings.join("\n");
    for part in ["line 5, 8:", "`module` cannot work", "`squeue`"] {
        assert!(warnings.contains(part), "{warnings}");
    }
}

#[test]
fn no_option_is_passed_over_in_silence() {
    let needs_no_action = [
        "ignore-pbs",
        "parsable",
        "quiet",
        "requeue",
        "verbose",
        "wait-all-nodes",
    ];
    let base = "-n2 -G2 --ntasks-per-node=2";
    let outcome = |lines: &str| {
        translate(lines).map(|it| {
            format!(
                "{} {:?} {:?} {} {} {}",
                it.fields,
                it.warnings,
                it.awaited,
                it.waits,
                it.is_dry_run,
                it.pool_wishes.len()
            )
        })
    };
    for name in super::table("").names() {
        let [with_value, without] = [format!("{base}\n--{name}=7"), format!("{base}\n--{name}")]
            .map(|lines| outcome(&lines));
        let is_silent = [with_value, without]
            .into_iter()
            .flatten()
            .any(|it| it == outcome(base).unwrap());
        // This one names a variable that is not set.
        let is_excused = needs_no_action.contains(&name) || name == "export";
        assert_eq!(is_silent, is_excused, "{name}");
    }
}

/// Writes one option in any of the ways that people do.
fn spelling() -> impl Strategy<Value = String> {
    let option = r#"-N[ \t]*3|--nodes(=|[ \t]+)(3|'3'|"3")"#;
    (r"[ \t]*", option, r"[ \t]*(#[ -~]{0,9})?")
        .prop_map(|(before, option, after)| format!("#SBATCH{before}{option}{after}"))
}

proptest! {
    #![proptest_config(regatta_model::seeded())]

    #[test]
    fn a_script_means_the_same_however_it_is_typed_and_saved(
        directive in spelling(),
        filler in r"([ \t]*(# [ -~]{0,9})?\n){0,3}",
        line_end in r"\n|\r\n|\r",
        mark in "\u{feff}?",
        is_utf16: bool,
    ) {
        let clean = format!("#!/bin/bash\n{filler}{directive}\necho é\n");
        let saved = mark + &clean.replace('\n', &line_end);
        let bytes = if is_utf16 {
            saved.encode_utf16().flat_map(u16::to_le_bytes).collect()
        } else {
            saved.into_bytes()
        };
        let script = Script::read(&bytes).unwrap();
        prop_assert_eq!(&Translation::of(&script.directives).unwrap().fields, &json!({"replicas": 3}));
        prop_assert_eq!(script.text, clean);
    }

    #[test]
    fn any_value_gives_a_job_or_an_error_with_its_line(
        names in prop::sample::subsequence(super::table("").names(), 1..12),
        value in r"(gpu:|now\+|B:|afterok:)?(0|7|4294967295|é)([-:,%@G+?]|0|4294967295){0,4}",
    ) {
        let lines: Vec<String> = names.iter().map(|name| format!("--{name}={value}")).collect();
        for lines in lines.iter().cloned().chain([lines.join("\n")]) {
            match translate(&lines) {
                Ok(translation) => prop_assert!(translation.fields["replicas"].as_u64() >= Some(1)),
                Err(error) => prop_assert!(error.to_string().starts_with("line "), "{error}"),
            }
        }
    }

    #[test]
    fn an_array_has_exactly_the_indexes_of_its_ranges(ranges in prop::collection::vec((0..50u32, 0..50u32, 1..9u32), 1..4)) {
        let items: Vec<String> = ranges.iter().map(|(first, length, step)| format!("{first}-{}:{step}", first + length)).collect();
        let indexes = values::array(&items.join(",")).unwrap().indexes;
        for index in 0..100 {
            let is_listed = ranges.iter().any(|(first, length, step)| (*first..=first + length).contains(&index) && (index - first) % step == 0);
            prop_assert_eq!(indexes.contains(&index), is_listed);
        }
    }
}
