//! Reading the files that arguments name.

use std::io::Read;
use std::path::Path;

use anyhow::Context;

/// Reads the whole file. The name `-` stands for stdin.
pub fn read_file(file: &Path) -> anyhow::Result<Vec<u8>> {
    if file == Path::new("-") {
        let mut bytes = Vec::new();
        std::io::stdin().read_to_end(&mut bytes)?;
        return Ok(bytes);
    }
    std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))
}
