//! Finds the words of a text that have the form of a host name.
//!
//! The text may be a script or a program, so a part of a name may be a *placeholder*, such as `$i`,
//! `${RANK}`, `$(INDEX)`, `%d` or `{rank}`.

/// Bounds the search for the end of a placeholder.
const LONGEST_PLACEHOLDER: usize = 64;

pub struct Word<'a> {
    pub text: &'a str,
    /// The word's parts between dots.
    pub labels: Vec<&'a str>,
    /// All of the text before the word, and all after it.
    pub before: &'a str,
    pub after: &'a str,
}

/// Lists the words of a text, in order.
pub fn of(text: &str) -> impl Iterator<Item = Word<'_>> {
    let mut position = 0;
    std::iter::from_fn(move || {
        while position < text.len() {
            let rest = &text.as_bytes()[position..];
            match rest {
                // These are an escape such as `\n`, and the shell's way to give a default.
                [b'\\', _, ..] | [b':', b'-', ..] => position += 2,
                _ if piece_length(rest) == 0 => position += 1,
                _ => {
                    let word = word_at(text, position);
                    position += word.text.len();
                    return Some(word);
                }
            }
        }
        None
    })
}

fn word_at(text: &str, start: usize) -> Word<'_> {
    let bytes = text.as_bytes();
    let mut labels = Vec::new();
    let mut label_start = start;
    let mut end = start;
    loop {
        let length = piece_length(&bytes[end..]);
        if length == 0 {
            break;
        }
        if bytes[end] == b'.' {
            labels.push(&text[label_start..end]);
            label_start = end + 1;
        }
        end += length;
    }
    labels.push(&text[label_start..end]);
    Word {
        text: &text[start..end],
        labels,
        before: &text[..start],
        after: &text[end..],
    }
}

/// Returns the length of the character or placeholder at the start, or 0 if no word can hold it.
fn piece_length(rest: &[u8]) -> usize {
    match rest {
        [b'$', b'(', b'(', inside @ ..] => enclosed(inside, b"))").map_or(0, |length| 3 + length),
        [b'$', b'(', inside @ ..] => enclosed(inside, b")").map_or(0, |length| 2 + length),
        [b'$', b'{', inside @ ..] => enclosed(inside, b"}").map_or(0, |length| 2 + length),
        [b'{', inside @ ..] => enclosed(inside, b"}").map_or(0, |length| 1 + length),
        [b'$' | b'%', next, ..] if is_in_name(*next) => 2,
        [first, ..] if is_in_name(*first) || b"-.".contains(first) => 1,
        _ => 0,
    }
}

/// Returns the length of a placeholder's content and its `end`. Anything longer than a name or a
/// sum is a command, which may have words of its own.
fn enclosed(inside: &[u8], end: &[u8]) -> Option<usize> {
    let length = inside
        .iter()
        .take(LONGEST_PLACEHOLDER)
        .take_while(|byte| is_in_name(**byte) || b"+.".contains(byte))
        .count();
    inside[length..]
        .starts_with(end)
        .then_some(length + end.len())
}

fn is_in_name(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

pub fn is_placeholder(text: &str) -> bool {
    text.starts_with(['$', '%', '{'])
}
