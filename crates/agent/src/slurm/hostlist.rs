//! Slurm's short form for many host names, such as `node-[0-3,7],login`.

/// No list is expanded to more names than this.
const MOST_NAMES: usize = 100_000;

pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let invalid = || format!("`{list}` is not a list of at most {MOST_NAMES} hosts");
    let mut is_in_brackets = false;
    let ends_pattern = |letter: char| {
        is_in_brackets = letter == '[' || (is_in_brackets && letter != ']');
        !is_in_brackets && (letter == ',' || letter.is_whitespace())
    };
    let mut names = Vec::new();
    for pattern in list
        .split(ends_pattern)
        .filter(|pattern| !pattern.is_empty())
    {
        names.extend(expand_pattern(pattern, MOST_NAMES - names.len()).ok_or_else(invalid)?);
    }
    Ok(names)
}

fn expand_pattern(pattern: &str, most: usize) -> Option<Vec<String>> {
    let mut stems = vec![String::new()];
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('[') {
        let (ranges, after) = after.split_once(']')?;
        let numbers = expand_ranges(ranges, most / stems.len())?;
        let mut longer = Vec::new();
        for stem in &stems {
            longer.extend(
                numbers
                    .iter()
                    .map(|number| format!("{stem}{before}{number}")),
            );
        }
        stems = longer;
        rest = after;
    }
    let names: Vec<String> = stems.into_iter().map(|stem| stem + rest).collect();
    (names.len() <= most && !names[0].contains(']')).then_some(names)
}

/// A range's numbers are as wide as its first, so `08-10` keeps its zeros.
fn expand_ranges(ranges: &str, most: usize) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let width = first.len();
        let first: u32 = first.parse().ok()?;
        let last: u32 = last.parse().ok()?;
        if last.checked_sub(first)? as usize >= most - numbers.len() {
            return None;
        }
        numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

/// Names that follow one another, and differ only in a number at their ends.
struct Family<'a> {
    stem: &'a str,
    /// This is empty for a name without a number.
    ranges: Vec<std::ops::RangeInclusive<u32>>,
}

/// Writes names in their short form, and keeps their order.
pub fn compress(names: &[impl AsRef<str>]) -> String {
    let mut families: Vec<Family<'_>> = Vec::new();
    for name in names {
        let name = name.as_ref();
        let digits = &name[name.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
        // Leading zeros stay with the stem.
        let Ok(number) = digits.parse::<u32>() else {
            families.push(Family {
                stem: name,
                ranges: Vec::new(),
            });
            continue;
        };
        let stem = &name[..name.len() - number.to_string().len()];
        match families.last_mut() {
            Some(family) if family.stem == stem && !family.ranges.is_empty() => family.add(number),
            _ => families.push(Family {
                stem,
                ranges: vec![number..=number],
            }),
        }
    }
    let written: Vec<String> = families.iter().map(Family::write).collect();
    written.join(",")
}

impl Family<'_> {
    fn add(&mut self, number: u32) {
        match self.ranges.last_mut() {
            Some(last) if last.end().checked_add(1) == Some(number) => {
                *last = *last.start()..=number
            }
            _ => self.ranges.push(number..=number),
        }
    }

    fn write(&self) -> String {
        let mut ranges = Vec::new();
        for range in &self.ranges {
            ranges.push(if range.start() == range.end() {
                range.start().to_string()
            } else {
                format!("{}-{}", range.start(), range.end())
            });
        }
        let ranges = ranges.join(",");
        if ranges.contains(['-', ',']) {
            format!("{}[{ranges}]", self.stem)
        } else {
            format!("{}{ranges}", self.stem)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lists_expand_as_in_slurm() {
        for (list, names) in [
            ("a[01-03,7],b", "a01 a02 a03 a7 b"),
            ("r[1-2]n[8-9]", "r1n8 r1n9 r2n8 r2n9"),
            ("n[9-10].lab x", "n9.lab n10.lab x"),
            ("", ""),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), names);
        }
        for broken in [
            "a[",
            "a]",
            "a[]",
            "a[3-1]",
            "a[x]",
            "a[0-4000000000]",
            "a[0-999]b[0-999]",
        ] {
            assert!(expand(broken).is_err(), "{broken}");
        }
        assert_eq!(compress(&["n-0", "n-1", "n-2", "n-7", "m"]), "n-[0-2,7],m");
    }

    proptest! {
        #![proptest_config(regatta_model::seeded())]

        #[test]
        fn a_short_form_expands_to_its_names(names in prop::collection::vec("[ab]-?[0-2]{0,3}", 0..20)) {
            prop_assert_eq!(expand(&compress(&names)).unwrap(), names);
        }

        #[test]
        fn any_list_gives_plain_names_or_an_error(list in r"[a0-9,\[\]-]{0,12}") {
            for name in expand(&list).unwrap_or_default() {
                prop_assert!(!name.is_empty() && !name.contains(['[', ']']));
            }
        }
    }
}
