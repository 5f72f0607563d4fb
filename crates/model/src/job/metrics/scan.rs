//! Finds the value of a metric, and the step and the epoch, in one line of a log.

use std::sync::LazyLock;

use memchr::memmem::Finder;

/// These lack their first letter, so that one search finds both `step` and `Step`.
static STEP: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("tep"));
static EPOCH: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("poch"));

static BAR: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new("%|"));

/// Reads `NAME=0.3`, `NAME: 0.3`, `"NAME": 0.3` or `'NAME': 0.3`.
pub fn value_of(name: &Finder<'_>, line: &[u8]) -> Option<f64> {
    name.find_iter(line).find_map(|start| {
        if ends_in_name(&line[..start]) {
            return None;
        }
        let rest = skip(&line[start + name.needle().len()..], b"'\" ");
        let rest = rest.strip_prefix(b"=").or(rest.strip_prefix(b":"))?;
        let rest = skip(rest, b"'\" \t");
        let wrappers: [&[u8]; 3] = [b"tensor(", b"np.float32(", b"np.float64("];
        number(
            wrappers
                .iter()
                .find_map(|wrapper| rest.strip_prefix(*wrapper))
                .unwrap_or(rest),
        )
    })
}

pub fn step_of(line: &[u8]) -> Option<f64> {
    counter(&STEP, b's', line)
}

/// Reads the count of a progress bar, which is the 45 in `22%|██ | 45/200`.
pub fn count_of_bar(line: &[u8]) -> Option<f64> {
    let bar = &line[BAR.find(line)? + 2..];
    number(skip(&bar[memchr::memchr(b'|', bar)? + 1..], b" "))
}

pub fn epoch_of(line: &[u8]) -> Option<f64> {
    counter(&EPOCH, b'e', line)
}

/// A counter is also written as in `Epoch 3/10`, `Step [5/100]` and `global_step=7`.
fn counter(rest_of_word: &Finder<'_>, first_letter: u8, line: &[u8]) -> Option<f64> {
    rest_of_word.find_iter(line).find_map(|start| {
        let (letter, before) = line[..start].split_last()?;
        let is_word = !ends_in_name(before) || before.ends_with(b"global_");
        if letter.to_ascii_lowercase() != first_letter || !is_word {
            return None;
        }
        let rest = skip(&line[start + rest_of_word.needle().len()..], b"'\" \t=:[");
        number(rest).filter(|count| count.is_finite() && *count >= 0.0)
    })
}

/// Tells whether what follows this text is only the end of a longer name, as in `val_loss`.
fn ends_in_name(text: &[u8]) -> bool {
    text.last()
        .is_some_and(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(byte))
}

fn skip<'a>(text: &'a [u8], bytes: &[u8]) -> &'a [u8] {
    let count = text.iter().take_while(|byte| bytes.contains(byte)).count();
    &text[count..]
}

/// Reads the number with which the text begins. A version, a date or a time of day is none.
fn number(text: &[u8]) -> Option<f64> {
    let after = |start: usize, belongs: fn(&u8) -> bool| {
        start
            + text[start..]
                .iter()
                .take_while(|byte| belongs(byte))
                .count()
    };
    let after_sign =
        |start: usize| start + usize::from(matches!(text.get(start), Some(b'+' | b'-')));
    let is_digit_at = |index: usize| text.get(index).is_some_and(u8::is_ascii_digit);

    let start = after_sign(0);
    let mut end = after(start, u8::is_ascii_digit);
    let ungrouped = end;
    while (1..=3).contains(&(ungrouped - start))
        && text.get(end) == Some(&b',')
        && after(end + 1, u8::is_ascii_digit) == end + 4
    {
        end += 4;
    }
    let is_grouped = end > ungrouped;
    if text.get(end) == Some(&b'.') {
        end = after(end + 1, u8::is_ascii_digit);
    }
    if end == start {
        // Only `nan`, `inf` and `infinity` will parse.
        end = after(start, u8::is_ascii_alphanumeric);
    } else if matches!(text.get(end), Some(b'e' | b'E')) && is_digit_at(after_sign(end + 1)) {
        end = after(after_sign(end + 1), u8::is_ascii_digit);
    }
    if matches!(text.get(end), Some(b'.' | b':' | b'-')) && is_digit_at(end + 1) {
        return None;
    }
    let digits = str::from_utf8(&text[..end]).ok()?;
    let value: f64 = if is_grouped {
        digits.replace(',', "").parse()
    } else {
        digits.parse()
    }
    .ok()?;
    let factor = match &text[end..after(end, u8::is_ascii_alphabetic)] {
        b"k" | b"K" => 1e3,
        b"M" => 1e6,
        b"G" => 1e9,
        _ => 1.0,
    };
    Some(value * factor)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn loss(line: &str) -> Option<f64> {
        value_of(&Finder::new("loss"), line.as_bytes())
    }

    #[test]
    fn values_are_read_as_programs_print_them() {
        for (line, expected) in [
            ("val_loss=9 loss=0.3", Some(0.3)),
            (
                "1875/1875 - 3s 2ms/step - loss: 0.2500 - accuracy: 0.9",
                Some(0.25),
            ),
            ("{'loss': '1.5e-05', 'epoch': '0.5'}", Some(1.5e-5)),
            ("loss = .5.", Some(0.5)),
            ("loss: tensor(2.25, grad_fn=<NllLossBackward0>)", Some(2.25)),
            ("loss=-Infinity", Some(f64::NEG_INFINITY)),
            ("loss=12ms", Some(12.0)),
            ("loss=1,234,567.5, a", Some(1_234_567.5)),
            ("loss=1,23", Some(1.0)),
            ("loss=1.5k", Some(1500.0)),
            ("loss: info", None),
            ("loss=1.2.3", None),
            ("loss: 12:30:01", None),
            ("loss 0.3", None),
            ("train/loss=1 loss_scale=2 loss=", None),
        ] {
            assert_eq!(loss(line), expected, "{line}");
        }
        assert!(loss("\"loss\": NaN,").unwrap().is_nan());
    }

    #[test]
    fn steps_and_epochs_are_read_as_programs_print_them() {
        for (line, step, epoch) in [
            ("Epoch [3/10], Step [200/600]", Some(200.0), Some(3.0)),
            (
                "Epoch 7: 45%| 9/20 [00:01<00:01, loss_step=0.3, loss_epoch=0.4]",
                None,
                Some(7.0),
            ),
            (
                "{'train/global_step': 40, 'epoch': 0.5}",
                Some(40.0),
                Some(0.5),
            ),
            ("2ms/step - 5 steps 3 epochs 4 step=nan", None, None),
        ] {
            assert_eq!(
                (step_of(line.as_bytes()), epoch_of(line.as_bytes())),
                (step, epoch),
                "{line}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_number_is_read_back_in_any_form(
            value in prop::num::f64::NORMAL,
            form in prop::sample::select(vec!["loss=#", "a loss: #, b", "{\"loss\": #}", "{'loss': #}", "[loss=#]"]),
            has_exponent: bool,
        ) {
            let text = if has_exponent { format!("{value:e}") } else { value.to_string() };
            prop_assert_eq!(loss(&form.replace('#', &text)), Some(value));
        }

        #[test]
        fn a_counter_is_finite_whatever_the_line(line in "(step|loss|epoch|[=: .eE+-]|[0-9]|nan|é){0,12}") {
            loss(&line);
            for count in [step_of(line.as_bytes()), epoch_of(line.as_bytes())].into_iter().flatten() {
                prop_assert!(count.is_finite());
            }
        }
    }
}
