//! Runs a command that is given as a string, and puts lines of shell before a command.

use regatta_model::job::spec::Command;
use regatta_model::problem::ValidationErrors;
use serde_json::{Value, json};

use crate::json::Json;

/// An image with one of these programs is taken to have `/bin/sh`. Other programs may be the only
/// file in theirs.
const PROGRAMS_WITH_SHELL: [&str; 8] = [
    "sh",
    "bash",
    "python",
    "torchrun",
    "accelerate",
    "deepspeed",
    "mpirun",
    "uv",
];

/// Runs `$1` under `sh -e`.
///
/// As a container's first process, a shell would ignore SIGTERM and keep it from the program. This
/// one passes the signal to the whole process group, and then lets every process finish. It outlives
/// other signals to that group, even where it is not the first process. A shell also has its
/// background jobs ignore SIGINT, which only GNU `env` can undo.
const WRAPPER: &str = r#"trap 'stop=1 woken=1; trap woken=1 TERM; kill -TERM 0' TERM
trap woken=1 HUP INT QUIT USR1 USR2 ALRM
stop= woken=1 reset='env --default-signal=INT,QUIT'
$reset true 2>/dev/null || reset=
$reset /bin/sh -ec "trap exit TERM; $1" sh & child=$!
while [ -n "$woken" ]; do woken=; wait $child 2>/dev/null; status=$?; done
[ -z "$stop" ] || [ $$ != 1 ] || while kill -0 -1 2>/dev/null; do sleep 1; done
exit $status"#;

/// Returns the command line that runs a script, which must already be escaped for the kubelet.
pub fn command_line(script: String) -> Vec<String> {
    vec![
        "/bin/sh".to_owned(),
        "-c".to_owned(),
        literal(WRAPPER),
        "regatta".to_owned(),
        script,
    ]
}

/// Keeps the kubelet from expanding `$(NAME)` and from halving `$$`.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

/// Tells whether a container has a command, and one that shows that its image has a shell.
pub fn can_take_prelude(container: &Value) -> bool {
    let path = container.at("/command/0").text();
    let program = path.rsplit('/').next().unwrap_or(path);
    let without_version = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    PROGRAMS_WITH_SHELL.contains(&without_version)
}

/// Has a shell run `prelude`, and then become the container's command.
pub fn add_prelude(container: &mut Value, prelude: &str) {
    let script = literal(&format!("{prelude}\nexec \"$@\""));
    let mut command = vec![
        json!("/bin/sh"),
        json!("-c"),
        json!(script),
        json!("regatta"),
    ];
    command.extend_from_slice(container["command"].items());
    container["command"] = Value::Array(command);
}

/// Tells whether a container's command was given as a string.
pub fn runs_script(container: &Value) -> bool {
    container["command"]
        .items()
        .contains(&json!(literal(WRAPPER)))
}

/// Has a script run as it is. The usual wrapper would take its input and its terminal away.
pub fn keep_in_foreground(container: &mut Value) {
    for word in container.items_at_mut("/command") {
        if *word == literal(WRAPPER) {
            *word = literal(r#"exec /bin/sh -ec "$1" sh"#).into();
        }
    }
}

/// Writes a command as a script.
pub fn as_script(command: &Command) -> Result<String, ValidationErrors> {
    match command {
        Command::Shell(script) => Ok(script.clone()),
        Command::Argv(words) => Ok(format!("exec {}", quote(words)?)),
    }
}

/// Writes words so that a shell reads them as they are.
pub fn quote(words: &[impl AsRef<str>]) -> Result<String, ValidationErrors> {
    shlex::try_join(words.iter().map(AsRef::as_ref))
        .map_err(|error| ValidationErrors::of("command", error.to_string()))
}
