//! YAML events to trees, with anchors, merge keys and a bound on what aliases may expand to.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle};

use super::{
    Document, MAX_DEPTH, MAX_VALUES, SyntaxError, syntax_error, too_deep, too_many_values,
};

/// How much anchors and aliases may copy in one body.
const MAX_COPIED_BYTES: usize = 32 << 20;

/// A finished value and what a copy of it would cost.
#[derive(Clone)]
struct Measured {
    node: Document,
    values: usize,
    bytes: usize,
    height: usize,
}

/// A list or map whose end has not been seen yet.
struct Open {
    is_map: bool,
    anchor: usize,
    children: Vec<Measured>,
}

#[derive(Default)]
struct Builder {
    documents: Vec<Document>,
    open: Vec<Open>,
    anchors: HashMap<usize, Measured>,
    values: usize,
    copied_bytes: usize,
}

/// What the aliases of a text add to it.
#[derive(Clone, Copy, Default)]
pub struct Copies {
    pub values: usize,
    pub bytes: usize,
}

impl Copies {
    /// It stops at the limits, past which [`parse`] refuses the text.
    fn add(&mut self, other: Self) {
        self.values = (self.values + other.values).min(MAX_VALUES);
        self.bytes = (self.bytes + other.bytes).min(MAX_COPIED_BYTES);
    }
}

/// Works out what [`parse`] will copy, without copying anything.
pub fn copies(text: &str) -> Copies {
    let mut copies = Copies::default();
    let mut anchors = HashMap::new();
    // The lists and maps that have not ended, each with its anchor and the size of its children so far.
    let mut open: Vec<(usize, Copies)> = Vec::new();
    for (event, _) in Parser::new_from_str(text).map_while(Result::ok) {
        let (anchor, size) = match event {
            Event::Scalar {
                value, anchor_id, ..
            } => (
                anchor_id,
                Copies {
                    values: 1,
                    bytes: value.len(),
                },
            ),
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push((
                    anchor_id,
                    Copies {
                        values: 1,
                        bytes: 0,
                    },
                ));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => open.pop().unwrap_or_default(),
            Event::Alias { anchor_id, .. } => {
                let size = anchors.get(&anchor_id).copied().unwrap_or_default();
                copies.add(size);
                (0, size)
            }
            _ => continue,
        };
        if anchor != 0 {
            copies.add(size);
            anchors.insert(anchor, size);
        }
        if let Some((_, parent)) = open.last_mut() {
            parent.add(size);
        }
    }
    copies
}

pub fn parse(text: &str) -> Result<Vec<Document>, SyntaxError> {
    let mut builder = Builder::default();
    for next in Parser::new_from_str(text) {
        let (mut event, span) = next.map_err(|error| {
            if *error.kind() == ErrorKind::RecursionLimitExceeded {
                return too_deep();
            }
            let (line, column) = (error.marker().line(), error.marker().col() + 1);
            syntax_error(format!(
                "invalid JSON or YAML at line {line}, column {column}: {}",
                error.info()
            ))
        })?;
        // The parser spells a missing value as `~`, which in `env` would be text.
        if let Event::Scalar {
            value,
            style: ScalarStyle::Plain { .. },
            ..
        } = &mut event
            && value == "~"
            && span.slice(text) != Some("~")
        {
            *value = "".into();
        }
        builder.take(event).map_err(|error| {
            syntax_error(format!("line {}: {}", span.start.line(), error.message))
        })?;
    }
    Ok(builder.documents)
}

impl Builder {
    fn take(&mut self, event: Event<'_>) -> Result<(), SyntaxError> {
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let tagged_text = tag.is_some_and(|tag| tag.to_string().ends_with("str"));
                let bytes = value.len();
                let plain = matches!(style, ScalarStyle::Plain { .. }) && !tagged_text;
                let node = if plain {
                    Document::Plain(value.into_owned())
                } else {
                    Document::Text(value.into_owned())
                };
                self.count(1)?;
                self.finish(
                    Measured {
                        node,
                        values: 1,
                        bytes,
                        height: 0,
                    },
                    anchor_id,
                )
            }
            Event::SequenceStart { anchor_id, .. } => self.begin(false, anchor_id),
            Event::MappingStart { anchor_id, .. } => self.begin(true, anchor_id),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(),
            Event::Alias { anchor_id, .. } => {
                let target = self.anchors.get(&anchor_id);
                let copy = target
                    .ok_or_else(|| syntax_error("an alias refers to the value that holds it"))?
                    .clone();
                self.count_copy(&copy)?;
                if self.open.len() + copy.height > MAX_DEPTH {
                    return Err(too_deep());
                }
                self.finish(copy, 0)
            }
            _ => Ok(()),
        }
    }

    fn count(&mut self, values: usize) -> Result<(), SyntaxError> {
        self.values += values;
        if self.values > MAX_VALUES {
            Err(too_many_values())
        } else {
            Ok(())
        }
    }

    fn count_copy(&mut self, copy: &Measured) -> Result<(), SyntaxError> {
        self.copied_bytes += copy.bytes;
        if self.copied_bytes > MAX_COPIED_BYTES || self.count(copy.values).is_err() {
            let mebibytes = MAX_COPIED_BYTES >> 20;
            return Err(syntax_error(format!(
                "aliases expand to more than {MAX_VALUES} values or {mebibytes} MiB; use fewer aliases"
            )));
        }
        Ok(())
    }

    fn begin(&mut self, is_map: bool, anchor: usize) -> Result<(), SyntaxError> {
        if self.open.len() >= MAX_DEPTH {
            return Err(too_deep());
        }
        self.open.push(Open {
            is_map,
            anchor,
            children: Vec::new(),
        });
        self.count(1)
    }

    fn end(&mut self) -> Result<(), SyntaxError> {
        let Some(Open {
            is_map,
            anchor,
            children,
        }) = self.open.pop()
        else {
            return Ok(());
        };
        let values = 1 + children.iter().map(|child| child.values).sum::<usize>();
        let bytes = children.iter().map(|child| child.bytes).sum();
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);
        let nodes = children.into_iter().map(|child| child.node);
        let node = if is_map {
            pair_up(nodes)?
        } else {
            Document::List(nodes.collect())
        };
        self.finish(
            Measured {
                node,
                values,
                bytes,
                height,
            },
            anchor,
        )
    }

    fn finish(&mut self, value: Measured, anchor: usize) -> Result<(), SyntaxError> {
        if anchor != 0 {
            self.count_copy(&value)?;
            self.anchors.insert(anchor, value.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(value),
            None => self.documents.push(value.node),
        }
        Ok(())
    }
}

/// Makes a map of alternating keys and values. A map's own keys win over those that `<<` brings in.
fn pair_up(mut nodes: impl Iterator<Item = Document>) -> Result<Document, SyntaxError> {
    let (mut entries, mut sources) = (Vec::new(), Vec::new());
    while let (Some(key), Some(value)) = (nodes.next(), nodes.next()) {
        match (key, value) {
            (Document::Plain(key), Document::List(maps)) if key == "<<" => sources.extend(maps),
            (Document::Plain(key), map) if key == "<<" => sources.push(map),
            (Document::Plain(key) | Document::Text(key), value) => entries.push((key, value)),
            _ => {
                return Err(syntax_error(
                    "a key must be text; quote a value that starts with `{` or `[`",
                ));
            }
        }
    }
    if !sources.is_empty() {
        let mut seen: HashSet<_> = entries.iter().map(|(key, _)| key.clone()).collect();
        for source in sources {
            let Document::Map(merged) = source else {
                return Err(syntax_error("`<<` takes a map or a list of maps"));
            };
            entries.extend(
                merged
                    .into_iter()
                    .filter(|(key, _)| seen.insert(key.clone())),
            );
        }
    }
    Ok(Document::Map(entries))
}
