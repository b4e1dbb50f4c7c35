//! Any text is a config whose rules can be applied, or is refused with a line number for each problem.

#![no_main]

use std::path::Path;

use lapse_proxy::config::{Config, parse_duration, show_duration};

/// The first byte picks a setting, and the rest is its value. Any other first byte makes the rest the whole file.
const EXAMPLE: &str = r#"upstream = '''redis://user:password@host:1/2'''
listen = '''127.0.0.1:6380'''
timeout = '''10s'''
[limits]
max_bulk = '''512MiB'''
[[rule]]
match = '''xxx:<ad>:<date>'''
keep = '''7d'''
timezone = '''UTC'''
jitter = '''1h'''
field_ttl = '''30d'''
[offline]
unlink = ['''xxx:<ad>''']
"#;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((choice, Ok(text))) = input.split_first().map(|(choice, rest)| (choice, str::from_utf8(rest))) else {
        return;
    };
    let mut pieces: Vec<_> = EXAMPLE.split("'''").collect();
    match pieces.get_mut(2 * usize::from(choice % 16) + 1) {
        Some(value) => *value = text,
        None => pieces = vec![text],
    }
    // Such settings would have the fuzzer open files of its own choosing.
    if ["_file", "tls", "\\u", "\\U", "\\x"].iter().any(|word| text.contains(word)) {
        return;
    }
    let file = pieces.join("'''");
    match Config::parse(&file, Path::new("lapse.toml")) {
        Ok(config) => {
            for rule in config.rules.iter() {
                rule.kept_until(b"xxx:1:20991231");
                assert!(
                    rule.field_ttl.is_none_or(|ttl| !ttl.is_zero() && parse_duration(&show_duration(ttl)) == Ok(ttl))
                );
            }
        }
        Err(error) => {
            for problem in error.to_string().lines() {
                let line: usize = problem.split(':').nth(1).unwrap().parse().unwrap();
                assert!(line <= file.split('\n').count() && !problem.contains(char::is_control));
            }
        }
    }
});
