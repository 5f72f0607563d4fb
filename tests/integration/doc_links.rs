//! Checks that every relative link in the Markdown files leads to a file, and every `#anchor` to a
//! heading in it.

use std::path::{Path, PathBuf};

use regex::Regex;

/// Lists what is directly in a folder.
fn entries(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

/// Lists the Markdown files at the top of the repository and anywhere below `docs/`.
fn markdown_files() -> Vec<PathBuf> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut files = entries(repository);
    let mut folders = vec![repository.join("docs")];
    while let Some(folder) = folders.pop() {
        for path in entries(&folder) {
            if path.is_dir() {
                folders.push(path);
            } else {
                files.push(path);
            }
        }
    }
    files.retain(|path| path.extension().is_some_and(|extension| extension == "md"));
    files
}

/// Reads a page without its code blocks, in which a comment could be mistaken for a heading.
fn prose_lines(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let mut lines = Vec::new();
    let mut is_in_code_block = false;
    for line in text.lines() {
        if line.trim_start().starts_with("```") {
            is_in_code_block = !is_in_code_block;
        } else if !is_in_code_block {
            lines.push(line.to_owned());
        }
    }
    lines
}

/// Gives a heading's anchor as GitHub makes it: in lower case, with hyphens for spaces, and without
/// other punctuation.
fn anchor_of(heading: &str) -> String {
    let mut anchor = heading
        .trim_start_matches('#')
        .trim()
        .to_lowercase()
        .replace(' ', "-");
    anchor.retain(|character| character.is_alphanumeric() || character == '-' || character == '_');
    anchor
}

fn link_resolves(page: &Path, link: &str) -> bool {
    let (path, anchor) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() {
        page.to_path_buf()
    } else {
        page.parent().unwrap().join(path)
    };
    if anchor.is_empty() {
        return target.exists();
    }
    target.is_file()
        && prose_lines(&target)
            .iter()
            .any(|line| line.starts_with('#') && anchor_of(line) == anchor)
}

#[test]
fn every_relative_link_resolves() {
    let link_pattern = Regex::new(r"\]\(([^)\s]+)\)").unwrap();
    let mut broken = Vec::new();
    for page in markdown_files() {
        let prose = prose_lines(&page).join("\n");
        for captures in link_pattern.captures_iter(&prose) {
            let link = &captures[1];
            let is_relative = !link.contains("://");
            if is_relative && !link_resolves(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(
        broken.is_empty(),
        "these links lead nowhere:\n{}",
        broken.join("\n")
    );
}
