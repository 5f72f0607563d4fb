//! Runs a command that is given as a string.

/// Runs `$1` under `sh -e`.
///
/// As a container's first process, a shell would ignore SIGTERM and keep it from the program. This
/// one passes the signal to the whole process group, and then lets every process finish. A shell
/// also has its background jobs ignore SIGINT, which only GNU `env` can undo.
const WRAPPER: &str = r#"trap 'stop=1 woken=1; trap woken=1 TERM; kill -TERM 0' TERM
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
