//! Reads the options of Slurm's commands, by the rules of GNU `getopt_long`.
//!
//! A table lists a command's options, separated by white space. Each is a long name, perhaps with
//! `/` and a letter. After it, `=` means that it needs a value, and `?` that it may have one, which
//! then has to be in the same word.

/// `sbatch` and `srun` both have these options.
pub const SHARED: &str = "
    account/A= acctg-freq= bb= bbf= begin/b= chdir/D= cluster-constraint= cluster= clusters/M= comment= context=
    constraint/C= container= container-id= contiguous core-spec/S= cores-per-socket= cpu-freq=
    cpus-per-gpu= cpus-per-task/c= deadline= delay-boot= dependency/d= distribution/m= error/e=
    exclude/x= exclusive? export= extra= extra-node-info/B= gid= gpu-bind= gpu-freq= gpus/G=
    gpus-per-node= gpus-per-socket= gpus-per-task= gres= gres-flags= help/h hint= hold/H input/i=
    job-name/J= licenses/L= mail-type= mail-user= mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu=
    mincpus= network= nice? no-kill/k? nodefile/F= nodelist/w= nodes/N= ntasks/n= ntasks-per-core=
    ntasks-per-gpu= ntasks-per-node= ntasks-per-socket= ntasks-per-tres= oom-kill-step? open-mode= output/o=
    overcommit/O oversubscribe/s partition/p= power= prefer= priority= profile= propagate? qos/q=
    quiet/Q reboot reservation= segment= signal= sockets-per-node= spread-job switches= tasks-per-node=
    test-only thread-spec= threads-per-core= time/t= time-min= tmp= tres-bind= tres-per-task= uid= usage
    use-min-nodes verbose/v version/V wckey=
    container-entrypoint container-env= container-image= container-mount-home container-mounts=
    container-name= container-readonly container-remap-root container-save= container-workdir=
    container-writable no-container-entrypoint no-container-mount-home no-container-remap-root";

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Nothing,
    Value,
    OptionalValue,
}

#[derive(Clone, Copy)]
struct Known<'a> {
    name: &'a str,
    letter: Option<char>,
    takes: Takes,
}

/// An option as it was given, under its full name.
#[derive(Clone, Debug, PartialEq)]
pub struct Given {
    pub name: String,
    pub value: Option<String>,
}

impl Given {
    pub fn text(&self) -> &str {
        self.value.as_deref().unwrap_or_default()
    }
}

#[derive(Debug, PartialEq)]
pub enum Mistake {
    Unknown(String),
    Other(String),
}

impl std::fmt::Display for Mistake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unknown(option) => write!(f, "unknown option `{option}`"),
            Self::Other(sentence) => f.write_str(sentence),
        }
    }
}

pub struct Table<'a>(Vec<Known<'a>>);

impl<'a> Table<'a> {
    /// Where two parts list a name or a letter, the earlier wins.
    pub fn new(parts: &[&'a str]) -> Self {
        let mut table = Vec::new();
        for entry in parts.iter().flat_map(|part| part.split_whitespace()) {
            let takes = match entry.chars().last() {
                Some('=') => Takes::Value,
                Some('?') => Takes::OptionalValue,
                _ => Takes::Nothing,
            };
            let entry = entry.trim_end_matches(['=', '?']);
            let (name, letter) = entry.split_once('/').unwrap_or((entry, ""));
            let letter = letter.chars().next();
            table.push(Known {
                name,
                letter,
                takes,
            });
        }
        Self(table)
    }

    pub fn names(&self) -> Vec<&'a str> {
        self.0.iter().map(|known| known.name).collect()
    }

    /// Reads options up to the first word that is none, and returns the words from there on too.
    pub fn read<'w>(&self, mut words: &'w [String]) -> Result<(Vec<Given>, &'w [String]), Mistake> {
        let mut options = Vec::new();
        while let [word, rest @ ..] = words
            && word.starts_with('-')
            && word != "-"
        {
            words = rest;
            match word.strip_prefix("--") {
                Some("") => break,
                Some(long) => {
                    let name = long.split('=').next().unwrap_or_default();
                    let attached = long.get(name.len() + 1..);
                    options.push(self.find(name)?.complete(attached, &mut words)?);
                }
                None => self.read_letters(&word[1..], &mut words, &mut options)?,
            }
        }
        Ok((options, words))
    }

    fn read_letters(
        &self,
        letters: &str,
        words: &mut &[String],
        options: &mut Vec<Given>,
    ) -> Result<(), Mistake> {
        let mut letters = letters.chars();
        while let Some(letter) = letters.next() {
            let known = self.0.iter().find(|known| known.letter == Some(letter));
            let known = known.ok_or_else(|| Mistake::Unknown(format!("-{letter}")))?;
            if known.takes != Takes::Nothing {
                let attached = Some(letters.as_str()).filter(|rest| !rest.is_empty());
                options.push(known.complete(attached, words)?);
                break;
            }
            options.push(known.complete(None, words)?);
        }
        Ok(())
    }

    /// A long name may be cut short, as long as only one option begins like that.
    fn find(&self, name: &str) -> Result<Known<'a>, Mistake> {
        if let Some(exact) = self.0.iter().find(|known| known.name == name) {
            return Ok(*exact);
        }
        let mut longer = self.0.iter().filter(|known| known.name.starts_with(name));
        let Some(first) = longer.next() else {
            return Err(Mistake::Unknown(format!("--{name}")));
        };
        match longer.find(|other| other.name != first.name) {
            None => Ok(*first),
            Some(other) => Err(Mistake::Other(format!(
                "`--{name}` could be --{} or --{}; write it out",
                first.name, other.name
            ))),
        }
    }
}

impl Known<'_> {
    /// Takes the option's value from its own word, or else from the next.
    fn complete(&self, attached: Option<&str>, words: &mut &[String]) -> Result<Given, Mistake> {
        let name = self.name.to_owned();
        let value = match (self.takes, attached) {
            (Takes::Nothing, Some(_)) => {
                return Err(Mistake::Other(format!("--{name} takes no value")));
            }
            (Takes::Value, None) => {
                let missing = || Mistake::Other(format!("--{name} needs a value"));
                Some(words.split_off_first().ok_or_else(missing)?.clone())
            }
            _ => attached.map(str::to_owned),
        };
        Ok(Given { name, value })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<String, Mistake> {
        let words: Vec<String> = line.split(' ').map(str::to_owned).collect();
        let (options, rest) = Table::new(&["label/l", SHARED]).read(&words)?;
        let written = options
            .iter()
            .map(|it| format!("{}={} ", it.name, it.text()));
        Ok(format!(
            "{}| {}",
            written.collect::<String>(),
            rest.join(" ")
        ))
    }

    #[test]
    fn options_are_read_as_getopt_reads_them() {
        for (line, expected) in [
            (
                "-N2 -n 4 --time 5 --mem=1G a -l",
                "nodes=2 ntasks=4 time=5 mem=1G | a -l",
            ),
            ("-lN 2 --job=a=b -- -x", "label= nodes=2 job-name=a=b | -x"),
            ("--exclusive user", "exclusive= | user"),
            (
                "--comment= --exclusive=user -",
                "comment= exclusive=user | -",
            ),
        ] {
            assert_eq!(read(line).unwrap(), expected);
        }
        for (line, expected) in [
            ("--nodez=2", "unknown option `--nodez`"),
            ("-ly", "unknown option `-y`"),
            (
                "--node=2",
                "`--node` could be --nodefile or --nodelist; write it out",
            ),
            ("--nodes", "--nodes needs a value"),
            ("--hold=1", "--hold takes no value"),
        ] {
            assert_eq!(read(line).unwrap_err().to_string(), expected);
        }
    }
}
