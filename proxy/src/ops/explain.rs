//! `lapse explain`.

use std::ffi::OsString;
use std::io::{self, Write};

use anyhow::Result;

use super::ConfigFile;
use crate::config::show_duration;
use crate::rules::{Keep, KeyLifetime, Mode, Rule, Window};
use crate::text::Printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigFile,
    key: OsString,
}

pub fn run(args: &Args) -> Result<()> {
    let (config, key) = (args.config.load()?, args.key.as_encoded_bytes());
    let mut out = io::stdout().lock();
    writeln!(out, "key      {}", Printable(key))?;
    match config.rules.matcher().find(key) {
        None => writeln!(out, "rule     none matches: writes pass through unchanged")?,
        Some(index) => {
            let rule = &config.rules[index];
            writeln!(out, "rule     {} (line {})", rule.pattern, rule.line)?;
            for effect in effects(rule) {
                writeln!(out, "effect   {effect}")?;
            }
            if let Some(deadline) = rule.kept_until(key) {
                writeln!(out, "kept     until {deadline}")?;
            }
            for later in config.rules[index + 1..].iter().filter(|later| later.pattern.matches(key)) {
                writeln!(out, "ignored  {} (line {}) matches too, but the first rule wins", later.pattern, later.line)?;
            }
        }
    }
    for template in config.offline.iter().flat_map(|offline| &offline.unlink) {
        if let Some(id) = template.id_of(key) {
            writeln!(out, "offline  unlinked when ad {} goes offline ({})", Printable(id), template.pattern())?;
        }
    }
    Ok(())
}

/// What a rule does, in words.
pub(super) fn effects(rule: &Rule) -> Vec<String> {
    let write = if rule.window == Window::Fixed { "first" } else { "last" };
    let lives = |what, lifetime| format!("{what} lives {} after its {write} write", show_duration(lifetime));
    let key = rule.key_lifetime.as_ref().map(|lifetime| match lifetime {
        KeyLifetime::Ttl(lifetime) => lives("the key", *lifetime),
        KeyLifetime::Keep(Keep { period, timezone, min_ttl }) => format!(
            "a key with no TTL lives until {} after the end of its date ({}), and at least {}",
            show_duration(*period),
            timezone.iana_name().unwrap_or("local time"),
            show_duration(*min_ttl),
        ),
    });
    let mode = match rule.mode {
        Mode::Enforce => None,
        Mode::Observe => Some("observed only: counted, and nothing changes".into()),
        Mode::Exempt => Some("exempt: writes pass through unchanged".into()),
    };
    let jitter = (!rule.jitter.is_zero()).then(|| format!("plus up to {} at random", show_duration(rule.jitter)));
    [rule.field_ttl.map(|lifetime| lives("each written field", lifetime)), key, jitter, mode]
        .into_iter()
        .flatten()
        .collect()
}
