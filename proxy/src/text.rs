//! Users' bytes as text that is safe to show.

use std::fmt::{self, Write};

/// Shows a key or an id without letting it forge a log line or steer a terminal.
///
/// Backslashes, control characters and invalid UTF-8 are escaped as `redis-cli` reads them between double quotes.
#[derive(Clone, Copy)]
pub struct Printable<'a>(pub &'a [u8]);

impl Printable<'_> {
    /// The first bytes only, for logs.
    pub fn shortened(self) -> String {
        const LIMIT: usize = 200;
        if self.0.len() > LIMIT { format!("{}...", Printable(&self.0[..LIMIT])) } else { self.to_string() }
    }
}

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex =
            |f: &mut fmt::Formatter<'_>, bytes: &[u8]| bytes.iter().try_for_each(|byte| write!(f, "\\x{byte:02x}"));
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                match character {
                    '\\' | '"' | '\n' | '\r' | '\t' => write!(f, "{}", character.escape_default())?,
                    _ if is_invisible(character) => hex(f, character.encode_utf8(&mut [0; 4]).as_bytes())?,
                    _ => f.write_char(character)?,
                }
            }
            hex(f, chunk.invalid())?;
        }
        Ok(())
    }
}

/// Control characters, and the marks that hide, break or reorder the text around them.
fn is_invisible(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_whatever_is_not_plain_text() {
        let shown = Printable(b"caf\xc3\xa9 \x1b[2J\n\\\xff\xe2\x80\xae").to_string();
        assert_eq!(shown, r"café \x1b[2J\n\\\xff\xe2\x80\xae");
    }
}
