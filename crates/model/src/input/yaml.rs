//! Builds [`Document`]s from the events of a YAML parser.
//!
//! Anchors, aliases and merge keys (`<<`) are supported. An alias copies its anchor's value, so a
//! small text can expand to a huge tree. Every copy is therefore counted against a limit.

use std::collections::{HashMap, HashSet};

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle};

use super::{
    Document, MAX_DEPTH, MAX_VALUES, SyntaxError, syntax_error, too_deep, too_many_values,
};

/// How much anchors and aliases may copy in one body.
const MAX_COPIED_BYTES: usize = 32 << 20;
/// The parser gives this anchor id to a value that has no anchor.
const NO_ANCHOR: usize = 0;

/// Parses every document of the text.
pub fn parse(text: &str) -> Result<Vec<Document>, SyntaxError> {
    let mut builder = Builder::default();
    for next in Parser::new_from_str(text) {
        let (mut event, span) = match next {
            Ok(parsed) => parsed,
            Err(error) if *error.kind() == ErrorKind::RecursionLimitExceeded => {
                return Err(too_deep());
            }
            Err(error) => {
                let line = error.marker().line();
                let column = error.marker().col() + 1;
                let rest = text.lines().nth(line.saturating_sub(1)).unwrap_or_default();
                let hint = match rest.chars().nth(column - 1) {
                    Some('*' | '@') => "; put quotes around text that begins with * or @",
                    _ => "",
                };
                return Err(syntax_error(format!(
                    "invalid JSON or YAML at line {line}, column {column}: {}{hint}",
                    error.info()
                )));
            }
        };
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
        if let Err(error) = builder.handle(event) {
            let line = span.start.line();
            return Err(syntax_error(format!("line {line}: {}", error.message)));
        }
    }
    Ok(builder.documents)
}

/// A finished value, and what a copy of it would cost.
#[derive(Clone)]
struct Measured {
    document: Document,
    values: usize,
    bytes: usize,
    /// How many levels of lists and maps the value has. A scalar has none.
    height: usize,
}

enum CollectionKind {
    List,
    Map,
}

/// A list or a map whose end has not been seen yet.
struct OpenCollection {
    kind: CollectionKind,
    anchor: usize,
    /// In a map, keys and values alternate.
    children: Vec<Measured>,
}

#[derive(Default)]
struct Builder {
    documents: Vec<Document>,
    /// The collections around the next value, with the innermost last.
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, Measured>,
    values: usize,
    copied_bytes: usize,
}

impl Builder {
    fn handle(&mut self, event: Event<'_>) -> Result<(), SyntaxError> {
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let is_tagged_as_text = tag.is_some_and(|tag| tag.to_string().ends_with("str"));
                let is_unquoted = matches!(style, ScalarStyle::Plain { .. });
                let bytes = value.len();
                let document = if is_unquoted && !is_tagged_as_text {
                    Document::Plain(value.into_owned())
                } else {
                    Document::Text(value.into_owned())
                };
                let scalar = Measured {
                    document,
                    values: 1,
                    bytes,
                    height: 0,
                };
                self.count_values(1)?;
                self.add_value(scalar, anchor_id)
            }
            Event::SequenceStart { anchor_id, .. } => self.begin(CollectionKind::List, anchor_id),
            Event::MappingStart { anchor_id, .. } => self.begin(CollectionKind::Map, anchor_id),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.end(),
            Event::Alias { anchor_id, .. } => self.expand_alias(anchor_id),
            _ => Ok(()),
        }
    }

    fn begin(&mut self, kind: CollectionKind, anchor: usize) -> Result<(), SyntaxError> {
        if self.open.len() >= MAX_DEPTH {
            return Err(too_deep());
        }
        self.open.push(OpenCollection {
            kind,
            anchor,
            children: Vec::new(),
        });
        self.count_values(1)
    }

    fn end(&mut self) -> Result<(), SyntaxError> {
        let Some(collection) = self.open.pop() else {
            return Ok(());
        };
        let children = collection.children;
        let values = 1 + children.iter().map(|child| child.values).sum::<usize>();
        let bytes = children.iter().map(|child| child.bytes).sum();
        let height = 1 + children.iter().map(|child| child.height).max().unwrap_or(0);

        let documents = children.into_iter().map(|child| child.document);
        let document = match collection.kind {
            CollectionKind::List => Document::List(documents.collect()),
            CollectionKind::Map => build_map(documents)?,
        };
        let finished = Measured {
            document,
            values,
            bytes,
            height,
        };
        self.add_value(finished, collection.anchor)
    }

    fn expand_alias(&mut self, anchor: usize) -> Result<(), SyntaxError> {
        // An anchor is recorded when its value ends, so one that is missing is still open.
        let Some(copy) = self.anchors.get(&anchor).cloned() else {
            return Err(syntax_error("an alias refers to the value that holds it"));
        };
        self.count_copy(&copy)?;
        if self.open.len() + copy.height > MAX_DEPTH {
            return Err(too_deep());
        }
        self.add_value(copy, NO_ANCHOR)
    }

    /// Gives a finished value to its parent, and keeps a copy for aliases if it has an anchor.
    fn add_value(&mut self, value: Measured, anchor: usize) -> Result<(), SyntaxError> {
        if anchor != NO_ANCHOR {
            self.count_copy(&value)?;
            self.anchors.insert(anchor, value.clone());
        }
        match self.open.last_mut() {
            Some(parent) => parent.children.push(value),
            None => self.documents.push(value.document),
        }
        Ok(())
    }

    fn count_values(&mut self, values: usize) -> Result<(), SyntaxError> {
        self.values += values;
        if self.values > MAX_VALUES {
            return Err(too_many_values());
        }
        Ok(())
    }

    fn count_copy(&mut self, copy: &Measured) -> Result<(), SyntaxError> {
        self.copied_bytes += copy.bytes;
        self.values += copy.values;
        if self.copied_bytes > MAX_COPIED_BYTES || self.values > MAX_VALUES {
            let mebibytes = MAX_COPIED_BYTES >> 20;
            return Err(syntax_error(format!(
                "aliases expand to more than {MAX_VALUES} values or {mebibytes} MiB; \
                 use fewer aliases"
            )));
        }
        Ok(())
    }
}

/// Makes a map of alternating keys and values.
fn build_map(mut children: impl Iterator<Item = Document>) -> Result<Document, SyntaxError> {
    let mut entries = Vec::new();
    let mut merge_sources = Vec::new();
    while let Some(key) = children.next()
        && let Some(value) = children.next()
    {
        match key {
            Document::Plain(key) if key == "<<" => match value {
                Document::List(maps) => merge_sources.extend(maps),
                map => merge_sources.push(map),
            },
            Document::Plain(key) | Document::Text(key) => entries.push((key, value)),
            _ => {
                return Err(syntax_error(
                    "a key must be text; quote a value that starts with `{` or `[`",
                ));
            }
        }
    }
    if !merge_sources.is_empty() {
        merge_into(&mut entries, merge_sources)?;
    }
    Ok(Document::Map(entries))
}

/// Adds the entries that `<<` brings in. A map's own keys win, and then those of earlier sources.
fn merge_into(
    entries: &mut Vec<(String, Document)>,
    sources: Vec<Document>,
) -> Result<(), SyntaxError> {
    let mut seen: HashSet<String> = entries.iter().map(|(key, _)| key.clone()).collect();
    for source in sources {
        let Document::Map(source_entries) = source else {
            return Err(syntax_error("`<<` takes a map or a list of maps"));
        };
        for (key, value) in source_entries {
            if seen.insert(key.clone()) {
                entries.push((key, value));
            }
        }
    }
    Ok(())
}

/// An amount of copying: how many values, and how many bytes of text in them.
#[derive(Clone, Copy, Default)]
pub struct Copies {
    pub values: usize,
    pub bytes: usize,
}

impl Copies {
    /// The sums stop at the limits, because [`parse`] refuses a text that goes past them.
    fn add(&mut self, other: Self) {
        self.values = (self.values + other.values).min(MAX_VALUES);
        self.bytes = (self.bytes + other.bytes).min(MAX_COPIED_BYTES);
    }
}

/// Stands for a value in [`copies`], which needs only its anchor and the cost of one copy.
#[derive(Default)]
struct Outline {
    anchor: usize,
    cost: Copies,
}

impl Outline {
    /// Outlines one value without children, which has `bytes` of text.
    fn new(anchor: usize, bytes: usize) -> Self {
        let cost = Copies { values: 1, bytes };
        Self { anchor, cost }
    }
}

/// Works out what [`parse`] will copy for anchors and aliases, without copying anything.
pub fn copies(text: &str) -> Copies {
    let mut total = Copies::default();
    let mut cost_by_anchor: HashMap<usize, Copies> = HashMap::new();
    let mut open: Vec<Outline> = Vec::new();
    for (event, _) in Parser::new_from_str(text).map_while(Result::ok) {
        let finished = match event {
            Event::Scalar {
                value, anchor_id, ..
            } => Outline::new(anchor_id, value.len()),
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push(Outline::new(anchor_id, 0));
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => open.pop().unwrap_or_default(),
            Event::Alias { anchor_id, .. } => {
                let cost = cost_by_anchor.get(&anchor_id).copied().unwrap_or_default();
                total.add(cost);
                Outline {
                    anchor: NO_ANCHOR,
                    cost,
                }
            }
            _ => continue,
        };
        if finished.anchor != NO_ANCHOR {
            total.add(finished.cost);
            cost_by_anchor.insert(finished.anchor, finished.cost);
        }
        if let Some(parent) = open.last_mut() {
            parent.cost.add(finished.cost);
        }
    }
    total
}
