//! Inline commands, as typed into telnet: words on a line, with Redis's quoting rules.

/// The words of `line`, or `None` if its quotes do not balance.
pub fn split(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    while let Some(start) = line.iter().position(|&byte| !is_space(byte)) {
        line = &line[start..];
        let bare = line.iter().position(|byte| b" \n\r\t\"'".contains(byte)).unwrap_or(line.len());
        let mut word = line[..bare].to_vec();
        line = match &line[bare..] {
            [quote @ (b'"' | b'\''), rest @ ..] => unquote(*quote, rest, &mut word)?,
            rest => rest,
        };
        words.push(word);
    }
    Some(words)
}

/// Appends the quoted text to `word`, and returns what follows the closing quote.
fn unquote<'a>(quote: u8, mut text: &'a [u8], word: &mut Vec<u8>) -> Option<&'a [u8]> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, rest) = match (quote, text) {
            (b'"', [b'\\', b'x', high, low, rest @ ..]) if hex(high).and(hex(low)).is_some() => {
                (hex(high)? << 4 | hex(low)?, rest)
            }
            (b'"', [b'\\', escaped, rest @ ..]) => (unescape(*escaped), rest),
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) if *byte == quote => {
                return rest.first().is_none_or(|&next| is_space(next)).then_some(rest);
            }
            (_, [byte, rest @ ..]) => (*byte, rest),
            (_, []) => return None,
        };
        word.push(byte);
        text = rest;
    }
}

fn unescape(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 0x08,
        b'a' => 0x07,
        other => other,
    }
}

/// C's `isspace`, which also counts the vertical tab.
fn is_space(byte: u8) -> bool {
    byte.is_ascii_whitespace() || byte == 0x0b
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn follows_the_quoting_rules_of_redis() {
        let words = split(br#"  SET a"b c" "\x41\n\q\xzz" 'it\'s\n' ''"#).unwrap();
        assert_eq!(words, [&b"SET"[..], b"ab c", b"A\nqxzz", br"it's\n", b""]);
        assert_eq!(split(br#"GET "a"b"#), None);
        assert_eq!(split(b"GET 'a"), None);
    }
}
