//! What a step and the pods that run its tasks say to each other.

use std::ffi::{OsString, c_int};
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;

use crate::wire::{Fields, Frame, malformed, read_frame};

#[derive(Clone, Debug, PartialEq)]
pub struct Variable {
    pub name: OsString,
    pub value: OsString,
}

impl Variable {
    pub fn new(name: &str, value: impl ToString) -> Self {
        Self {
            name: name.into(),
            value: value.to_string().into(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// The task's number within its whole step.
    pub number: u64,
    pub variables: Vec<Variable>,
}

/// The tasks of one step on one pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Launch {
    pub command: Vec<OsString>,
    /// This is empty for the pod's own working directory.
    pub folder: PathBuf,
    pub variables: Vec<Variable>,
    /// The tasks get the pod's own variables too.
    pub inherits_variables: bool,
    /// What the tasks leave running is waited for, and not killed. MPI's daemons detach themselves.
    pub awaits_orphans: bool,
    pub tasks: Vec<Task>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Order {
    Launch(Launch),
    /// Every task gets these bytes. None at all mean the end of the input.
    Input(Vec<u8>),
    Signal(c_int),
    /// The tasks get SIGTERM, and whatever they leave behind is killed.
    Abort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stream {
    Output,
    Errors,
}

#[derive(Clone, Debug, PartialEq)]
pub enum News {
    Printed {
        task: u64,
        stream: Stream,
        bytes: Vec<u8>,
    },
    Ended {
        task: u64,
        status: ExitStatus,
    },
    /// More input is sent only after this, so that a signal never waits behind it.
    InputTaken,
    /// No process is left, and all output has been sent.
    Done,
}

fn with_variables(frame: Frame, variables: &[Variable]) -> Frame {
    let mut frame = frame.number(variables.len() as u64);
    for Variable { name, value } in variables {
        frame = frame.bytes(&name.as_bytes()).bytes(&value.as_bytes());
    }
    frame
}

fn word(fields: &mut Fields<'_>) -> io::Result<OsString> {
    fields.bytes().map(OsString::from_vec)
}

fn variable(fields: &mut Fields<'_>) -> io::Result<Variable> {
    Ok(Variable {
        name: word(fields)?,
        value: word(fields)?,
    })
}

fn task(fields: &mut Fields<'_>) -> io::Result<Task> {
    Ok(Task {
        number: fields.number()?,
        variables: fields.list(variable)?,
    })
}

fn next_frame(input: &mut impl Read) -> io::Result<Vec<u8>> {
    let closed = || io::Error::new(io::ErrorKind::UnexpectedEof, "it closed the connection");
    read_frame(input)?.ok_or_else(closed)
}

impl Launch {
    fn add_to(&self, frame: Frame) -> Frame {
        let mut frame = frame.number(self.command.len() as u64);
        for word in &self.command {
            frame = frame.bytes(&word.as_bytes());
        }
        frame = frame.bytes(&self.folder.as_os_str().as_bytes());
        frame = with_variables(frame, &self.variables)
            .number(self.inherits_variables.into())
            .number(self.awaits_orphans.into())
            .number(self.tasks.len() as u64);
        for task in &self.tasks {
            frame = with_variables(frame.number(task.number), &task.variables);
        }
        frame
    }
}

impl Order {
    pub fn encode(&self) -> Vec<u8> {
        let frame = match self {
            Self::Launch(launch) => launch.add_to(Frame::tagged(0)),
            Self::Input(bytes) => Frame::tagged(1).bytes(bytes),
            Self::Signal(number) => Frame::tagged(2).number(*number as u64),
            Self::Abort => Frame::tagged(3),
        };
        frame.finish()
    }

    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let frame = next_frame(input)?;
        let fields = &mut Fields(&frame);
        Ok(match fields.number()? {
            0 => Self::Launch(Launch {
                command: fields.list(word)?,
                folder: word(fields)?.into(),
                variables: fields.list(variable)?,
                inherits_variables: fields.flag()?,
                awaits_orphans: fields.flag()?,
                tasks: fields.list(task)?,
            }),
            1 => Self::Input(fields.bytes()?),
            2 => Self::Signal(fields.number()? as c_int),
            3 => Self::Abort,
            _ => return Err(malformed()),
        })
    }
}

impl News {
    pub fn encode(&self) -> Vec<u8> {
        let frame = match self {
            Self::Printed {
                task,
                stream,
                bytes,
            } => Frame::tagged(0)
                .number(*task)
                .number(*stream as u64)
                .bytes(bytes),
            Self::Ended { task, status } => Frame::tagged(1)
                .number(*task)
                .number(status.into_raw() as u64),
            Self::InputTaken => Frame::tagged(2),
            Self::Done => Frame::tagged(3),
        };
        frame.finish()
    }

    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        let frame = next_frame(input)?;
        let mut fields = Fields(&frame);
        Ok(match fields.number()? {
            0 => Self::Printed {
                task: fields.number()?,
                stream: fields.one_of(&[Stream::Output, Stream::Errors])?,
                bytes: fields.bytes()?,
            },
            1 => Self::Ended {
                task: fields.number()?,
                status: ExitStatus::from_raw(fields.number()? as c_int),
            },
            2 => Self::InputTaken,
            3 => Self::Done,
            _ => return Err(malformed()),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn words() -> impl Strategy<Value = Vec<OsString>> {
        prop::collection::vec(any::<Vec<u8>>().prop_map(OsString::from_vec), 0..4)
    }

    proptest! {
        #![proptest_config(regatta_model::seeded())]

        #[test]
        fn a_launch_arrives_whole_or_not_at_all(
            command in words(),
            values in words(),
            awaits_orphans: bool,
            cut: prop::sample::Index,
        ) {
            let named = |value| Variable { name: "NAME".into(), value };
            let variables: Vec<Variable> = values.into_iter().map(named).collect();
            let order = Order::Launch(Launch {
                command,
                folder: "/work".into(),
                tasks: vec![Task { number: 3, variables: variables.clone() }],
                variables,
                inherits_variables: !awaits_orphans,
                awaits_orphans,
            });
            let bytes = order.encode();
            prop_assert_eq!(Order::read(&mut &bytes[..]).unwrap(), order);
            prop_assert!(Order::read(&mut &bytes[..cut.index(bytes.len())]).is_err());
        }
    }
}
